"""ctr's commands do the same with the shim, with glovebox-oci and with runc."""
import fcntl
import json
import os
import pty
import random
import re
import select
import struct
import subprocess
import termios

import pytest

from sandbox import output

from .engine import HOG, new_name
from .rig import IMAGE, busybox_layer, eventually, tar_of


def test_run_carries_streams_and_status(engine):
    result = engine.run("echo $$ $WORD $PWD; echo changed > /tmp/file; cat /tmp/file; echo trouble >&2; exit 7",
                        "--env", "WORD=naïve", "--cwd", "/tmp")
    assert (result.returncode, result.stdout) == (7, "1 naïve /tmp\nchanged\n")
    assert "trouble\n" in result.stderr


def test_input_reaches_its_end(engine):
    data = random.Random(1).randbytes(1 << 20)
    assert output(engine.run("cat", input=data, text=False)) == data


def test_the_guest_runs_on_our_kernel(ours):
    name, client = ours.attach("echo ready; exec sleep 600")
    assert ours.rig.processes()[ours.tasks()[name][0]] == "glovebox-guest"
    assert "sleep" not in ours.rig.processes().values()
    ours.ctr("task", "kill", "--signal", "KILL", name)
    assert client.wait(30) == 137


def test_rootfs_is_a_folder(engine):
    folder = f"/run/rig/{new_name()} é"
    engine.rig.path(folder).mkdir()
    engine.rig.output("tar", "-xC", folder, input=busybox_layer(), text=False)
    output(engine.run("echo kept > /tmp/file", "--env", "PATH=/bin", "--rootfs", image=folder))
    assert engine.rig.path(f"{folder}/tmp/file").read_text() == "kept\n"


