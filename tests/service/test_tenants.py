"""What keeps tenants apart from each other, from strangers and from the host."""
import json
import os
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from service.server import KEY, frame, read_frame, serving, until
from service.test_http import family, keepers_of, start_guest_server

TWO = "a key-a\nb key-b\n"


def serving_two(box, *options):
    return serving(box, "--keys", box.write("keys", TWO), *options, key=None)


def metric(service, key, name):
    lines = service.api("GET", "/metrics", key=key)[1].decode().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"glovebox_{name} "))


def creates(service, key, count):
    return [service.api("POST", "/sandboxes", {}, key)[0] for _ in range(count)]


def test_each_tenant_is_sure_of_some_sandboxes_and_sees_its_own_figures(one_box):
    with serving_two(one_box, "--max-sandboxes", 4) as service:
        assert creates(service, "key-a", 4) == [201, 201, 201, 429]
        assert creates(service, "key-b", 2) == [201, 429]
        assert (metric(service, "key-a", "sandboxes"), metric(service, "key-b", "sandboxes")) == (3, 1)
    with serving_two(one_box, "--max-sandboxes", 2, "--max-per-tenant", 0) as service:
        assert creates(service, "key-a", 3) == [201, 201, 429]


def test_strangers_give_way_to_tenants(one_box):
    with serving(one_box, "--max-connections", 4) as service, ExitStack() as stack:
        running = service.create().start("sleep 1")
        idle = [stack.enter_context(service.connect()) for _ in range(20)]
        for connection in idle[::2]:
            with suppress(OSError):
                connection.sendall(b"POST /sandboxes HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n")
        assert service.api("GET", "/sandboxes")[0] == 200
        until(lambda: len(select.select(idle, [], [], 0)[0]) >= 17)
        assert list(iter(lambda: read_frame(running), None))[-1] == {}


def test_a_tenant_holds_only_its_share_of_connections_unless_it_is_alone(one_box):
    with serving_two(one_box, "--max-connections", 4) as service:
        box = service.create("key-a")
        streams = [box.start("sleep 60") for _ in range(3)]
        assert all("start" in read_frame(stream)["event"] for stream in streams)
        assert service.api("GET", "/sandboxes", key="key-a")[0] == 429
        assert service.api("GET", "/sandboxes", key="key-b")[0] == 200
    with serving(one_box, "--max-connections", 4) as service:
        box = service.create()
        streams = [box.start("sleep 60") for _ in range(4)]
        assert all("start" in read_frame(stream)["event"] for stream in streams)
        with service.connect() as fifth:
            assert fifth.recv(1) == b""


def test_visitors_of_public_ports_leave_connections_for_the_owner(one_box):
    with serving(one_box, "--max-connections", 4) as service, ExitStack() as stack:
        box = service.create()
        with box.start("python3 -c 'import socket, time; s = socket.create_server((\"\", 8000)); print(flush=True); "
                       "time.sleep(60)'") as response:
            assert "start" in read_frame(response)["event"] and "stdout" in read_frame(response)["event"]["data"]
        visitors = [stack.enter_context(service.request("GET", "/", {"Host": f"8000-{box.id}.x"})) for _ in range(3)]
        (refused,) = select.select(visitors, [], [], 30)[0]
        assert refused.recv(100).startswith(b"HTTP/1.1 429")
        assert box.run("echo well") == "well\n"


def test_commands_and_watchers_are_shared(one_box):
    keys = one_box.write("keys", TWO)
    with serving(one_box, "--keys", keys, key=None, prefix=["prlimit", "--nofile=256"]) as service:
        mine, theirs = service.create("key-a"), service.create("key-b")
        made = [mine.send("POST", "/filesystem.Filesystem/CreateWatcher", {"path": "~"}) for _ in range(13)]
        assert [status for status, _ in made] == [200] * 12 + [429]
        with mine.start("true") as response:
            assert read_frame(response)["error"]["code"] == "resource_exhausted"
        assert mine.send("POST", "/contexts", {}, {"E2b-Sandbox-Port": "49999"})[0] == 429
        assert theirs.run("echo well") == "well\n"
        mine.send("POST", "/filesystem.Filesystem/RemoveWatcher", made[0][1])
        assert mine.run("echo well") == "well\n"


