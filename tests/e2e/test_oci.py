"""glovebox-oci without an engine. Tests that ask for `either` hold for runc too."""
import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import termios
from itertools import islice
from pathlib import Path

import pytest
from bundles import Engine, bind, is_running, python, shell, wait_for
from sandbox import IS_ROOT, PLATFORMS, can_use, output

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="containers need root")
IDLE = ["sleep", "600"]
MIB = 1 << 20


def open_engine(program, folder):
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        pytest.skip("root may not make mount and network namespaces here")
    engine = Engine(program, folder)
    yield engine
    engine.close()


@pytest.fixture
def oci(programs, tmp_path):
    yield from open_engine(programs / "glovebox-oci", tmp_path)


@pytest.fixture(params=["glovebox-oci", "runc"])
def either(request, programs, tmp_path):
    if request.param == "glovebox-oci":
        yield from open_engine(programs / "glovebox-oci", tmp_path)
        return
    if not shutil.which("runc"):
        pytest.skip("runc is not installed")
    if not os.access("/sys/fs/cgroup/pids", os.W_OK) and not os.access("/sys/fs/cgroup/cgroup.procs", os.W_OK):
        pytest.skip("runc needs writable cgroups")
    yield from open_engine("runc", tmp_path)


def fails(result, words):
    assert result.returncode != 0 and words in result.stderr, result.stderr


def member_of(sandbox):
    return {"io.kubernetes.cri.container-type": "container", "io.kubernetes.cri.sandbox-id": sandbox}


def start_pod(oci):
    return oci.start(IDLE, annotations={"io.kubernetes.cri.container-type": "sandbox"})


def sentry_of(oci, founder):
    keeper = int(json.loads((oci.root / founder / "state.json").read_text())["keeper"]["pid"])
    return int(Path(f"/proc/{keeper}/task/{keeper}/children").read_text())


def joined(oci, name, *kinds):
    pid = oci.state(name)["pid"]
    files = {"network": "net", "ipc": "ipc", "uts": "uts", "pid": "pid", "mount": "mnt"}
    return [{"type": kind, **({"path": f"/proc/{pid}/ns/{file}"} if kind in kinds else {})}
            for kind, file in files.items()]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_run_passes_streams_and_status(oci, platform):
    if not can_use(platform, "root"):
        pytest.skip(f"{platform} needs /dev/kvm, which root cannot open here")
    oci.flags = ["--platform", platform]
    bundle = oci.bundle(shell("cat; uname -r >&2; exit 7"))
    result = oci.call("run", "-b", bundle, "one", input="hello\n")
    assert (result.returncode, result.stdout, "glovebox" in result.stderr) == (7, "hello\n", True)
    oci.assert_nothing_left()


def test_the_process_is_as_configured(either):
    code = ("echo $$ $PPID $HOME $PWD $(umask) $(id -u) $(id -G) $(uname -n) $(ulimit -Sn) $(ulimit -Hn) $(ulimit -f);"
            "grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status")
    kill = ["CAP_KILL"]
    process = {"user": {"uid": 1000, "gid": 1000, "additionalGids": [20, 30], "umask": 0o27}, "cwd": "/made/for me",
               "noNewPrivileges": True, "capabilities": {"inheritable": kill, "ambient": kill},
               "rlimits": [{"type": "RLIMIT_NOFILE", "soft": 100, "hard": 200},
                           {"type": "RLIMIT_FSIZE", "soft": 2**64 - 1, "hard": 2**64 - 1}]}
    assert output(either.run(shell(code), process=process)).split() == [
        "1", "0", "/home/ada", "/made/for", "me", "0027", "1000", "1000", "20", "30", "box", "100", "200", "unlimited",
        "CapEff:", "0000000000000020", "CapBnd:", "00000000000000eb", "NoNewPrivs:", "1"]


def test_the_life_cycle_and_its_wording(either):
    name = either.create(shell("echo ran; exec sleep 600"))
    assert (either.status(name), either.log(name)) == ("created", "")
    fails(either.call("create", "-b", either.folder / name, name), "exists")
    either.ok("start", name)
    either.await_log(name, "ran")
    fails(either.call("start", name), "cannot start an already running container")
    fails(either.call("delete", name), "that is not stopped: running")
    fails(either.call("resume", name), "container not paused")
    fails(either.call("state", name[:-1]), "container does not exist")
    assert either.ok("list", "-q").split() == [name]
    assert json.loads(either.ok("ps", "--format", "json", name)) == [either.state(name)["pid"]]
    either.ok("kill", name, "KILL")
    either.await_end(name)
    fails(either.call("kill", name, "9"), "container not running")
    fails(either.call("exec", name, "true"), "cannot exec in a stopped container")
    either.ok("kill", "--all", name, "9")
    either.ok("delete", name)
    either.ok("delete", "-f", name)
    either.assert_nothing_left()


