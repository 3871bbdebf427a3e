"""What an engine reaches through the pid that it is given, as `podman cp`, `podman top` and `nerdctl cp` do."""
import json
import os
from pathlib import Path

import pytest
import test_oci
from bundles import bind
from test_oci import IDLE, member_of, start_pod

oci, pytestmark = test_oci.oci, test_oci.pytestmark

# Podman enters the namespaces with a program that is already running. nerdctl goes through /proc/PID/root.
VISIT = """
import ctypes, os, sys
pid, way, path, *contents = sys.argv[1:]
if way == "setns":
    for fd in [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in ("pid", "mnt")]:
        if ctypes.CDLL(None).setns(fd, 0):
            sys.exit("setns failed")
else:
    path = f"/proc/{pid}/{way}{path}"
if contents:
    os.write(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), contents[0].encode())
elif path.endswith("/"):
    print(*os.listdir(path))
else:
    os.write(1, os.read(os.open(path, os.O_RDONLY), 100))
"""
WAYS = ["setns", "root"]


def visit(engine, pid, way, path, *contents):
    """What was read, or None if it failed."""
    result = engine.host("python3", "-ISc", VISIT, pid, way, path, *contents)
    assert result.returncode == 0 or "Errno" in result.stderr, result.stderr
    return None if result.returncode else result.stdout


def exec_pid(engine, name, *flags):
    with open(engine.folder / "exec.log", "w") as log:
        engine.ok("exec", "--detach", "--pid-file", engine.folder / "pid", *flags, name, *IDLE, stdout=log, stderr=log)
    return int((engine.folder / "pid").read_text())


@pytest.fixture
def canary(tmp_path):
    (tmp_path / "canary").write_text("host")
    yield tmp_path / "canary"
    assert (tmp_path / "canary").read_text() == "host"


@pytest.mark.parametrize("who", ["created", "exec", "member"])
def test_the_pid_leads_to_the_containers_files_and_never_the_hosts(oci, tmp_path, canary, who):
    (tmp_path / "volume").mkdir()
    pod = {"annotations": member_of(start_pod(oci))} if who == "member" else {}
    name = oci.create(IDLE, mounts=[bind(tmp_path / "volume", "/data")], **pod)
    pid = exec_pid(oci, name) if who == "exec" else oci.state(name)["pid"]
    for way in WAYS:
        assert visit(oci, pid, way, canary) is None and visit(oci, pid, way, canary, "lost") is None
        assert visit(oci, pid, way, f"/etc/{way}", "in the root") == visit(oci, pid, way, f"/data/{way}", "!") == ""
        assert oci.ok("exec", name, "cat", f"/etc/{way}", f"/data/{way}") == "in the root!"
    assert visit(oci, pid, "cwd", canary) is None and visit(oci, pid, "cwd", f"/../..{canary}") is None
    for kind in ("mnt", "pid", "net", "ipc", "uts", "cgroup"):
        assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/{oci.holder.pid}/ns/{kind}")
    assert not any(Path(f"/proc/{pid}/fd/{fd}").is_dir() for fd in os.listdir(f"/proc/{pid}/fd"))


def test_a_copy_that_the_container_would_not_see_fails(oci, tmp_path):
    for folder in ("inner", "fixed", "volume/secret", "volume/kept"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "volume/key").write_text("masked")
    mounts = [{"destination": "/tmp", "type": "tmpfs"}, bind(tmp_path / "inner", "/tmp/inner"),
              bind(tmp_path / "fixed", "/fixed", "ro"), bind(tmp_path / "volume", "/data")]
    name = oci.start(IDLE, mounts=mounts,
                     linux={"maskedPaths": ["/data/secret", "/data/key"], "readonlyPaths": ["/data/kept"]})
    pid = oci.state(name)["pid"]
    for folder in ("/tmp", "/tmp/inner", "/dev", "/fixed", "/data/secret", "/data/kept"):
        assert visit(oci, pid, "setns", f"{folder}/new", "lost") is None, folder
    for path in ("/tmp/", "/proc/", "/sys/", "/data/key"):
        assert visit(oci, pid, "setns", path) is None, path
    assert oci.host("nsenter", "--target", pid, "--mount", "/usr/bin/true").returncode != 0

    read_only = oci.state(oci.start(IDLE, root={"readonly": True}))["pid"]
    assert "ada" in visit(oci, read_only, "root", "/etc/passwd")
    assert visit(oci, read_only, "root", "/etc/new", "lost") is None


def test_a_mount_point_behind_a_link_is_found_inside_the_root(oci, tmp_path):
    for folder in ("volume", "outside"):
        (tmp_path / folder).mkdir()
    bundle = oci.bundle(IDLE, mounts=[bind(tmp_path / "volume", "/link")])
    (bundle / "rootfs/link").symlink_to(tmp_path / "outside")
    (bundle / "rootfs" / tmp_path.relative_to("/") / "outside").mkdir(parents=True)
    with open(tmp_path / "create.log", "w") as log:
        oci.ok("create", "-b", bundle, bundle.name, stdout=log, stderr=log)
    assert visit(oci, oci.state(bundle.name)["pid"], "setns", "/link/new", "copied") == ""
    assert os.listdir(tmp_path / "volume") == ["new"] and os.listdir(tmp_path / "outside") == []


def test_nothing_is_reached_once_the_container_may_mount(oci, canary):
    first = oci.state(oci.start(IDLE, process={"capabilities": {"bounding": ["CAP_SYS_ADMIN"]}}))
    later = oci.state(oci.start(IDLE))
    pids = [first["pid"], later["pid"], *(exec_pid(oci, it["id"], "--cap", "CAP_SYS_ADMIN") for it in (first, later))]
    for pid in pids:
        for way in WAYS:
            assert visit(oci, pid, way, "/etc/new", "lost") is None and visit(oci, pid, way, canary) is None
    assert oci.ok("exec", later["id"], "echo", "alive") == "alive\n"


def test_the_first_hook_already_finds_the_container(oci, tmp_path, canary):
    code = f"cat >{tmp_path}/told; ls /proc/$(grep -Po '\"pid\":\\K\\d+' {tmp_path}/told)/root/ >{tmp_path}/seen"
    name = oci.create(IDLE, hooks={"prestart": [{"path": "/bin/sh", "args": ["sh", "-c", code]}]})
    assert json.loads((tmp_path / "told").read_text())["pid"] == oci.state(name)["pid"]
    assert (tmp_path / "seen").read_text().split() == sorted(os.listdir(tmp_path / name / "rootfs"))
