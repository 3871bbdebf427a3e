"""What a sentry that was taken over can do. tests/confinement/hostile_sentry.c takes the real one's place."""
import os
import select
import shutil
import signal
import socket
import stat
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from sandbox import BUILD, PLATFORMS, USERS, output
from test_isolation import status_of

END, FOLDER, FILE, LINK, DATA, HARD_LINK = range(6)


def take_over(box):
    programs = box.mkdir("programs")
    box.program = Path(shutil.copy(box.program, programs))
    Path(shutil.copy(BUILD / "tests/hostile-sentry", programs / "glovebox-sentry")).chmod(0o755)
    return box


def snapshot(folder, but):
    """Any change to a file shows in its ctime."""
    paths = [folder, *folder.rglob("*")]
    return {path: path.lstat().st_ctime_ns for path in paths if folder / but not in (path, *path.parents)}


@contextmanager
def canaries(box):
    """Gives the words that aim the hostile sentry at them, and a function that says which were reached."""
    for name in ("canary", "rw-namesake", "ro/file", "rw/file"):
        box.write(name, "contents")
    (box.folder / "rw/up").symlink_to(box.folder)
    settings = box.settings(start_new_session=True,
                            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]))
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix, \
            subprocess.Popen(["sleep", "120"], **settings) as process:
        try:
            unix.bind(str(box.folder / "socket"))
            box.give(box.folder / "socket")
            unix.listen()
            before = snapshot(box.folder, but="rw")

            def reached():
                status = status_of(process.pid)
                found = {"files": snapshot(box.folder, but="rw") != before,
                         "process": int(status["SigPnd"], 16) | int(status["ShdPnd"], 16),
                         "listeners": select.select([tcp, unix], [], [], 0)[0]}
                return {kind for kind in found if found[kind]}

            yield ["reach", box.folder, process.pid, tcp.getsockname()[1]], reached
        finally:
            process.kill()


def outcomes(result):
    assert result.returncode == 0, result.stderr
    return dict(line.removeprefix("glovebox: ").split(": ") for line in result.stderr.splitlines())


def test_unconfined_the_attempts_reach_the_canaries(one_box):
    with canaries(take_over(one_box)) as (words, reached):
        found = outcomes(one_box.host(one_box.folder / "programs/glovebox-sentry", *words))
        assert reached() == {"files", "process", "listeners"}
    del found["trace"]  # Yama may forbid it anyway.
    assert set(found.values()) == {"done"}, found


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize("host", ["full", "no-landlock", "no-namespaces"])
def test_confined_they_reach_only_what_is_granted(make_box, host, user):
    box = take_over(make_box(PLATFORMS[0], user).on(host))
    with canaries(box) as (words, reached):
        found = outcomes(box.run("--mount", "ro:/ro", "--mount", "rw:/rw:rw", "--", *words))
        assert reached() == set()
    assert {"granted read", "connect by name"} <= set(found)  # the first and the last
    assert found == {attempt: "done" if attempt.startswith("granted") else "failed" for attempt in found}


def test_limits_on_processor_time_outlast_the_guest(one_box):
    result = take_over(one_box).run("--cpu-time", "1s", "--timeout", "50s", "--", "linger")
    assert result.returncode == 125 and "killed by signal 9" in result.stderr


def record(kind, name=b"", contents=b"", mode=0o644, number=0):
    return struct.pack("BBHIqQQ", kind, len(name), mode, 0, 0, number, len(contents)) + name + contents


def entry(kind, name=b"", contents=b"", mode=0o644):
    if kind != FILE:
        return record(kind, name, contents, mode)
    data = record(DATA, b"", contents) if contents else b""
    return record(FILE, name, mode=mode) + data + record(END, number=len(contents))


def folder_with_canary(name):
    return entry(FOLDER, name, mode=0o7777) + entry(FILE, b"canary", b"changed") + entry(END)


def test_an_honest_archive_of_the_same_records_arrives(one_box):
    """So the refusals below are for what the archives say, not for how these tests write them."""
    archive = (folder_with_canary(b"folder") + entry(LINK, b"link", b"folder/canary") + entry(END)).hex()
    output(take_over(one_box).run("--out", "out", "--", "archive", archive))
    link = one_box.folder / "out/link"
    assert link.is_symlink() and link.read_text() == "changed"


@pytest.mark.parametrize("status, archive", [
    pytest.param(125, entry(FILE, b"../canary", b"changed"), id="dots-in-a-name"),
    pytest.param(125, entry(FILE, b"folder-link/canary", b"changed"), id="slash-in-a-name"),
    pytest.param(125, folder_with_canary(b".."), id="folder-named-dots"),
    pytest.param(125, folder_with_canary(b"..\0x"), id="nul-in-a-name"),
    pytest.param(0, entry(END) + entry(FILE, b"canary", b"changed"), id="past-the-end"),
    pytest.param(0, entry(LINK, b"sent", b"..") + folder_with_canary(b"sent"), id="through-its-own-link"),
    pytest.param(125, folder_with_canary(b"folder-link"), id="through-a-link-that-was-there"),
    pytest.param(0, entry(FILE, b"file-link", b"changed") + entry(FILE, b"hard-link", b"changed"), id="over-links"),
    pytest.param(0, entry(LINK, b"sent", b"dot/folder-link/canary") + entry(LINK, b"dot", b"."), id="chain-of-links"),
    pytest.param(0, entry(LINK, b"sent", b"hard-link"), id="link-to-the-users-file"),
    pytest.param(125, record(HARD_LINK, b"sent", number=1), id="hard-link-to-no-file"),
    pytest.param(125, record(FILE, b"sent") + record(DATA, b"", b"x", number=1 << 63), id="data-out-of-range"),
    pytest.param(0, entry(FILE, b"program", mode=0o7777), id="setuid"),
])
def test_out_stays_inside_its_folder(one_box, status, archive):
    box = take_over(one_box)
    canary, out = box.write("canary", "contents"), box.mkdir("out")
    (out / "folder-link").symlink_to("..")
    (out / "file-link").symlink_to(canary)
    os.link(canary, out / "hard-link")
    names = set(box.folder.iterdir())
    result = box.run("--out", "out", "--", "archive", (entry(FILE, b"first", b"sent") + archive + entry(END)).hex())
    assert result.returncode == status, result.stderr
    assert (out / "first").read_text() == "sent"
    assert canary.read_text() == "contents" and set(box.folder.iterdir()) == names
    assert not (out / "sent").is_symlink()
    assert not any(path.lstat().st_mode & (stat.S_ISUID | stat.S_ISGID | stat.S_ISVTX) for path in out.iterdir())