def test_pid_1_takes_only_the_signals_it_handles_and_reaps_orphans(either):
    name = either.start(python(
        "import os, signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
        "os.system('kill -KILL 1; kill -STOP 1; kill -TERM 1; (while [ -e /proc/$$ ]; do sleep .01; done; exit 5) &')\n"
        "print('orphan', os.wait()[1] >> 8)\n"
        "os.system('sleep 600 &')\n"
        "print('got', signal.sigwait([signal.SIGUSR1]))"))
    either.await_log(name, "orphan 5")
    either.ok("kill", name)
    either.ok("kill", name, "SIGUSR1")
    assert either.await_end(name) == "orphan 5\ngot 10\n"


def test_a_limit_on_processor_time_holds_from_the_start(oci):
    name = oci.start(IDLE, process={"rlimits": [{"type": "RLIMIT_CPU", "soft": 1, "hard": 5}]})
    spin = python("import time\nwhile time.process_time() < 3: pass")
    assert oci.call("exec", name, *spin).returncode == 128 + signal.SIGXCPU


def test_the_founders_oom_score_is_the_sandboxs_on_the_host(oci):
    name = oci.start(IDLE, process={"oomScoreAdj": 900})
    assert Path(f"/proc/{sentry_of(oci, name)}/oom_score_adj").read_text() == "900\n"
    assert oci.ok("exec", name, "cat", "/proc/1/oom_score_adj") == "900\n"


def test_pid_1_dies_of_its_own_fault(either):
    assert either.run(python("import ctypes; ctypes.string_at(0)")).returncode == 128 + signal.SIGSEGV


def test_a_created_container_can_be_killed_or_deleted(oci):
    killed, deleted = oci.create(shell("echo ran")), oci.create(shell("echo ran"))
    oci.ok("kill", killed)
    assert oci.await_end(killed) == ""
    fails(oci.call("start", killed), "cannot start a container that has stopped")
    oci.ok("delete", killed)
    oci.ok("delete", deleted)
    oci.assert_nothing_left()


def test_exec_joins_the_container_and_dies_with_its_pid(either):
    name = either.start(IDLE)
    result = either.call("exec", "-e", "A=b", "-u", "1000:7", "--cwd", "/etc", name,
                         *shell("echo $A $PPID $PWD $(id -g) $(cat /proc/1/comm); cat; exit 4"), input="in\n")
    assert (result.returncode, result.stdout) == (4, "b 0 /etc 7 sleep\nin\n")
    fails(either.call("exec", name, "absent"), "executable file not found in $PATH")
    for number in (signal.SIGKILL, signal.SIGTERM):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        either.ok("exec", "-d", "--pid-file", either.folder / "pid", name, "tail", "-f", "/etc/passwd", **quiet)
        wait_for(lambda: either.call("exec", name, "pgrep", "tail").returncode == 0, "the exec to start")
        os.kill(int((either.folder / "pid").read_text()), number)
        wait_for(lambda: either.call("exec", name, "pgrep", "-r", "RS", "tail").returncode == 1, "the exec to end")


