"""Runs the built glovebox as one host user on one platform. The fixtures in conftest.py hand these out."""
import functools
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import hosts

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GLOVEBOX_BUILD", ROOT / "build"))
PLATFORMS = ["trap", "ptrace", "kvm"]
IS_ROOT = os.geteuid() == 0
USERS = ["root", "user"] if IS_ROOT else ["user"]
NOBODY = 65534


@functools.cache
def can_use(platform, user):
    if platform != "kvm":
        return True
    switch = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if IS_ROOT and user != "root" else {}
    return subprocess.run(["sh", "-c", "test -c /dev/kvm && : <>/dev/kvm"], capture_output=True, cwd="/",
                          **switch).returncode == 0


def user_for(platform):
    """The unprivileged user, unless only root can use the platform."""
    return "user" if can_use(platform, "user") else USERS[0]


@dataclass
class Box:
    program: Path
    platform: str
    user: str  # "root", or "user": nobody when root runs the tests, else whoever does
    folder: Path  # empty, the user's own, and the working directory of every command
    host_kind: str = os.environ.get("GLOVEBOX_TEST_HOST", "full")  # a key of hosts.HOSTS

    def __post_init__(self):
        self.switches_user = IS_ROOT and self.user != "root"
        self.uid, self.gid = (NOBODY, NOBODY) if self.switches_user else (os.geteuid(), os.getegid())
        self.give(self.folder)

    def on(self, host_kind):
        """Runs later commands on such a host. Skips the test if this machine cannot be one."""
        hosts.require(host_kind)
        self.host_kind = host_kind
        return self

    def give(self, path):
        os.chown(path, self.uid, self.gid, follow_symlinks=False)
        return path

    def mkdir(self, name):
        """Makes a folder, and its parents, that the user owns."""
        path = self.folder / name
        if not path.exists():
            self.mkdir(path.parent)
            path.mkdir()
            self.give(path)
        return path

    def write(self, name, contents, mode=0o644):
        """Makes a file that the user owns, from text or bytes."""
        path = self.folder / name
        self.mkdir(path.parent)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        self.give(path).chmod(mode)
        return path

    def settings(self, env=None, **given):
        """Keyword arguments for subprocess that start a host process as the user. env adds to a minimal one."""
        settings = {"cwd": self.folder, "text": True}
        settings["env"] = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(self.folder), **(env or {})}
        if self.switches_user:
            settings.update(user=self.uid, group=self.gid, extra_groups=[])
        if self.host_kind != "full":
            given["preexec_fn"] = hosts.installer(hosts.HOSTS[self.host_kind], given.get("preexec_fn"))
        if "input" not in given:
            settings["stdin"] = subprocess.DEVNULL
        return {**settings, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **given}

    def command(self, *arguments):
        """The words of `glovebox run` on this platform."""
        return [str(word) for word in (self.program, "run", "--platform", self.platform, *arguments)]

    def host(self, *command, timeout=60, **given):
        """Runs any host command as the user. Output is captured, as text unless text=False."""
        return subprocess.run([str(word) for word in command], timeout=timeout, **self.settings(**given))

    def cli(self, *arguments, **given):
        """Runs `glovebox ARGUMENTS` with nothing added."""
        return self.host(self.program, *arguments, **given)

    def run(self, *arguments, **given):
        """Runs `glovebox run ARGUMENTS` to its end."""
        return self.host(*self.command(*arguments), **given)

    def start(self, *arguments, **given):
        """Starts `glovebox run ARGUMENTS`. The fixture kills it if the test leaves it running."""
        process = subprocess.Popen(self.command(*arguments), **self.settings(**given))
        started.append(process)
        return process

    def bash(self, code, *options, **given):
        return self.run(*options, "--", "bash", "-c", code, **given)

    def python(self, code, *options, **given):
        return self.run(*options, "--", "python3", "-c", code, **given)

    def report(self, *arguments, **given):
        """Like run, with the parsed --report beside the result."""
        path = self.folder / "report.json"
        result = self.run("--report", path, *arguments, **given)
        return result, json.loads(path.read_text())


started = []


def end_started_processes():
    while started:
        with started.pop() as process:
            process.kill()


def output(result):
    """The standard output of a command that must have succeeded."""
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result.stdout
