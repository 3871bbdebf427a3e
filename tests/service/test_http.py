"""The service over raw HTTP: bad input, tenants, limits, ports, and its own life."""
import base64
import gzip
import hashlib
import os
import re
import signal
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest

from service.server import KEY, STREAM_TYPE, Service, frame, read_frame, serving, until

FORM = {"Content-Type": "multipart/form-data; boundary=B"}
PART = b'--B\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'
RAW = {"Content-Type": "application/octet-stream"}
# Answers each connection by its path; /echo shows the request, and /upgrade then returns what it gets.
GUEST_SERVER = r"""
import socket
server = socket.create_server(("127.0.0.1", 8000))
print(flush=True)
while True:
    with server.accept()[0] as client:
        request = client.recv(65536)
        while b"POST" in request and not request.endswith((b"0\r\n\r\n", b"body")):
            request += client.recv(65536)
        if b"/upgrade" in request:
            client.sendall(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nhello")
            while data := client.recv(65536):
                client.sendall(data)
        elif b"/interim" in request:
            client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n" * 20 + b"HTTP/1.1 200 OK\r\n\r\n")
        elif b"/garbage" in request:
            client.sendall(b"HTTP/1.1 200 OK\r\nno header\r\n\r\n")
        else:
            client.sendall(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: keep-alive\r\n"
                           b"X-Accel-Redirect: /private\r\n\r\n" + request)
"""


@pytest.fixture
def service(one_box):
    with serving(one_box) as running:
        yield running


def receive_until(connection, ending):
    data = b""
    while not data.endswith(ending):
        piece = connection.recv(65536)
        assert piece, data
        data += piece
    return data


def keepers_of(service):
    """The service holds a pidfd of each."""
    found = []
    for info in Path(f"/proc/{service.process.pid}/fdinfo").iterdir():
        with suppress(OSError):
            found += map(int, re.findall(r"^Pid:\s+(\d+)", info.read_text(), re.MULTILINE))
    return found


