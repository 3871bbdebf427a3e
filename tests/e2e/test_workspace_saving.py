"""A workspace as a disk: what is kept after a kill, a full disk or damage, and who is told."""
import json
import os
import random
import signal
import time
import zlib
from pathlib import Path

import pytest
from sandbox import output
from test_workspaces import RO, RW, bytes_on_disk, contents, create, start, store


@pytest.fixture
def box(one_box):
    return create(one_box)


def on_small_disk(box, size, script, *arguments, **given):
    """Runs a host script, whose $0 is glovebox, with GLOVEBOX_HOME on a filesystem of its own."""
    box.mkdir("home")
    script = f"mount -t tmpfs -o size={size} none home || exit 77; export GLOVEBOX_HOME=$PWD/home\n{script}"
    result = box.host("unshare", "--map-current-user", "--keep-caps", "--mount", "bash", "-c", script, box.program,
                      *arguments, **given)
    if result.returncode == 77 or "unshare:" in result.stderr:
        pytest.skip("this host lets a user mount no small filesystem")
    return result


def start_python(box, code):
    process = box.start(*RW, "--", "python3", "-c", f"{code}\nprint('ready', flush=True); import time; time.sleep(60)")
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def kill(process):
    process.kill()
    process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def sentry_of(monitor):
    children = Path(f"/proc/{monitor}/task/{monitor}/children").read_text().split()
    return next(int(pid) for pid in children if "sentry" in Path(f"/proc/{pid}/comm").read_text())


def test_seeded_kills_and_full_disks_lose_nothing_acknowledged(one_box):
    count = int(os.environ.get("GLOVEBOX_CRASHES", 5))
    for name in ("workspace_crashes.py", "workspace_workload.py"):
        one_box.write(name, Path(__file__).with_name(name).read_text())
    script = 'python3 workspace_crashes.py "$0" "$1" "$2"'
    printed = output(on_small_disk(one_box, "128m", script, one_box.platform, count, timeout=60 + 10 * count))
    print(printed)
    assert printed.startswith(f"{count} events lost nothing")


@pytest.mark.parametrize("sync", [
    "os.fsync(fd)", "os.fdatasync(fd)", "os.fsync(os.open('.', os.O_RDONLY))", "view.flush()", "os.sync()",
    "assert ctypes.CDLL(None).syncfs(fd) == 0", "os.write(os.open('file', os.O_WRONLY | os.O_SYNC), b'w')",
])
def test_each_way_of_syncing_outlasts_a_kill(box, sync):
    kill(start_python(box, f"""if 1:
        import ctypes, mmap, os
        fd = os.open("file", os.O_RDWR | os.O_CREAT)
        os.write(fd, b"written ......")
        view = mmap.mmap(fd, 0)
        view[8:] = b"mapped"
        {sync}"""))
    assert contents(box) == {"file": b"written mapped"}


def test_a_mapping_is_saved_again_after_each_commit(platform_box):
    box = create(platform_box)
    kill(start_python(box, """if 1:
        import mmap, os
        fd = os.open("file", os.O_RDWR | os.O_CREAT)
        os.ftruncate(fd, 20)
        view = mmap.mmap(fd, 0)
        for at in range(20):
            view[at] = 65 + at
            os.fsync(fd)"""))
    assert contents(box) == {"file": bytes(range(65, 85))}


def test_changes_commit_by_themselves_and_then_all_is_quiet(box):
    process = start_python(box, """if 1:
        import mmap, os
        fd = os.open("file", os.O_RDWR | os.O_CREAT)
        os.write(fd, b"..")
        view = mmap.mmap(fd, 0)
        view[:] = b"ok" """)
    wait_until(lambda: contents(box) == {"file": b"ok"})
    threads = [*Path(f"/proc/{process.pid}/task").iterdir(), *Path(f"/proc/{sentry_of(process.pid)}/task").iterdir()]

    def switches():
        return [line for thread in threads for line in (thread / "status").read_text().splitlines() if "ctxt" in line]

    def is_quiet():
        before = switches()
        for _ in range(16):  # longer than the delay of a commit
            time.sleep(0.2)
            if switches() != before:
                return False
        return True
    wait_until(is_quiet)


def test_a_nameless_file_that_was_open_in_a_kill_is_freed(box):
    kill(start(box, "exec 3>gone; rm gone; head -c 2M /dev/urandom >&3; sync .; echo ready; sleep 60", *RW))
    assert contents(box) == {} and bytes_on_disk(box) > 2 << 20
    output(box.bash("true", *RW))
    assert bytes_on_disk(box) < 64 << 10


