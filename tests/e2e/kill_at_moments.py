"""Kills sandboxes at seeded moments, and fails if one leaves a process, a mount or a file.

Usage: kill_at_moments.py PROGRAMS LIBRARY HOST KIND COUNT PLATFORM...
KIND is `run`, `create`, or `library` for a sandbox that a program owns.
It must be pid 1 of user, pid and mount namespaces of its own, so that all it sees is the sandboxes' doing.
"""
import contextlib
import ctypes
import json
import os
import random
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
import hosts  # noqa: E402

SCRATCH = [Path(name) for name in ("/dev/shm", "/run", "/var/tmp", "/tmp") if Path(name).is_dir()]
TIMEOUT = 30
VICTIMS = ["front end", "keeper", "sentry"]
GUEST = """
    echo ready
    (while :; do :; done) &
    while :; do sleep 60 & kill $!; chmod 755 /shared; head -c 1M /dev/zero | cat > /tmp/file; done
"""


def others():
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def living():
    """Gives each process's pid, name, parent and session."""
    for pid in others():
        try:
            name, rest = Path(f"/proc/{pid}/stat").read_text().split("(", 1)[1].rsplit(")", 1)
        except (OSError, IndexError):
            continue
        state, parent, _, session = rest.split()[:4]
        if state != "Z":
            yield pid, name, int(parent), int(session)


def sentries(monitor):
    """A session's leader, or a child that is about to be one. Stubs that the monitor has inherited are neither."""
    return [pid for pid, _, parent, session in living()
            if parent == monitor and session in (pid, monitor, os.getsid(0))]


def keepers():
    """They leave their parents for us, and lead sessions."""
    return [pid for pid, name, parent, session in living() if (name, parent, session) == ("glovebox", 1, pid)]


def traces():
    return Path("/proc/self/mountinfo").read_text(), sorted(path for top in SCRATCH for path in top.rglob("*"))


def make_scratch(programs):
    contents = {name: (programs / name).read_bytes() for name in ("glovebox", "glovebox-sentry")}
    for folder in SCRATCH:
        subprocess.run(["mount", "-n", "-t", "tmpfs", "scratch", folder], check=True)
    os.chdir("/tmp")
    os.mkdir("shared")
    os.makedirs("home/sandboxes", 0o700)
    os.environ.clear()
    os.environ.update(HOME="/tmp", GLOVEBOX_HOME="/tmp/home", GLOVEBOX_PROGRAM="/tmp/glovebox")
    for name in contents:
        Path(name).write_bytes(contents[name])
        Path(name).chmod(0o755)


def kill_sentry(run):
    """Waits for there to be one."""
    deadline = time.monotonic() + TIMEOUT
    killed = []
    with open(os.pidfd_open(run.pid)) as ended:
        while time.monotonic() < deadline:
            for pid in sentries(run.pid):
                try:
                    os.kill(pid, signal.SIGKILL)
                    killed.append(pid)
                except ProcessLookupError:
                    continue
            if select.select([ended], [], [], 0.005)[0]:
                break
    assert killed, "it ended before there was a sentry to kill"
    assert run.wait(0) == 125, run.returncode
    assert others() == [], "the monitor ended before its sandbox"


def kill_monitor(run):
    run.kill()
    assert run.wait() == -signal.SIGKILL, run.returncode
    await_quiet()


def await_quiet():
    deadline = time.monotonic() + TIMEOUT
    while others() and time.monotonic() < deadline:
        if os.waitpid(-1, os.WNOHANG)[0] == 0:
            time.sleep(0.002)


def kill_run(seed, options, settings, library):
    chance = random.Random(seed)
    with subprocess.Popen(["./glovebox", "run", *options, "--", "bash", "-c", GUEST], **settings) as run:
        await_moment(chance, run.stdout if seed & 2 else None)
        (kill_sentry if seed & 1 else kill_monitor)(run)


def await_moment(chance, stream):
    """While the guest is at work, or without its stream while the sandbox starts."""
    if stream:
        assert stream.readline() == b"ready\n"
        time.sleep(chance.uniform(0, 0.08))
    else:
        time.sleep(0.02 * chance.random() ** 2)


