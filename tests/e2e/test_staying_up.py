"""Sandboxes that stay up: create, exec, cp, ls and rm."""
import json
import os
import random
import select
import signal
import socket
import stat
import struct
import subprocess
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from sandbox import IS_ROOT, output, started
from test_terminal import terminal  # noqa: F401


class Lasting:
    """One sandbox. Its state folder's path is too long for a socket address."""

    def __init__(self, box, *options, **given):
        self.box = box
        self.home = box.folder / ("state é " + "x" * 120)
        self.env = {"GLOVEBOX_HOME": str(self.home)}
        self.id = output(self.cli("create", "--platform", box.platform, "--timeout", "2m", *options, **given)).strip()
        self.socket = self.home / "sandboxes" / self.id

    def cli(self, *arguments, env=None, **given):
        return self.box.cli(*arguments, env={**self.env, **(env or {})}, **given)

    def sh(self, code, *options, **given):
        return self.cli("exec", self.id, *options, "--", "sh", "-c", code, **given)

    def start(self, code, env=None, **given):
        process = subprocess.Popen([self.box.program, "exec", self.id, "--", "bash", "-c", code],
                                   **self.box.settings(env={**self.env, **(env or {})}, **given))
        started.append(process)
        return process

    def listed(self):
        return json.loads(output(self.cli("ls", "--json")))

    def keeper(self):
        return next(entry["keeper_pid"] for entry in self.listed() if entry["id"] == self.id)


@pytest.fixture
def create():
    made = []

    def make(box, *options, **given):
        made.append(Lasting(box, *options, **given))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.cli("rm", sandbox.id)


def family(pid):
    """A process and all its descendants."""
    parents = {}
    for entry in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[int(entry.parent.name)] = int(entry.read_text().rsplit(")", 1)[1].split()[1])
        except OSError:
            continue
    found = [pid]
    for member in found:
        found += [child for child, parent in parents.items() if parent == member]
    return found


@contextmanager
def all_ending(pid):
    pidfds = [os.pidfd_open(member) for member in family(pid)]
    assert len(pidfds) >= 2
    yield
    for pidfd in pidfds:
        assert select.select([pidfd], [], [], 30)[0]
        os.close(pidfd)


def refusal(result):
    assert result.returncode == 125 and result.stderr.startswith("glovebox: ") and result.stderr.count("\n") == 1
    return result.stderr


def test_a_sandbox_keeps_its_files_and_processes_until_rm(box, create):
    box.write("given", "in\n")
    sandbox = create(box, "--in", "given", "--out", "out", "--report", "report.json", "-e", "WORD=kept")
    assert output(sandbox.sh("mkfifo go; (cat go given; echo $WORD) > /out/file 2>&1 & echo $! > pid")) == ""
    code = "cat > go; tail -s.01 --pid $(cat pid) -f /dev/null; echo out; echo err >&2; exit 3"
    result = sandbox.sh(code, input="a\n")
    assert (result.returncode, result.stdout, result.stderr) == (3, "out\n", "err\n")
    assert output(sandbox.cli("ls")).splitlines()[1].split()[0] == sandbox.id
    with all_ending(sandbox.keeper()):
        assert output(sandbox.cli("rm", sandbox.id)) == ""
    assert (box.folder / "out/file").read_text() == "a\nin\nkept\n"
    assert json.loads((box.folder / "report.json").read_text())["reason"] == "destroyed"
    assert not os.listdir(sandbox.socket.parent) and sandbox.listed() == []


def test_a_killed_keeper_leaves_nothing(box, create):
    sandbox = create(box)
    command = sandbox.start("echo up; exec sleep 60")
    assert command.stdout.readline() == "up\n"
    with all_ending(keeper := sandbox.keeper()):
        os.kill(keeper, signal.SIGKILL)
    assert command.wait(30) == 125 and "keeper was killed" in command.stderr.read()
    assert sandbox.listed() == [] and not os.listdir(sandbox.socket.parent)


def test_a_sandbox_whose_socket_is_removed_ends(one_box, create):
    sandbox, neighbour = create(one_box), create(one_box)
    with all_ending(sandbox.keeper()):
        sandbox.socket.unlink()
    assert output(neighbour.sh("echo up")) == "up\n"


