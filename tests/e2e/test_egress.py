"""Traffic through the monitor. It goes only to servers on loopback, or inside a namespace that the test made."""
import functools
import hashlib
import http.server
import io
import json
import os
import shutil
import socket
import socketserver
import ssl
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from namespace import SEARCH_PATH, namespace
from sandbox import PLATFORMS, output

HOST = "host.glovebox.internal"
# Prints how each HOST:PORT argument answers.
PROBE = """
import socket, sys
for target in sys.argv[1:]:
    host, port = target.rsplit(":", 1)
    try:
        socket.create_connection((host, int(port)), timeout=10).close()
        print("open")
    except OSError as error:
        print(type(error).__name__)
"""


def probe(*targets):
    return ["--", "python3", "-c", PROBE, *targets]


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


class EchoServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)

    def finish_request(self, request, address):
        while data := request.recv(1 << 16):
            request.sendall(data)
        request.sendall(b"bye")


@pytest.fixture
def echo_port():
    with serving(EchoServer()) as port:
        yield port


@pytest.fixture
def untouched_port():
    """A host port that no connection may reach."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def denials(report):
    return {entry["destination"]: entry["allow_with"] for entry in report["denied_connections"]}


def test_without_options_there_is_no_way_out_and_a_hint_says_how(box, untouched_port):
    result, report = box.report(*probe(f"localhost:{untouched_port}", f"{HOST}:{untouched_port}"))
    assert output(result).split() == ["ConnectionRefusedError", "OSError"]
    assert denials(report) == {f"{HOST}:{untouched_port}": f"--allow-net {HOST}:{untouched_port}"}
    assert result.stderr.count("\n") == 1 and f"add --allow-net {HOST}:{untouched_port}" in result.stderr


def test_one_port_opens_and_a_second_stays_closed(box, echo_port, untouched_port):
    targets = f"{HOST}:{echo_port}", f"{HOST}:{untouched_port}", f"localhost:{echo_port}"
    result, report = box.report("--allow-net", targets[0], *probe(*targets))
    assert output(result).split() == ["open", "PermissionError", "ConnectionRefusedError"]
    assert denials(report) == {targets[1]: f"--allow-net {targets[1]}"}


def test_connections_leave_the_descriptors_that_ending_the_sandbox_needs(one_box):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        port = listener.getsockname()[1]
        code = f"""
import socket, time
held = []
try:
    while len(held) < 512:
        held.append(socket.create_connection(("{HOST}", {port})))
except OSError:
    time.sleep(60)
"""
        command = one_box.command("--allow-net", f"{HOST}:{port}", "--timeout", "2s", "--", "python3", "-c", code)
        result = one_box.host("prlimit", "--nofile=512", *command)
    assert result.returncode == 124 and "the sentry" not in result.stderr


def test_streams_are_intact_and_half_close_and_errors_pass(platform_box, echo_port):
    closed = free_port()
    code = f"""
import os, select, socket, threading
data = os.urandom(20_000_000)
connection = socket.create_connection(("{HOST}", {echo_port}))
assert not select.select([connection], [], [], 0)[0]
threading.Thread(target=lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR))).start()
assert connection.recv(1, socket.MSG_PEEK) == data[:1]
assert connection.makefile("rb").read() == data + b"bye"
print(os.strerror(socket.socket().connect_ex(("{HOST}", {closed}))))
"""
    result = platform_box.python(code, "--allow-net", f"{HOST}:{echo_port}", "--allow-net", f"{HOST}:{closed}")
    assert (output(result), result.stderr) == ("Connection refused\n", "")


def test_more_dials_than_the_monitor_takes_at_once_all_complete(one_box, echo_port):
    code = f"""
import socket
address = socket.gethostbyname("{HOST}"), {echo_port}
connections = [socket.socket() for _ in range(600)]
for connection in connections:
    connection.setblocking(False)
    connection.connect_ex(address)
for connection in connections[::2]:
    connection.close()
for connection in connections[1::2]:
    connection.settimeout(20)
    connection.sendall(b"x")
print(sum(connection.recv(1) == b"x" for connection in connections[1::2]))
"""
    assert output(one_box.python(code, "--allow-net", f"{HOST}:{echo_port}")) == "300\n"


def test_a_reset_reaches_the_guest_after_the_bytes_before_it(one_box):
    class Resetter(EchoServer):
        def process_request(self, request, address):
            request.recv(1, socket.MSG_PEEK)
            request.sendall(b"last words")
            request.close()

    with serving(Resetter()) as port:
        result = one_box.python(f"""