def kill_kept(victim):
    """Waits for there to be a keeper, or its sentry."""
    deadline = time.monotonic() + TIMEOUT
    while not (found := keepers() if victim == "keeper" else sum(map(sentries, keepers()), [])):
        assert time.monotonic() < deadline, f"there is no {victim}"
        time.sleep(0.001)
    with contextlib.suppress(ProcessLookupError):
        os.kill(found[0], signal.SIGKILL)


def glovebox(*words):
    return subprocess.run(["./glovebox", *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def listed():
    """Listing also removes the sockets of dead keepers."""
    return [sandbox["id"] for sandbox in json.loads(glovebox("ls", "--json"))]


def kill_created(seed, options, settings, library):
    """A sandbox that has its name outlives `create` and `exec`, so it must be listed, and go with `rm`."""
    victim, is_working = VICTIMS[seed % 3], seed // 3 % 2
    front_end = subprocess.Popen(["./glovebox", "create", *options], **settings)
    if is_working:
        name = front_end.communicate(timeout=TIMEOUT)[0].decode().strip()
        front_end = subprocess.Popen(["./glovebox", "exec", name, "--", "bash", "-c", GUEST], **settings)
    with front_end:
        await_moment(random.Random(seed), front_end.stdout if is_working else None)
        front_end.kill() if victim == "front end" else kill_kept(victim)
        front_end.wait(TIMEOUT)
    deadline = time.monotonic() + TIMEOUT
    while others() and time.monotonic() < deadline:
        if os.waitpid(-1, os.WNOHANG)[0]:
            continue
        for name in listed() if victim == "front end" else []:
            subprocess.run(["./glovebox", "rm", name], stderr=subprocess.DEVNULL, check=False)
        time.sleep(0.002)
    assert listed() == []


def own_sandbox(library, options):
    """Runs the guest through libglovebox. The structs are cut short after their first two fields."""
    def struct_with(words):
        array = (ctypes.c_char_p * (len(words) + 1))(*(word.encode() for word in words))
        return (ctypes.c_size_t * 2)(16, ctypes.addressof(array)), array

    config = struct_with(options)
    command = struct_with(["bash", "-c", GUEST.replace("echo ready", "echo > /shared/ready")])
    library.glovebox_create.restype = ctypes.c_void_p
    if sandbox := library.glovebox_create(config[0], None):
        library.glovebox_run(ctypes.c_void_p(sandbox), command[0], None, ctypes.c_size_t(0), None)


def kill_owned(seed, options, settings, library):
    chance, victim, ready = random.Random(seed), VICTIMS[seed % 3], Path("shared/ready")
    if (owner := os.fork()) == 0:
        try:
            settings["preexec_fn"]()
            own_sandbox(library, options)
        finally:
            os._exit(0)
    deadline = time.monotonic() + TIMEOUT
    while seed // 3 % 2 and not ready.exists():
        assert time.monotonic() < deadline, "the guest never ran"
        time.sleep(0.002)
    await_moment(chance, None)
    os.kill(owner, signal.SIGKILL) if victim == "front end" else kill_kept(victim)
    await_quiet()
    ready.unlink(missing_ok=True)


def main(programs, library_path, host, kind, count, *platforms):
    assert os.getpid() == 1
    library = ctypes.CDLL(library_path)
    make_scratch(Path(programs))
    kill = {"run": kill_run, "create": kill_created, "library": kill_owned}[kind]
    settings = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL,
                "preexec_fn": hosts.installer(hosts.HOSTS[host])}
    before = traces()
    if kind == "create":
        Path("home/sandboxes/.new-1").touch()  # as a keeper leaves if it is killed between two calls
    for seed in range(int(count)):
        chance = random.Random(f"options {seed}")
        options = ["--platform", chance.choice(platforms), "--timeout", "60s", "--mount", "shared:/shared:rw",
                   *chance.choice([[], ["--cpus", "0.2"]])]
        kill(seed, options, settings, library)
        assert (others(), traces()) == ([], before), f"seed {seed} left {others()}, {traces()}"
    print(count, "clean")


if __name__ == "__main__":
    main(*sys.argv[1:])
