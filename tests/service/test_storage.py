"""Volumes and uploads: where they lie, what they may take, and what survives a failure."""
import gzip
import hashlib
import hmac
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sandbox import ROOT
from service.server import KEY, Service, Volume, frame, read_frame, serving, until
from service.test_http import FORM, PART, RAW, family, is_running, keepers_of
from service.test_tenants import metric, serving_two

MOUNT = [{"name": "v", "path": "/v"}]


def volume_ids(service, key=None):
    return [volume["volumeID"] for volume in service.api("GET", "/volumes", key=key)[1]]


def test_keys_do_not_reach_the_users_workspaces(one_box):
    with serving(one_box, "--keys", one_box.write("keys", "a key-a\n")) as service:
        for workspace, name, key in [("notes", "notes", None), ("a.private", "private", "key-a")]:
            assert service.cli("workspace", "create", workspace).returncode == 0
            assert volume_ids(service, key) == []
            assert [service.api(how, f"/volumes/{workspace}", key=key)[0] for how in ("GET", "DELETE")] == [404, 404]
            assert service.api("POST", "/sandboxes", {"volumeMounts": [{"name": name, "path": "/v"}]}, key)[0] == 404
            service.volume(name, key)
            assert service.api("DELETE", f"/volumes/{workspace}", key=key)[0] == 204
        assert service.cli("workspace", "ls").stdout.split()[::2] == ["a.private", "notes"]


def test_the_token_of_a_removed_volume_does_not_open_its_namesake(one_box):
    with serving(one_box) as service:
        old = service.volume("v")
        assert service.api("DELETE", "/volumes/v")[0] == 204
        assert old.send("GET", "dir", "/")[0] == 404
        new = service.volume("v")
        assert (old.send("PUT", "file", "f", b"")[0], new.send("PUT", "file", "f", b"")[0]) == (404, 201)
        assert service.api("GET", "/volumes/v")[1] == new.handle
        mixed = Volume(service, {**old.handle, "token": old.handle["token"][:64] + new.handle["token"][64:]})
        assert mixed.send("GET", "dir", "/")[0] == 401


def test_requests_that_make_and_remove_one_volume_at_once_leave_it_whole_or_gone(one_box):
    requests = [("POST", "/volumes", {"name": "v"}), ("DELETE", "/volumes/v"), ("GET", "/volumes/v")] * 100
    with serving(one_box) as service, ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda request: service.api(*request)[0], requests)) <= {200, 201, 204, 404, 409}


def test_a_serial_of_format_1_gives_the_same_token(one_box):
    with serving(one_box) as service:
        service.volume("v")
        one_box.write("state/volumes/v/serial-1", "0123456789abcdef", 0o600)
        digest = hmac.new(hashlib.sha256(KEY.encode()).digest(), b"v/0123456789abcdef", "sha256").hexdigest()
        assert service.api("GET", "/volumes/v")[1]["token"] == digest + "0123456789abcdef"


def test_volumes_of_the_first_release_stay_with_their_tenants(one_box):
    """The service made a.uploaded, a.mounted and bare, and the command line made notes and a.private."""
    fixture = ROOT / "tests/fixtures/volumes-1"
    for path in fixture.rglob("*"):
        if path.is_file():
            one_box.write(f"state/{path.relative_to(fixture)}", path.read_bytes(), 0o600)
    keys = ["--keys", one_box.write("keys", "a key-a\nb key-b\n")]
    with serving(one_box, *keys) as service:
        assert [volume_ids(service, key) for key in ("key-a", "key-b", None)] == [["a.uploaded"], [], []]
    assert "--adopt a.mounted" in service.log.read_text() and "--adopt bare" in service.log.read_text()
    for _ in range(2):
        with serving(one_box, *keys, "--adopt", "a.mounted", "--adopt", "bare") as service:
            assert [volume_ids(service, key) for key in ("key-a", None)] == [["a.mounted", "a.uploaded"], ["bare"]]
            for name, key in [("a.uploaded", "key-a"), ("a.mounted", "key-a"), ("bare", None)]:
                volume = Volume(service, service.api("GET", f"/volumes/{name}", key=key)[1])
                digest = hashlib.sha256((key or KEY).encode()).digest()
                assert volume.handle["token"] == hmac.new(digest, name.encode(), "sha256").hexdigest()  # as it was
                assert volume.send("GET", "file", "/sub/file") == (200, name.split(".")[-1].encode())
                assert volume.send("PUT", "file", "/new", b"new")[0] == 201
            box = service.create("key-a", volumeMounts=[{"name": "mounted", "path": "/v"}])
            assert box.run("cat /v/more /v/new") == "guest\nnew"
    assert service.cli("workspace", "ls").stdout.split()[::2] == ["a.private", "notes"]
    assert service.cli("workspace", "get", "a.private", "copy").returncode == 0
    assert (one_box.folder / "copy/canary").read_text() == "CANARY"