import socket
connection = socket.create_connection(("{HOST}", {port}))
connection.send(b"never read")
print(connection.recv(100), flush=True)
connection.recv(100)
""", "--allow-net", f"{HOST}:{port}")
    assert result.stdout == "b'last words'\n" and "ConnectionResetError" in result.stderr


def test_udp_is_relayed_where_allowed(platform_box):
    def echo(request, address, server):
        request[1].sendto(request[0], address)

    server = socketserver.UDPServer(("127.0.0.1", 0), echo)
    server.max_packet_size = 65536
    with serving(server) as port, socket.socket(type=socket.SOCK_DGRAM) as forbidden:
        forbidden.bind(("127.0.0.1", 0))
        result, report = platform_box.report("--allow-net", f"{HOST}:{port}", "--", "python3", "-c", f"""
import socket
udp, host = socket.socket(type=socket.SOCK_DGRAM), socket.gethostbyname("{HOST}")
udp.settimeout(10)
for size in 0, 1, 60000:
    udp.sendto(bytes(size), (host, {port}))
    assert udp.recvfrom(65536) == (bytes(size), (host, {port}))
udp.sendto(b"secret", (host, {forbidden.getsockname()[1]}))
udp.recv(1)
""")
        assert "PermissionError" in result.stderr
        assert [entry["protocol"] for entry in report["denied_connections"]] == ["udp"]
        with pytest.raises(BlockingIOError):
            forbidden.recv(10, socket.MSG_DONTWAIT)


@pytest.mark.parametrize("address", ["0.0.0.0", "127.0.0.1", "::1"])
def test_a_published_port_reaches_the_guests_server(one_box, address):
    port, idle_port = free_port(), free_port()
    guest = one_box.start("-p", f"{port}:80", "--publish", f"127.0.0.1:{idle_port}:81", "--", "python3", "-uc", f"""
import socket
listener = socket.create_server(("{address}", 80), family=socket.getaddrinfo("{address}", 80)[0][0], backlog=1)
print("listening")
for _ in range(40):
    with listener.accept()[0] as connection:
        connection.sendall(connection.makefile("rb").read().upper())
""")
    assert guest.stdout.readline() == "listening\n"
    with socket.create_connection(("127.0.0.1", idle_port), timeout=20) as connection:
        assert connection.recv(1) == b""

    def ask(number):
        with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
            connection.sendall(b"a%d" % number * 20000)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read() == b"A%d" % number * 20000

    with ThreadPoolExecutor(20) as pool:
        assert all(pool.map(ask, range(40)))
    assert guest.wait(20) == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_mistaken_option_gets_one_line(one_box, untouched_port):
    for option, value, complaint in [("--net", "host", "none or public"), ("--allow-net", "localhost:80", HOST),
                                     ("-p", "80", "HOSTPORT:PORT"), ("-p", "53:53/udp", "TCP"),
                                     ("-p", f"{untouched_port}:80", "already in use")]:
        result = one_box.run(option, value, "--", "true")
        assert result.returncode == 125 and complaint in result.stderr and result.stderr.count("\n") == 1


def write_packages(folder, base):
    """A wheel in a simple index, and an npm package with its registry entry."""
    (folder / "simple/greeting").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/greeting/greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('hello from pip')")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    package = {"name": "greeting", "version": "1.0.0"}
    with tarfile.open(folder / "greeting.tgz", "w:gz") as archive:
        for name, text in ("package.json", json.dumps(package)), ("index.js", "console.log('hello from npm')"):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    digest = hashlib.sha1((folder / "greeting.tgz").read_bytes()).hexdigest()
    package["dist"] = {"tarball": f"{base}/greeting.tgz", "shasum": digest}
    entry = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package}}
    (folder / "greeting").write_text(json.dumps(entry))


INSTALL = {
    "pip": "python3 -m pip install -q --disable-pip-version-check --cert cert.pem --trusted-host $PLAIN_HOST"
           " --index-url $INDEX/simple --target . greeting && python3 -m greeting",
    "npm": "npm install -s --no-audit --no-update-notifier --cafile cert.pem --registry $INDEX greeting"
           " && node -r greeting -e ''",
}


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("tool", INSTALL)
def test_packages_install_from_an_allowed_index(one_box, tool, scheme):
    if not all(shutil.which(name, path=SEARCH_PATH) for name in (tool, "openssl")):
        pytest.skip(f"needs {tool} and openssl")
    index = one_box.mkdir("index")
    output(one_box.host("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                        "-subj", f"/CN={HOST}", "-addext", f"subjectAltName=DNS:{HOST}",
                        "-keyout", "key.pem", "-out", "cert.pem"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.fspath(index))
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    if scheme == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(one_box.folder / "cert.pem", one_box.folder / "key.pem")
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with serving(server) as port:
        base = f"{scheme}://{HOST}:{port}"
        write_packages(index, base)
        result = one_box.bash(INSTALL[tool], "--allow-net", f"{HOST}:{port}", "--in", "cert.pem", "-e", f"INDEX={base}",
                              "-e", f"PLAIN_HOST={HOST if scheme == 'http' else 'none'}")
    assert output(result) == f"hello from {tool}\n"
    assert "glovebox:" not in result.stderr


# A name server that logs each name it is asked, and a listener on the host's ports 5432 and 80 that logs visitors.
SERVERS = r"""
import select, socket
records = {"loop.test": "127.0.0.1", "own.test": "192.0.2.1", "a.wild.test": "127.0.0.2"}
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.bind(("127.0.0.9", 53))
listeners = [socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True) for port in (5432, 80)]
log = open("log", "w", buffering=1)
print("listening")
while True:
    for ready in select.select([dns, *listeners], [], [])[0]:
        if ready is not dns:
            print(ready.accept()[0].getsockname()[1], file=log)
            continue
        query, asker = dns.recvfrom(512)
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode().lower())
            at += 1 + query[at]
        name, kind = ".".join(labels), query[at + 2]
        print(name, file=log)
        data = {1: socket.inet_aton(records[name]), 16: b"\5hello"}.get(kind, b"") if name in records else b""
        header = query[:2] + bytes([0x81, 0x80 if name in records else 0x83, 0, 1, 0, bool(data), 0, 0, 0, 0])
        answer = bytes([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 9, 0, len(data)]) + data if data else b""
        if name != "silent.wild.test":
            dns.sendto(header + query[12:at + 5] + answer, asker)