def test_an_exec_ends_although_its_child_keeps_the_output(oci):
    name = oci.start(IDLE)
    code = "(while [ ! -e /go ]; do sleep .01; done; echo later) & echo first"
    with oci.spawn("exec", name, *shell(code), stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.wait(30) == 0
        oci.ok("exec", name, "touch", "/go")
        assert process.stdout.read() == b"first\nlater\n"


def test_the_pid_file_names_a_process_that_ends_as_the_guest_does(either):
    name = either.start(IDLE)
    reaper = ("import ctypes, os, subprocess, sys\n"
              "ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)\n"  # PR_SET_CHILD_SUBREAPER
              "subprocess.run(sys.argv[2:], check=True)\n"
              "code = os.waitstatus_to_exitcode(os.waitpid(int(open(sys.argv[1]).read()), 0)[1])\n"
              "print(code if code >= 0 else 128 - code)")  # as engines report it
    path = either.folder / "pid"
    for code, status in (("exit 42", 42), ("kill -HUP $$", 128 + signal.SIGHUP)):
        words = either.words("exec", "-d", "--pid-file", path, name, *shell(code))
        assert int(output(either.host("python3", "-c", reaper, path, *words))) == status


def test_no_output_is_lost_at_the_end(oci):
    assert len(output(oci.run(["head", "-c", str(3 * MIB), "/dev/zero"]))) == 3 * MIB


def read_until(master, text):
    seen = b""
    while text not in seen:
        seen += os.read(master, 4096)
    return seen


def test_a_terminal_goes_to_the_console_socket(either):
    code = ("tty >/dev/console; read line; echo \"<$line>\";"
            "until [ \"$(stty size)\" = '30 100' ]; do sleep .01; done; echo resized")
    bundle = either.bundle(shell(code), process={"terminal": True})
    fails(either.call("create", "-b", bundle, "tty"), "without setting console socket")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(either.folder / "console"))
        listener.listen()
        either.ok("create", "-b", bundle, "--console-socket", either.folder / "console", bundle.name)
        with listener.accept()[0] as connection:
            master = socket.recv_fds(connection, 4096, 1)[1][0]
    either.ok("start", bundle.name)
    assert read_until(master, b"\n") == b"/dev/pts/0\r\n"
    os.write(master, b"abx\x7fc\r")
    assert read_until(master, b">\r\n") == b"abx\b \bc\r\n<abc>\r\n"
    termios.tcsetwinsize(master, (30, 100))
    read_until(master, b"resized")
    os.close(master)


def test_a_foreground_terminal_is_restored(oci):
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (11, 22))
    before = termios.tcgetattr(slave)
    bundle = oci.bundle(shell("trap 'exit 9' INT; stty size; while sleep .05; do :; done"), process={"terminal": True})
    with oci.spawn("run", "-b", bundle, "tty", stdin=slave, stdout=slave, stderr=slave) as process:
        assert read_until(master, b"\n") == b"11 22\r\n"
        os.write(master, b"\x03")
        assert process.wait(30) == 9
    assert termios.tcgetattr(slave) == before
    os.close(master)
    os.close(slave)


def test_pause_holds_every_process(either):
    name = either.start(shell("while :; do echo >>/ticks; sleep .005; done"))
    ticks = either.folder / name / "rootfs/ticks"
    wait_for(ticks.exists, "the first tick")
    either.ok("pause", name)
    fails(either.call("exec", name, "true"), "paused container")
    size = ticks.stat().st_size
    assert [either.status(name) for _ in range(10)] == ["paused"] * 10
    assert ticks.stat().st_size == size
    either.ok("resume", name)
    wait_for(lambda: ticks.stat().st_size > size, "another tick")


def test_writes_and_owners_reach_the_host(either):
    volume = either.folder / "a volume"
    volume.mkdir(mode=0o755)
    (volume / "old").touch()
    os.chown(volume / "old", 65534, 12)
    code = ("stat -c %u:%g /data/old; mkdir -m 777 /data/d; echo x >/f; chown 5:6 /f; ln -s /f /l; chown -h 7:8 /l;"
            "setpriv --reuid 1000 --regid 9 --clear-groups bash -c 'mkdir /data/d/e; touch /data/d/e/f /data/g'")
    bundle = either.bundle(shell(code), mounts=[bind(volume, "/data")])
    result = either.call("run", "-b", bundle, bundle.name)
    assert result.stdout == "65534:12\n" and "/data/g': Permission denied" in result.stderr
    made = [bundle / "rootfs/f", bundle / "rootfs/l", volume / "d/e", volume / "d/e/f"]
    assert [(path.lstat().st_uid, path.lstat().st_gid) for path in made] == [(5, 6), (7, 8), (1000, 9), (1000, 9)]