FILL = """if 1:
    import errno, os
    block = os.urandom(50_000)
    for round in range(3):
        fd, size = os.open("big", os.O_RDWR | os.O_CREAT), 0
        try:
            while size < 64 << 20:
                size += os.write(fd, block[size % len(block):])
        except OSError as error:
            assert error.errno == errno.ENOSPC
        assert 1 << 20 < size < 5 << 20 and os.statvfs(".").f_bavail < 256, size
        for _ in range(30):
            assert os.pwrite(fd, os.urandom(9), 0) == 9
            os.fsync(fd)
        os.pwrite(fd, block[:9], 0)
        os.close(fd)
        if round == 0:
            os.unlink("big")
        elif round == 1:
            os.truncate("big", 0)
    print(size)"""
CHECK = "data = open('big', 'rb').read(); print(len(data) if data == (data[:50000] * 200)[:len(data)] else 'wrong')"


def test_on_a_full_disk_the_write_fails_and_what_it_accepted_stays(one_box):
    one_box.write("small", "earlier")
    script = """set -e; "$0" workspace create w; "$0" workspace put w small
        guest() { "$0" run --workspace w:rw -w /workspace -- "$@"; }
        guest python3 -c "$1"; guest python3 -c "$2"
        ! cat /dev/zero >home/other 2>/dev/null
        guest bash -c 'rm big; head -c 1M /dev/urandom >fits; cat small'"""
    accepted, kept, earlier = output(on_small_disk(one_box, "4m", script, FILL, CHECK)).split()
    assert (kept, earlier) == (accepted, "earlier")


def test_the_growth_limit_acts_as_a_full_disk(box):
    result = box.python(FILL, *RW, "--workspace-growth", "2M")
    assert output(result) == output(box.python(CHECK, *RO)) and "raise --workspace-growth" in result.stderr
    assert bytes_on_disk(box) < 9 << 18


def test_many_small_files_fill_the_limit_and_can_all_be_removed(box):
    code = """if 1:
        import errno, itertools, os
        try:
            for count in itertools.count():
                with open(f"{count:0200}", "w") as file:
                    file.write("x" * 1000)
        except OSError as error:
            assert error.errno == errno.ENOSPC and count > 50, (error, count)
        for name in os.listdir():
            os.unlink(name)
        open("last", "w").write("fits")"""
    output(box.python(code, *RW, "--workspace-growth", "512K"))
    assert contents(box) == {"last": b"fits"}


def test_fallocate_makes_holes_and_zeros_but_keeps_no_room_past_the_end(box):
    code = """yes | head -c 1M >file; fallocate -p -l 512K file; stat -c %b file
        fallocate -n -l 2M file; fallocate -l 1P file; fallocate -z -o 1000K -l 100K file; fallocate -l 2M file
        stat -c '%s %b' file; yes | head -c 3000 >cut; fallocate -l 1M cut; truncate -s 5000 cut; rm cut"""
    result, report = box.report(*RW, "--", "bash", "-c", code)
    assert result.stdout == "1024\n2097152 4096\n" and "unsupported" in result.stderr and "No space" in result.stderr
    assert "fallocate" in json.dumps(report["unsupported"])
    assert contents(box) == {"file": (bytes(512 << 10) + b"y\n" * (244 << 10)).ljust(2 << 20, b"\0")}
    output(box.bash("rm file", *RW))
    assert bytes_on_disk(box) < 48 << 10


def test_room_from_fallocate_lasts_and_can_be_written_on_a_full_disk(one_box):
    write = """if 1:
        import mmap, os
        fd, data = os.open("kept", os.O_RDWR), os.urandom(2 << 20)
        os.posix_fallocate(fd, 0, len(data))
        for at in range(0, len(data), 65536):
            os.pwrite(fd, b"x", at)
        os.fsync(fd)
        os.system("cat /dev/urandom >>filler")
        assert os.pwrite(fd, data[:1 << 20], 0) == 1 << 20
        mmap.mmap(fd, 0)[1 << 20:] = data[1 << 20:]
        os.fsync(fd)
        print(os.read(fd, 4 << 20) == data)"""
    script = """set -e; "$0" workspace create w
        guest() { "$0" run --workspace w:rw -w /workspace -- "$@"; }
        guest bash -c 'fallocate -l 2M kept; ! cat /dev/urandom >filler'
        ! cat /dev/zero >home/other
        guest python3 -c "$1" """
    assert output(on_small_disk(one_box, "6m", script, write)) == "True\n"


