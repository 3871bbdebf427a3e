"""The protocol of include/control/request.h, spoken to the keepers of a sandbox and of a pod."""
import errno
import re
import resource
import socket
import struct
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from bundles import shell
from sandbox import IS_ROOT, PLATFORMS, output
from test_oci import member_of, oci, start_pod  # noqa: F401
from test_staying_up import create  # noqa: F401

HEADER = (Path(__file__).parents[2] / "include/control/request.h").read_text()
FIRST = int(re.search(r"REQUEST_PING = (\d+)", HEADER)[1])
TYPES = {name: FIRST + place for place, name in enumerate(re.findall(r"^\tREQUEST_(\w+)", HEADER, re.M))}


@contextmanager
def keeper_at(path, monkeypatch):
    monkeypatch.chdir(path.parent)  # The whole path may be too long for an address.
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as keeper:
        keeper.connect(path.name)
        yield keeper


def ask(keeper, name, body=b"", container=0):
    near, far = socket.socketpair()
    with far:
        socket.send_fds(keeper, [struct.pack("HHI", 1, TYPES[name], container) + body], [far.fileno()])
    near.settimeout(30)
    with near:
        return near.makefile("rwb")


def reply(connection):
    error, _, size = struct.unpack("HHI", connection.read(8))
    return error, connection.read(size)


def about(path, number=0):
    return struct.pack("I", number) + b"\0" + path.encode() + b"\0\0"


def test_a_client_cannot_go_round_the_monitor(make_box, create, monkeypatch):  # noqa: F811
    sandbox = create(make_box(PLATFORMS[0], "root"))
    with keeper_at(sandbox.socket, monkeypatch) as keeper:
        for name in ("STOP", "COPY_OUT", "SPAWN", "CREATE"):
            with ask(keeper, name, bytes(512)) as connection:
                assert reply(connection) == (errno.EPERM, b"")
    assert output(sandbox.sh("echo alive")) == "alive\n"


@pytest.mark.skipif(not IS_ROOT, reason="containers need root")
def test_a_client_of_a_pod_cannot_go_round_the_monitor(oci, monkeypatch):  # noqa: F811
    pod = start_pod(oci)
    with keeper_at(oci.root / pod / "pod.sock", monkeypatch) as keeper:
        for name in ("PING", "STOP", "REPORT", "COPY_IN", "COPY_OUT", "SAVE"):
            with ask(keeper, name, bytes(512)) as connection:
                assert reply(connection) == (errno.EPERM, b"")
    assert oci.state(pod)["status"] == "running"


def test_a_request_that_waits_holds_up_neither_others_nor_the_end(make_box, create, monkeypatch):  # noqa: F811
    sandbox = create(make_box(PLATFORMS[0], "root"))
    with keeper_at(sandbox.socket, monkeypatch) as keeper, ask(keeper, "WRITE", about("/work/new", 0o644)) as waiting:
        assert reply(waiting) == (0, b"")
        assert output(sandbox.sh("ls /work; echo alive")) == "alive\n"
        assert output(sandbox.cli("rm", sandbox.id)) == ""
        assert waiting.read() == b""


def test_too_many_requests_are_refused_and_the_work_is_kept(make_box, create, monkeypatch):  # noqa: F811
    box, limit = make_box(PLATFORMS[0], "root"), 256
    sandbox = create(box, "--out", "out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)))
    output(sandbox.sh("echo kept >/out/file"))
    with keeper_at(sandbox.socket, monkeypatch) as keeper, ExitStack() as writes:
        errors = [reply(writes.enter_context(ask(keeper, "WRITE", about("/work/new"))))[0] for _ in range(limit)]
        assert set(errors) == {0, errno.EMFILE}
        assert output(sandbox.cli("rm", sandbox.id)) == ""
    assert (box.folder / "out/file").read_text() == "kept\n"


@pytest.mark.skipif(not IS_ROOT, reason="containers need root")
def test_each_container_of_a_pod_has_its_own_files(oci, monkeypatch):  # noqa: F811
    pod = start_pod(oci)
    member = oci.start(shell("echo mine >/mark; echo ready; sleep 600"), annotations=member_of(pod))
    oci.await_log(member, "ready")
    ours, theirs = oci.state(member)["pid"], oci.state(pod)["pid"]
    with keeper_at(oci.root / pod / "pod.sock", monkeypatch) as keeper:
        with ask(keeper, "READ", about("/mark"), ours) as connection:
            assert reply(connection)[0] == 0
            assert [reply(connection), reply(connection)] == [(0, b"mine\n"), (0, b"")]
        with ask(keeper, "READ", about("/mark"), theirs) as connection:
            assert reply(connection) == (errno.ENOENT, b"")
        with ask(keeper, "WATCH", about("/"), ours) as watch:
            assert reply(watch) == (0, b"")
            oci.ok("kill", member, "9")
            oci.await_end(member)
            assert watch.read() == b""