@pytest.mark.parametrize("upper", ["beside the image", "in memory"])
def test_a_root_on_overlayfs_is_copied_up(oci, upper):
    code = ("exec 3</etc/passwd; echo more >>/etc/passwd; tail -1 /etc/passwd; chown 3 /etc/linked;"
            "chmod 600 /etc/twin; mv /etc /moved; rm /moved/twin; stat -c '%n %u' /moved/*; head -c 4 <&3")
    bundle = oci.bundle(shell(code), root={"path": "merged"})
    (bundle / "rootfs/etc/linked").touch()
    os.link(bundle / "rootfs/etc/linked", bundle / "rootfs/etc/twin")
    memory = "mount -t tmpfs none layers &&" if upper == "in memory" else ""
    if oci.host("sh", "-c", f"cd {bundle} && mkdir merged layers && {memory} mkdir layers/up layers/work && mount -t "
                "overlay -o lowerdir=rootfs,upperdir=layers/up,workdir=layers/work none merged").returncode:
        pytest.skip("overlayfs cannot be mounted here")
    result = oci.call("run", "-b", bundle, "layered")
    assert (result.stdout, result.stderr) == ("more\n/moved/linked 3\n/moved/passwd 0\nroot", "")
    assert "more" not in (bundle / "rootfs/etc/passwd").read_text()


def test_read_only_and_masked_paths(either):
    secret = either.folder / "secret"
    secret.mkdir()
    (secret / "file").write_text("canary")
    mounts = [bind(secret, "/folder"), bind(secret / "file", "/file"), bind(secret, "/frozen"),
              bind(secret, "/ro", "ro"), bind(secret / "file", "/etc/dangling", "ro"),
              {"destination": "/tmp", "type": "tmpfs", "source": "tmpfs", "options": ["size=64k", "mode=700"]}]
    code = ("ls -A /folder; cat /file /ro/file /run/target; for f in /x /frozen/x /ro/x /tmp/x; do touch $f; done;"
            "stat -c ' %a' /tmp; head -c 1M /dev/zero >/tmp/x")
    bundle = either.bundle(shell(code), mounts=mounts, root={"readonly": True},
                           linux={"maskedPaths": ["/folder", "/file", "/absent"], "readonlyPaths": ["/frozen"]})
    (bundle / "rootfs/etc/dangling").symlink_to("../run/target")
    result = either.call("run", "-b", bundle, bundle.name)
    assert result.stdout == "canarycanary 700\n"
    assert result.stderr.count("Read-only file system") == 3 and "No space left" in result.stderr
    assert os.listdir(secret) == ["file"]


def test_links_in_the_root_never_lead_to_the_host(oci):
    outside = oci.folder / "outside"
    outside.mkdir()
    (outside / "canary").write_text("canary")
    bundle = oci.bundle(shell("cat /up/canary /../../outside/canary; touch /up/x /up/point/x"),
                        mounts=[{"destination": "/up/point", "type": "tmpfs"}])
    (bundle / "rootfs/up").symlink_to(outside)
    inside = bundle / "rootfs" / outside.relative_to("/")
    inside.mkdir(parents=True)
    (inside / "canary").write_text("inside")
    assert oci.call("run", "-b", bundle, "links").stdout == "inside"
    assert os.listdir(outside) == ["canary"] and sorted(os.listdir(inside)) == ["canary", "point", "x"]


BROKEN = {
    "executable file not found in $PATH": {"process": {"args": ["absent"]}},
    '"/etc/passwd": permission denied': {"process": {"args": ["/etc/passwd"]}},
    "process.args": {"process": {"args": []}},
    "process.user.uid": {"process": {"user": {"uid": -1}}},
    "root.path: nowhere": {"root": {"path": "nowhere"}},
    'error mounting "/absent" to rootfs at "/x"': {"mounts": [bind("/absent", "/x")]},
    "only a folder or a plain file": {"mounts": [bind("/dev/null", "/x")]},
    "mounts[5].type": {"mounts": [{"destination": "/x", "type": "nfs"}]},
    '"rshared"': {"mounts": [bind("/usr", "/x", "rshared")]},
    "host's network namespace": {"linux": {"namespaces": [{"type": "pid"}, {"type": "ipc"}]}},
    "which /proc/self/ns/net is": {"linux": {"namespaces": [
        {"type": "pid"}, {"type": "ipc"}, {"type": "network", "path": "/proc/self/ns/net"}]}},
    "linux.devices": {"linux": {"devices": [{"path": "/dev/fuse"}]}},
    "linux.sysctl.net.ipv4.ip_forward": {"linux": {"sysctl": {"net.ipv4.ip_forward": "1"}}},
    "linux.cgroupsPath": {"linux": {"cgroupsPath": "a/../../b"}},
    '"a/." does not name': {"linux": {"cgroupsPath": "a/."}},
    "cannot make the cgroup": {"linux": {"cgroupsPath": "cgroup.procs/a"}},
    "sandbox absent": {"annotations": member_of("absent")},
    "prestart hook #0: exit status 3, output: no": {
        "hooks": {"prestart": [{"path": "/bin/sh", "args": ["sh", "-c", "echo no; exit 3"]}]}},
}