def test_a_tenants_volumes_take_only_its_share_of_the_disk(one_box):
    data = os.urandom(4 << 20)
    with serving_two(one_box, "--max-storage", "16M") as service:
        mine = service.volume("v", "key-a")
        assert [mine.send("PUT", "file", name, data)[0] for name in "xyz"] == [201, 201, 507]
        assert mine.send("PUT", "file", "x", data[::-1])[0] == 507 and mine.send("GET", "file", "x") == (200, data)
        box = service.create("key-a", volumeMounts=MOUNT)
        assert box.run("dd if=/dev/urandom of=/v/z bs=1M count=8 conv=fsync || echo full; rm /v/z") == "full\n"
        assert service.api("DELETE", f"/sandboxes/{box.id}", key="key-a")[0] == 204
        assert 507 in [service.api("POST", "/volumes", {"name": f"n{n}"}, "key-a")[0] for n in range(5)]
        assert service.volume("v", "key-b").send("PUT", "file", "x", data[:2 << 20])[0] == 201
        assert service.api("DELETE", "/volumes/a.v", key="key-a")[0] == 204
        assert service.volume("v", "key-a").send("PUT", "file", "x", data)[0] == 201


def test_a_sandbox_gets_the_room_that_its_tenant_has_now_and_outlives_a_full_share(one_box):
    def free_bytes(box):
        return int(box.run("df -B1 --output=avail /v | tail -1"))

    write = "dd if=/dev/urandom of=/v/new bs=1M count={} conv=fsync || echo full"
    with serving_two(one_box, "--max-storage", "32M") as service:
        service.volume("v", "key-a"), service.volume("other", "key-a")
        box = service.create("key-a", volumeMounts=MOUNT)
        assert box.run("echo work >/tmp/work; echo a >/v/kept; echo b >/v/spare; sync /v") == ""
        one_box.write("state/volumes/a.other/ballast", os.urandom(40 << 20))
        assert service.api("POST", "/volumes", {"name": "other"}, "key-a")[0] == 409  # has it measured
        until(lambda: free_bytes(box) == 0)
        assert box.run(write.format(20) + "; rm /v/spare /v/new; sync /v && cat /tmp/work /v/kept") == "full\nwork\na\n"
        assert service.api("DELETE", "/volumes/a.other", key="key-a")[0] == 204
        until(lambda: free_bytes(box) > 16 << 20)
        assert box.run(write.format(8)) == ""


def test_writers_that_wait_for_a_volume_leave_with_their_clients_or_at_a_deadline(one_box):
    with serving_two(one_box, "--client-timeout", "2") as service:
        volume = service.volume("v", "key-a")
        target = "/volumecontent/a.v/file?path=f"
        with service.request("PUT", target, {**volume.headers, "Content-Length": 1 << 30}) as slow:
            def connections():
                slow.sendall(bytes(4096))
                return metric(service, "key-a", "connections")

            until(lambda: connections() == 2)
            service.request("PUT", target, volume.headers, b"x").close()
            until(lambda: connections() == 2 and " 499 " in service.log.read_text())
            with service.request("PUT", target, volume.headers, b"x") as patient:
                until(lambda: connections() and " 503 " in service.log.read_text())
                assert patient.recv(100).startswith(b"HTTP/1.1 503")
        assert volume.send("PUT", "file", "f", b"new")[0] == 201


def test_a_failed_upload_leaves_the_old_file(one_box):
    shared = one_box.mkdir("shared")
    with serving(one_box, "--max-upload", "1M", "--mount", f"{shared}:/shared:rw") as service:
        service.volume("v")
        volume, box = service.volume("other"), service.create(volumeMounts=MOUNT)
        form = PART + b"new\r\n--B--\r\n"
        for folder in ["/tmp", "/v", "/shared"]:
            target = f"/files?path={folder}/f"
            box.run(f"echo older >{folder}/f; chmod 750 {folder}/f")
            assert box.send("POST", target, b"old", RAW)[0] == 200
            for body, headers in [(iter([bytes(600000)] * 2), RAW), (PART + bytes(300000), FORM),
                                  (PART + b"new\r\n" + form, FORM),
                                  (gzip.compress(b"new")[:-3], {**RAW, "Content-Encoding": "gzip"}),
                                  (gzip.compress(form)[:-3], {**FORM, "Content-Encoding": "gzip"})]:
                assert box.send("POST", target, body, headers)[0] in (400, 413)
            ended = service.log.read_text().count("POST /files")
            service.request("POST", target, {**box.headers, **RAW, "Content-Length": 500000}, bytes(300000)).close()
            until(lambda: service.log.read_text().count("POST /files") > ended)
            until(lambda: box.run(f"ls -A {folder}") == "f\n")
            assert box.run(f"cat {folder}/f; stat -c ' %a %U' {folder}/f") == "old 750 user\n"
        assert volume.send("PUT", "file", "f", b"old")[0] == 201
        assert volume.send("PUT", "file", "f", iter([os.urandom(600000)] * 2))[0] == 413
        assert volume.send("GET", "file", "f") == (200, b"old")