class Terminal:
    def __init__(self, rig, words):
        self.master, slave = pty.openpty()
        self.screen = ""
        self.resize(31, 97)
        self.client = rig.start("setsid", "--ctty", "--wait", *words, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(self, text):
        while text not in self.screen:
            assert select.select([self.master], [], [], 30)[0], f"no {text!r} in {self.screen!r}"
            self.screen += os.read(self.master, 4096).decode()


CONVERSATION = """
size() { until [ "$(stty size 2>&1)" = "$1" ]; do sleep 0.02; done; echo "size $1"; }
trap 'echo interrupted; exit 5' INT
tty; size '31 97'; read line; echo "got $line"; size '40 120'; while :; do sleep 0.02; done
"""


@pytest.mark.parametrize("command", ["run", "exec"])
def test_terminal(engine, command):
    name = engine.detach() if command == "exec" else new_name()
    terminal = Terminal(engine.rig, engine.exec_words(name, CONVERSATION, "-t") if command == "exec"
                        else engine.words(name, CONVERSATION, "--rm", "-t"))
    terminal.expect("/dev/pts/0\r")
    terminal.expect("size 31 97")
    os.write(terminal.master, b"typed\r")
    terminal.expect("got typed")
    terminal.resize(40, 120)
    terminal.expect("size 40 120")
    os.write(terminal.master, b"\x03")
    terminal.expect("interrupted")
    assert terminal.client.wait(30) == 5
    os.close(terminal.master)
    if command == "exec":
        engine.remove(name)


def test_exec(engine):
    name = engine.detach()
    result = engine.exec(name, "cat; cat /proc/1/comm; echo trouble >&2; exit 3", input="given\n")
    assert (result.returncode, result.stdout) == (3, "given\nsleep\n")
    assert "trouble\n" in result.stderr
    assert len(output(engine.exec(name, "head -c 3000000 /dev/zero"))) == 3000000
    missing = engine.rig.run("ctr", "task", "exec", "--exec-id", "missing", name, "absent")
    assert missing.returncode == 1 and re.search("absent.*not found", missing.stderr)
    engine.remove(name)


def test_a_child_of_an_exec_does_not_hold_the_client(ours):
    name = ours.detach()
    assert output(ours.exec(name, "sleep 500 & echo left")) == "left\n"
    assert "sleep 500" in output(ours.exec(name, "ps"))
    ours.remove(name)


def test_a_child_on_the_terminal_of_an_exec_does_not_hold_the_client(engine):
    name = engine.detach()
    terminal = Terminal(engine.rig, engine.exec_words(name, "trap '' HUP; sleep 500 & echo left; exit 3", "-t"))
    terminal.expect("left")
    assert terminal.client.wait(30) == 3
    os.close(terminal.master)
    engine.remove(name)


def test_killing_an_exec_ends_it_alone(engine):
    name = engine.detach()
    for signal, status in ("TERM", 9), ("KILL", 137):
        script = "trap 'exit 9' TERM; echo $$; while :; do sleep 0.02; done"
        client = engine.rig.start(*engine.exec_words(name, script, exec_id=signal))
        pid = int(client.stdout.readline())
        listed = engine.ctr("task", "ps", name)
        assert re.search(rf"^{engine.tasks()[name][0]} +-", listed, re.M)
        assert re.search(rf"^\d+ .*{signal}", listed, re.M)
        engine.ctr("task", "kill", "--exec-id", signal, "--signal", signal, name)
        assert client.wait(30) == status
        output(engine.exec(name, f"while [ -e /proc/{pid} ]; do sleep 0.02; done"))
    engine.remove(name)


def test_an_exec_can_be_stopped_and_continued(shim):
    name = shim.detach()
    client = shim.rig.start(*shim.exec_words(name, "echo $$; exec sleep 600", exec_id="it"))
    pid = int(client.stdout.readline())
    for signal, state in ("STOP", "T"), ("CONT", "S"):
        shim.ctr("task", "kill", "--exec-id", "it", "--signal", signal, name)
        output(shim.exec(name, f"until grep -q ') {state} ' /proc/{pid}/stat; do sleep 0.02; done"))
    shim.ctr("task", "kill", "--signal", "KILL", name)
    assert client.wait(30) == 137
    shim.remove(name)


def test_kill_and_rm(engine):
    name = engine.detach("trap 'exit 4' USR1; touch /tmp/ready; while :; do sleep 0.02; done")
    output(engine.exec(name, "until [ -e /tmp/ready ]; do sleep 0.02; done"))
    engine.ctr("task", "kill", name)  # The first process has no handler for this, so it is spared.
    assert "must be stopped" in engine.rig.run("ctr", "task", "rm", name).stderr
    engine.ctr("task", "kill", "--signal", "USR1", name)
    engine.await_status(name, "STOPPED")
    assert "process already finished: not found" in engine.rig.run("ctr", "task", "kill", name).stderr
    assert "stopped" in engine.exec(name, "true").stderr
    assert "exit code 4" in engine.rig.run("ctr", "task", "rm", name).stderr
    engine.ctr("container", "rm", name)


def test_pause_and_resume(engine):
    folder = engine.rig.path(shared := f"/run/rig/{new_name()}")
    folder.mkdir()
    name = engine.detach("while :; do echo >> /tmp/ticks; sleep 0.01; done",
                         "--mount", f"type=bind,src={shared},dst=/tmp,options=rbind:rw")
    eventually((folder / "ticks").exists, "a tick")
    engine.ctr("task", "pause", name)
    ticks = (folder / "ticks").read_text()
    assert engine.status(name) == "PAUSED"
    assert "paused" in engine.exec(name, "true").stderr
    assert (folder / "ticks").read_text() == ticks
    engine.ctr("task", "resume", name)
    assert engine.status(name) == "RUNNING"
    eventually(lambda: (folder / "ticks").read_text() != ticks, "another tick")
    engine.remove(name)


def test_metrics(engine):
    name, client = engine.attach("head -c 20000000 /dev/zero > /dev/shm/file; echo full; exec sleep 600",
                                 "--memory-limit", str(128 << 20))
    metrics = json.loads(engine.ctr("task", "metrics", "--format", "json", name))
    memory, cpu = metrics["memory"]["usage"], metrics["cpu"]
    used, limit = (memory["usage"], memory["limit"]) if isinstance(memory, dict) \
        else (memory, metrics["memory"]["usage_limit"])
    assert 20_000_000 < used < 100_000_000
    assert (cpu.get("usage_usec") or cpu["usage"]["total"]) > 0
    # The stock shim reads the host's cgroup, which holds our kernel too.
    assert engine.runtime == "oci" or (limit, metrics["pids"]["current"]) == (128 << 20, 1)
    assert "memory.usage" in engine.ctr("task", "metrics", name)
    engine.ctr("task", "kill", "--all", "--signal", "KILL", name)
    assert client.wait(30) == 137


def test_metrics_take_the_form_of_version_2_on_such_a_host(shim):
    shim.rig.output("mount", "-t", "cgroup2", "cgroup", "/sys/fs/cgroup")
    name, client = shim.attach("head -c 20000000 /dev/zero > /dev/shm/file; echo full; exec sleep 600",
                               "--memory-limit", str(128 << 20), "--cgroup", "", "--cpu-shares", "0")
    metrics = json.loads(shim.ctr("task", "metrics", "--format", "json", name))
    assert 20_000_000 < metrics["memory"]["file"] <= metrics["memory"]["usage"] < 100_000_000
    assert (metrics["memory"]["usage_limit"], metrics["pids"]["current"]) == (128 << 20, 1)
    assert 0 < metrics["cpu"]["usage_usec"] < 30_000_000
    shim.ctr("task", "kill", "--signal", "KILL", name)
    assert client.wait(30) == 137
    shim.rig.output("umount", "/sys/fs/cgroup")


def test_a_client_outside_fetches_a_file_over_the_bridge(engine):
    name = new_name()
    client = engine.rig.start(*engine.words(name, "httpd -p 8080 -h /bin; ip -o -4 address show eth0; exec sleep 600",
                                            "--rm", "--cni"))
    address = re.search(r"inet (192\.0\.2\.\d+)", client.stdout.readline())[1]
    fetched = engine.rig.run("curl", "-sS", "--max-time", "30", f"http://{address}:8080/busybox", text=False)
    assert output(fetched) == engine.rig.path("/bin/busybox").read_bytes()
    host_sockets = engine.rig.path(f"/proc/{engine.tasks()[name][0]}/net")
    is_linux_serving = any(":1F90 " in (host_sockets / table).read_text() for table in ("tcp", "tcp6"))
    assert is_linux_serving == (engine.runtime == "runc")
    engine.ctr("task", "kill", "--signal", "KILL", name)
    assert client.wait(30) == 137


def test_events_come_in_order(engine, events):
    name = engine.detach()
    pid = engine.tasks()[name][0]
    assert engine.exec(name, "exit 2").returncode == 2
    engine.ctr("task", "pause", name)
    engine.ctr("task", "resume", name)
    engine.remove(name)
    seen = events.until(name, "delete")
    assert [(topic, body.get("exit_status")) for topic, body in seen] == [
        ("create", None), ("start", None), ("exec-added", None), ("exec-started", None), ("exit", 2),
        ("paused", None), ("resumed", None), ("exit", 137), ("delete", 137)]
    assert [body.get("pid") == pid for _, body in seen] == [True, True] + [False] * 5 + [True, True]
    assert seen[2][1]["exec_id"] == seen[3][1]["exec_id"] == seen[4][1]["id"]


@pytest.mark.parametrize("hog", [HOG, "exec dd if=/dev/zero of=/dev/null bs=200M count=1"], ids=["fault", "syscall"])
def test_a_kill_for_memory_is_published_before_the_exit(shim, events, hog):
    name = new_name()
    assert shim.rig.run(*shim.words(name, hog, "--rm", "--memory-limit", str(32 << 20))).returncode == 137
    assert [topic for topic, _ in events.until(name, "delete")] == ["create", "start", "oom", "exit", "delete"]


def test_a_missing_program_fails_at_create(engine):
    result = engine.rig.run(*engine.words(name := new_name(), "", "--rm")[:-3], "absent")
    assert result.returncode == 1 and re.search("failed to create shim task.*absent.*not found", result.stderr)
    assert engine.status(name) is None


def test_output_goes_to_a_file(engine):
    log = f"/run/rig/{new_name()}/new folder/log"
    output(engine.run("echo one; echo two >&2", "--log-uri", "file://" + log.replace(" ", "%20")))
    assert sorted(engine.rig.path(log).read_text().split()) == ["one", "two"]


def test_output_goes_to_a_program(shim):
    program = shim.rig.path(path := f"/run/rig/{new_name()}")
    program.write_text('#!/bin/sh\nexec 5>&- >"$0.log"\necho "$CONTAINER_NAMESPACE $CONTAINER_ID $1=$2"\n'
                       "/bin/cat <&3; /bin/cat <&4\n")
    program.chmod(0o755)
    name = new_name()
    shim.rig.output(*shim.words(name, "echo one; echo two >&2", "--rm", "--log-uri", f"binary://{path}?tag=a+b%26c"))
    assert shim.rig.path(f"{path}.log").read_text() == f"default {name} tag=a b&c\none\ntwo\n"
    assert "cannot run the logging program /absent" in shim.run("true", "--log-uri", "binary:///absent").stderr


def test_an_image_has_more_layers_than_a_page_can_name(shim):
    layers = [tar_of({f"layers/{number}": b""}, {}) for number in range(70)]
    shim.rig.import_image(f"{IMAGE}-deep", [busybox_layer(), *layers])
    assert output(shim.run("ls /layers | wc -l", image=f"{IMAGE}-deep")) == "70\n"


def test_options_choose_the_platform(shim):
    file = shim.rig.path(path := f"/run/rig/{new_name()}.toml")

    def is_traced(text):
        file.write_text(text)
        _, client = shim.attach("echo ready; cat", "--runtime-config-path", path, stdin=subprocess.PIPE)
        tracers = [re.search(r"TracerPid:\s*(\d+)", status.read_text())[1]
                   for pid, program in shim.rig.processes().items() if program.startswith("glovebox")
                   for status in shim.rig.path(f"/proc/{pid}/task").glob("*/status")]
        client.communicate("", 30)
        return set(tracers) != {"0"}

    assert is_traced("\ufeff# for debugging\r\nplatform = 'ptrace' # slow\r\n")
    assert not is_traced('platform = "trap"')
    for text, complaint in [('platform = "vax"', "no such platform"),
                            ("\nplatfrom = 1", "line 2: no option is called platfrom"),
                            ('platform "kvm"', "line 1: write a setting as in")]:
        file.write_text(text)
        assert complaint in shim.run("true", "--runtime-config-path", path).stderr