def test_a_broken_bundle_fails_at_create_by_name_and_leaves_nothing(oci):
    log = oci.folder / "log.json"
    oci.flags = ["--log", log, "--log-format", "json"]
    for words, changes in BROKEN.items():
        fails(oci.call("create", "-b", oci.bundle(["true"], **changes), "broken"), words)
        entry = json.loads(log.read_text().splitlines()[-1])
        assert entry["level"] == "error" and words in entry["msg"]
        oci.assert_nothing_left()
    fails(oci.call("--platform", "absent", "create", "-b", oci.bundle(["true"]), "broken"), "no such platform")
    fails(oci.call("create", "-b", oci.bundle(["true"]), "../up"), "invalid container ID")
    fails(oci.call("create", "-b", oci.folder, "broken"), "config.json: No such file")
    oci.assert_nothing_left()


def test_hooks_run_in_order_and_read_the_state(either):
    trail = either.folder / "trail"
    trail.mkdir()
    names = ["prestart", "createRuntime", "startContainer", "poststart", "poststop"]
    hooks = {name: [{"path": "/bin/sh", "env": [f"NAME={name}"], "timeout": 30, "args": [
        "sh", "-c", f"echo $NAME >>{trail}/order; /bin/cat >{trail}/$NAME"]}] for name in names}
    name = either.start(IDLE, hooks=hooks, mounts=[bind(trail, str(trail))], annotations={"k": "v"})
    pid = either.state(name)["pid"]
    either.ok("delete", "-f", name)
    order = (trail / "order").read_text().split()
    assert sorted(order) == sorted(names) and order[:2] + order[-1:] == names[:2] + names[-1:]
    state = json.loads((trail / "prestart").read_text())
    assert (state["id"], state["pid"], state["status"], state["annotations"]) == (name, pid, "creating", {"k": "v"})
    assert json.loads((trail / "poststop").read_text())["status"] == "stopped"


def test_spec_writes_a_configuration_that_runs(oci):
    bundle = oci.bundle([])
    fails(oci.call("spec", "-b", bundle), "exists")
    (bundle / "config.json").unlink()
    oci.ok("spec", "-b", bundle)
    config = json.loads((bundle / "config.json").read_text())
    config["process"].update(terminal=False, args=["uname", "-n"])
    config["mounts"].append(bind("/usr", "/usr", "ro"))
    (bundle / "config.json").write_text("\ufeff" + json.dumps(config, indent=1).replace("\n", "\r\n"))
    assert oci.ok("run", "-b", bundle, "example") == "glovebox\n"
    assert "rbind" in json.loads(oci.ok("features"))["mountOptions"]


def test_limits_act_inside_and_can_be_updated(oci):
    name = oci.start(IDLE, linux={"resources": {"memory": {"limit": 40 * MIB}, "pids": {"limit": 6}}})
    hog = python("b'x' * (60 << 20)")
    with oci.spawn("events", "--interval", "100ms", name, stdout=subprocess.PIPE) as events:
        assert json.loads(events.stdout.readline())["type"] == "stats"
        status = oci.call("exec", name, *hog).returncode
        is_reported = {"type": "oom", "id": name} in map(json.loads, islice(events.stdout, 600))
        events.kill()
        assert is_reported and status == 137
    forks = python("import os, signal\nfor count in range(20):\n"
                   "    try: os.fork() or os.closerange(0, 3) or signal.pause()\n"
                   "    except BlockingIOError: print(count); break")
    assert oci.ok("exec", name, *forks) == "4\n"
    oci.ok("update", "--memory", "200M", name)
    oci.ok("update", "--resources", "-", name, input='{"pids": {"limit": -1}}')
    oci.ok("exec", name, *hog)
    data = json.loads(oci.ok("events", "--stats", name))["data"]
    assert data["pids"] == {"current": 5, "limit": 0} and data["cpu"]["usage"]["total"] > 0
    assert data["memory"]["usage"]["limit"] == 200 * MIB > data["memory"]["usage"]["max"] > 60 * MIB
    assert oci.ok("ps", name).count("python3") == 4


