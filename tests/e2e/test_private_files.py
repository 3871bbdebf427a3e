"""The default root shows only what every host user may read. The canaries lie on mounts that only the test sees."""
import ctypes
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sandbox import IS_ROOT, PLATFORMS, USERS, output
from test_hostile_sentry import outcomes, take_over

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="only root can put canaries below /usr")
CLONE_NEWNS, STRANGER = 0x20000, 4321
PLACE = Path("/usr/src")
HOSTS = ["full", "no-landlock", "no-namespaces"]


def plant(folder, box):
    for name, mode in (("closed", 0o700), ("unlisted", 0o711)):
        (folder / name).mkdir()
        (folder / name).chmod(mode)
        os.chown(folder / name, box.uid, box.gid)
    for name, mode, user, group in (
            ("public", 0o644, STRANGER, STRANGER), ("own", 0o600, box.uid, box.gid),
            ("group", 0o640, STRANGER, box.gid), ("others", 0o600, STRANGER, STRANGER),
            ("closed/file", 0o644, 0, 0), ("unlisted/file", 0o644, 0, 0)):
        (folder / name).write_text(name + "\n")
        (folder / name).chmod(mode)
        os.chown(folder / name, user, group)


def with_mounts(mounts, action):
    """Runs the action in a thread whose mount namespace, which its children inherit, has these bind mounts."""
    def enter():
        if not all(map(os.path.isdir, mounts.values())) or ctypes.CDLL(None).unshare(CLONE_NEWNS):
            pytest.skip("root may not make a mount namespace here, or a folder to mount on is missing")
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        for source, target in mounts.items():
            subprocess.run(["mount", "--bind", source, target], check=True)
        return action()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter).result()


def can_be_idmapped(folder):
    """Asks the host, since a glovebox that had lost the layer would also say no. The mount is never attached."""
    open_tree, mount_setattr, clone, recursive, empty_path, idmap = 428, 442, 1, 0x8000, 0x1000, 0x100000
    syscall = ctypes.CDLL(None).syscall
    with subprocess.Popen(["unshare", "--map-root-user", "sh", "-c", "echo; read line"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        if not owner.stdout.readline() or (tree := syscall(open_tree, -1, os.fsencode(folder), clone | recursive)) < 0:
            return False
        with open(f"/proc/{owner.pid}/ns/user") as ids:
            change = (ctypes.c_uint64 * 4)(idmap, 0, 0, ids.fileno())
            result = syscall(mount_setattr, tree, b"", empty_path | recursive, change, ctypes.c_size_t(32))
        os.close(tree)
        return result == 0


def with_canaries(box, action):
    folder = box.mkdir("canaries")
    plant(folder, box)
    return with_mounts({folder: PLACE}, action)


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize("host", ["full", "no-namespaces"])
def test_the_guest_reads_only_public_files(make_box, host, user):
    box = make_box(PLATFORMS[0], user).on(host)
    code = f"cd {PLACE}; chmod -R a+rwx .; cat public own group others {{closed,unlisted}}/file; ls closed/* unlisted/*"
    options = [[], ["--mount", f"{box.mkdir('empty')}:/data:rw"]]
    for result in with_canaries(box, lambda: [box.bash(code, *words) for words in options]):
        assert result.stdout == "public\nunlisted/file\n", result.stderr


@pytest.mark.parametrize("host, mounts", [(host, False) for host in HOSTS] + [("full", True), ("no-landlock", True)])
def test_so_does_a_hostile_sentry_that_root_started(make_box, host, mounts):
    box = take_over(make_box(PLATFORMS[0], "root").on(host))
    options = ["--mount", f"{box.mkdir('empty')}:/data:rw"] if mounts else []
    result, report = with_canaries(box, lambda: box.report(*options, "--", "pry", PLACE))
    if mounts and not all(map(can_be_idmapped, ["/usr", "/etc/ssl", box.folder])):
        pytest.skip("this machine's filesystems have no idmapped mounts")
    assert "public-root" in report["confinement"]
    assert [name for name, outcome in outcomes(result).items() if outcome == "done"] == ["public"]


@pytest.mark.parametrize("host", ["full", "no-namespaces"])
def test_a_tree_that_root_grants_is_open_whoever_owns_it(make_box, host):
    box = make_box(PLATFORMS[0], "root").on(host)
    code = f"cd /data; cat own others closed/file; echo more >>others; touch closed/new; ! cat {PLACE}/others"
    result = with_canaries(box, lambda: box.bash(code, "--mount", f"{PLACE}:/data:rw"))
    assert output(result) == "own\nothers\nclosed/file\n"
    assert (box.folder / "canaries/others").read_text() == "others\nmore\n"
    assert (box.folder / "canaries/closed/new").stat().st_uid == 0


@pytest.mark.parametrize("user", USERS)
def test_a_file_of_etc_is_left_out_if_the_way_to_it_is_private(make_box, user):
    box = make_box(PLATFORMS[0], user)
    box.write("ssl/certs/public", "")
    box.write("ssl/private/settings", "canary")
    (box.folder / "ssl/private").chmod(0o700)
    code = "import glob, json; print(json.dumps(glob.glob('/etc/ssl/**', recursive=True)))"
    (box.folder / "ssl/openssl.cnf").symlink_to("private/settings")
    result = with_mounts({box.folder / "ssl": "/etc/ssl"}, lambda: box.python(code))
    assert json.loads(output(result)) == ["/etc/ssl/", "/etc/ssl/certs", "/etc/ssl/certs/public"]