def test_exec_takes_variables_a_folder_and_a_user(one_box, create):
    sandbox = create(one_box, "-e", "A=canary-value", "-e", "B=1", "-w", "/tmp")
    assert output(sandbox.sh("echo $A $B $PWD $(id -un)")) == "canary-value 1 /tmp root\n"
    options = ["-e", "B", "--env=C=3", "-w/var", "--user", "nobody:tty"]
    assert output(sandbox.sh("echo $B $C $D $PWD $(id -un) $(id -gn)", *options, env={"B": "2", "D": "4"})) == \
        "2 3 /var nobody tty\n"
    assert not any(b"canary" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in family(sandbox.keeper()))


def test_exec_takes_only_the_input_that_is_read(one_box, create):
    sandbox = create(one_box)
    script = f"{one_box.program} exec {sandbox.id} -- sh -c 'read a; echo guest $a'; cat"
    assert output(one_box.host("sh", "-c", script, input="1\n2\n", env=sandbox.env)) == "guest 1\n2\n"


def test_signals_reach_the_command_and_its_end_follows_execs(one_box, create):
    sandbox = create(one_box)
    trapping = sandbox.start("trap 'exit 9' TERM; mkfifo held; sleep 60 & echo up; wait")
    assert trapping.stdout.readline() == "up\n"
    trapping.terminate()
    assert trapping.wait(30) == 9
    holder, reader = sandbox.start("exec 3> held; sleep 60 & echo up; wait"), sandbox.start("cat held")
    assert holder.stdout.readline() == "up\n"
    holder.kill()
    assert reader.wait(30) == 0
    victim = sandbox.start("echo up; exec sleep 60")
    assert victim.stdout.readline() == "up\n"
    output(sandbox.cli("rm", sandbox.id))
    assert victim.wait(30) == 137 and "removed" in victim.stderr.read()


def test_many_commands_run_at_once_beside_a_stalled_one(one_box, create):
    sandbox = create(one_box)
    stalled = sandbox.start("head -c 10M /dev/zero")
    commands = [sandbox.start("echo up; read word; echo $word", stdin=subprocess.PIPE) for _ in range(12)]
    assert all(command.stdout.readline() == "up\n" for command in commands)
    assert [command.communicate(f"{n}\n")[0] for n, command in enumerate(commands)] == [f"{n}\n" for n in range(12)]
    assert len(stalled.stdout.read()) == 10 << 20 and stalled.wait(30) == 0


def test_exec_on_a_terminal(one_box, create, terminal):  # noqa: F811
    code = "stty size; read -p 'name? ' a; until stty size | grep -q 40; do :; done; echo $a $TERM $(stty size); cat"
    command = create(one_box).start(code, **terminal.streams())
    terminal.expect("30 100\r\nname\\? ")
    terminal.await_settings(first=False)
    termios.tcsetwinsize(terminal.master, (40, 120))
    terminal.type("ann\rping\r")
    terminal.expect("ann dumb 40 120\r\nping\r\n")
    terminal.type("\x03")
    assert command.wait(30) == 130 and terminal.settings() == terminal.first_settings


def test_cp_names_its_copies_as_cp_does(box, create):
    data = random.Random(1).randbytes(300_000)
    box.write("tree/sub/é a:b", data, 0o755)
    (box.folder / "tree/link").symlink_to("sub")
    box.write("one", "1")
    sandbox = create(box, "-u", "1000")
    there = sandbox.id + ":"
    for source, destination in [("tree", ""), ("tree", "named"), ("tree/.", "/tmp"), ("one", "named/sub/é a:b")]:
        assert output(sandbox.cli("cp", source, there + destination)) == ""
    assert output(sandbox.sh("readlink tree/link; cat named/sub/*; stat -c ' %u %a' /tmp/sub/*")) == "sub\n1 1000 755\n"
    output(sandbox.cli("cp", there + "tree", "back"))
    assert os.readlink(box.folder / "back/link") == "sub"
    (box.folder / "back/link").unlink()
    for source, destination in [("/tmp/sub/.", "back"), ("/tmp/link", "back"), ("tree/sub/é a:b", "one")]:
        output(sandbox.cli("cp", there + source, destination))
    copies = ("back/sub/é a:b", "back/é a:b", "back/link/é a:b", "one")
    assert {(box.folder / name).read_bytes() for name in copies} == {data}


