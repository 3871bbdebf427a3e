"""Both sides of connections that end in every way: `peer ADDRESS`, then `subject ADDRESS`, which prints what it saw.

The subject opens each connection and names a job in one byte. The peer reports on a connection kept for that.
"""
import os
import select
import signal
import socket
import struct
import sys
import threading

PORT = 7000
SIZE = 150_000
OPTIONS = {
    "linger 0": (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)),
    "linger 3600": (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600)),
    "keep alive": (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    "low water": (socket.SOL_SOCKET, socket.SO_RCVLOWAT, 2),
    "send buffer": (socket.SOL_SOCKET, socket.SO_SNDBUF, 8192),
    "cork": (socket.SOL_TCP, socket.TCP_CORK, 1),
    "user timeout": (socket.SOL_TCP, socket.TCP_USER_TIMEOUT, 20000),
    "defer accept": (socket.SOL_TCP, socket.TCP_DEFER_ACCEPT, 7),
}


def read_to_the_end(connection):
    count = 0
    try:
        while data := connection.recv(4096):
            count += len(data)
    except ConnectionResetError:
        return "reset"
    return count


def peer(address):
    listener = socket.create_server((address, PORT))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    print("listening", flush=True)
    reports = listener.accept()[0]

    def report(result):
        reports.sendall(f"{result}\n".encode())

    def serve(connection):
        job = connection.recv(1)
        if job == b"r":
            connection.sendall(b"ok")
            report(read_to_the_end(connection))
        elif job == b"c":
            host, port = connection.makefile().readline().split()
            with socket.socket() as call:
                try:
                    call.connect((host, int(port)))
                    call.sendall(b"hi")
                except ConnectionResetError:
                    report("reset")
                else:
                    report(read_to_the_end(call))
        elif job == b"x":
            connection.recv(1, socket.MSG_PEEK)
        connection.close()

    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()


def end_in_child(subject, kills):
    gate, opener = os.pipe()
    if not (child := os.fork()):
        os.close(opener)
        os.read(gate, 1)
        os._exit(0)
    subject.close()
    if kills:
        os.kill(child, signal.SIGKILL)
    os.close(opener)
    os.close(gate)
    os.waitpid(child, 0)


def end_in_flight(subject):
    near, far = socket.socketpair()
    socket.send_fds(near, [b"x"], [subject.fileno()])
    subject.close()
    far.close()


ENDINGS = {
    "close": socket.socket.close,
    "shutdown": lambda subject: subject.shutdown(socket.SHUT_RDWR),
    "exit": lambda subject: end_in_child(subject, False),
    "kill": lambda subject: end_in_child(subject, True),
    "in flight": end_in_flight,
}


def subject(address, called_at):
    """called_at is the host and port at which the peer reaches the subject's port 7001."""
    reports = socket.create_connection((address, PORT)).makefile()

    def call(job, option=None):
        connection = socket.create_connection((address, PORT))
        connection.sendall(job)
        if job == b"r":
            connection.recv(2)
        if option:
            connection.setsockopt(*option)
        return connection

    def await_call(option):
        listener = socket.create_server(("", PORT + 1))
        listener.setsockopt(*option)
        call(b"c" + called_at.encode() + b"\n").close()
        select.select([listener], [], [])
        return listener

    for name, option in OPTIONS.items():
        for ending, end in ENDINGS.items():
            dialled = call(b"r", option)
            dialled.sendall(bytes(SIZE))
            end(dialled)
            print(name, ending, "dialled", reports.readline(), sep=",", end="")

            with await_call(option) as listener:
                accepted = listener.accept()[0]
            accepted.recv(2)
            accepted.sendall(bytes(SIZE))
            end(accepted)
            print(name, ending, "accepted", reports.readline(), sep=",", end="")

            with await_call(option) as listener:
                end(listener)
            print(name, ending, "unaccepted", reports.readline(), sep=",", end="")

        for job in b"x", b"-":  # The peer resets, or has closed.
            refused = call(job, option)
            try:
                while True:
                    refused.send(b"x" * 1000)
            except (BrokenPipeError, ConnectionResetError):
                refused.close()


def expected():
    lines = []
    for name in OPTIONS:
        for ending in ENDINGS:
            result = "reset" if name == "linger 0" and ending != "shutdown" else SIZE
            lines += [f"{name},{ending},dialled,{result}", f"{name},{ending},accepted,{result}",
                      f"{name},{ending},unaccepted,reset"]
    return lines


if __name__ == "__main__":
    {"peer": peer, "subject": subject}[sys.argv[1]](*sys.argv[2:])
