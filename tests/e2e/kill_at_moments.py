"""Kills sandboxes at seeded moments, and fails if one leaves a process, a mount or a file.

Usage: kill_at_moments.py PROGRAMS HOST COUNT PLATFORM...
It must be pid 1 of user, pid and mount namespaces of its own, so that all it sees is the sandboxes' doing.
"""
import os
import random
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
import hosts  # noqa: E402

SCRATCH = [Path(name) for name in ("/dev/shm", "/run", "/var/tmp", "/tmp") if Path(name).is_dir()]
PATIENCE = 30
GUEST = """
    echo ready
    (while :; do :; done) &
    while :; do sleep 60 & kill $!; chmod 755 /shared; head -c 1M /dev/zero | cat > /tmp/file; done
"""


def others():
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def sentries(monitor):
    """A session's leader, or a child that is about to be one. Stubs that the monitor has inherited are neither."""
    found = []
    for pid in others():
        try:
            _, parent, _, session = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[:4]
        except (OSError, IndexError):
            continue
        if int(parent) == monitor and int(session) in (pid, os.getsid(0)):
            found.append(pid)
    return found


def traces():
    return Path("/proc/self/mountinfo").read_text(), sorted(path for top in SCRATCH for path in top.rglob("*"))


def make_scratch(programs):
    contents = {name: (programs / name).read_bytes() for name in ("glovebox", "glovebox-sentry")}
    for folder in SCRATCH:
        subprocess.run(["mount", "-n", "-t", "tmpfs", "scratch", folder], check=True)
    os.chdir("/tmp")
    os.mkdir("shared")
    for name in contents:
        Path(name).write_bytes(contents[name])
        Path(name).chmod(0o755)


def kill_sentry(run):
    """Waits for there to be one."""
    patience = time.monotonic() + PATIENCE
    with open(os.pidfd_open(run.pid)) as ended:
        while time.monotonic() < patience:
            for pid in sentries(run.pid):
                try:
                    os.kill(pid, signal.SIGKILL)
                except ProcessLookupError:
                    continue
            if select.select([ended], [], [], 0.005)[0]:
                break
    assert run.wait(0) == 125, run.returncode
    assert others() == [], "the monitor ended before its sandbox"


def kill_monitor(run):
    run.kill()
    assert run.wait() == -signal.SIGKILL, run.returncode
    patience = time.monotonic() + PATIENCE
    while others() and time.monotonic() < patience:
        if os.waitpid(-1, os.WNOHANG)[0] == 0:
            time.sleep(0.002)


def main(programs, host, count, *platforms):
    assert os.getpid() == 1
    make_scratch(Path(programs))
    before = traces()
    for seed in range(int(count)):
        chance = random.Random(seed)
        command = ["./glovebox", "run", "--platform", chance.choice(platforms), "--timeout", "60s",
                   "--mount", "shared:/shared:rw", *chance.choice([[], ["--cpus", "0.2"]]), "--", "bash", "-c", GUEST]
        with subprocess.Popen(command, env={"HOME": "/tmp"}, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=subprocess.DEVNULL, preexec_fn=hosts.installer(hosts.HOSTS[host])) as run:
            if seed & 2:
                assert run.stdout.readline() == b"ready\n"
                time.sleep(chance.uniform(0, 0.08))
            else:
                time.sleep(0.02 * chance.random() ** 2)
            (kill_sentry if seed & 1 else kill_monitor)(run)
        assert (others(), traces()) == ([], before), f"seed {seed} left {others()}, {traces()}"
    print(count, "clean")


if __name__ == "__main__":
    main(*sys.argv[1:])