def test_cp_refuses_what_would_do_harm(one_box, create):
    sandbox = create(one_box, "-m", "32M", "--disk", "1M")
    there = sandbox.id + ":"
    output(sandbox.sh("mkdir d; echo new > d/f; chmod 4755 d/f; truncate -s 1G sparse; mkfifo fifo"))
    canary = one_box.write("canary", "intact")
    (one_box.mkdir("d") / "f").symlink_to(canary)
    os.mkfifo(one_box.folder / "fifo")
    output(sandbox.cli("cp", there + "d", "."))
    assert canary.read_text() == "intact" and not (one_box.folder / "d/f").lstat().st_mode & stat.S_ISUID
    output(sandbox.cli("cp", there + "sparse", "."))
    assert (one_box.folder / "sparse").stat().st_blocks == 0
    assert "not a plain file" in refusal(sandbox.cli("cp", there + "fifo", "."))
    assert "not a plain file" in refusal(sandbox.cli("cp", there + "d/f", "fifo"))
    assert "--disk" in refusal(sandbox.cli("cp", one_box.write("big", bytes(4 << 20)), there))
    assert output(sandbox.sh("test ! -e big && cat d/f")) == "new\n"


def test_mistakes_get_one_line(one_box, create):
    sandbox = create(one_box)
    one_box.write("file", "")
    for words, expected in [
        ("create -m lots", "--memory lots"), ("create -- true", "glovebox exec"), ("create --in absent", "absent"),
        ("create --mount file:/usr/bin/env/x", "--mount"), ("exec", "write:"), ("exec ID", "write:"),
        ("exec ID -m 1G -- true", "no option -m"), ("exec ID -u", "needs a value"), ("exec ../x true", "no sandbox"),
        ("exec ID -u ann id", "no user 'ann'"), ("exec ID -w /absent pwd", "/absent"),
        ("rm", "write:"), ("rm 0", "no sandbox"),
        ("ls -l", "write:"), ("cp file", "write:"), ("cp file other", "one side"), ("cp ID:a ID:b", "only one side"),
        ("cp absent ID:", "absent"), ("cp ID:absent .", "/work/absent"), ("cp file ID:/a/b", "/a"),
        ("cp file ID:new/", "no such folder"), ("keep", "glovebox create"),
    ]:
        assert expected in refusal(sandbox.cli(*words.replace("ID", sandbox.id).split())), words
    assert sandbox.cli("exec", sandbox.id, "--", "absent").returncode == 127
    assert [entry["id"] for entry in sandbox.listed()] == [sandbox.id]


@pytest.mark.skipif(not IS_ROOT, reason="needs two users")
def test_another_user_cannot_reach_a_sandbox(make_box, one_box, create):
    sandbox = create(make_box(one_box.platform, "root"))
    assert stat.S_IMODE(sandbox.socket.parent.stat().st_mode) == 0o700
    refusal(one_box.cli("exec", sandbox.id, "true", env=sandbox.env))
    for path in (sandbox.home, sandbox.socket.parent, sandbox.socket):
        path.chmod(0o777)
    assert "another user" in refusal(one_box.cli("rm", sandbox.id, env=sandbox.env))
    knock = f"import socket; s = socket.socket(1, 5); s.connect('{sandbox.id}'); print(s.recv(9999))"
    assert output(one_box.host("python3", "-c", knock, cwd=sandbox.socket.parent)) == "b''\n"
    assert output(sandbox.sh("echo up")) == "up\n"


@pytest.mark.parametrize("command", [["ls"], ["rm", "old"]])
def test_a_sandbox_of_another_release_is_named_with_the_way_to_end_it(make_box, one_box, create, monkeypatch, command):
    box = make_box(one_box.platform, "root")
    sandbox = create(box)
    monkeypatch.chdir(sandbox.socket.parent)
    welcome = struct.pack("HHIQQ40s", 1, 9, 0, 1, 1 << 30, b"old") + b"/work"  # as the first release says it
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as keeper:
        keeper.bind("old")
        keeper.listen()
        client = subprocess.Popen([box.program, *command], **box.settings(env=sandbox.env))
        started.append(client)
        while client.poll() is None:
            if select.select([keeper], [], [], 0.05)[0]:
                with keeper.accept()[0] as connection, suppress(ConnectionError):
                    connection.send(welcome)
    message = client.stderr.read()
    assert client.returncode == 125 and "sandbox old was made by another release" in message
    assert f"/proc/{os.getpid()}/exe" in message and f"kill {os.getpid()}" in message


