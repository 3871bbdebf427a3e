"""A private containerd, with an image of busybox and a CNI bridge, for the tests and benchmarks/containers.

It has its own mount, network, pid, ipc and cgroup namespaces, and all its files are on a tmpfs. The bridge leads
nowhere. Everything in it ends when the process that made it does.
"""
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CGROUPS = Path("/sys/fs/cgroup")
PLUGINS = Path("/usr/lib/cni")
IMAGE = "localhost/busybox:test"
SOCKET = "/run/containerd/containerd.sock"
SHIM = "containerd-shim-glovebox-v2"
BUNDLES = "/run/containerd/io.containerd.runtime.v2.task"
PROGRAMS = "/run/rig/bin"
# The options of `ctr run` for each runtime. CRI has handlers of the same names.
RUNTIMES: dict[str, list[str]] = {
    "runc": [],
    "shim": ["--runtime", "io.containerd.glovebox.v2"],
    "oci": ["--runc-binary", f"{PROGRAMS}/glovebox-oci"],
}

CONFIG = f"""
version = 2
root = "/run/rig/root"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
                    "io.containerd.snapshotter.v1.zfs"]

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{IMAGE}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.oci]
  runtime_type = "io.containerd.runc.v2"
  options = {{ BinaryName = "{PROGRAMS}/glovebox-oci" }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.shim]
  runtime_type = "io.containerd.glovebox.v2"
  options = {{ ConfigPath = "/etc/containerd/glovebox.toml" }}
"""