def family(pid):
    children = [int(child) for task in Path(f"/proc/{pid}/task").iterdir()
                for child in (task / "children").read_text().split()]
    return [pid] + [member for child in children for member in family(child)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except OSError:
        return False


def test_bad_requests_to_the_control_plane_get_its_error_shape(service):
    for body in [b"{", b"[]", b'{"a":"\xff"}', b"[" * 100000, {"timeout": -1}, {"timeout": "soon"}, {"timeout": 10**9},
                 {"metadata": {"a": 1}}, {"envVars": {"A=B": "c"}}, {"envVars": {"A": "\0"}}, {"templateID": 5},
                 {"network": {"allowOut": "x"}}, {"network": {"allowOut": ["not a host"]}}, {"volumeMounts": [5]},
                 {"volumeMounts": [{"name": "../x", "path": "/x"}]}, b'{"a":[%s0]}' % (b"0," * 70000),
                 b'{"a":%s%s}' % (b"[" * 40, b"]" * 40)]:
        status, error = service.api("POST", "/v2/sandboxes", body)
        assert (status, error["code"]) == (400, 400), (body, error)
    for query in ["limit=0", "limit=x", "nextToken=-", "metadata=novalue", "startedAfter=noon"]:
        assert service.api("GET", f"/v2/sandboxes?{query}")[0] == 400
    assert service.api("GET", "/absent")[1]["code"] == 404
    assert service.api("GET", "/v2/sandboxes") == (200, [])
    service.create(metadata={"text": '\\"[{' * 100})


def test_bad_requests_to_a_sandbox_get_the_error_shape_of_their_kind(service):
    box = service.create()
    for call, body in [("filesystem.Filesystem/Stat", b"{"), ("filesystem.Filesystem/Stat", {"path": 5}),
                       ("filesystem.Filesystem/Stat", {"path": "x" * 5000}), ("filesystem.Filesystem/Remove", {}),
                       ("filesystem.Filesystem/Move", {}), ("process.Process/SendSignal", {"process": []})]:
        status, error = box.send("POST", "/" + call, body)
        assert (status, error["code"]) == (400, "invalid_argument"), (call, error)
    start = frame({"process": {"cmd": "true"}})
    for call in ["process.Process/Start", "process.Process/StreamInput", "filesystem.Filesystem/WatchDir"]:
        for body in [b"", b"\0\0", start[:-1], b"\1" + start[1:], frame(b"{"), start + start]:
            with box.stream("/" + call, body) as response:
                assert read_frame(response)["error"]["code"] == "invalid_argument", (call, body)
    for body, headers in [(b"", FORM), (PART + b"cut", FORM), (b"--B--\r\n", FORM), (b"--Bx\r\n\r\n\r\n--B--", FORM),
                          (PART, {"Content-Type": "multipart/form-data"}), (b"no path", RAW)]:
        assert box.send("POST", "/files", body, headers)[1]["code"] == 400, body
    for body in [b"not gzip", gzip.compress(b"cut short")[:-3]]:
        assert box.send("POST", "/files?path=z", body, {**RAW, "Content-Encoding": "gzip"})[1]["code"] == 400
    with service.connect() as connection:
        connection.sendall(b"POST /sandboxes HTTP/1.1\r\nHost: x\r\nX-API-Key: %s\r\n" % KEY.encode() +
                           b"Transfer-Encoding: chunked\r\n\r\nzz\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 400")
    assert box.run("echo well") == "well\n"


def test_keys_and_tokens_are_needed_and_never_logged(one_box):
    with serving(one_box, key=None) as service:
        key = service.variables["E2B_API_KEY"]
        assert re.fullmatch("e2b_[0-9a-f]{40}", key)
        one, two = service.create(envVars={"A": "hush-hush"}), service.create()
        assert service.send("GET", "/health")[0] == 200
        for path in ["/v2/sandboxes", "/metrics", "/volumes", f"/sandboxes/{one.id}"]:
            assert service.send("GET", path)[1]["code"] == service.api("GET", path, key=key[:-1])[0] == 401
        for token in ["", key, two.handle["envdAccessToken"], one.handle["trafficAccessToken"]]:
            assert one.send("GET", "/files?path=/etc/passwd", None, {"X-Access-Token": token})[0] == 401
        visitor = {"X-Access-Token": "", "E2b-Sandbox-Port": "49999"}
        assert one.send("GET", "/contexts", None, visitor)[0] == 401
        visitor["E2B-Traffic-Access-Token"] = one.handle["trafficAccessToken"]
        assert one.send("POST", "/execute", {"code": "1"}, visitor)[0] == 401
        with service.connect() as connection:
            connection.sendall(b'GET /a\x9b[2J%0A"b?signature=hush-hush HTTP/1.1\r\nHost: x\r\n\r\n')
            connection.recv(100)
        metrics = service.send("GET", "/metrics", None, {"Authorization": f"Bearer {key}"})[1].decode()
        assert "\nglovebox_sandboxes 2\n" in metrics and 'glovebox_requests_total{status="201"} 2\n' in metrics
    log = service.log.read_text()
    assert " 127.0.0.1 - - GET /a%9B[2J%0A%22b 401 " in log and f" default {one.id[:8]} POST /v2/sandboxes 201 " in log
    assert not any(secret in log for secret in [key, "hush-hush", one.id[:9], one.handle["envdAccessToken"]])


@pytest.mark.parametrize("names_sandbox", [False, True])
def test_a_signature_allows_only_what_it_signs(service, names_sandbox):
    service.create()
    box = service.create()
    headers = {**RAW, "E2b-Sandbox-Id": box.id} if names_sandbox else RAW

    def ask(method, signed, **query):
        digest = hashlib.sha256(signed.format(box.handle["envdAccessToken"]).encode()).digest()
        query["signature"] = "v1_" + base64.b64encode(digest).decode().rstrip("=")
        return service.send(method, f"/files?{urlencode(query)}", b"new" if method == "POST" else None, headers)

    assert ask("POST", "a:b:write::{}", path="a:b")[0] == 200
    assert ask("GET", "a:b:read:root:{}:9999999999", path="a:b", username="root",
               signature_expiration=9999999999)[0] == 404
    assert ask("GET", "a:b:read::{}:9999999999", path="a:b", signature_expiration=9999999999) == (200, b"new")
    for method, signed, query in [("POST", "a:read::{}", {}), ("GET", "b:read::{}", {}), ("GET", "a:read::{}:1", {}),
                                  ("GET", "a:read::{}", {"username": "root"}),
                                  ("GET", "a:read::{}:1", {"signature_expiration": 1}),
                                  ("GET", "a:read::{}:x", {"signature_expiration": "x"}),
                                  ("POST", "a:write:b:read::{}", {"username": "b:read:"})]:
        assert ask(method, signed, path="a", **query)[0] == 401, (signed, query)


def test_a_request_that_can_be_read_in_two_ways_is_the_last_on_its_connection(service):
    start, chunked = b"GET /health HTTP/1.1\r\nHost: x\r\n", b"Transfer-Encoding: chunked\r\n"
    for head in [start + b"Content-Length: 5\r\n" + chunked, start + chunked + chunked,
                 start + b"Content-Length: 5\r\ncontent-length: 50\r\n", start + b"Transfer-Encoding: gzip\r\n",
                 start + b"Content-Length: 5\r\nTransfer-Encoding : chunked\r\n", start + b"X: y\r" + chunked,
                 start.replace(b"1.1", b"1.0") + chunked, start.replace(b"health", b"health?\r") + chunked]:
        with service.connect() as connection:
            connection.sendall(head + b"\r\n0\r\n\r\n" + start + b"\r\n")
            connection.shutdown(socket.SHUT_WR)
            answers = connection.makefile("rb").read()
        assert re.findall(rb"HTTP/1\.. (\d+)", answers) == [b"400"], head


def test_the_deepest_result_of_a_cell_fits_the_services_stack(service):
    code = """import json
class Deep:
    def _repr_json_(self):
        return 0
json.dumps = lambda *_, **__: '{"a":' * 2047 + '0' + '}' * 2047
Deep()"""
    status, lines = service.create().send("POST", "/execute", {"code": code}, {"E2b-Sandbox-Port": "49999"})
    assert (status, lines.count(b'{"a":')) == (200, 2047)


def test_tenants_see_only_their_own(one_box):
    keys = one_box.write("keys", "\ufeff# tenants\r\nred key-red\r\n\r\nblue key-blue\r\n")
    with serving(one_box, "--keys", keys, "--max-per-tenant", 1) as service:
        box = service.create("key-red")
        volume = service.api("POST", "/volumes", {"name": "data"}, "key-red")[1]
        assert service.api("POST", "/sandboxes", {}, "key-red")[0] == 429
        for key in ["key-blue", KEY]:
            assert service.api("GET", "/sandboxes", key=key) == service.api("GET", "/volumes", key=key) == (200, [])
            for method, path in [("GET", ""), ("DELETE", ""), ("POST", "/connect"), ("POST", "/timeout"),
                                 ("PUT", "/network"), ("GET", "/metrics")]:
                assert service.api(method, f"/sandboxes/{box.id}{path}", {"timeout": 1}, key)[0] == 404
            for method in ["GET", "DELETE"]:
                assert service.api(method, "/volumes/red.data", key=key)[0] == 404
            for name, status in [("data", 404), ("red.data", 400)]:
                order = {"volumeMounts": [{"name": name, "path": "/v"}]}
                assert service.api("POST", "/sandboxes", order, key)[0] == status
        other = service.api("POST", "/volumes", {"name": "data"}, "key-blue")[1]
        for token, status in [(volume["token"], 200), (other["token"], 401), ("key-red", 401)]:
            bearer = {"Authorization": f"Bearer {token}"}
            assert service.send("GET", "/volumecontent/red.data/dir?path=/", None, bearer)[0] == status
        assert service.cli("workspace", "ls").stdout == ""
        service.create("key-blue")


@pytest.mark.parametrize("options", [("--max-sandboxes", 2), ("--max-memory", "150M", "-m", "64M")])
def test_one_sandbox_too_many_is_429_until_another_ends(one_box, options):
    with serving(one_box, *options) as service:
        box = service.create()
        service.create()
        status, error = service.api("POST", "/sandboxes", {})
        assert status == 429 and options[0] in error["message"]
        assert service.api("DELETE", f"/sandboxes/{box.id}")[0] == 204
        service.create()


def test_large_bodies_are_413_and_a_full_disk_is_507(one_box):
    with serving(one_box, "--max-body", "1K", "--max-upload", "4M", "--disk", "6M") as service:
        box = service.create()
        assert service.api("POST", "/sandboxes", b" " * 2000)[1]["code"] == 413
        assert service.api("POST", "/sandboxes", iter([b" " * 600] * 2))[1]["code"] == 413
        with box.stream("/process.Process/Start", b"\0\xff\xff\xff\xff") as response:
            assert read_frame(response)["error"]["code"] == "resource_exhausted"
        assert box.send("POST", "/files?path=a", bytes(4 << 20), RAW)[0] == 200
        assert box.send("POST", "/files?path=a", bytes(5 << 20), RAW)[0] == 413
        assert box.run("stat -c %s a") == f"{4 << 20}\n"
        assert box.send("POST", "/files?path=b", bytes(4 << 20), RAW)[0] == 507
        box.run("rm a")
        bomb = gzip.compress(bytes(5 << 20))
        assert box.send("POST", "/files?path=a", bomb, {**RAW, "Content-Encoding": "gzip"})[0] == 413


def test_the_operators_options_reach_each_sandbox(one_box):
    with serving(one_box, "-w", "/tmp", "-u", "root", "-e", "A=operator", "-e", "B=operator") as service:
        assert service.create(envVars={"B": "own"}).run("echo $PWD $USER $A $B") == "/tmp root operator own\n"


def test_a_stream_of_input_for_no_process_is_refused_while_it_is_open(service):
    headers = "".join(f"{name}: {value}\r\n" for name, value in {**service.create().headers, **STREAM_TYPE}.items())
    start = frame({"start": {"process": {"pid": 999}}})
    with service.connect() as connection:
        connection.sendall(f"POST /process.Process/StreamInput HTTP/1.1\r\nHost: x\r\n{headers}".encode() +
                           b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(start), start))
        assert b'"not_found"' in receive_until(connection, b"}}")


