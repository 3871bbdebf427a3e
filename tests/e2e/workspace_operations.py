"""Runs in a sandbox. `change` does the same seeded things in /tmp and in the workspace, compares each result, and
describes what /tmp came to hold. `describe` describes the workspace. Either may be given a subfolder."""
import ctypes
import mmap
import os
import random
import stat
import sys
import zlib

libc = ctypes.CDLL(None, use_errno=True)
RENAME_EXCHANGE, PUNCH_HOLE = 2, 3
MEMORY, WORKSPACE = (os.path.join(top, *sys.argv[2:]) for top in ("/tmp", "/workspace"))
NAMES = ["a", "b", "c", "d", "a/a", "a/b", "b/a", "a/a/é"]


def describe(top):
    lines = []
    for folder, folders, files in os.walk(top):
        for path in (os.path.join(folder, name) for name in folders + files):
            status = os.lstat(path)
            lines.append(f"{path[len(top):]} {status.st_mode:o} {status.st_nlink} {status.st_uid}")
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    lines[-1] += f" {status.st_size} {zlib.crc32(file.read())}"
            elif stat.S_ISLNK(status.st_mode):
                lines[-1] += os.readlink(path)
    return "\n".join(sorted(lines))


def through_mapping(fd, flags, offset, data):
    size = os.fstat(fd).st_size
    if offset >= size:
        return None
    with mmap.mmap(fd, 0, flags) as view:
        view[offset:offset + len(data)] = data[:size - offset]
        return zlib.crc32(view)


def operate(seed, fds):
    chance = random.Random(seed)
    one, two, slot = chance.choice(NAMES), chance.choice(NAMES), chance.randrange(len(fds))
    offset, size = chance.randrange(300_000), chance.choice([1, 900, 4096, 70_000])
    fd = fds[slot]

    def reopen():
        extra = chance.choice([0, 0, os.O_TRUNC, os.O_APPEND])
        fds[slot] = os.open(one, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | extra)
        os.close(fd)

    return chance.choice([
        reopen, reopen,
        lambda: os.pwrite(fd, chance.randbytes(size), offset),
        lambda: os.write(fd, chance.randbytes(size)),
        lambda: zlib.crc32(os.pread(fd, 400_000, offset // 4)),
        lambda: os.ftruncate(fd, offset),
        lambda: os.fsync(fd),
        lambda: os.fstat(fd).st_nlink,
        lambda: libc.fallocate(fd, PUNCH_HOLE, ctypes.c_long(offset), ctypes.c_long(size)),
        lambda: through_mapping(fd, chance.choice([mmap.MAP_SHARED, mmap.MAP_PRIVATE]), offset, chance.randbytes(size)),
        lambda: os.mkdir(one),
        lambda: os.rmdir(one),
        lambda: os.unlink(one),
        lambda: os.rename(one, two),
        lambda: libc.renameat2(-100, one.encode(), -100, two.encode(), RENAME_EXCHANGE) and ctypes.get_errno(),
        lambda: os.link(one, two, follow_symlinks=False),
        lambda: os.symlink("nowhere" * (size % 500), one),
        lambda: os.chmod(one, size & 0o777),
        lambda: os.chown(one, slot, slot, follow_symlinks=False),
        lambda: sorted(os.listdir(one)),
    ])()


def change():
    places = {top: [os.open(top, os.O_RDWR | os.O_TMPFILE) for _ in range(3)] for top in (MEMORY, WORKSPACE)}
    for seed in range(1500):
        results = []
        for top, fds in places.items():
            os.chdir(top)
            try:
                results.append(operate(seed, fds))
            except OSError as error:
                results.append(error.strerror)
        assert results[0] == results[1], (seed, results)
        assert seed % 100 or describe(MEMORY) == describe(WORKSPACE), seed
    for top in places:
        for number in range(300):
            os.mkfifo(f"{top}/{number:0250}")


if sys.argv[1] == "change":
    change()
print(describe(MEMORY if sys.argv[1] == "change" else WORKSPACE))
