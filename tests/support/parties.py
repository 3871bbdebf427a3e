"""Python programs that share a folder, on the host, in sandboxes or in containers. A test steers them line by line."""
import ast
import select
import subprocess

# Each line of input is a statement or an expression. The answer is its value, or the name of its errno.
PROGRAM = r'''
import ast, ctypes, errno, fcntl, mmap, os, select, signal, sqlite3, struct, sys, threading, time
from fcntl import *
libc = ctypes.CDLL(None, use_errno=True)
EVENTS = dict(MODIFY=2, ATTRIB=4, CLOSE_WRITE=8, CLOSE_NOWRITE=0x10, OPEN=0x20, MOVED_FROM=0x40, MOVED_TO=0x80,
              CREATE=0x100, DELETE=0x200, DELETE_SELF=0x400, MOVE_SELF=0x800, OVERFLOW=0x4000, IGNORED=0x8000)
CHANGES = 0xfce

def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result

def lock(fd, kind, start=0, length=0, command=F_SETLK):
    answer = struct.unpack("hhqqi4x", fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, 0, start, length, 0)))
    return {F_RDLCK: "read", F_WRLCK: "write", F_UNLCK: "free"}[answer[0]], *answer[2:]

def holders(fd, size):
    """A letter for each byte: what others hold there."""
    return "".join(lock(fd, F_WRLCK, byte, 1, F_GETLK)[0][0] for byte in range(size)).replace("f", ".")

def watch(path, mask=CHANGES):
    global notifier
    if "notifier" not in globals():
        notifier = checked(libc.inotify_init1(os.O_NONBLOCK))
    return checked(libc.inotify_add_watch(notifier, path.encode(), mask))

def events(until=None):
    """Those that are queued, waiting for the one named. A move ends in a number that is the same for both halves."""
    found, cookies = [], {0: 0}
    while select.select([notifier], [], [], 30 if until and until not in found else 0)[0]:
        data = os.read(notifier, 1 << 16)
        at = 0
        while at < len(data):
            _, mask, cookie, size = struct.unpack_from("iIII", data, at)
            words = [name for name in EVENTS if EVENTS[name] & mask]
            words.append(data[at + 16:at + 16 + size].rstrip(b"\0").decode())
            found.append(" ".join(words + [str(cookies.setdefault(cookie, len(cookies)))] * bool(cookie)).strip())
            at += 16 + size
    return found

def write(path, text="x"):
    with open(path, "w") as file:
        file.write(text)

def address(mapping, offset=0):
    return ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping, offset)))

def futex(mapping, operation, value):
    return checked(libc.syscall(202, address(mapping), operation, value, None))

def in_child(code):
    """The wait status of a child that runs code."""
    if not (pid := os.fork()):
        try:
            exec(code, globals())
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def count_up(path, mode, times):
    """Adds one to a counter in each transaction, and grows the database, so that a lost update or page shows."""
    for turn in range(times):
        if turn % 10 == 0:
            database = sqlite3.connect(path, timeout=50, isolation_level=None)
            database.execute("pragma synchronous = off")
        database.execute("begin immediate")
        assert database.execute("pragma journal_mode").fetchone() == (mode,)
        (count,) = database.execute("select count(*) from rows").fetchone()
        database.execute("insert into rows values (?, randomblob(20000))", (count,))
        database.execute("commit")
        if turn % 10 == 9:
            database.close()

import fcntl
for line in sys.stdin:
    code = ast.literal_eval(line)
    try:
        try:
            compiled = compile(code, "line", "eval")
        except SyntaxError:
            compiled = compile(code, "line", "exec")
        answer = eval(compiled)
    except OSError as error:
        answer = errno.errorcode[error.errno]
    print(repr(answer), flush=True)
'''
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": None, "text": True}


class Party:
    def __init__(self, process, folder):
        self.process = process
        self.send(f"os.chdir({str(folder)!r})")
        assert self.answer() is None

    def send(self, code):
        print(repr(code), file=self.process.stdin, flush=True)

    def has_answer(self, timeout):
        return bool(select.select([self.process.stdout], [], [], timeout)[0])

    def answer(self):
        assert self.has_answer(60)
        return ast.literal_eval(self.process.stdout.readline())

    def __call__(self, code):
        self.send(code)
        return self.answer()

    def do(self, code):
        """For code that must not fail."""
        assert not isinstance(answer := self(code), str), answer