def test_an_idle_stream_of_input_ends_with_its_sandbox(service):
    box = service.create()
    headers = "".join(f"{name}: {value}\r\n" for name, value in {**box.headers, **STREAM_TYPE}.items())
    with service.connect() as connection:
        connection.sendall(f"POST /process.Process/StreamInput HTTP/1.1\r\nHost: x\r\n{headers}".encode() +
                           b"Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n")
        assert b" 100 " in receive_until(connection, b"\r\n\r\n")
        service.api("DELETE", f"/sandboxes/{box.id}")
        assert connection.recv(1) == b""


def test_slow_clients_are_closed_and_quiet_commands_are_not(one_box):
    with serving(one_box, "--client-timeout", "1") as service:
        quiet = service.create().start("sleep 3", {"Keepalive-Ping-Interval": "2"})
        silent, heads, bodies = service.connect(), service.connect(), service.connect()
        heads.sendall(b"GET / HTTP/1.1\r\nX: ")
        bodies.sendall(b"POST /sandboxes HTTP/1.1\r\nHost: x\r\nX-API-Key: %s\r\n" % KEY.encode() +
                       b"Content-Length: 9999\r\n\r\n")
        trickling = [heads, bodies]

        def are_all_closed():
            for connection in list(trickling):
                try:
                    connection.send(b" ")
                except OSError:
                    trickling.remove(connection)
            return not trickling

        until(are_all_closed)
        assert silent.recv(1) == b""
        events = list(iter(lambda: read_frame(quiet), None))
        assert {"event": {"keepalive": {}}} in events and events[-2]["event"]["end"]["exitCode"] == 0