def test_look_ups_that_race_all_get_a_links_target(box):
    output(box.python("""if 1:
        import os
        for folder in "abcd":
            os.mkdir(folder)
        for name in map(str, range(200)):
            os.symlink("to " + name, "a/" + name)
            for folder in "bcd":
                os.link("a/" + name, f"{folder}/{name}", follow_symlinks=False)""", *RW))
    assert output(box.python("""if 1:
        import os, threading
        together, right = threading.Barrier(4), []
        def read(folder):
            for name in map(str, range(200)):
                together.wait(30)
                right.append(os.readlink(f"{folder}/{name}") == "to " + name)
        threads = [threading.Thread(target=read, args=folder) for folder in "abcd"]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(sum(right))""", *RO)) == "800\n"


@pytest.mark.parametrize("remedy, left", [
    ("rm old", {}),
    ("echo again >old", {"old": b"again\n"}),
    ("echo again >next; mv next old", {"old": b"again\n"}),
    ("truncate -s 64K old", {"old": random.Random(1).randbytes(300_000)[:65536]}),
])
def test_damage_costs_only_its_file(box, remedy, left):
    output(box.cli("workspace", "put", "w", box.write("old", random.Random(1).randbytes(300_000))))
    with open(store(box) / "pack-0", "r+b") as pack:
        os.pwrite(pack.fileno(), b"damaged!", 100_000)
    result = box.bash(f"echo 1 >before; cat old >/dev/null; truncate -s 70K old; echo 2 >after; {remedy}", *RW)
    assert result.returncode == 125 and result.stderr.count("Input/output error") == 2 and "is damaged" in result.stderr
    assert contents(box) == {"before": b"1\n", "after": b"2\n", **left}


def test_a_failed_save_is_on_record_until_a_writer_has_been_told(box):
    sandbox = output(box.cli("create", *RW, "--timeout", "60")).strip()
    try:
        output(box.cli("exec", sandbox, "--", "bash", "-c", "echo 1 >kept; sync kept; echo 2 >more"))
        keeper = int((store(box) / "lock").read_bytes().split()[1])
        os.kill(sentry_of(keeper), signal.SIGKILL)
        wait_until(lambda: "changes were lost" in output(box.cli("workspace", "ls")))
        wait_until(lambda: not Path(f"/proc/{keeper}/fd/0").exists())
    finally:
        removal = box.cli("rm", sandbox)
    assert removal.returncode == 125 and "workspace 'w'" in removal.stderr
    for options in (RO, RW):
        result = box.bash("cat kept", *options)
        assert output(result) == "1\n" and "changes were lost" in result.stderr
    assert box.bash("true", *RW).stderr == "" and "lost" not in output(box.cli("workspace", "ls"))


@pytest.mark.parametrize("ending", [(), ("--max-output", "4K")])
def test_a_disk_that_fails_is_reported_to_the_guest_and_the_user(box, ending):
    code = "echo 1 >kept; sync kept; echo 2 >lost; sync lost; touch more; seq 9999"
    result = box.host("strace", "-f", "-qq", "-b", "execve", "-o", "/dev/null", "-e", "trace=fdatasync", "-e",
                      "inject=fdatasync:error=EIO:when=2", *box.command(*RW, *ending, "--", "bash", "-c", code))
    assert result.returncode == 125 and "cannot save workspace 'w'" in result.stderr, result.stderr
    assert ending or result.stderr.count("Input/output error") == 3
    assert "cannot save workspace 'w'" in output(box.cli("workspace", "ls")) and contents(box) == {"kept": b"1\n"}


def test_a_slow_commit_holds_up_neither_the_guest_nor_the_deadline_and_is_not_lost(box):
    """The first commit takes longer than a sandbox that has timed out gets for stopping."""
    code = "exec 3>file; echo 1 >&3; sync & sleep 0.2; echo 2 >&3; jobs -r | wc -l; sleep 60"
    for timeout in (1, 8):  # A busy host may need longer to get that far.
        result = box.host("strace", "-f", "-qq", "-b", "execve", "-o", "/dev/null", "-e", "trace=fdatasync", "-e",
                          f"inject=fdatasync:delay_enter={timeout + 4}s:when=1",
                          *box.command(*RW, "--timeout", timeout, "--", "bash", "-c", code))
        if result.stdout:
            break
    assert (result.returncode, result.stdout, contents(box)) == (124, "1\n", {"file": b"1\n2\n"}), result.stderr