@pytest.mark.parametrize("version", ["the host's", "version 2"])
def test_the_cgroup_holds_the_sandbox_and_goes_with_it(oci, version):
    path = f"glovebox-test-{os.getpid()}-cgroup"
    if not any(os.access(own, os.W_OK) for own in oci.cgroups("")):
        pytest.skip("the cgroups here are read-only")
    resources = {"cpu": {"quota": 50000, "period": 100000}, "memory": {"limit": 64 * MIB}}
    if version == "version 2":
        if oci.host("mount", "--bind", "/sys/fs/cgroup/unified", "/sys/fs/cgroup").returncode:
            pytest.skip("this host has only one version of cgroups")
        resources = {}
    name = oci.start(IDLE, linux={"cgroupsPath": path, "resources": resources})
    assert oci.cgroups(path)
    for folder in oci.cgroups(path):
        members = set(map(int, (folder / "cgroup.procs").read_text().split()))
        assert {oci.state(name)["pid"], sentry_of(oci, name)} <= members
    quotas = [file.read_text() for folder in oci.cgroups(path) for name in ("cpu.cfs_quota_us", "cpu.max")
              for file in folder.glob(name)]
    assert not resources or quotas[0].split()[0] == "50000"
    fails(oci.call("create", "-b", oci.bundle(IDLE, linux={"cgroupsPath": path}), "second"), "is in use")
    assert os.listdir(oci.root) == [name]
    oci.ok("delete", "-f", name)
    assert oci.cgroups(path) == []


def test_proxies_that_are_stuck_do_not_keep_a_container(oci):
    if not any(os.access(own, os.W_OK) for own in oci.cgroups("")):
        pytest.skip("the cgroups here are read-only")
    name = oci.start(IDLE, linux={"cgroupsPath": f"glovebox-test-{os.getpid()}-stuck"})
    pid_file = oci.folder / "exec.pid"
    oci.ok("exec", "--detach", "--pid-file", pid_file, name, *IDLE, stdout=subprocess.DEVNULL,
           stderr=subprocess.DEVNULL)
    for pid in (oci.state(name)["pid"], int(pid_file.read_text())):
        os.kill(pid, signal.SIGSTOP)
    oci.ok("kill", "--all", name, "KILL")
    oci.await_end(name)
    oci.ok("delete", name)
    oci.assert_nothing_left()


def test_whatever_is_killed_delete_leaves_nothing(oci):
    for victim in ("stand_in", "keeper"):
        name = oci.start(shell("sleep 600 & sleep 600"))
        record = json.loads((oci.root / name / "state.json").read_text())
        sentry = sentry_of(oci, name)
        os.kill(int(record[victim]["pid"]), signal.SIGKILL)
        assert ("kernel has ended" in oci.await_end(name)) == (victim == "keeper")
        wait_for(lambda: not is_running(sentry), "the sentry to end")
        oci.ok("delete", name)
    (oci.root / "half-made").mkdir()
    oci.ok("delete", "-f", "half-made")
    oci.assert_nothing_left()


SERVER = """
import mmap, os, socket, time
tcp, unix = socket.create_server(('127.0.0.1', 8000)), socket.create_server('/v/socket', family=socket.AF_UNIX)
os.mkfifo('/v/fifo')
with open('/v/page', 'w+b') as file:
    file.truncate(4096)
    page = mmap.mmap(file.fileno(), 4096)
print('ready')
print(tcp.accept()[0].recv(9), unix.accept()[0].recv(9), open('/v/fifo').read(), page[:4], os.getpid())
"""
CLIENT = """
import mmap, os, socket
with open('/other/page', 'r+b') as file:
    mmap.mmap(file.fileno(), 4096)[:4] = b'page'
socket.create_connection(('127.0.0.1', 8000)).send(b'tcp')
unix = socket.socket(socket.AF_UNIX)
unix.connect('/other/socket')
unix.send(b'unix')
with open('/other/fifo', 'w') as fifo:
    fifo.write('fifo')
print(os.getpid(), os.uname().nodename, os.path.exists('/v'), [p for p in os.listdir('/proc') if p.isdigit()])
"""


