"""Links and renames that race with the guest's use of a writable mount never lead out of it."""
import ctypes
import os
import subprocess
import threading
import time

import pytest
from sandbox import PLATFORMS, USERS

AT_FDCWD, RENAME_EXCHANGE = -100, 2

# It goes on until it has met both sides of the swap often enough, and each use has worked on the harmless side.
GUEST = """
import contextlib, ctypes, os, sys
def swap_for_ever():
    while True:
        for name in (b"folder", b"file"):
            ctypes.CDLL(None).renameat2(-100, name, -100, name + b"-link", 2)
def read(path):
    with open(path) as file:
        assert "secret" not in file.read()
def append(path):
    with open(path, "a") as file:
        file.write("x")
def link_and_read(path):
    os.link(path, "linked", follow_symlinks=True)
    try:
        read("linked")
    finally:
        os.unlink("linked")
def move_and_read(path):
    os.rename(path, path + "-moved")
    try:
        read(path + "-moved")
    finally:
        os.rename(path + "-moved", path)
uses = [read, append, link_and_read, lambda path: os.chmod(path, 0o666), os.utime, lambda path: os.truncate(path, 1)]
attempts = [(use, path) for use in uses for path in ("file", "folder/canary", "folder/../canary")]
attempts += [(move_and_read, "folder/canary"), (append, "folder/new"), (os.unlink, "folder/new")]
os.chdir("/shared")
if sys.argv[1] == "guest" and os.fork() == 0:
    swap_for_ever()
rounds, linked, worked = 0, 0, set()
while rounds < 150 or min(linked, rounds - linked) < 20 or len(worked) < len({use for use, _ in attempts}):
    rounds += 1
    linked += os.path.islink("folder")
    with contextlib.suppress(OSError):
        append("folder/canary")  # in case a swap kept it from moving back
    for use, path in attempts:
        try:
            use(path)
            worked.add(use)
        except OSError:
            pass
print("done")
"""


def exchange(first, second):
    assert ctypes.CDLL(None).renameat2(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE) == 0


def state_of(folder):
    return {path: path.stat().st_ctime_ns for path in (folder, *folder.iterdir())}


@pytest.mark.parametrize("racer", ["host", "guest"])
@pytest.mark.parametrize("host", ["full", "no-namespaces"])
def test_swapping_in_a_link_never_reaches_the_canary(make_box, host, racer):
    box = make_box(PLATFORMS[0], USERS[0]).on(host)
    canary = box.write("outside/canary", "secret", 0o600)
    box.write("outside/inner/canary", "secret", 0o600)
    box.write("shared/folder/canary", "")
    shared = box.write("shared/file", "").parent
    (shared / "folder-link").symlink_to(canary.parent / "inner")
    (shared / "file-link").symlink_to("../outside/canary")
    before = state_of(canary.parent), state_of(canary.parent / "inner")
    finished = threading.Event()

    def swap():
        while racer == "host" and not finished.is_set():
            for name in ("folder", "file"):
                exchange(shared / name, shared / f"{name}-link")
            time.sleep(0.00005)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        result = box.run("--mount", "shared:/shared:rw", "--timeout", "50s", "--", "python3", "-c", GUEST, racer)
    finally:
        finished.set()
        swapper.join()
    assert (result.stdout, result.stderr) == ("done\n", "")
    assert (state_of(canary.parent), state_of(canary.parent / "inner")) == before


@pytest.mark.parametrize("host", ["full", "no-namespaces"])
def test_a_folder_moved_out_of_the_mount_is_no_way_up(one_box, host):
    canary = one_box.write("outside/canary", "secret")
    folder = one_box.mkdir("shared/folder")
    one_box.write("shared/canary", "granted\n")
    code = "cd /shared/folder; cat ../canary; read; cat ../canary ../{,../}outside/canary; touch ../new; echo done"
    guest = one_box.on(host).start("--mount", "shared:/shared:rw", "--", "bash", "-c", code, stdin=subprocess.PIPE)
    assert guest.stdout.readline() == "granted\n"
    folder.rename(canary.parent / "folder")
    assert guest.communicate("\n", timeout=30)[0] in ("done\n", "granted\ndone\n")
    assert sorted(os.listdir(canary.parent)) == ["canary", "folder"]


@pytest.mark.parametrize("host", ["full", "no-namespaces"])
def test_a_link_swapped_in_between_look_up_and_open_is_not_followed(one_box, host):
    """The race above seldom meets this moment. O_PATH looks a name up, and leaves opening it for later."""
    one_box.write("outside/canary", "secret")
    one_box.write("shared/inside", "secret")  # which no outer layer would keep from the sentry
    shared = one_box.folder / "shared"
    for name in ("kept", "first", "second"):
        one_box.write(f"shared/{name}", name)
    code = """if True:
        import os
        held = [os.open("/shared/" + name, os.O_PATH) for name in ("kept", "first", "second")]
        input("ready\\n")
        for fd in held:
            try:
                print(open(f"/proc/self/fd/{fd}").read())
            except OSError:
                print("refused")
    """
    guest = one_box.on(host).start("--mount", "shared:/shared:rw", "--", "python3", "-c", code, stdin=subprocess.PIPE)
    assert guest.stdout.readline() == "ready\n"
    for name, target in (("first", "../outside/canary"), ("second", "inside")):
        (shared / f"{name}-link").symlink_to(target)
        exchange(shared / name, shared / f"{name}-link")
    kept, first, second = guest.communicate("\n", timeout=30)[0].split()
    assert kept == "kept" and first in ("first", "refused") and second in ("second", "refused")