def test_a_sandbox_that_floods_stalls_or_crashes_affects_no_other(service):
    stalled = service.create()
    (keeper,) = keepers_of(service)
    sentry = family(keeper)[1]
    flooding, calm = service.create(), service.create()
    before = service.status("VmHWM")
    with flooding.start("yes") as unread, flooding.start("head -c 50M /dev/zero") as read:
        while read.read(1 << 20):
            pass
        os.kill(sentry, signal.SIGSTOP)
        with service.connect() as waiting:
            headers = "".join(f"{name}: {value}\r\n" for name, value in stalled.headers.items())
            waiting.sendall(f"GET /files?path=/etc/passwd HTTP/1.1\r\nHost: x\r\n{headers}\r\n".encode())
            assert calm.run("echo well") == "well\n"
            assert len(service.api("GET", "/sandboxes")[1]) == 3
            os.kill(sentry, signal.SIGKILL)
            assert b"was not found" in receive_until(waiting, b"}")
        assert "start" in read_frame(unread)["event"]
    assert service.status("VmHWM") - before < 16 * 1024
    until(lambda: b"\nglovebox_sandboxes_failed_total 1\n" in service.api("GET", "/metrics")[1])
    assert calm.run("echo well") == "well\n"


def test_a_template_is_a_stored_image_and_never_a_folder(one_box):
    program = one_box.write("root/bin/marked", "from the image")
    with serving(one_box) as service:
        for name in ["root", "./root", str(program.parent.parent), "/", ""]:
            assert service.api("POST", "/sandboxes", {"templateID": name})[0] == 404
        for name in ["tiny", "base"]:
            assert service.cli("image", "import", name, "root").returncode == 0
            box = service.create(templateID=name)
            assert box.send("GET", "/files?path=/bin/marked") == (200, b"from the image")


