"""The guest of workspace_crashes.py: checks what the last run left in the working folder, and then works on it.

The argument is JSON: a seed, and for each kind of work how much of it was acknowledged. Four processes work at once.
Each prints "KIND COUNT" when that much is synced, and ends when the disk is full.
"""
import errno
import json
import mmap
import os
import random
import signal
import sqlite3
import struct
import subprocess
import sys
import time
from pathlib import Path

FAR = 5 << 16  # in another chunk of the mapped file
BLOCK = 100_000
GIT = ["git", "-c", "user.name=a", "-c", "user.email=a@b", "-c", "core.fsync=all", "-c", "gc.auto=0", "-C", "repo"]
DATABASES = {"wal": "wal.db", "delete": "journal.db"}


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def git(*words):
    return subprocess.run([*GIT, *words], capture_output=True, text=True)


def block(number):
    return random.Random(number).randbytes(BLOCK // 100) * 100


def connect(mode):
    database = sqlite3.connect(DATABASES[mode])
    database.executescript(f"pragma journal_mode={mode}; pragma synchronous=extra")
    return database


class Ticker:
    """Counts in four places in a fixed order, and never syncs. In any real state, each is at most one behind."""

    def __init__(self):
        self.log = os.open("log", os.O_RDWR | os.O_APPEND)
        self.view = mmap.mmap(os.open("mapped", os.O_RDWR), 0)

    def counts(self):
        near, far = (struct.unpack_from("q", self.view, at)[0] for at in (0, FAR))
        return os.fstat(self.log).st_size // 8, near, far, int(Path("count").read_text())

    def follow(self, count):
        words = memoryview(self.view).cast("q")
        words[0] = count
        words[FAR // 8] = count
        Path("count.new").write_text(str(count))
        os.rename("count.new", "count")

    def run(self, chance):
        for count in range(self.counts()[0] + 1, 1 << 60):
            os.write(self.log, struct.pack("q", count))
            self.follow(count)
            time.sleep(chance.choice([0, 0, 0.001]))


def set_up():
    Path("log").touch()
    Path("data").touch()
    Path("count").write_text("0")
    Path("mapped").write_bytes(bytes(FAR + 8))
    os.mkdir("repo")
    git("init", "-q").check_returncode()
    git("commit", "--allow-empty", "-m", "first").check_returncode()
    for mode in DATABASES:
        database = connect(mode)
        database.execute("create table t(number integer primary key, bytes)")
        database.close()


def check(acknowledged):
    ticker = Ticker()
    counts = ticker.counts()
    assert list(counts) == sorted(counts, reverse=True) and counts[0] - counts[-1] <= 1, f"never was: {counts}"
    assert Path("log").read_bytes() == struct.pack(f"{counts[0]}q", *range(1, counts[0] + 1))
    ticker.follow(counts[0])
    data = Path("data").read_bytes()
    found = {"count": counts[-1], "data": len(data)}
    assert data == b"".join(map(block, range(len(data) // BLOCK + 1)))[:len(data)]
    for mode in DATABASES:
        database = connect(mode)
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        found[mode], last = database.execute("select count(*), max(number) from t").fetchone()
        assert found[mode] == (last or 0)
        database.close()
    for lock in Path("repo/.git").rglob("*.lock"):
        lock.unlink()
    result = git("fsck", "--no-dangling")
    assert result.returncode == 0, result
    found["git"] = int(git("rev-list", "--count", "HEAD").stdout)
    assert all(found[kind] >= count for kind, count in acknowledged.items()), f"{found} lacks {acknowledged}"
    return found


def append_and_sync(chance):
    data, folder, view = os.open("data", os.O_WRONLY), os.open(".", os.O_RDONLY), Ticker().view
    synced = os.open("synced", os.O_WRONLY | os.O_CREAT | os.O_SYNC)
    ways = [lambda: os.fsync(data), lambda: os.fdatasync(data), lambda: os.fsync(folder), view.flush, os.sync,
            lambda: os.pwrite(synced, b"x", 0)]
    size = 0
    try:
        while True:
            for _ in range(chance.randrange(1, 8)):
                size += os.write(data, block(size // BLOCK)[size % BLOCK:])
            count = Path("count").read_text()
            chance.choice(ways)()
            say("data", size)
            say("count", count)
    finally:  # What write accepted before the disk was full must still fit.
        os.fsync(data)
        say("data", size)


def insert_rows(chance):
    databases = {mode: connect(mode) for mode in DATABASES}
    while True:
        mode, database = chance.choice(list(databases.items()))
        with database:
            row = database.execute("insert into t(bytes) values (randomblob(?))", [chance.randrange(9000)]).lastrowid
        say(mode, row)


def make_commits(chance, count):
    while True:
        Path(f"repo/{chance.randrange(5)}").write_bytes(chance.randbytes(3000))
        result = git("add", ".")
        result = result if result.returncode else git("commit", "-m", "more")
        if result.returncode:
            is_full = "No space" in result.stderr or os.statvfs(".").f_bavail < 256
            raise OSError(errno.ENOSPC if is_full else errno.EIO, result.stderr)
        count += 1
        say("git", count)


def start(work, *arguments):
    pid = os.fork()
    if pid:
        return pid
    try:
        work(*arguments)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            say("failed", repr(error))
    except sqlite3.OperationalError as error:
        if "full" not in str(error) and os.statvfs(".").f_bavail >= 256:
            say("failed", repr(error))
    except BaseException as error:
        say("failed", repr(error))
    os._exit(0)


def main(seed, acknowledged):
    if not os.path.exists("log"):
        set_up()
    found = check(acknowledged)
    os.truncate("data", 0)
    Path("ballast").write_bytes(b"x" * (3 << 20))
    os.sync()
    say("checked", 0)
    chance = random.Random(seed)
    others = [start(Ticker().run, chance), start(insert_rows, chance), start(make_commits, chance, found["git"])]
    os.waitpid(start(append_and_sync, chance), 0)
    for pid in others:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    os.unlink("ballast")
    with open("after", "wb") as file:
        file.write(chance.randbytes(300_000))
        file.flush()
        os.fsync(file.fileno())
    os.unlink("after")
    say("recovered", 0)


main(*json.loads(sys.argv[1]))
