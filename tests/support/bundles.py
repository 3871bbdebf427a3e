"""Runs OCI bundles with glovebox-oci or runc, in mount and network namespaces of the test's own."""
import itertools
import json
import os
import subprocess
import time
from pathlib import Path

CAPABILITIES = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_KILL", "CAP_SETGID", "CAP_SETUID"]
NUMBERS = itertools.count()


def wait_for(condition, what):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def bind(source, destination, *options):
    return {"destination": destination, "type": "bind", "source": str(source), "options": ["rbind", *options]}


def shell(code):
    return ["bash", "-c", code]


def python(code):
    return ["python3", "-uc", code]


def configuration(arguments):
    """Much as containerd writes it. The programs are the host's."""
    granted = {name: CAPABILITIES for name in ("bounding", "effective", "permitted")}
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "hostname": "box",
        "process": {"args": arguments, "cwd": "/", "env": ["PATH=/usr/sbin:/usr/bin"], "user": {"uid": 0, "gid": 0},
                    "capabilities": granted},
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755"]},
            {"destination": "/dev/pts", "type": "devpts", "source": "devpts",
             "options": ["newinstance", "ptmxmode=0666", "gid=5"]},
            {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
            bind("/usr", "/usr", "ro"),
        ],
        "linux": {"namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]},
    }


def merge(base, changes):
    """Objects are merged and mounts added. Anything else is replaced."""
    for key, value in changes.items():
        if isinstance(value, dict) and key in base:
            merge(base[key], value)
        else:
            base[key] = base[key] + value if key == "mounts" else value
    return base


class Engine:
    def __init__(self, program, folder):
        self.program, self.folder, self.root = program, folder, folder / "state"
        self.holder = subprocess.Popen(["unshare", "--mount", "--net", "sh", "-c", "echo; exec cat"],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline()
        self.prefix = ["nsenter", f"--target={self.holder.pid}", "--mount", "--net"]
        self.flags = []

    def close(self):
        for name in sorted(os.listdir(self.root) if self.root.exists() else [], reverse=True):
            self.call("delete", "--force", name)
        self.holder.communicate()

    def host(self, *words, **given):
        if "input" not in given:
            given.setdefault("stdin", subprocess.DEVNULL)
        given = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": 60, **given}
        return subprocess.run([*self.prefix, *map(str, words)], **given)

    def words(self, *arguments):
        return [str(word) for word in (self.program, "--root", self.root, *self.flags, *arguments)]

    def call(self, *arguments, **given):
        return self.host(*self.words(*arguments), **given)

    def ok(self, *arguments, **given):
        result = self.call(*arguments, **given)
        assert result.returncode == 0, f"{arguments}: status {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def spawn(self, *arguments, **given):
        return subprocess.Popen([*self.prefix, *self.words(*arguments)], **{"stdin": subprocess.DEVNULL, **given})

    def bundle(self, arguments, **changes):
        """Makes a bundle. Its folder's name serves as the container's id."""
        path = self.folder / f"glovebox-test-{os.getpid()}-{next(NUMBERS):03}"
        (path / "rootfs/etc").mkdir(parents=True)
        (path / "rootfs/etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nada:x:1000:1000::/home/ada:/bin/sh\n")
        for name in ("bin", "lib", "lib64"):
            (path / "rootfs" / name).symlink_to(f"usr/{name}")
        (path / "config.json").write_text(json.dumps(merge(configuration(arguments), changes)))
        return path

    def run(self, arguments, **changes):
        bundle = self.bundle(arguments, **changes)
        return self.call("run", "-b", bundle, bundle.name)

    def create(self, arguments, **changes):
        """Returns the id. The container's output goes to log(id)."""
        bundle = self.bundle(arguments, **changes)
        with open(bundle / "log", "a") as log:
            result = self.call("create", "--bundle", bundle, bundle.name, stdout=log, stderr=log)
        assert result.returncode == 0, self.log(bundle.name)
        return bundle.name

    def start(self, arguments, **changes):
        name = self.create(arguments, **changes)
        self.ok("start", name)
        return name

    def log(self, name):
        return (self.folder / name / "log").read_text()

    def await_log(self, name, text):
        wait_for(lambda: text in self.log(name) or self.status(name) == "stopped", text)
        assert text in self.log(name)

    def state(self, name):
        return json.loads(self.ok("state", name))

    def status(self, name):
        return self.state(name)["status"]

    def await_end(self, name):
        wait_for(lambda: self.status(name) == "stopped", f"the end of {name}")
        return self.log(name)

    def processes(self):
        """Our proxy processes and keepers: they keep the command line of the call that forked them."""
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if os.fsencode(self.root) in path.read_bytes().split(b"\0"):
                    found.append(int(path.parent.name))
            except OSError:
                pass
        return found

    def cgroups(self, name):
        """Where a relative cgroupsPath leads."""
        found = []
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            for mount in (controllers.removeprefix("name="),) if controllers else ("unified", ""):
                start = Path(own if controllers else os.path.dirname(own)).relative_to("/")
                found.append(Path("/sys/fs/cgroup", mount, start, name))
        return [path for path in found if path.exists()]

    def assert_nothing_left(self):
        assert not self.root.exists() or os.listdir(self.root) == []
        wait_for(lambda: not self.processes(), "the last process to end")