def test_a_request_can_narrow_the_network_and_never_widen_it(one_box):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second, \
            socket.create_server(("127.0.0.1", 0)) as third:
        ports = [server.getsockname()[1] for server in (first, second, third)]
        rules = [f"host.glovebox.internal:{port}" for port in ports]

        def reached(box):
            return box.run("".join(f"(: </dev/tcp/{rule.replace(':', '/')}) && echo -n {index};"
                                   for index, rule in enumerate(rules)))

        with serving(one_box) as service:
            assert reached(service.create(allow_internet_access=True, network={"allowOut": rules})) == ""
        with serving(one_box, "--allow-net", rules[0], "--allow-net", rules[1]) as service:
            assert reached(service.create()) == "01"
            assert reached(service.create(allow_internet_access=False)) == ""
            box = service.create(network={"allowOut": rules[1:], "denyOut": ["0.0.0.0/0"]})
            assert reached(box) == "1"
            assert service.api("PUT", f"/sandboxes/{box.id}/network", {"denyOut": ["192.0.2.1"]})[0] == 501
            assert reached(box) == "1"
            assert service.api("PUT", f"/sandboxes/{box.id}/network", {})[0] == 204
            assert reached(box) == "01"


def start_guest_server(box):
    assert box.send("POST", "/files?path=server.py", GUEST_SERVER, RAW)[0] == 200
    with box.start("python3 server.py") as response:
        read_frame(response)
        assert "stdout" in read_frame(response)["event"]["data"]
    return {"Host": f"8000-{box.id}.{box.handle['domain']}"}


def test_guest_ports_are_reached_by_host(service):
    box = service.create()
    status, error = service.send("GET", "/", None, {"Host": f"8000-{box.id}.localhost"})
    assert status == 502 and "port is not open" in error["message"]
    host = start_guest_server(box)
    secrets = {"X-API-Key": KEY, "Authorization": f"Bearer {KEY}"}
    with service.open("POST", "/echo?a=%20", b"body", {**host, **secrets, "X-Own": "kept"}) as response:
        assert (response.status, response.getheader("Connection")) == (200, "close")
        assert response.getheader("X-Accel-Redirect") is None
        request = response.read()
    assert request.startswith(b"POST /echo?a=%20 HTTP/1.1\r\n") and request.endswith(b"\r\n\r\nbody")
    assert b"X-Own: kept\r\n" in request and KEY.encode() not in request
    assert service.send("POST", "/echo", iter([b"abc"]), host)[1].endswith(b"\r\n\r\n3\r\nabc\r\n0\r\n\r\n")
    assert service.send("GET", "/garbage", None, host)[0] == service.send("GET", "/interim", None, host)[0] == 502
    assert service.api("PUT", f"/sandboxes/{box.id}/network", {"allowPublicTraffic": False})[0] == 400
    assert service.send("GET", "/upgrade", None, {**host, "Upgrade": "websocket"})[0] == 101
    with service.connect() as connection:
        connection.sendall(f"GET /upgrade HTTP/1.1\r\nHost: {host['Host']}\r\nUpgrade: websocket\r\n"
                           "Connection: Upgrade\r\n\r\n".encode())
        assert b"Connection: Upgrade\r\n" in receive_until(connection, b"hello")
        for message in [b"\x81\x00one", os.urandom(50000) + b"two"]:
            connection.sendall(message)
            assert receive_until(connection, message[-3:]) == message