"""


@pytest.fixture
def net(make_box):
    with namespace(make_box, PLATFORMS[0]) as made:
        made.replace_file("/etc/resolv.conf", "nameserver 127.0.0.9\nsearch corp.test\n")
        made.replace_file("/etc/hosts", "127.0.0.1 localhost listed.test\n")
        made.sh("ip address add 192.0.2.1/32 dev lo")
        made.serve("python3", "-uc", SERVERS)
        yield made


def log_of(net):
    return set((net.box.folder / "log").read_text().split())


@pytest.mark.parametrize("options", [[], ["--net", "public"], ["--allow-net", "0.0.0.0/0", "--allow-net", "::/0"]])
def test_localhost_5432_never_reaches_the_hosts_listener(net, options):
    own = "localhost", "127.0.0.1", "127.0.0.2", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"
    outside = HOST, "240.0.0.1", "192.0.2.1", "::ffff:192.0.2.1"
    answers = output(net.run(*options, *probe(*(f"{host}:5432" for host in own + outside)))).split()
    refusal = "PermissionError" if options else "OSError"
    assert answers == ["ConnectionRefusedError"] * len(own) + [refusal] * len(outside)
    assert log_of(net) == set()


def test_an_allowed_network_opens_its_other_hosts_but_not_this_one(net):
    neighbour = net.serve("unshare", "--net", "python3", "-uc", """
import signal, socket
listener = socket.create_server(("::", 80), family=socket.AF_INET6, dualstack_ipv6=True)
print("listening")
signal.pause()
""")
    net.require(f"ip link add near type veth peer far netns {neighbour.pid}", "make a veth")
    for enter, device, number in ("", "near", 1), (f"nsenter --target={neighbour.pid} --net", "far", 2):
        net.sh(f"""{enter} ip address add 198.51.100.{number}/24 dev {device}
                   {enter} ip address add 2001:db8::{number}/64 dev {device} nodad
                   {enter} ip link set {device} up""")
    targets = [f"{network}{number}:80" for number in (2, 1) for network in ("198.51.100.", "2001:db8::")]
    result = net.run("--allow-net", "198.51.100.0/24", "--allow-net", "[2001:db8::/64]:80", *probe(*targets))
    assert output(result).split() == ["open"] * 2 + ["PermissionError"] * 2
    assert log_of(net) == set()


def test_a_neighbour_with_a_public_address_is_not_public(net):
    """Only names are looked up, in the namespace's own hosts file. Nothing is sent to these addresses."""
    hosts = {"near4": "11.0.0.2", "near6": "2a00::2", "routed": "11.0.1.2", "router": "11.0.9.1",
             "tunnelled": "12.0.0.2"}
    net.replace_file("/etc/hosts", "".join(f"{address} {name}.test\n" for name, address in hosts.items()))
    net.require("""ip link add near type veth peer far; ip link set near up; ip link set far up
                   ip address add 11.0.0.1/24 dev near; ip address add 2a00::1/64 dev near nodad
                   ip route add default via 11.0.9.1 dev near onlink
                   ip tuntap add tunnel mode tun; ip link set tunnel up; ip route add 12.0.0.0/8 dev tunnel""",
                "make a veth and a tun")

    def resolved(*options):
        script = 'for name; do getent ahosts $name.test >/dev/null && echo $name; done; true'
        return output(net.run("--net", "public", *options, "--", "sh", "-c", script, "sh", *hosts)).split()

    assert resolved("--allow-net", "11.0.0.0/8") == ["routed", "tunnelled"]
    assert resolved("--allow-net", "11.0.0.0/24", "--allow-net", "2a00::2") == ["near4", "near6", "routed", "tunnelled"]


