"""Usage: slow_filesystem.py FOLDER REQUEST

Mounts a FUSE filesystem whose every name but those starting with "new" is a file that holds "contents". It withholds
its answer to the first such REQUEST, says "waiting", and gives the answer once a line arrives on standard input.
REQUEST may also be "monitor", for the first request that comes from an unconfined process once a file was opened.
"""
import ctypes
import errno
import os
import stat
import struct
import sys

REQUESTS = {1: "lookup", 2: "forget", 3: "getattr", 4: "setattr", 9: "mkdir", 10: "unlink", 12: "rename", 14: "open",
            15: "read", 16: "write", 17: "statfs", 18: "release", 20: "fsync", 26: "init", 27: "opendir",
            28: "readdir", 29: "releasedir", 36: "interrupt", 42: "forget"}
ROOT, FILE, MADE = 1, 2, 3
CONTENTS = b"contents"
BYPASS_CACHE = 1
made = set()


def attributes(node):
    mode = stat.S_IFREG | 0o666 if node == FILE else stat.S_IFDIR | 0o777
    return struct.pack("<6Q10I", node, len(CONTENTS), 1, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def entry(node):
    return struct.pack("<4Q2I", node, 0, 0, 0, 0, 0) + attributes(node)


def answer(request, node, body):
    """The reply's body, or an errno."""
    if request == "init":
        return struct.pack("<4I2HII", 7, 23, 0, 0, 0, 0, 65536, 1).ljust(64, b"\0")
    if request == "lookup":
        return entry(MADE) if body in made else errno.ENOENT if body.startswith(b"new") else entry(FILE)
    if request == "mkdir":
        made.add(body[8:])
        return entry(MADE)
    if request in ("getattr", "setattr"):
        return struct.pack("<Q2I", 0, 0, 0) + attributes(node)
    if request in ("open", "opendir"):
        writes = body[0] & os.O_ACCMODE  # A file that bypasses the cache cannot be mapped shared.
        return struct.pack("<Q2I", 0, BYPASS_CACHE if writes else 0, 0)
    if request == "read":
        offset, size = struct.unpack_from("<QI", body, 8)
        return CONTENTS[offset:offset + size]
    if request == "write":
        return body[16:20] + bytes(4)
    if request == "statfs":
        return struct.pack("<5Q3I", 9, 9, 9, 9, 9, 4096, 255, 4096).ljust(80, b"\0")
    return b"" if request else errno.ENOSYS


def is_unconfined(thread):
    def filters(pid):
        with open(f"/proc/{pid}/status") as status:
            return [line for line in status if line.startswith("Seccomp")]
    return thread != 0 and filters(thread) == filters("self")


def main(folder, withheld):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
    if ctypes.CDLL(None, use_errno=True).mount(b"slow", os.fsencode(folder), b"fuse", 0, options.encode()):
        sys.exit(f"cannot mount: {os.strerror(ctypes.get_errno())}")
    print("mounted", flush=True)
    has_opened_file = False
    while True:
        packet = os.read(device, 1 << 17)
        _, code, unique, node, _, _, thread = struct.unpack_from("<2I2Q3I", packet)
        request = REQUESTS.get(code)
        if request in ("forget", "interrupt"):
            continue
        has_opened_file |= request == "open"
        if request == withheld or (withheld == "monitor" and has_opened_file and is_unconfined(thread)):
            withheld = "nothing more"
            print("waiting", flush=True)
            sys.stdin.readline()
        reply = answer(request, node, packet[40:])
        error, reply = (-reply, b"") if isinstance(reply, int) else (0, reply)
        os.write(device, struct.pack("<IiQ", 16 + len(reply), error, unique) + reply)


main(*sys.argv[1:])
