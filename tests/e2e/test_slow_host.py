"""While a shared folder's filesystem hangs in one process's call, the rest of the sandbox goes on."""
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from namespace import namespace
from sandbox import IS_ROOT, started

CALLS = {
    "lookup": ("stat -c %s /m/file", "8"),
    "open": ("cat /m/file", "contents"),
    "read": ("cat /m/file", "contents"),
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


@pytest.mark.parametrize("request_name", CALLS)
def test_others_run_while_the_host_does_not_answer(make_box, request_name):
    if not IS_ROOT or not os.path.exists("/dev/fuse"):
        pytest.skip("mounting a FUSE filesystem needs root and /dev/fuse")
    call, result = CALLS[request_name]
    with namespace(make_box, "trap") as inside:
        folder = inside.box.mkdir("m")
        server = start(inside, sys.executable, Path(__file__).with_name("slow_filesystem.py"), folder, request_name)
        if not next_line(server):
            pytest.skip(server.stderr.read().decode())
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
