"""Run in the sandbox: downloads 8 MB through a proxy, again and again, and fails if one stalls or is damaged.

The server blocks in sendfile, the proxy is edge-triggered and the client is level-triggered, each in a process of
its own. Buffer sizes change from round to round, so that every kind of wake-up is needed.
"""
import os
import select
import socket
import sys
import tempfile

SIZE = 8_000_000
STALL_SECONDS = 20
BUFFERS = [None, 4096, None, 65536, 1 << 20]


def sized(sock, round_number):
    if size := BUFFERS[round_number % len(BUFFERS)]:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, size)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, size)
    return sock


def serve(client, round_number):
    with sized(client, round_number + 1):
        offset = 0
        while offset < SIZE:
            offset += os.sendfile(client.fileno(), contents.fileno(), offset, SIZE - offset)


def relay(client, round_number):
    with sized(client, round_number), sized(socket.create_connection(origin), round_number) as server:
        with select.epoll() as edges:
            for sock in (client, server):
                sock.setblocking(False)
                edges.register(sock, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
            pending = b""
            while True:
                try:
                    if not (pending := pending or memoryview(server.recv(65536))):
                        return
                    pending = pending[client.send(pending):]
                except BlockingIOError:
                    assert edges.poll(STALL_SECONDS), f"the proxy stalled in round {round_number}"


def start(handle):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if os.fork() == 0:
            for round_number in range(rounds):
                handle(listener.accept()[0], round_number)
            os._exit(0)
        return listener.getsockname()


rounds = int(sys.argv[1])
expected = os.urandom(SIZE)
contents = tempfile.TemporaryFile(buffering=0)
contents.write(expected)
origin = start(serve)
proxy = start(relay)
for round_number in range(rounds):
    with sized(socket.create_connection(proxy, STALL_SECONDS), round_number // 2) as connection:
        assert connection.makefile("rb").read() == expected, f"round {round_number} arrived damaged"
assert os.wait()[1] == 0 and os.wait()[1] == 0
print(rounds, "intact")