NETWORK = {"cniVersion": "0.4.0", "name": "rig", "plugins": [{
    "type": "bridge", "bridge": "rig0", "isGateway": True, "ipMasq": False,
    "ipam": {"type": "host-local", "subnet": "192.0.2.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}

SETUP = """
umount --lazy /sys
mount -t sysfs sysfs /sys
mount -t tmpfs cgroups /sys/fs/cgroup
{cgroup_mounts}
mount -t tmpfs -o mode=755 run /run
mkdir -p {programs} /run/rig/etc /run/rig/etc-work
cp "$1"/glovebox-oci "$1"/glovebox-sentry "$1"/{shim} {programs}
mount -t overlay -o lowerdir=/etc,upperdir=/run/rig/etc,workdir=/run/rig/etc-work etc /etc
mount -t tmpfs state /var/lib
mount -t tmpfs plugins /opt
rm -rf /etc/cni /etc/containerd
mkdir -p /opt/cni /etc/cni/net.d /etc/containerd
ln -s {plugins} /opt/cni/bin
ip link set lo up
echo ready
exec env --ignore-signal=CHLD cat
"""

Value = TypeVar("Value")


class Unavailable(Exception):
    """This machine cannot hold the rig."""


def eventually(probe: Callable[[], Value], what: str, seconds: float = 30) -> Value:
    """The first true value of the probe."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause := min(pause * 1.5, 0.25))
    return value


def tar_of(files: dict[str, bytes], links: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in [*files, *links]:
            member = tarfile.TarInfo(name)
            member.mode, member.size = 0o755, len(files.get(name, b""))
            if name in links:
                member.type, member.linkname = tarfile.SYMTYPE, links[name]
            archive.addfile(member, io.BytesIO(files.get(name, b"")))
    return packed.getvalue()


def busybox_layer() -> bytes:
    applets = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    files = {"bin/busybox": Path("/bin/busybox").read_bytes(), "etc/passwd": b"root:x:0:0::/:/bin/sh\n",
             "etc/group": b"root:x:0:\n", "tmp/.keep": b""}
    return tar_of(files, {f"bin/{name}": "busybox" for name in applets if name != "busybox"})


def image_of(name: str, layers: list[bytes]) -> bytes:
    """As `docker save` writes it. The command is for a pod's sandbox."""
    config = {"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "600"]},
              "rootfs": {"type": "layers",
                         "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest() for layer in layers]}}
    files = {f"{number}.tar": layer for number, layer in enumerate(layers)}
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": list(files)}]
    files |= {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return tar_of(files, {})


class Cgroup:
    """A new cgroup in every hierarchy, which the rig sees as the root."""

    def __init__(self) -> None:
        self.folders: list[Path] = []
        self.mounts: list[str] = []
        self.is_unified = (CGROUPS / "cgroup.controllers").exists()

    def make(self) -> None:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            mount = CGROUPS if self.is_unified else CGROUPS / (controllers.removeprefix("name=") or "unified")
            if not mount.exists() or (self.is_unified and controllers):
                continue
            # In version 2, a cgroup that has processes cannot hand controllers down.
            parent = mount / own[1:] if not self.is_unified and (mount / own[1:]).exists() else mount
            folder = parent / f"glovebox-rig-{os.getpid()}"
            folder.mkdir()
            self.folders.append(folder)
            for name in ("cpuset.cpus", "cpuset.mems") if "cpuset" in controllers else ():
                (folder / name).write_text((parent / name).read_text())
            kind = f"cgroup -o {controllers}" if controllers else "cgroup2"
            self.mounts.append(f"mkdir -p {mount}; mount -t {kind} cgroup {mount}")
        if self.is_unified:
            offered = (self.folders[0] / "cgroup.controllers").read_text().split()
            if missing := {"cpu", "memory", "pids"}.difference(offered):
                raise Unavailable(f"the root cgroup does not hand down these controllers: {' '.join(sorted(missing))}")
            self.mounts.append(f"mkdir {CGROUPS}/daemon; echo 0 > {CGROUPS}/daemon/cgroup.procs")

    def enter(self, leaf: str = "") -> None:
        for folder in self.folders:
            (folder / (leaf if self.is_unified else "") / "cgroup.procs").write_text("0")

    def below(self) -> list[Path]:
        return [Path(path) for folder in self.folders for path, _, _ in os.walk(folder, topdown=False)]

    def try_to_remove(self) -> bool:
        for path in self.below():
            with suppress(OSError):
                path.rmdir()
        return not self.below()


class Rig:
    def __init__(self, pid: int, cgroup: Cgroup) -> None:
        self.root = Path(f"/proc/{pid}/root")
        self.cgroup = cgroup
        self.enter = ["nsenter", f"--target={pid}", "--mount", "--net", "--pid", "--ipc", "--cgroup"]
        self.environment = {"PATH": f"{PROGRAMS}:{SEARCH_PATH}"}
        self.started: list[subprocess.Popen[str]] = []

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def run(self, *command: str, **given: Any) -> "subprocess.CompletedProcess[Any]":
        """Runs a command in the rig, to its end."""
        given = {"text": True, "timeout": 60, **({} if "input" in given else {"stdin": subprocess.DEVNULL}), **given}
        return subprocess.run([*self.enter, *command], capture_output=True, env=self.environment, **given)

    def output(self, *command: str, **given: Any) -> str:
        result = self.run(*command, **given)
        if result.returncode:
            raise RuntimeError(f"{command} ended with {result.returncode}: {result.stdout} {result.stderr}")
        return str(result.stdout)

    def ctr(self, *arguments: str, **given: Any) -> str:
        return self.output("ctr", *arguments, **given)

    def start(self, *command: str, **given: Any) -> "subprocess.Popen[str]":
        """Starts a command that ends with the rig at the latest."""
        given = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **given}
        self.started.append(subprocess.Popen([*self.enter, *command], text=True, env=self.environment, **given))
        return self.started[-1]

    def start_daemon(self) -> None:
        with self.path("/run/rig/containerd.log").open("a") as log:
            self.daemon = self.start("sh", "-c", "echo $$; exec containerd", stderr=log,
                                     preexec_fn=lambda: self.cgroup.enter("daemon"))
        assert self.daemon.stdout
        self.daemon_pid = int(self.daemon.stdout.readline())
        eventually(lambda: self.path(SOCKET).exists() or self.daemon.poll() is not None, "containerd")
        if self.run("ctr", "version").returncode:
            raise RuntimeError(f"containerd does not start:\n{self.log()}")

    def kill_daemon(self) -> None:
        self.kill(self.daemon_pid)
        self.daemon.wait(30)
        self.path(SOCKET).unlink()

    def kill(self, pid: int) -> None:
        """The pid is the rig's."""
        self.output("kill", "-KILL", str(pid))

    def log(self) -> str:
        return self.path("/run/rig/containerd.log").read_text()

    def import_image(self, name: str, layers: list[bytes], namespace: str = "default") -> None:
        self.ctr("-n", namespace, "images", "import", "-", input=image_of(name, layers), text=False)

    def processes(self) -> dict[int, str]:
        found = {}
        for folder in self.path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found[int(folder.name)] = (folder / "comm").read_text().strip()
        return found

    def parent_of(self, pid: int) -> int:
        return int(re.findall(r"PPid:\s*(\d+)", self.path(f"/proc/{pid}/status").read_text())[0])

    def leftovers(self) -> list[str]:
        """The processes, mounts, cgroups and files that containers have, or have left."""
        found = [f"process {pid} {name}" for pid, name in self.processes().items() if pid not in (1, self.daemon_pid)]
        found += [line for line in self.path("/proc/1/mounts").read_text().splitlines() if " /run/containerd/" in line]
        found += [str(path) for path in self.cgroup.below()
                  if path not in self.cgroup.folders and path.parent not in self.cgroup.folders]
        for pattern in "s/*", "glovebox/*/*", "runc/*/*", "io.containerd.runtime.v2.task/*/*":
            found += map(str, self.path("/run/containerd").glob(pattern))
        return found

    def lasting_leftovers(self) -> list[str]:
        with suppress(TimeoutError):
            eventually(lambda: not self.leftovers(), "the clean-up", seconds=15)
        return self.leftovers()


def check_machine() -> None:
    if os.geteuid() != 0:
        raise Unavailable("containerd needs root")
    for tool in "containerd", "ctr", "runc", "unshare", "nsenter", "ip", "curl", "/bin/busybox", f"{PLUGINS}/bridge":
        if not shutil.which(tool, path=SEARCH_PATH):
            raise Unavailable(f"{tool} is not installed; run: scripts/install-packages test")


@contextmanager
def namespaces(programs: Path, cgroup: Cgroup) -> Iterator[Rig]:
    setup = SETUP.format(cgroup_mounts="\n".join(cgroup.mounts), programs=PROGRAMS, shim=SHIM, plugins=PLUGINS)
    command = ["unshare", "--mount", "--net", "--pid", "--ipc", "--cgroup", "--fork", "--kill-child", "--mount-proc",
               "sh", "-ec", setup, "sh", str(programs)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          env={"PATH": SEARCH_PATH}, preexec_fn=cgroup.enter, start_new_session=True) as holder:
        assert holder.stdin and holder.stdout
        if (line := holder.stdout.readline()) != "ready\n":
            raise Unavailable(f"cannot make namespaces for containerd: {line.strip()}")
        if cgroup.is_unified:
            (cgroup.folders[0] / "daemon/cgroup.procs").write_text(str(holder.pid))
        rig = Rig(int(subprocess.check_output(["pgrep", "--parent", str(holder.pid)])), cgroup)
        try:
            yield rig
        finally:
            holder.stdin.close()
            for process in rig.started:
                with process:
                    process.wait(30)


@contextmanager
def private_containerd(programs: Path) -> Iterator[Rig]:
    """programs is the folder of the shim, glovebox-oci and the sentry."""
    check_machine()
    cgroup = Cgroup()
    try:
        try:
            cgroup.make()
        except OSError as error:
            raise Unavailable(f"cannot make cgroups for containerd: {error}") from error
        with namespaces(programs, cgroup) as rig:
            rig.path("/etc/containerd/config.toml").write_text(CONFIG)
            rig.path("/etc/containerd/glovebox.toml").write_text('platform = "trap"\n')
            rig.path("/etc/cni/net.d/10-rig.conflist").write_text(json.dumps(NETWORK))
            rig.start_daemon()
            rig.import_image(IMAGE, [busybox_layer()])
            yield rig
    finally:
        eventually(cgroup.try_to_remove, "the rig's cgroups to empty")