def test_private_ports_need_the_traffic_token(service):
    box = service.create(network={"allowPublicTraffic": False})
    host = start_guest_server(box)
    token = box.handle["trafficAccessToken"]
    assert service.send("GET", "/echo", None, host)[0] == 403
    status, request = service.send("GET", "/echo", None, {**host, "E2B-Traffic-Access-Token": token})
    assert status == 200 and token.encode() not in request


def test_a_watcher_keeps_events_for_a_client_that_polls(service):
    box = service.create()
    watcher = box.send("POST", "/filesystem.Filesystem/CreateWatcher", {"path": "~"})[1]
    box.run("mkdir made")
    events = until(lambda: box.send("POST", "/filesystem.Filesystem/GetWatcherEvents", watcher)[1]["events"])
    assert events == [{"name": "made", "type": "EVENT_TYPE_CREATE"}]
    assert box.send("POST", "/filesystem.Filesystem/RemoveWatcher", watcher) == (200, {})
    assert box.send("POST", "/filesystem.Filesystem/GetWatcherEvents", watcher)[1]["code"] == "not_found"


def test_sandboxes_leave_no_descriptor_or_thread(service):
    def held():
        return len(os.listdir(f"/proc/{service.process.pid}/fd")), service.status("Threads")

    before = held()
    for _ in range(5):
        box = service.create()
        box.send("POST", "/filesystem.Filesystem/CreateWatcher", {"path": "~"})
        with box.start("sleep 60") as left, box.stream("/filesystem.Filesystem/WatchDir", frame({})) as watch:
            assert read_frame(left) and read_frame(watch)
        service.api("POST", f"/sandboxes/{box.id}/timeout", {"timeout": 0})
    until(lambda: held() == before)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_service(one_box, ending):
    service = Service(one_box)
    try:
        service.api("POST", "/volumes", {"name": "kept"})
        box = service.create(volumeMounts=[{"name": "kept", "path": "/kept"}])
        box.run("echo saved >/kept/file")
        with box.start("sleep 60") as running:
            read_frame(running)
            members = [member for pid in keepers_of(service) for member in family(pid)]
            assert len(members) >= 3
            service.process.send_signal(ending)
            assert service.process.wait(60) == (0 if ending == signal.SIGTERM else -ending)
    finally:
        service.stop()
    until(lambda: not any(map(is_running, members)))
    assert service.cli("workspace", "get", "volumes/kept", "copy").returncode == 0
    assert (one_box.folder / "copy/file").read_text() == "saved\n"


def test_mistakes_get_one_line(one_box):
    one_box.write("keys", "only-a-key\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, words in [(["--listen", f"127.0.0.1:{taken.getsockname()[1]}"], "Address already in use"),
                               (["--listen", "127.0.0.1:99999"], "write an address and a port"),
                               (["--keys", "keys"], "line 1: write NAME KEY"), (["--keys"], "needs a value"),
                               (["--out", "folder"], "suits one sandbox"), (["--image", "absent"], "absent"),
                               (["--max-memory", "1M"], "less than one sandbox"), (["--wrong"], "--wrong"),
                               (["--public-ports=no"], "takes no value"), (["--adopt", "a/b"], "no tenant's volume")]:
            result = one_box.cli("serve", "--listen", "127.0.0.1:0", *options)
            assert (result.returncode, result.stderr.count("\n")) == (125, 1) and words in result.stderr, result.stderr


def test_a_sandbox_has_the_limits_that_the_service_reports(one_box):
    with serving(one_box, "-m256M", "--cpus", "2.5", "-e", "A=operator", "-e", "B=operator") as service:
        box = service.create(envVars={"B": "request"})
        described = service.api("GET", "/sandboxes")[1][0]
        assert (described["cpuCount"], described["memoryMB"], described["diskSizeMB"]) == (3, 256, 192)
        assert box.run("echo $(nproc) $(head -1 /proc/meminfo) $A $B") == "3 MemTotal: 262144 kB operator request\n"