def test_a_tenant_past_its_share_of_memory_loses_its_largest_sandbox_only_when_memory_is_short(one_box):
    keys = one_box.write("keys", TWO + "".join(f"{name} key-{name}\n" for name in "cdefgh"))
    with serving(one_box, "--keys", keys, "--max-memory-used", "128M", key=None) as service:
        hog, small, other = service.create("key-a"), service.create("key-a"), service.create("key-b")
        hog.run("head -c 85M /dev/zero >/tmp/hog")
        until(lambda: metric(service, "key-a", "memory_used_bytes") > 85 << 20)
        assert creates(service, "key-a", 1) == [429] and hog.run("echo well") == "well\n"
        other.run("head -c 30M /dev/zero >/tmp/more")
        until(lambda: "passed its share of memory" in service.log.read_text())
        assert service.api("GET", f"/sandboxes/{hog.id}", key="key-a")[0] == 404
        assert small.run("echo well") == other.run("echo well") == "well\n"


def test_a_tenant_is_stopped_before_it_has_all_of_the_hosts_processes(one_box):
    with serving(one_box, "--keys", one_box.write("keys", TWO), key=None, prefix=["prlimit", "--nproc=600"]) as service:
        hog, other = service.create("key-a"), service.create("key-b")
        with hog.start("for n in {1..180}; do sleep 60 & done"):
            until(lambda: "passed its share of the host's processes" in service.log.read_text())
        assert other.run("/bin/echo well") == "well\n"


def has_read_everything(service):
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return all(queues == "00000000:00000000" for _, here, there, state, queues, *_ in sockets
               if state == "01" and f"{service.port:04X}" in (here[-4:], there[-4:]))


def test_large_json_in_the_services_memory_is_shared(one_box):
    with serving_two(one_box, "--max-memory-used", "1G", "--max-body", "32M") as service:
        box = service.create("key-a")

        def result_size():
            cell = {"code": "'x' * 400000"}
            return box.send("POST", "/execute", cell, {"E2b-Sandbox-Port": "49999"})[1].count(b"x")

        with ExitStack() as unfinished:
            for _ in range(3):
                headers = {"X-API-Key": "key-a", "Content-Length": 32 << 20}
                unfinished.enter_context(service.request("POST", "/volumes", headers, b" " * ((32 << 20) - 1)))
            until(lambda: has_read_everything(service))
            body = b'{"name": "v"}' + b" " * 500000
            until(lambda: result_size() < 100)
            assert service.api("POST", "/volumes", body, "key-a")[0] == 429
            assert service.api("POST", "/volumes", body, "key-b")[0] == 201
            assert service.api("GET", "/volumes", key="key-a")[0] == 200
        until(lambda: result_size() >= 400000)


def test_a_request_to_a_stalled_sandbox_ends_when_its_client_leaves(one_box):
    with serving_two(one_box) as service:
        box = service.create("key-a")
        sentry = family(keepers_of(service)[0])[1]
        os.kill(sentry, signal.SIGSTOP)
        start = frame({"process": {"cmd": "true"}})
        with service.request("GET", "/files?path=/etc/passwd", box.headers), \
                service.request("POST", "/process.Process/Start",
                                {**box.headers, "Content-Type": "application/connect+json"}, start):
            until(lambda: metric(service, "key-a", "connections") == 3)
        until(lambda: metric(service, "key-a", "connections") == 1)
        os.kill(sentry, signal.SIGCONT)
        assert box.run("echo well") == "well\n"


def test_creates_with_one_idempotency_key_make_one_sandbox_for_each_tenant(one_box):
    with serving_two(one_box) as service, ThreadPoolExecutor(12) as pool:
        def create(key):
            handle = service.send("POST", "/sandboxes", {}, {"X-API-Key": key, "Idempotency-Key": "k"})[1]
            return key, handle["sandboxID"]

        made = set(pool.map(create, ["key-a", "key-b"] * 6))
        assert len(made) == len({sandbox for _, sandbox in made}) == 2
        assert metric(service, "key-a", "sandboxes_created_total") == 1


def test_answers_leave_the_hosts_detail_to_the_log(one_box):
    shared = one_box.mkdir("secret-folder")
    with serving(one_box, "--mount", f"{shared}:/shared") as service:
        volume = service.volume("v")
        root = one_box.folder / "state/volumes/v/root"
        for copy in root.parent.glob("root*"):
            copy.write_bytes(b"damaged")
        answers = [volume.send("GET", "file", "f"), volume.send("PUT", "file", "f", b""),
                   service.api("GET", "/volumes/v"),
                   service.api("POST", "/sandboxes", {"volumeMounts": [{"name": "v", "path": "/v"}]})]
        shared.rmdir()
        answers += [service.api("POST", "/sandboxes", order) for order in [{}, {"envVars": {"A": "b"}}]]
    log = service.log.read_text()
    assert str(shared) in log
    for status, error in answers:
        assert status >= 400 and f"failure {error['message'].split()[-1]}, for default: " in log, error
        assert "secret-folder" not in json.dumps(error) and str(one_box.folder) not in json.dumps(error)