def test_extended_attributes_last(box):
    output(box.python("""if 1:
        import errno, os
        def refused(number, *arguments):
            try:
                os.setxattr(*arguments)
            except OSError as error:
                return error.errno == number
        open("file", "w").close()
        os.setxattr(".", "user.empty", b"")
        for name, value in (("a", b"old"), ("b", b"gone"), ("large", bytes(60000)), ("a", b"new")):
            os.setxattr("file", "user." + name, value)
        os.removexattr("file", "user.b")
        assert refused(errno.EEXIST, "file", "user.a", b"", os.XATTR_CREATE)
        assert refused(errno.ENOSPC, "file", "user.more", bytes(60000))""", *RW))
    code = "import os; print([(name, os.getxattr(at, name).replace(bytes(60000), b'zeros')) " \
           "for at in ('.', 'file') for name in sorted(os.listxattr(at))])"
    assert output(box.python(code, *RO)) == "[('user.empty', b''), ('user.a', b'new'), ('user.large', b'zeros')]\n"
    output(box.bash("rm file", *RW))
    assert bytes_on_disk(box) < 48 << 10


def test_processes_that_race_with_commits_agree_with_memory(box):
    script = box.write("operations.py", Path(__file__).with_name("workspace_operations.py").read_text())
    code = """while sync; do sleep 0.01; done &
        for part in a b; do mkdir $part /tmp/$part; python3 -c "$1" change $part >/tmp/$part.out & pids+=($!); done
        wait ${pids[0]} && wait ${pids[1]} && cmp /tmp/a.out /tmp/b.out && cat /tmp/a.out"""
    expected = output(box.run("--memory", "96M", *RW, "--", "bash", "-c", code, "bash", script.read_text()))
    assert output(box.run(*RO, script, "describe", "b")) == expected


RACE = """if 1:
    import ctypes, mmap, os, random, sys, zlib
    SIZE, STRIPE, WORKERS = 12 << 20, 16384, 3
    fd, scratch = (os.open(name, os.O_RDWR | os.O_CREAT) for name in ("shared", "scratch"))
    os.ftruncate(fd, SIZE)
    view = mmap.mmap(fd, 0)

    def work(me):
        chance, model = random.Random(me), {}
        for _ in range(int(sys.argv[1])):
            at = (chance.randrange(SIZE // STRIPE // WORKERS) * WORKERS + me) * STRIPE
            data, way = chance.randbytes(16) * (STRIPE // 16), chance.randrange(6)
            assert (view[at:at + STRIPE] if way % 2 else os.pread(fd, STRIPE, at)) == model.get(at, bytes(STRIPE))
            model[at] = data
            if way < 2:
                os.pwrite(fd, data, at)
            elif way < 4:
                view[at:at + STRIPE] = data
            elif way == 4:
                assert ctypes.CDLL(None).fallocate(fd, 3, ctypes.c_long(at), ctypes.c_long(STRIPE)) == 0
                del model[at]
            else:  # a call that copies into the mapping, whether or not it is there
                reader, writer = os.pipe()
                os.write(writer, data)
                os.readv(reader, [memoryview(view)[at:at + STRIPE]])
                os.close(reader), os.close(writer)
            chance.choice([lambda: os.ftruncate(scratch, at), lambda: os.pwrite(scratch, data * 9, at),
                           lambda: os.pread(scratch, 300_000, at), lambda: at % 7 or os.fsync(fd)])()

    for me in range(WORKERS):
        if not os.fork():
            work(me)
            os._exit(0)
    assert not any(os.wait()[1] for _ in range(WORKERS))
    print(*(zlib.crc32(open(name, "rb").read()) for name in ("shared", "scratch")))"""


def test_processes_that_share_a_file_race_with_commits_and_evictions(box):
    seen = output(box.run("--memory", "64M", *RW, "--", "python3", "-c", RACE, os.environ.get("GLOVEBOX_RACES", 300)))
    saved = contents(box)
    assert seen.split() == [str(zlib.crc32(saved[name])) for name in ("shared", "scratch")]


def test_a_commit_is_one_state_although_calls_keep_mapping_pages_again(box):
    process = start_python(box, """if 1:
        import ctypes, itertools, mmap, os
        fd = os.open("file", os.O_RDWR | os.O_CREAT)
        os.ftruncate(fd, 65536)
        view = mmap.mmap(fd, 0)
        words, start = memoryview(view).cast("Q"), ctypes.addressof(ctypes.c_char.from_buffer(view))
        getcpu = ctypes.CDLL(None).syscall, 309, ctypes.c_void_p(start + 8), ctypes.c_void_p(start + 65520), None
        os.fsync(fd)
        if not os.fork():
            for count in itertools.count():
                getcpu[0](*getcpu[1:])
                words[0] = count
                words[-1] = count
                sum(range(1500))  # so that the call is mostly the first to miss the page
        if not os.fork():
            while True:
                os.fsync(fd)""")
    states = set()

    def has_seen_enough():
        for _ in range(5):
            words = memoryview(contents(box)["file"]).cast("Q")
            assert words[0] - words[-1] in (0, 1)
            states.add(words[0])
        return len(states) >= 30
    wait_until(has_seen_enough)
    kill(process)
