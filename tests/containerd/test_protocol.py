"""The shim's own interface, with the test in containerd's place."""
import os
import socket
import struct
from contextlib import closing, contextmanager

import pytest

from .engine import new_name
from .protobuf import encode, field
from .rig import SHIM, busybox_layer, eventually

SERVICE = "containerd.task.v2.Task"
INVALID, NOT_FOUND, EXISTS, EXHAUSTED, WRONG_STATE, UNIMPLEMENTED = 3, 5, 6, 8, 9, 12


@contextmanager
def short_name(path):
    folder = os.open(path.parent, os.O_PATH)
    yield f"/proc/self/fd/{folder}/{path.name}"
    os.close(folder)


class Wire:
    def __init__(self, connection):
        connection.settimeout(30)
        self.connection, self.reader, self.stream = connection, connection.makefile("rb"), -1

    def send(self, payload, kind=1, stream=None):
        self.stream += 2
        self.connection.sendall(struct.pack(">IIBB", len(payload), stream or self.stream, kind, 0) + payload)

    def receive(self):
        size, stream, _, _ = struct.unpack(">IIBB", self.reader.read(10))
        return stream, self.reader.read(size)

    def status(self):
        response = self.receive()[1]
        return field(response, 1, 1, default=0), field(response, 1, 2).decode()

    def ask(self, method, arguments):
        self.send(encode({1: SERVICE, 2: method, 3: arguments}))
        return self.status()

    def close(self):
        self.reader.close()
        self.connection.close()


class Shim(Wire):
    """One that is started for a new bundle."""

    def __init__(self, rig):
        self.rig, self.id = rig, new_name()
        self.bundle = f"/run/rig/{self.id}"
        self.config = rig.path(f"{self.bundle}/config.json")
        rig.path(f"{self.bundle}/files").mkdir(parents=True)
        rig.output("tar", "-xC", f"{self.bundle}/files", input=busybox_layer(), text=False)
        self.config.write_text('{"ociVersion": "1.0.2", "root": {"path": "rootfs"},'
                               '"process": {"args": ["/bin/false"], "cwd": "/"}, "linux": {"namespaces":'
                               '[{"type": "pid"}, {"type": "mount"}, {"type": "network"}, {"type": "ipc"}]}}')
        address = rig.output("env", "-C", self.bundle, f"TTRPC_ADDRESS={self.bundle}/events", SHIM,
                             "-namespace", "bare", "-address", "/none", "-id", self.id, "-debug", "start")
        assert address == rig.path(f"{self.bundle}/address").read_text()
        connection = socket.socket(socket.AF_UNIX)
        with short_name(rig.path(address.removeprefix("unix://"))) as name:
            connection.connect(name)
        super().__init__(connection)

    def create(self, kind="bind"):
        mount = {1: kind, 2: f"{self.bundle}/files", 4: ["rbind", "ro"] if kind == "bind" else []}
        return self.ask("Create", {1: self.id, 2: self.bundle, 3: mount})

    def call(self, method):
        return self.ask(method, {1: self.id})[0]


@pytest.fixture
def bare(rig):
    with closing(Shim(rig)) as shim:
        yield shim


@contextmanager
def event_listener(shim):
    with socket.socket(socket.AF_UNIX) as listener, short_name(shim.rig.path(f"{shim.bundle}/events")) as name:
        listener.settimeout(30)
        listener.bind(name)
        listener.listen()
        yield listener


def test_bad_frames_get_errors_and_the_connection_stays(bare):
    connect = encode({1: SERVICE, 2: "Connect"})
    for payload, header, code, cause in [
        (b"\xff\xff\xff", {}, INVALID, "the request is malformed"),
        (connect, {"kind": 9}, INVALID, "type 9"),
        (connect, {"stream": 2}, INVALID, "must be odd"),
        (bytes((4 << 20) + 1), {}, EXHAUSTED, "larger than 4194304 bytes"),
        (encode({1: b"other\xff\n", 2: "State"}), {}, UNIMPLEMENTED, "no service is called \"other"),
        (encode({1: SERVICE, 2: "Dance"}), {}, UNIMPLEMENTED, "Dance"),
        (encode({1: SERVICE, 2: "Checkpoint"}), {}, UNIMPLEMENTED, "cannot checkpoint"),
        (encode({1: SERVICE, 2: "Create", 3: b"\x0a\x7fshort"}), {}, INVALID, "arguments of Create are malformed"),
        (encode({1: SERVICE, 2: "Create", 3: {1: "a", 2: "relative"}}), {}, INVALID, "absolute path"),
        (encode({1: SERVICE, 2: "Start", 3: {1: "absent"}}), {}, NOT_FOUND, "absent does not exist"),
    ]:
        bare.send(payload, **header)
        status = bare.status()
        assert status[0] == code and cause in status[1]
    assert bare.call("Shutdown") == 0


