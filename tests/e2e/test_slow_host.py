"""While a shared folder's filesystem hangs in one process's call, the rest of the sandbox goes on."""
import os
import select
import subprocess
import sys
import time
from pathlib import Path

import pytest

from namespace import namespace
from sandbox import IS_ROOT, PLATFORMS, started

pytestmark = pytest.mark.skipif(not IS_ROOT or not os.path.exists("/dev/fuse"),
                                reason="mounting a FUSE filesystem needs root and /dev/fuse")
CALLS = {
    "lookup": ("stat -c %s /m/file", "8"),
    "open": ("cat /m/file", "contents"),
    "read": ("cat /m/file", "contents"),
    "read for a fault": ("python3 -c \"import mmap, os; m = mmap.mmap(os.open('/m/file', 0), 8, mmap.MAP_PRIVATE); "
                         "m[0] = 67; print(m.read().decode())\"", "Contents"),
    "write": ("echo text >>/m/file", ""),
    "fsync": ("sync /m/file", ""),
    "setattr": ("truncate -s 8 /m/file", ""),
    "mkdir": ("mkdir /m/new", ""),
    "unlink": ("rm /m/file", ""),
    "rename": ("python3 -c \"import os; os.rename('/m/file', '/m/new')\"", ""),
    "readdir": ("ls /m", ""),
}


def start(inside, *command):
    process = subprocess.Popen([str(word) for word in (*inside.enter, *command)],
                               **inside.box.settings(stdin=subprocess.PIPE, bufsize=0, text=False))
    started.append(process)
    return process


def next_line(process):
    assert select.select([process.stdout], [], [], 60)[0], "nothing was said"
    return process.stdout.readline().decode()


def mount_slow_folder(inside, withheld):
    folder = inside.box.mkdir("m")
    server = start(inside, sys.executable, Path(__file__).with_name("slow_filesystem.py"), folder, withheld)
    if not next_line(server):
        pytest.skip(server.stderr.read().decode())
    return folder, server


@pytest.mark.parametrize("request_name", CALLS)
def test_others_run_while_the_host_does_not_answer(make_box, request_name):
    call, result = CALLS[request_name]
    with namespace(make_box, "trap") as inside:
        folder, server = mount_slow_folder(inside, request_name.split()[0])
        script = f'(said=$({call}); echo "$? $said") & read -r _; ls -d /usr/lib; wait'
        guest = start(inside, *inside.box.command("--mount", f"{folder}:/m:rw", "--", "sh", "-c", script))
        try:
            assert next_line(server) == "waiting\n"
            guest.stdin.write(b"\n")
            assert next_line(guest) == "/usr/lib\n"
        finally:
            server.stdin.write(b"\n")
        assert next_line(guest) == f"0 {result}\n"
        assert guest.wait(60) == 0


WATCH = "python3 -c \"import ctypes; c = ctypes.CDLL(None); c.inotify_add_watch(c.inotify_init(), b'/m/file', 2)\""


@pytest.mark.parametrize("withheld, call", [("fsync", "sync /m/file"), ("monitor", WATCH)], ids=["fsync", "inotify"])
def test_a_timeout_in_a_call_that_the_host_does_not_answer_keeps_out(make_box, withheld, call):
    with namespace(make_box, "trap") as inside:
        folder, server = mount_slow_folder(inside, withheld)
        out = inside.box.mkdir("out")
        guest = start(inside, *inside.box.command("--mount", f"{folder}:/m:rw", "--out", out, "--timeout", "5", "--",
                                                  "sh", "-c", f"echo work >/out/result; {call}"))
        try:
            assert next_line(server) == "waiting\n"
            deadline = time.monotonic() + 60
            while not (out / "result").exists():
                assert time.monotonic() < deadline, "/out was not copied"
                time.sleep(0.05)
        finally:
            server.stdin.write(b"\n")
        assert guest.wait(60) == 124
        assert (out / "result").read_text() == "work\n"


def test_a_start_that_the_host_does_not_answer_holds_up_neither_others_nor_the_end(make_box):
    with namespace(make_box, "trap") as inside:
        folder, server = mount_slow_folder(inside, "lookup")
        out = inside.box.mkdir("out")
        cli = ["env", f"GLOVEBOX_HOME={inside.box.folder / 'state'}", inside.box.program]
        sandbox = next_line(start(inside, *cli, "create", "--timeout", "2m", "--mount", f"{folder}:/m", "--out", out))
        sandbox = sandbox.strip()
        stuck = start(inside, *cli, "exec", sandbox, "--", "/m/file")
        try:
            assert next_line(server) == "waiting\n"
            assert start(inside, *cli, "exec", sandbox, "--", "sh", "-c", "echo work >/out/result").wait(60) == 0
            removal = start(inside, *cli, "rm", sandbox)
            deadline = time.monotonic() + 60
            while not (out / "result").exists():
                assert time.monotonic() < deadline, "/out was not copied"
                time.sleep(0.05)
        finally:
            server.stdin.write(b"\n")
        assert removal.wait(60) == 0 and stuck.wait(60) != 0
        assert (out / "result").read_text() == "work\n"


MAP_DIRECT_FILE = """
import errno, mmap, os
fd = os.open("/m/file", os.O_RDWR)
for protection in (mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE):
    try:
        mmap.mmap(fd, 8, mmap.MAP_SHARED, protection)
    except OSError as error:
        print(errno.errorcode[error.errno], end=" ")
private = mmap.mmap(fd, 8, mmap.MAP_PRIVATE)
print(private[:].decode(), end=" ")
private[0] = ord("C")
print(private[:].decode(), os.read(fd, 8).decode())
"""


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_file_that_bypasses_the_cache_maps_only_privately(make_box, platform):
    with namespace(make_box, platform) as inside:
        folder, _ = mount_slow_folder(inside, "nothing")
        native = start(inside, sys.executable, "-c", MAP_DIRECT_FILE.replace("/m/", f"{folder}/"))
        assert next_line(native) == "ENODEV ENODEV contents Contents contents\n"
        guest = start(inside, *inside.box.command("--mount", f"{folder}:/m:rw", "--", "python3", "-c", MAP_DIRECT_FILE))
        assert next_line(guest) == "ENODEV ENODEV contents Contents contents\n"
        assert guest.wait(60) == 0
