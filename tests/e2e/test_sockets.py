"""Sockets as real programs use them, and under the memory limit. All traffic is the sandbox's own loopback."""
import os
from pathlib import Path

from sandbox import output

DOWNLOADS = int(os.environ.get("GLOVEBOX_DOWNLOADS", "5"))


def test_download_through_a_proxy_never_stalls(platform_box):
    script = platform_box.write("download.py", Path(__file__).with_name("proxied_download.py").read_bytes())
    result = platform_box.run("--timeout", "15m", script, DOWNLOADS, timeout=930)
    assert output(result) == f"{DOWNLOADS} intact\n"


def test_ip_shows_loopback_alone(one_box):
    shown = output(one_box.bash("ip -brief addr; ip route; ip route get 127.0.0.1"))
    assert shown.split() == "lo UNKNOWN 127.0.0.1/8 ::1/128 local 127.0.0.1 dev lo src 127.0.0.1 cache".split()


def test_changing_an_interface_is_refused_and_reported(one_box):
    result, report = one_box.report("--", "ip", "link", "set", "lo", "down")
    assert result.returncode != 0 and "Operation not permitted" in result.stderr
    assert any("interfaces" in entry for entry in report["unsupported"])


def test_ss_finds_a_listener_and_its_process(one_box):
    result = one_box.python("import os, socket; s = socket.create_server(('127.0.0.1', 8123)); os.system('ss -Hltnp')")
    assert output(result).startswith("LISTEN") and "127.0.0.1:8123" in result.stdout and "python3" in result.stdout
    assert result.stderr == ""


FILL_BUFFERS = """
import errno, socket
listener = socket.create_server(("127.0.0.1", 0))
def tcp():
    return socket.create_connection(listener.getsockname()), listener.accept()[0]
block = bytes(65536)
for make in (tcp, socket.socketpair):
    pairs = [make() for _ in range(40)]
    queued = refusals = 0
    for near, far in pairs:
        near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        try:
            while True:
                queued += near.send(block, socket.MSG_DONTWAIT)
        except OSError as error:
            assert error.errno in (errno.EAGAIN, errno.ENOMEM, errno.ENOBUFS), error
    for near, far in pairs:
        far.close()
        near.close()
    near, far = make()
    near.sendall(b"still works")
    print(queued >> 20, far.recv(64).decode())
"""


def test_socket_buffers_count_against_memory_and_are_given_back(one_box):
    lines = output(one_box.python(FILL_BUFFERS, "--memory", "96M")).splitlines()
    assert len(lines) == 2
    for line in lines:
        megabytes, rest = line.split(" ", 1)
        assert 16 < int(megabytes) < 96 and rest == "still works"


DROP_LINGERING_SOCKET = """
import contextlib, socket, struct
listener = socket.create_server(("127.0.0.1", 0))
stuck = socket.create_connection(listener.getsockname())
stuck.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
with contextlib.suppress(BlockingIOError):
    while True:
        stuck.send(bytes(65536), socket.MSG_DONTWAIT)
near, far = socket.socketpair()
socket.send_fds(near, [b"x"], [stuck.fileno()])
stuck.close()
far.close()
print("closed")
"""


def test_socket_dropped_in_flight_does_not_linger(one_box):
    assert output(one_box.python(DROP_LINGERING_SOCKET, "--timeout", "30")) == "closed\n"


CHANGE_SETTINGS = """
import os, socket
def store(name, value):
    try:
        os.write(os.open("/proc/sys/net/" + name, os.O_WRONLY), value.encode())
    except OSError as error:
        return error.strerror
for name, value in [("ipv4/ip_local_port_range", "40000 40000"), ("ipv4/tcp_keepalive_time", "60\\n"),
                    ("core/somaxconn", "3"), ("core/wmem_max", "8192"), ("ipv6/bindv6only", "1"),
                    ("ipv4/ping_group_range", "0 2147483647")]:
    assert not store(name, value), name
server = socket.socket(socket.AF_INET6)
server.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
server.listen(100)
print(server.getsockname()[1], server.getsockopt(socket.SOL_TCP, socket.TCP_KEEPIDLE),
      server.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 32)[28],
      server.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF),
      server.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY))
print(store("ipv4/ip_local_port_range", "50000 2000"), store("ipv4/ip_forward", "1"), sep=", ")
"""


def test_a_net_sysctl_takes_effect_or_is_refused_and_reported(one_box):
    result, report = one_box.report("--", "python3", "-c", CHANGE_SETTINGS)
    assert output(result) == "40000 60 3 16384 1\nInvalid argument, Operation not permitted\n"
    assert "changing net.ipv4.ip_forward" in report["unsupported"]


RACE_FOR_NAMES = """
import contextlib, os, socket, threading
os.chdir("/shared")
def attempt(action, *arguments):
    with contextlib.suppress(OSError):
        action(*arguments)
for turn in range(100):
    subject, sender = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in "ab")
    names = [f"{turn}a", f"{turn}b"]
    binders = [threading.Thread(target=attempt, args=(subject.bind, name)) for name in names]
    others = [threading.Thread(target=attempt, args=call) for call in
              [(sender.sendto, b"x", names[0]), (sender.connect, names[1])]]
    for thread in binders + others:
        thread.start()
    for thread in binders:
        thread.join()
    assert [name for name in names if os.path.exists(name)] == [subject.getsockname()]
    subject.close()
    for thread in others:
        thread.join()
print("one name each")
"""


def test_threads_race_to_bind_and_reach_a_socket_in_a_host_folder(one_box):
    folder = one_box.mkdir("shared")
    assert output(one_box.python(RACE_FOR_NAMES, "--mount", f"{folder}:/shared:rw")) == "one name each\n"


MANY_IN_FLIGHT = """
import errno, os, socket, time
def count_listed():
    return len(open("/proc/net/unix").readlines()) - 1
carrier, holder = socket.socketpair()
sent = 0
try:
    while True:
        batch = [socket.socket(socket.AF_UNIX) for _ in range(25)] * 10
        socket.send_fds(carrier, [b"x"], [holder.fileno(), *(passed.fileno() for passed in batch)])
        sent += len(batch)
except OSError as error:
    assert error.errno == errno.ETOOMANYREFS
del batch
print(sent, count_listed())
holder.close()
carrier.close()
while count_listed():
    time.sleep(0.01)
"""


def test_descriptors_in_flight_are_bounded_listed_and_collected(one_box):
    assert output(one_box.python(MANY_IN_FLIGHT, "--timeout", "40")) == "32500 3252\n"