def test_the_log_shows_only_the_start_of_an_id(one_box):
    with serving(one_box) as service:
        box = service.create()
        for spelling in [box.id, "".join(f"%{byte:02x}" for byte in box.id.encode())]:
            assert service.api("GET", f"/sandboxes/{spelling}")[0] == 200
        service.api("POST", f"/sandboxes/{box.id}/timeout", {"timeout": 0})
        until(lambda: f"sandbox {box.id[:8]} of default ended" in service.log.read_text())
    log = service.log.read_text()
    assert log.count(f"GET /sandboxes/{box.id[:8]}... 200") == 2 and box.id[8:16] not in log


def visit(service, order, headers=None):
    """502 means that the request got as far as the guest, where nothing listens."""
    status, handle = service.send("POST", "/sandboxes", order, {"X-API-Key": KEY, **(headers or {})})
    assert status == 201
    status = service.send("GET", "/", None, {"Host": f"8000-{handle['sandboxID']}.sandbox.test"})[0]
    shown = service.api("GET", f"/sandboxes/{handle['sandboxID']}")[1]["network"]["allowPublicTraffic"]
    assert status == (502 if shown else 403)
    return "public" if shown else "private"


def test_with_a_domain_ports_are_private_unless_somebody_asks(one_box):
    asks, declines = ({"network": {"allowPublicTraffic": wish}} for wish in (True, False))
    beside = {"network": {"allowPublicTraffic": True, "denyOut": ["0.0.0.0/0"]}}
    old_python, new_python = ({"lang": "python", "package_version": version} for version in ("2.45.1", "2.100.0"))
    with serving(one_box, "--domain", "sandbox.test") as service:
        assert visit(service, {}) == visit(service, beside, old_python) == "private"
        assert visit(service, asks, old_python) == visit(service, beside) == "public"
        assert visit(service, beside, new_python) == "public"
        box = service.create()
        token = {"E2B-Traffic-Access-Token": box.handle["trafficAccessToken"]}
        assert service.send("GET", "/echo", None, {**start_guest_server(box), **token})[0] == 200
    with serving(one_box, "--domain", "sandbox.test", "--public-ports") as service:
        assert (visit(service, {}), visit(service, declines)) == ("public", "private")


def test_beyond_loopback_ports_are_private(one_box):
    script = """ip link set lo up; exec 3< <(exec "$0" serve --listen 0.0.0.0:3000); trap 'kill $!' EXIT; read -u 3
        id=$(curl -sf -H "X-API-Key: $GLOVEBOX_API_KEY" -d {} 127.0.0.1:3000/sandboxes | grep -oP 'sandboxID":"\\K\\w+')
        curl -s -o /dev/null -w '%{http_code}' -H "Host: 8000-$id.x" 127.0.0.1:3000"""
    namespace = ["unshare", "--map-current-user", "--keep-caps", "--net"]
    if one_box.host(*namespace, "true").returncode:
        pytest.skip("this user cannot make a network namespace")
    result = one_box.host(*namespace, "bash", "-c", script, one_box.program, env={"GLOVEBOX_API_KEY": KEY})
    assert result.stdout == "403", result.stderr


def test_a_keys_file_works_as_people_save_it_or_is_refused(one_box):
    for contents in ['"a" "key-a"\r\nb \'key-b\' # a note\n', TWO.replace("\n", "\r\n").encode("utf-16"),
                     "# x\n" * 9 + "a\tkey-a \r\nb key-b"]:
        with serving(one_box, "--keys", one_box.write("keys", contents), key=None) as service:
            assert [service.api("GET", "/sandboxes", key=key)[0] for key in ["key-a", "key-b"]] == [200, 200]
    for contents, words in [('a "key-a', "stray quote"), ("a key-a,", "stray quote"), ("a \u201ckey-a\u201d", "ASCII"),
                            ("NAME KEY\na key-a", "heading"), ("export E2B_API_KEY=key-a", "variable"),
                            ("a # key-a", "NAME KEY"), (TWO.encode("utf-16-le"), "UTF-8")]:
        result = one_box.cli("serve", "--listen", "127.0.0.1:0", "--keys", one_box.write("keys", contents))
        assert result.returncode == 125 and words in result.stderr and "key-a" not in result.stderr, contents
