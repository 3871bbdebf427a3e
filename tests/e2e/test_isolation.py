"""What the guest can see of the host, how the sentry is confined, and how a sandbox ends."""
import os
import select
import signal
import subprocess
import uuid
from pathlib import Path

import hosts
import pytest
from sandbox import ROOT, output


def children(pid):
    """Found by their parent's number, as not every kernel lists children."""
    found = []
    for entry in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(entry.read_text().rsplit(")", 1)[1].split()[1]) == pid:
                found.append(int(entry.parent.name))
        except OSError:
            continue
    return found


def start_idle(box, *options, code="true"):
    """Returns glovebox's process and its sentry's pid, with the guest waiting."""
    run = box.start(*options, "--", "bash", "-c", f"{code}; echo ready; read", stdin=subprocess.PIPE)
    assert run.stdout.readline() == "ready\n"
    [sentry] = children(run.pid)
    return run, sentry


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}


def test_the_guest_sees_no_canary_file_or_variable(box):
    secret = uuid.uuid4().hex
    canary = box.write("canary", secret)
    shared = box.mkdir("shared")
    (shared / "absolute").symlink_to(canary)
    (shared / "relative").symlink_to("../canary")
    box.write("shared/granted", "the granted file\n")
    (shared / "inside").symlink_to("granted")
    code = f"""cat {canary} /proc/1/root{canary} /usr/../..{canary} /s/../canary /s/absolute /s/relative /proc/*/environ
               cat /s/inside; env; cat /proc/self/fd/{{3..255}} 2> /dev/null; echo done"""
    with open(canary) as inherited:
        result = box.bash(code, "--mount", "shared:/s", env={"CANARY": secret}, pass_fds=[inherited.fileno()])
        assert inherited.fileno() <= 255
    assert "the granted file\n" in result.stdout and "PATH=" in result.stdout
    assert result.stdout.endswith("done\n") and secret not in result.stdout + result.stderr


def test_the_default_world_is_bare(one_box):
    assert output(one_box.bash("find /root /home /tmp /var /out /work -mindepth 1")) == ""
    etc = set(output(one_box.bash("cd /etc; ls -d * ssl/*")).split())
    assert {"passwd", "group", "hosts", "nsswitch.conf", "localtime"} <= etc
    assert not etc & {"shadow", "ssh", "ssl/private", "pip.conf", "npmrc", "gitconfig", "environment", "machine-id"}
    assert output(one_box.bash("id -u www-data; getent hosts $(hostname) | wc -l")) == "33\n1\n"


def test_writes_under_usr_reach_neither_the_host_nor_the_next_run(box):
    path = Path("/usr/share") / f"glovebox-canary-{uuid.uuid4().hex}"
    try:
        assert output(box.bash(f"echo written > {path}; cat {path}")) == "written\n"
        assert not path.exists()
    finally:
        if path.exists():
            path.unlink()
    assert output(box.bash(f"test -e {path} || echo gone")) == "gone\n"


def test_guest_files_and_pipes_are_not_host_objects(box):
    def descriptors(code):
        _, sentry = start_idle(box, code=code)
        return [os.readlink(fd) for pid in (sentry, *children(sentry)) for fd in Path(f"/proc/{pid}/fd").iterdir()]

    busy = descriptors("set -e; for i in {1..100}; do exec {f}> /tmp/canary$i {p}< <(:); done; wait; test $p -gt 200")
    assert busy and not any("canary" in target for target in busy)
    pipes = [{target for target in targets if target.startswith("pipe:")} for targets in (busy, descriptors("true"))]
    assert len(pipes[0]) == len(pipes[1])


def test_the_sentry_is_confined(box):
    _, sentry = start_idle(box.on("full"))
    status = status_of(sentry)
    assert (status["NSpid"].split()[-1], status["NSsid"].split()[-1]) == ("1", "1")
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert int(status["Seccomp_filters"]) > int(status_of("self")["Seccomp_filters"])  # we may be under one too
    assert {int(status[key], 16) for key in ("CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
    for namespace in ("user", "mnt", "pid", "ipc", "uts", "net"):
        assert os.readlink(f"/proc/{sentry}/ns/{namespace}") != os.readlink(f"/proc/self/ns/{namespace}")
    limits = {line[:26].strip(): line[26:].split()[1] for line in Path(f"/proc/{sentry}/limits").open()}
    assert (limits["Max core file size"], limits["Max locked memory"]) == ("0", "0")
    assert int(limits["Max open files"]) <= 16384
    assert os.listdir(f"/proc/{sentry}/root") == [] and Path(f"/proc/{sentry}/environ").read_bytes() == b""
    [root] = Path(f"/proc/{sentry}/mounts").read_text().splitlines()
    assert "ro" in root.split()[3].split(",")


def test_a_granted_tree_is_detached_and_read_only_on_the_host(box):
    box.write("shared/marker", "")
    _, sentry = start_idle(box.on("full"), "--mount", "shared:/s")
    trees = [fd for fd in Path(f"/proc/{sentry}/fd").iterdir() if (fd / "marker").exists()]
    assert trees
    for tree in trees:
        assert os.listdir(tree / "..") == ["marker"]
        wanted = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV
        assert os.statvfs(tree).f_flag & wanted == wanted
    read_any_file = 1 << 2
    assert int(status_of(sentry)["CapEff"], 16) == (read_any_file if box.user == "root" else 0)


def test_the_security_page_lists_each_host_call_with_its_reason():
    output(subprocess.run([ROOT / "scripts/list-host-calls", "--check"], capture_output=True, text=True, check=False))


def test_a_sentry_crash_shows_a_trace_and_exits_125(platform_box):
    run, sentry = start_idle(platform_box)
    os.kill(sentry, signal.SIGSEGV)
    assert run.wait(30) == 125
    lines = run.stderr.read().splitlines()
    assert "SIGSEGV" in lines[0] and all(line.startswith("glovebox: ") for line in lines)
    assert sum(" #" in line for line in lines) >= 3 and "refused" not in "".join(lines)


def test_a_refused_host_syscall_is_named(one_box):
    """Filters stack, so the test's own makes a violation of a call that only the sentry uses."""
    readlinkat = 267
    install = hosts.installer(hosts.answer(readlinkat, hosts.TRAP))
    result = one_box.run("--", "readlink", "/etc/mtab", preexec_fn=install)
    assert result.returncode == 125 and f"refused host syscall {readlinkat}" in result.stderr


@pytest.mark.parametrize("victim", ["monitor", "sentry"])
def test_nothing_outlives_a_killed_sandbox(platform_box, victim):
    run, sentry = start_idle(platform_box, code="(while :; do :; done) & sleep 600 & true")
    processes = [os.pidfd_open(pid) for pid in (sentry, *children(sentry))]
    assert len(processes) > 3 or platform_box.platform == "kvm"  # whose guests are inside the sentry
    os.kill(run.pid if victim == "monitor" else sentry, signal.SIGKILL)
    for pidfd in processes:
        assert select.select([pidfd], [], [], 30)[0]
        os.close(pidfd)
    assert run.wait(30) == (-signal.SIGKILL if victim == "monitor" else 125)