def test_a_pod_shares_its_network_and_volumes_and_nothing_else(oci):
    volume = oci.folder / "volume"
    volume.mkdir()
    pod = start_pod(oci)
    reader = oci.start(IDLE, annotations=member_of(pod), mounts=[bind(volume, "/v", "ro")])
    server = oci.start(python(SERVER), annotations=member_of(pod), mounts=[bind(volume, "/v")])
    oci.await_log(server, "ready")
    client = oci.run(python(CLIENT), hostname="", mounts=[bind(volume, "/other")],
                     linux={"namespaces": joined(oci, pod, "network", "ipc", "uts")})
    assert output(client) == "1 box False ['1']\n"
    assert oci.await_end(server) == "ready\nb'tcp' b'unix' fifo b'page' 1\n"
    fails(oci.call("exec", reader, "touch", "/v/x"), "Read-only file system")
    oci.ok("delete", "-f", pod)
    assert "kernel has ended" in oci.await_end(reader)


def test_a_terminal_is_closed_to_the_other_containers_of_a_pod(oci):
    pod = start_pod(oci)
    owner = oci.start(python("import os, signal; print(os.ttyname(os.openpty()[1])); signal.pause()"),
                      annotations=member_of(pod))
    oci.await_log(owner, "/dev/pts/0")
    look = shell("ls /dev/pts; echo hello >/dev/pts/0")
    assert oci.ok("exec", owner, *look) == "0\nptmx\n"
    result = oci.call("exec", pod, *look)
    assert result.stdout == "ptmx\n" and "Permission denied" in result.stderr


def test_a_container_cannot_change_the_nodes_that_its_pod_shares(oci):
    settings = {"annotations": member_of(start_pod(oci)), "linux": {"maskedPaths": ["/proc/vmstat"]}}
    owner = oci.start(python("import os, signal; print(os.ttyname(os.openpty()[1])); signal.pause()"), **settings)
    oci.await_log(owner, "/dev/pts/0")
    nodes = ["/dev/pts", "/dev/pts/ptmx", "/dev/pts/0", "/proc/vmstat"]
    oci.ok("exec", owner, "chmod", "600", "/dev/pts/0")
    result = oci.run(shell(f"echo >/proc/vmstat && chmod 0 {' '.join(nodes)}"), **settings)
    assert result.stderr.count("chmod:") == len(nodes)
    assert oci.ok("exec", owner, "stat", "-c", "%a", *nodes).split() == ["755", "666", "600", "666"]


def test_open_host_files_do_not_use_up_the_sentry(oci):
    code = ("import os\nheld = [os.open(f'/{n}', os.O_CREAT | os.O_RDWR) for n in range(3000)]\n"
            "print(sum(os.write(fd, b'x') for fd in held), flush=True); os.system('sleep 600')")
    limits = {"rlimits": [{"type": "RLIMIT_NOFILE", "soft": 4096, "hard": 4096}]}
    name = oci.start(python(code), process=limits)
    oci.await_log(name, "3000")
    assert len(os.listdir(f"/proc/{sentry_of(oci, name)}/fd")) < 2500


def test_containers_of_a_pod_can_share_pids(oci):
    pod = start_pod(oci)
    settings = {"linux": {"namespaces": joined(oci, pod, "network", "pid")}}
    assert output(oci.run(shell("echo $$ $(</proc/1/comm); tail -f /dev/null &"), **settings)) == "2 sleep\n"
    assert oci.call("exec", pod, "pgrep", "-r", "RS", "tail").returncode == 1
    member = oci.start(IDLE, **settings)
    oci.ok("kill", pod, "9")
    oci.await_end(member)


def test_memory_that_a_syscall_fills_is_killed_for_too(oci):
    limit = {"resources": {"memory": {"limit": 16 * MIB}}}
    assert oci.run(["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"], linux=limit).returncode == 137


def test_a_memory_limit_kills_only_in_its_own_container(oci):
    pod = start_pod(oci)
    large = oci.start(python("import signal; held = b'x' * (80 << 20); print('holding'); signal.pause()"),
                      annotations=member_of(pod))
    oci.await_log(large, "holding")
    small = {"annotations": member_of(pod), "linux": {"resources": {"memory": {"limit": 30 * MIB}}},
             "mounts": [{"destination": "/tmp", "type": "tmpfs"}, {"destination": "/sys/fs/cgroup", "type": "cgroup"}]}
    code = ("cat /sys/fs/cgroup/memory.max; python3 -c \"b'x' * (50 << 20)\"; echo $?;"
            "head -c 50M /dev/zero >/tmp/x; echo $(($? > 0))")
    assert oci.run(shell(code), **small).stdout.split() == [str(30 * MIB), "137", "1"]
    small["linux"]["resources"]["unified"] = {"memory.oom.group": "1"}
    result = oci.run(shell(code), **small)
    assert (result.returncode, result.stdout) == (137, f"{30 * MIB}\n")
    assert oci.status(large) == "running"