def test_an_upload_that_does_not_fit_the_holes_of_a_linked_file_leaves_it(one_box):
    with serving(one_box, "--workspace-growth", "7M") as service:
        service.volume("v")
        box = service.create(volumeMounts=MOUNT)
        old = box.run("cd /v; echo old >f; truncate -s 2M f; echo mid >>f; truncate -s 4M f; ln f twin; md5sum <f")
        assert box.send("POST", "/files?path=/v/f", os.urandom(4 << 20), RAW)[0] == 507
        assert box.run("md5sum </v/twin") == old
        assert box.send("POST", "/files?path=/v/f", b"x" * (1 << 20), RAW)[0] == 200
        assert box.run("tr -d x </v/twin | wc -c; wc -c </v/twin") == f"0\n{1 << 20}\n"


def test_a_watch_sees_an_upload_under_its_own_name_alone(one_box):
    with serving(one_box) as service:
        box = service.create()
        with box.stream("/filesystem.Filesystem/WatchDir", frame({"path": "/tmp"})) as watch:
            read_frame(watch)
            box.send("POST", "/files?path=/tmp/f", b"new", RAW)
            assert [read_frame(watch)["filesystem"] for _ in range(2)] == \
                [{"name": "f", "type": "EVENT_TYPE_CREATE"}, {"name": "f", "type": "EVENT_TYPE_WRITE"}]


def test_an_acknowledged_upload_survives_a_kill(one_box):
    service = Service(one_box)
    try:
        service.volume("v")
        volume, box = service.volume("other"), service.create(volumeMounts=MOUNT)
        members = [*family(keepers_of(service)[0]), service.process.pid]
        assert volume.send("PUT", "file", "f", b"direct")[0] == 201
        for contents in [b"first", b"mounted"]:
            assert box.send("POST", "/files?path=/v/sub/f", contents, RAW)[0] == 200
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    finally:
        service.stop()
    until(lambda: not any(map(is_running, members)))
    with serving(one_box) as service:
        assert Volume(service, volume.handle).send("GET", "file", "f") == (200, b"direct")
        assert service.create(volumeMounts=MOUNT).run("ls -A /v/sub; cat /v/sub/f") == "f\nmounted"


@pytest.mark.parametrize("is_killed_first", [False, True])
def test_a_volume_that_was_not_saved_shows_in_the_exit_status(one_box, is_killed_first):
    service = Service(one_box)
    folder = one_box.folder / "state/volumes/v"
    try:
        service.volume("v")
        box = service.create(volumeMounts=MOUNT)
        (keeper,) = keepers_of(service)
        box.run("while :; do echo more >>/v/f; done >/dev/null 2>&1 & until [ -s /v/f ]; do :; done")
        # From now on, the keeper can write only at the very start of a file.
        assert one_box.host("prlimit", "--pid", keeper, "--fsize=2048").returncode == 0
        if is_killed_first:
            status, error = service.api("DELETE", f"/sandboxes/{box.id}")
            assert status == 500 and "not saved" in error["message"] and str(folder) not in error["message"]
    finally:
        status = service.stop()
    assert status == 125 and "could not save a volume" in service.log.read_text()
    with serving(one_box) as service:
        assert service.api("GET", "/volumes/v")[1]["lastSaveFailed"] is True
        assert "the last sandbox of volume 'v' could not save it" in service.log.read_text()


def test_a_tenant_with_no_room_can_still_remove_files_in_a_sandbox(one_box):
    with serving(one_box) as service:
        assert service.volume("v").send("PUT", "file", "f", os.urandom(2 << 20))[0] == 201
    with serving(one_box, "--max-storage", "1M") as service:
        box = service.create(volumeMounts=MOUNT)
        assert box.send("POST", "/files?path=/v/f", os.urandom(1 << 20), RAW)[0] == 507
        assert box.run("wc -c </v/f; rm /v/f && sync /v && ls -A /v") == f"{2 << 20}\n"
        assert service.api("DELETE", f"/sandboxes/{box.id}")[0] == 204