def test_a_datagrams_error_comes_with_its_bytes_and_dontroute_stays_on_the_link(net):
    result = net.run("--allow-net", HOST, "--", "python3", "-c", f"""
import os, select, socket
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.setsockopt(socket.SOL_IP, 11, 1)  # IP_RECVERR
udp.sendto(b"anyone?", socket.MSG_DONTROUTE, ("{HOST}", 9))
select.select([udp], [], [])
print(udp.recv(100, socket.MSG_ERRQUEUE))
udp.setsockopt(socket.SOL_SOCKET, socket.SO_DONTROUTE, 1)
print(os.strerror(udp.connect_ex(("192.0.2.1", 9))))
""")
    assert output(result) == "b'anyone?'\nNetwork is unreachable\n"


def test_a_name_that_is_not_allowed_is_never_looked_up(net):
    names = "secret.example", "wild.test", "x.loop.test", "absent.wild.test"
    result = net.run("--allow-net", "*.wild.test", "--allow-net", "loop.test", *probe(*(f"{n}:80" for n in names)))
    assert output(result).split() == ["gaierror"] * 4
    assert log_of(net) == {"absent.wild.test"}
    assert "add --allow-net secret.example\n" in result.stderr and "absent" not in result.stderr


def test_an_allowed_name_with_a_private_address_needs_that_address_allowed_too(net):
    names = "loop.test", "listed.test", "a.wild.test", "own.test"
    rules = [word for name in names for word in ("--allow-net", name)]
    result = net.run(*rules, "--allow-net", "192.0.2.0/24", *probe(*(f"{name}:80" for name in names)))
    assert output(result).split() == ["gaierror"] * 4
    assert "own.test, whose address 192.0.2.1 is not public; to allow it, add --allow-net 192.0.2.1:" in result.stderr
    assert log_of(net) == set(names) - {"listed.test"}

    rules += ["--allow-net", "127.0.0.0/8:80", "--allow-net", "192.0.2.1:80"]
    result = net.run(*rules, *probe(*(f"{name}:{port}" for port in (80, 5432) for name in names)))
    assert output(result).split() == ["open"] * 4 + ["PermissionError"] * 4
    assert "5432" not in log_of(net)


def test_other_records_pass_while_a_server_is_silent_and_bad_questions_are_dropped(net):
    result = net.run("--allow-net", "*.wild.test", "--", "python3", "-c", r"""
import socket
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.connect(("127.0.0.53", 53))
header = b"ID\1\0\0\1\0\0\0\0\0\0"
for bad in b"", header, header + b"\xc0\x0c\0\1\0\1", header + b"\x3f" * 400:
    dns.send(bad)
dns.send(header + b"\6silent\4wild\4test\0\0\1\0\1")
dns.send(header + b"\1A\4wild\4test\0\0\x10\0\1")
answer = dns.recv(512)
print(answer[:2], answer[12:14], answer[-5:])
dns.send(header + b"\4\x1b[2J\4wild\4test\0\0\1\0\1")
print(dns.recv(512)[3] & 15)
""")
    assert output(result) == "b'ID' b'\\x01A' b'hello'\n3\n"
    assert result.stderr == "glovebox: denied network access to ??2j.wild.test; no option allows it\n"


def test_denials_are_bounded(net):
    code = f"import socket\nfor n in range(400): socket.socket().connect_ex(('{HOST}', 1 + n))"
    result = net.run("--report", "report.json", "--", "python3", "-c", code)
    report = json.loads((net.box.folder / "report.json").read_text())
    assert len(report["denied_connections"]) == 256 and result.stderr.count("\n") == 6