def test_a_processor_limit_holds_one_container_of_a_pod(oci):
    settings = {"resources": {"cpu": {"quota": 1000, "period": 20000}}}
    name = oci.start(shell("for ((i = 0; i < 9000000; i++)); do :; done"), annotations=member_of(start_pod(oci)),
                     linux=settings)
    wait_for(lambda: json.loads(oci.ok("events", "--stats", name))["data"]["cpu"]["throttling"]["throttledTime"],
             "throttling")
    oci.ok("kill", name, "9")
    oci.await_end(name)


def test_a_pod_gets_back_what_its_containers_used(oci):
    pod = start_pod(oci)
    sentry = sentry_of(oci, pod)

    def cycle():
        bundle = oci.bundle(shell("sleep 600 & cat /etc/passwd /proc/1/stat; echo $$"), annotations=member_of(pod))
        assert oci.ok("run", "-b", bundle, bundle.name).endswith("\n1\n")
        return bundle

    def holds(bundle):
        inode = (bundle / "rootfs").stat().st_ino
        return inode in [fd.stat().st_ino for fd in Path(f"/proc/{sentry}/fd").iterdir() if fd.is_dir()]

    assert holds(oci.folder / pod)
    for bundle in [cycle() for _ in range(5)]:
        wait_for(lambda: not holds(bundle), "the root to be let go")


@pytest.mark.parametrize("routes", [
    ["addr add 10.9.0.2/24 dev eth0", "route add default via 10.9.0.1"],
    ["addr add 10.9.0.2/32 dev eth0", "route add 10.9.0.1 dev eth0", "route add default via 10.9.0.1"],
    ["addr add 10.9.0.2/24 dev eth0 noprefixroute", "route add 10.9.0.1 dev eth0",
     "route add 10.9.0.0/24 via 10.9.0.1", "route add default via 10.9.0.1"],
], ids=["bridge", "routed", "point-to-point"])
def test_the_interface_is_taken_over_at_start_and_given_back(oci, routes):
    namespace = oci.folder / "net"
    namespace.touch()
    output(oci.host("unshare", f"--net={namespace}", "true"))
    inside = ["nsenter", f"--net={namespace}", "ip"]
    code = ("import socket\nserver = socket.create_server(('', 80), family=socket.AF_INET6, dualstack_ipv6=True)\n"
            "print('ready')\nfor _ in 'ab': server.accept()[0].sendall(b'x' * 300000)")
    namespaces = [{"type": "pid"}, {"type": "ipc"}, {"type": "network", "path": str(namespace)}]
    name = oci.create(python(code), process={"user": {"uid": 1000}},
                      linux={"namespaces": namespaces, "sysctl": {"net.ipv4.ip_unprivileged_port_start": "0",
                                                                  "net.ipv4.ping_group_range": "0 2147483647"}})
    output(oci.host("ip", "-batch", "-", input=(
        f"link add outer type veth peer name eth0 netns {oci.state(name)['pid']}\nlink set outer up\n"
        "addr add 10.9.0.1/24 dev outer\naddr add 10.8.0.1/32 dev outer\naddr add fd09::1/64 dev outer nodad")))
    output(oci.host(*inside, "-batch", "-",
                    input="\n".join(["link set eth0 up", "addr add fd09::2/64 dev eth0 nodad", *routes])))
    before = output(oci.host(*inside, "route"))
    oci.ok("start", name)
    oci.await_log(name, "ready")
    fetch = ("import socket\nfor to, source in (('10.9.0.2', '10.8.0.1'), ('fd09::2', 'fd09::1')):\n"
             "    print(len(socket.create_connection((to, 80), 30, (source, 0)).makefile('rb').read()))")
    assert output(oci.host("python3", "-c", fetch)) == "300000\n300000\n"
    oci.await_end(name)
    oci.ok("delete", name)
    assert output(oci.host(*inside, "route")) == before
