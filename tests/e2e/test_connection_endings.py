"""How connections beyond the sandbox end, and what the host holds afterwards. All traffic stays in a namespace."""
import json
import signal
import time
from pathlib import Path

import pytest

import endings_peer
from namespace import namespace
from sandbox import PLATFORMS, output
from test_egress import HOST
from test_link import GUEST, LINK, LINUX, VETH

PEER = Path(endings_peer.__file__)
ALLOW = ["--allow-net", f"{HOST}:7000"]


@pytest.fixture
def net(make_box):
    with namespace(make_box, PLATFORMS[0]) as made:
        yield made


@pytest.mark.parametrize("path", ["linux", "egress", "link"])
def test_each_option_with_each_ending(net, path):
    if path == "link":
        net.require(VETH, "make a veth")
    net.serve("python3", PEER, "peer", "0.0.0.0")
    if path == "linux":
        result = net.host("python3", PEER, "subject", "127.0.0.1", "127.0.0.1 7001")
    elif path == "egress":
        result = net.run(*ALLOW, "-p", "7002:7001", PEER, "subject", HOST, "127.0.0.1 7002")
    else:
        result = net.run(*LINK, PEER, "subject", LINUX[4], f"{GUEST[4]} 7001")
    assert output(result).splitlines() == endings_peer.expected()
    assert result.stderr == ""


# Takes connections, and reads them all once it gets SIGUSR1.
SLEEPER = """
import select, signal, socket
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
listener = socket.socket()
listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
listener.bind(("", 7000))
listener.listen(512)
print("listening")
signal.sigwait([signal.SIGUSR1])
total = 0
while select.select([listener], [], [], 0)[0]:
    total += len(listener.accept()[0].makefile("rb").read())
print(total)
"""
# Fills and closes connections until it may have no more, and says how many and how much.
FILL = f"""
import errno, fcntl, signal, socket, sys, termios
count = total = 0
try:
    while count < int(sys.argv[1]):
        with socket.create_connection(("{HOST}", 7000)) as connection:
            try:
                while True:
                    total += connection.send(bytes(65536), socket.MSG_DONTWAIT)
            except BlockingIOError:
                assert any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))
                count += 1
except OSError as error:
    assert error.errno == errno.ENOBUFS
print(count, total, flush=True)
"""


def held_by_host(net):
    rows = [line.split() for line in net.sh("cat /proc/net/tcp").splitlines()[1:]]
    return sum(int(row[4].split(":")[0], 16) for row in rows if row[2].endswith(":%04X" % 7000))


def fill(net, count, *options, stays=False):
    code = FILL + ("signal.pause()" if stays else "")
    guest = net.start(*net.box.command(*ALLOW, *options, "--", "python3", "-c", code, count))
    return guest, *map(int, guest.stdout.readline().split())


def test_what_was_sent_before_the_exit_reaches_a_late_reader(net):
    server = net.serve("python3", "-uc", SLEEPER)
    guest, count, total = fill(net, 3)
    time.sleep(0.5)
    assert guest.poll() is None and held_by_host(net) > 0
    server.send_signal(signal.SIGUSR1)
    assert server.stdout.readline() == f"{total}\n"
    assert guest.communicate(timeout=20) == ("", "") and guest.returncode == 0


def test_closed_connections_stay_charged_and_a_killed_monitor_leaves_nothing(net):
    net.serve("python3", "-uc", SLEEPER)
    guest, count, total = fill(net, 500, "--memory", "24M", stays=True)
    assert 10 < count < 500 and 0 < held_by_host(net) < 24 << 20
    guest.kill()
    guest.wait()
    deadline = time.monotonic() + 20
    while held_by_host(net):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_bytes_that_nobody_takes_are_dropped_and_reported(net):
    net.serve("python3", "-uc", SLEEPER)
    guest, count, total = fill(net, 2)
    while guest.poll() is None:  # The first signal may still find the guest, and the next ends the wait.
        guest.terminate()
        time.sleep(0.1)
    assert "bytes that the sandbox sent were lost" in guest.communicate(timeout=30)[1]
    assert held_by_host(net) == 0


@pytest.mark.parametrize("path", ["egress", "link"])
def test_a_loss_is_in_the_report_and_is_no_success(net, path):
    if path == "link":
        net.require(VETH, "make a veth")
    net.serve("python3", "-uc", SLEEPER)
    options, address = (LINK, LINUX[4]) if path == "link" else (ALLOW, HOST)
    result = net.run(*options, "--timeout", "3", "--report", "report.json", "--",
                     "bash", "-c", f"printf %30000s >/dev/tcp/{address}/7000")
    report = json.loads((net.box.folder / "report.json").read_text())
    assert 0 < report["undelivered_bytes"] < 30000
    assert result.stderr.count(f"{report['undelivered_bytes']} bytes that the sandbox sent were lost") == 1
    assert result.returncode == (124 if path == "link" else 125)


def test_an_idle_connection_loses_nothing(net):
    net.serve("python3", "-uc", SLEEPER)
    result = net.run(*ALLOW, "--report", "report.json", "--",
                     "bash", "-c", f"exec 3<>/dev/tcp/{HOST}/7000; echo hi >&3")
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads((net.box.folder / "report.json").read_text())["undelivered_bytes"] == 0


def test_the_guests_timeouts_reach_the_hosts_socket(net):
    net.serve("python3", "-uc", SLEEPER)
    result = net.run(*ALLOW, "--", "python3", "-c", f"""
import socket
connection = socket.create_connection(("{HOST}", 7000))
connection.setsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT, 300)
connection.sendall(bytes(10_000_000))
""")
    assert "TimeoutError" in result.stderr