def test_malformed_requests_leave_the_keeper_whole(make_box, one_box, create, monkeypatch):
    sandbox = create(make_box(one_box.platform, "root"))
    monkeypatch.chdir(sandbox.socket.parent)
    descriptors = Path(f"/proc/{sandbox.keeper()}/fd")
    before = len(os.listdir(descriptors))
    destroy, set_timeout = 2, 5
    dice = random.Random(2)
    with (socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection,
          open(os.memfd_create("x"), "w+b", 0) as file):
        connection.connect(sandbox.id)
        file.write(b"/\0/\0true\0")
        for _ in range(400):
            kind = dice.choice([n for n in (*range(14), 300) if n not in (destroy, set_timeout)])
            body = bytes(dice.choice([0, 0, 0, 1, 3, 255]) for _ in range(dice.choice([0, 8, 40, 9000])))
            near, far = socket.socketpair(type=dice.choice([socket.SOCK_STREAM, socket.SOCK_SEQPACKET]))
            with near, far:
                near.send(body[:40] or b"x")
                fds = [far.fileno(), *[file.fileno()] * 6][dice.random() < 0.1:dice.randrange(8)]
                socket.send_fds(connection, [struct.pack("HHI", 1, kind, 0)[:dice.choice([3, 8, 8, 8])] + body], fds)
    assert output(sandbox.sh("echo up")) == "up\n"
    deadline = time.monotonic() + 30
    while len(os.listdir(descriptors)) > before:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_requests_wait_in_the_keeper_while_the_sentry_is_stopped(make_box, one_box, create, monkeypatch):
    sandbox = create(make_box(one_box.platform, "root"))
    monkeypatch.chdir(sandbox.socket.parent)
    sentry = next(pid for pid in family(sandbox.keeper()) if "sentry" in Path(f"/proc/{pid}/comm").read_text())
    ask_for_usage = struct.pack("HHI", 1, 52, 0)  # REQUEST_USAGE
    streams = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(sandbox.id)
        os.kill(sentry, signal.SIGSTOP)
        try:
            for _ in range(400):  # More than the control socket holds.
                near, far = socket.socketpair()
                streams.append(near)
                with far:
                    socket.send_fds(connection, [ask_for_usage], [far.fileno()])
            assert len(sandbox.listed()) == 1
        finally:
            os.kill(sentry, signal.SIGCONT)
        for stream in streams:
            with stream:
                stream.settimeout(30)
                error, size = struct.unpack("II", stream.recv(8))
                assert error == 0 and size > 0


def test_a_workspace_and_a_secret_serve_a_sandbox_that_stays_up(one_box, create):
    first = create(one_box)
    output(first.cli("workspace", "create", "notes"))
    output(first.cli("secret", "set", "TOKEN", input="canary-value"))
    sandbox = create(one_box, "--workspace", "notes:rw", "--secret", "TOKEN")
    output(sandbox.sh("echo $TOKEN > /workspace/file"))
    output(sandbox.cli("rm", sandbox.id))
    assert output(create(one_box, "--workspace", "notes").sh("cat /workspace/file")) == "canary-value\n"


def test_an_idle_keeper_never_wakes(one_box, create):
    sandbox = create(one_box)
    output(sandbox.sh("sleep 60 &"))
    status = Path(f"/proc/{sandbox.keeper()}/status")

    def switches():
        time.sleep(0.3)
        return [line for line in status.read_text().splitlines() if "ctxt_switches" in line]

    assert any(switches() == switches() for _ in range(10))


def test_a_copy_out_that_fails_keeps_the_older_file(one_box):
    sandbox = Lasting(one_box)
    try:
        output(sandbox.cli("exec", sandbox.id, "--", "sh", "-c", "head -c 1M /dev/urandom >result"))
        old = one_box.write("here/result", "old")
        failed = one_box.host("prlimit", "--fsize=100000", one_box.program, "cp", f"{sandbox.id}:result", "here",
                              env=sandbox.env)
        assert failed.returncode == 125 and "cannot write here/result" in failed.stderr
        assert list(old.parent.iterdir()) == [old] and old.read_text() == "old"
    finally:
        output(sandbox.cli("rm", sandbox.id))
