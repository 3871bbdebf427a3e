"""Either end of a test across a link: the same program runs on Linux and in the sandbox.

Usage: link_peer.py listen|connect ADDRESS stream|crowd SIZE
"""
import hashlib
import random
import resource
import socket
import sys

PORT = 7000
BLOCK = random.Random(1).randbytes(1_000_003)


def blocks(size):
    for start in range(0, size, len(BLOCK)):
        yield BLOCK[:size - start]


def send_stream(connection, size):
    for block in blocks(size):
        connection.sendall(block)
    connection.shutdown(socket.SHUT_WR)


def receive_stream(connection, size):
    wanted, got = hashlib.md5(), hashlib.md5()
    for block in blocks(size):
        wanted.update(block)
    while data := connection.recv(1 << 20):
        got.update(data)
    assert got.digest() == wanted.digest()


def stream(next_connection, listens, size):
    """One way, then the other, on a half-closed connection."""
    with next_connection() as connection:
        for step in (receive_stream, send_stream) if listens else (send_stream, receive_stream):
            step(connection, size)


def crowd(next_connection, listens, count):
    """No byte is sent until all the connections are open."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    connections = [next_connection() for _ in range(count)]
    for connection in connections:
        connection.sendall(connection.getsockname()[1].to_bytes(2, "big"))
    for connection in connections:
        assert connection.recv(2, socket.MSG_WAITALL) == connection.getpeername()[1].to_bytes(2, "big")


def main(role, address, job, size):
    if role == "listen":
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, PORT), family=family, backlog=1024)
        print("listening", flush=True)

    def next_connection():
        return listener.accept()[0] if role == "listen" else socket.create_connection((address, PORT))

    {"stream": stream, "crowd": crowd}[job](next_connection, role == "listen", int(size))
    print("intact")


if __name__ == "__main__":
    main(*sys.argv[1:])