def test_a_broken_bundle_is_refused_and_leaves_nothing(bare):
    assert "cannot mount the root filesystem (nonsense" in bare.create("nonsense")[1]
    bare.config.write_text('{"ociVersion": ')
    assert "config.json" in bare.create()[1]
    assert bare.bundle not in bare.rig.path("/proc/1/mounts").read_text()
    assert bare.call("State") == NOT_FOUND
    assert bare.call("Shutdown") == 0


def test_events_wait_for_containerd_and_survive_a_lost_connection(bare):
    assert bare.create() == (0, "")
    assert bare.create()[0] == EXISTS
    assert bare.call("Resume") == WRONG_STATE
    assert bare.call("Shutdown") == 0  # It stays, for its task.
    bare.send(encode({1: SERVICE, 2: "Wait", 3: {1: bare.id}}), stream=999)
    assert bare.call("Start") == 0
    stream, response = bare.receive()
    assert (stream, field(response, 2, 1)) == (999, 1)
    assert bare.call("Start") == WRONG_STATE
    assert bare.call("Delete") == 0

    topics = []
    with event_listener(bare) as listener:
        for answers in [True, False], [True, True, True]:
            with closing(Wire(listener.accept()[0])) as wire:
                for is_answered in answers:
                    stream, request = wire.receive()
                    assert field(request, 3, 1, 2) == b"bare"
                    topics.append(field(request, 3, 1, 3).decode().removeprefix("/tasks/"))
                    if is_answered:
                        wire.send(b"", kind=2, stream=stream)
    assert topics == ["create", "start", "start", "exit", "delete"]
    assert bare.call("Shutdown") == 0


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_task_that_never_started_can_be_removed(bare, is_killed):
    assert bare.create() == (0, "")
    if is_killed:
        assert bare.ask("Kill", {1: bare.id, 3: 9}) == (0, "")
        assert bare.call("Wait") == 0
    assert (bare.call("Delete"), bare.call("Delete")) == (0, NOT_FOUND)
    with event_listener(bare) as listener, closing(Wire(listener.accept()[0])) as wire:
        assert bare.call("Shutdown") == 0  # It stays until its events are out.
        for topic in b"/tasks/create", b"/tasks/exit", b"/tasks/delete":
            stream, request = wire.receive()
            assert field(request, 3, 1, 3) == topic
            wire.send(b"", kind=2, stream=stream)


def test_delete_clears_up_from_the_disk_and_can_be_repeated(bare):
    rig = bare.rig
    assert bare.create() == (0, "")
    pid = int(rig.path(f"{bare.bundle}/init.pid").read_text())
    rig.kill(shim_pid := rig.parent_of(pid))
    eventually(lambda: shim_pid not in rig.processes(), "the shim's end")
    for expected in pid, 0:
        answer = rig.run(SHIM, "-namespace", "bare", "-address", "/none", "-id", bare.id, "-bundle", bare.bundle,
                         "delete", text=False)
        assert (answer.returncode, field(answer.stdout, 1, default=0), field(answer.stdout, 2)) == (0, expected, 137)
    assert bare.bundle not in rig.path("/proc/1/mounts").read_text()


def test_version_info_and_mistakes(rig):
    options = encode({1: "some.Type", 2: b"\x01"})
    info = rig.run(SHIM, "-info", input=options, text=False).stdout
    assert (field(info, 1), field(info, 3)) == (b"io.containerd.glovebox.v2", options)
    assert rig.output(SHIM, "-v") == f"{SHIM} {field(info, 2, 1).decode()}\n"
    assert rig.output(SHIM, "-debug=1", "-help=F", "-v=True") == rig.output(SHIM, "-v")
    for words, complaint in (["-colour"], "-colour is not a flag"), (["start"], "needs -namespace"), ([], "-help"):
        result = rig.run(SHIM, *words)
        assert result.returncode == 1 and complaint in result.stderr
