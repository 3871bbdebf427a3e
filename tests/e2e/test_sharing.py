"""What a shared host folder shares beyond names and contents: locks, memory, events, holes and flushes."""
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
import sandbox
from bundles import bind, wait_for
from parties import PIPES, PROGRAM, Party
from sandbox import IS_ROOT
from test_oci import member_of, oci, start_pod  # noqa: F401 (oci is a fixture)

needs_root = pytest.mark.skipif(not IS_ROOT, reason="containers need root")


def guest(box, mode="rw", folder="/a", *options):
    """Has the shared folder at /a, and again at /b."""
    box.mkdir("shared")
    mounts = ["--mount", f"shared:/a:{mode}", "--mount", f"shared:/b:{mode}"]
    return Party(box.start(*mounts, *options, "--", "python3", "-c", PROGRAM, **PIPES), folder)


def host(box):
    sandbox.started.append(subprocess.Popen(["python3", "-c", PROGRAM], **box.settings(**PIPES)))
    return Party(sandbox.started[-1], box.mkdir("shared"))


def container(engine, *mounts, **changes):
    bundle = engine.bundle(["python3", "-c", PROGRAM], mounts=list(mounts), **changes)
    sandbox.started.append(engine.spawn("run", "-b", bundle, bundle.name, **PIPES))
    return Party(sandbox.started[-1], "/v")


def opened(party, flags="os.O_RDWR | os.O_CREAT", name="f"):
    party.do(f"fd = os.open({name!r}, {flags})")
    return party


@pytest.mark.parametrize("name, mode", [("f", "rw"), ("f", "ro"), (".", "ro")])
def test_flock_binds_between_sandboxes_mounts_and_the_host(one_box, name, mode):
    one_box.write("shared/f", "")
    first, second, outside = (opened(party, "os.O_RDONLY", name)
                              for party in (guest(one_box, mode), guest(one_box, mode), host(one_box)))
    first.do(f"flock(fd, LOCK_EX); other = os.open('/b/{name}', os.O_RDONLY)")
    assert first("flock(other, LOCK_SH | LOCK_NB)") == "EAGAIN"
    assert second("flock(fd, LOCK_SH | LOCK_NB)") == outside("flock(fd, LOCK_SH | LOCK_NB)") == "EAGAIN"
    first.do("flock(fd, LOCK_SH); flock(other, LOCK_SH); os.close(fd)")
    assert second("flock(fd, LOCK_SH | LOCK_NB), flock(fd, LOCK_UN)") == (None, None)
    assert outside("flock(fd, LOCK_EX | LOCK_NB)") == "EAGAIN"
    first.do("os.close(other)")
    assert outside("flock(fd, LOCK_EX | LOCK_NB)") is None
    assert second("flock(fd, LOCK_SH | LOCK_NB)") == "EAGAIN"


def test_the_host_sees_the_union_of_the_guests_record_locks(one_box):
    inside, outside = opened(guest(one_box)), opened(host(one_box))
    inside.do("import random; random.seed(1); files = [os.open(f'/{top}/f', os.O_RDWR) for top in 'aab']")
    inside.do("observer = os.open('f', os.O_RDONLY)")
    step = ("lock(random.choice(files), random.choice([F_RDLCK, F_RDLCK, F_WRLCK, F_UNLCK, F_UNLCK]), "
            "random.randrange(12), random.randrange(6), F_OFD_SETLK)")
    seen = set()
    for _ in range(100):
        inside(step)
        seen.add(held := inside("holders(observer, 20)"))
        assert outside("holders(fd, 20)") == held
    assert len(seen) > 10
    inside.do("for file in files: os.close(file)")
    assert outside("holders(fd, 20)") == "." * 20


def test_a_posix_lock_outlasts_the_cache_of_descriptors_and_goes_at_any_close(one_box):
    outside, inside = opened(host(one_box)), opened(guest(one_box), "os.O_RDONLY")
    inside.do("lock(fd, F_RDLCK, 1, 2); flock(fd, LOCK_EX)")
    inside.do("writer = os.open('f', os.O_RDWR); lock(writer, F_WRLCK, 2, 2)")
    inside.do("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))")
    inside.do("many = [os.open(f'many{n}', os.O_CREAT) for n in range(2100)]")
    assert inside("in_child('os.close(fd)')") == 0
    assert outside("holders(fd, 5)") == ".rww."
    assert inside("lock(os.open('/b/f', os.O_RDWR), F_WRLCK, 0, 1)")[0] == "write"
    inside.do("os.close(os.open('/b/f', os.O_RDONLY))")
    assert (outside("holders(fd, 5)"), outside("flock(fd, LOCK_SH | LOCK_NB)")) == (".....", "EAGAIN")
    outside.do("lock(fd, F_RDLCK, 3, 4)")
    assert inside("lock(fd, F_WRLCK, 0, 0, F_GETLK)") == ("read", 3, 4, 0)
    assert (inside("lock(writer, F_WRLCK, 0, 4)"), outside("holders(fd, 5)")) == ("EAGAIN", ".....")


@pytest.mark.parametrize("take", ["flock(fd, LOCK_EX)", "lock(fd, F_WRLCK, command=F_SETLKW)"])
def test_waits_for_an_outside_lock_end_on_a_signal_or_the_holders_death(one_box, take):
    holder, waiter = opened(guest(one_box)), opened(guest(one_box))
    holder.do(take)
    waiter.do(f"threads = [threading.Thread(target=lambda: {take}) for _ in range(12)]")
    waiter.do("for thread in threads: thread.start()")
    waiter.do("def interrupt(*_): raise OSError(errno.EINTR, '')")
    waiter.do("_ = signal.signal(signal.SIGALRM, interrupt)")
    assert waiter(f"signal.setitimer(signal.ITIMER_REAL, 0.1), {take}") == "EINTR"
    assert waiter("os.fsync(fd), sum(thread.is_alive() for thread in threads)") == (None, 12)
    holder.process.send_signal(signal.SIGKILL)
    waiter.do("for thread in threads: thread.join()")


def test_locks_are_bounded_and_leases_refused(one_box):
    inside = opened(guest(one_box))
    assert inside("fcntl.fcntl(fd, F_SETLEASE, F_WRLCK)") == "EINVAL"
    assert inside("for n in range(5000): lock(fd, F_WRLCK, 2 * n, 1)") == "ENOLCK"
    inside.do("os.close(fd); import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))")
    assert inside("for n in range(3000): flock(last := os.open(f'many{n}', os.O_CREAT), LOCK_EX)") == "ENOLCK"
    assert inside("os.close(last - 1), flock(last, LOCK_EX)") == (None, None)


def count_up_together(folder, mode, writers, owner=lambda path: None):
    with closing(sqlite3.connect(folder / "db")) as database:
        database.executescript(f"pragma journal_mode = {mode}; create table rows (number primary key, filling)")
    owner(folder / "db")
    for writer in writers:
        writer.send(f"count_up('db', {mode!r}, 60)")
    assert [writer.answer() for writer in writers] == [None] * len(writers)
    with closing(sqlite3.connect(folder / "db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*) from rows").fetchone() == (60 * len(writers),)


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_sqlite_writers_in_sandboxes_and_on_the_host_lose_nothing(platform_box, mode):
    box = platform_box
    writers = [guest(box), guest(box), host(box)]
    writers[0].do("""def count_up(*given, alone=count_up):
        second = threading.Thread(target=alone, args=('/b/db', given[1], given[2] // 2)); second.start()
        alone('/a/db', given[1], given[2] // 2); second.join()""")
    count_up_together(box.folder / "shared", mode, writers, box.give)


@needs_root
def test_sqlite_writers_in_containers_lose_nothing(oci, make_box):  # noqa: F811
    (oci.folder / "volume").mkdir()
    volume, pod = bind(oci.folder / "volume", "/v"), member_of(start_pod(oci))
    writers = [container(oci, volume), container(oci, volume, annotations=pod), container(oci, volume, annotations=pod)]
    for mode in ("delete", "wal"):
        count_up_together(oci.folder / "volume", mode, writers)
        (oci.folder / "volume/db").unlink()


def test_a_mapping_follows_a_file_that_another_party_resizes(platform_box):
    inside, outside = opened(guest(platform_box)), opened(host(platform_box))
    inside.do("os.ftruncate(fd, 8 << 20); shared = mmap.mmap(fd, 8 << 20)")
    inside.do("private = mmap.mmap(fd, 8 << 20, mmap.MAP_PRIVATE)")
    inside.do("os.ftruncate(fd, 4096); reader, writer = os.pipe()")
    for offset in (8192, 5 << 20):
        assert inside(f"in_child('shared[{offset}]')") == -signal.SIGBUS
        outside.do(f"os.pwrite(fd, b'grown', {offset})")
        assert inside(f"os.write(writer, memoryview(shared)[{offset}:][:5]), os.read(reader, 5)") == (5, b"grown")
        outside.do(f"os.pwrite(fd, b'again', {offset + 4096})")
        inside.do(f"private[{offset + 4096}] = ord('A'); shared[{offset}] = ord('G')")
        assert inside(f"private[{offset + 4096}:{offset + 4101}]") == b"Again"
        assert outside(f"os.pread(fd, 5, {offset}), os.pread(fd, 5, {offset + 4096})") == (b"Grown", b"again")
    outside.do("os.ftruncate(fd, 0)")
    assert inside("in_child('shared[8192]'), in_child('shared[0] = 1')") == (-signal.SIGBUS, -signal.SIGBUS)
    outside.do("os.pwrite(fd, b'back', 8192)")
    assert inside("shared[8192:8196]") == b"back"


def test_a_buffer_in_a_page_that_the_host_cut_off_is_a_fault(platform_box):
    inside, outside = opened(guest(platform_box)), opened(host(platform_box))
    for user, cutter in ((outside, inside), (inside, outside)):
        user.do("os.ftruncate(fd, 16384); zero = os.open('/dev/zero', 0); sink = os.open('sink', os.O_CREAT | 1)")
        user.do("maps = [mmap.mmap(fd, 16384, kind) for kind in (mmap.MAP_SHARED, mmap.MAP_PRIVATE)]")
        cutter.do("os.ftruncate(fd, 4096)")
        for index in range(2):
            assert user(f"os.write(sink, memoryview(maps[{index}])[8192:8200])") == "EFAULT"
            assert user(f"os.readv(zero, [memoryview(maps[{index}])[8192:8200]])") == "EFAULT"
            assert user(f"in_child('maps[{index}][8192] = 1')") == -signal.SIGBUS
            assert user(f"os.write(sink, memoryview(maps[{index}])[:8])") == 8


def test_futexes_in_a_shared_file_wake_across_the_sandboxs_edge(platform_box):
    inside, outside = opened(guest(platform_box)), opened(host(platform_box))
    for party in (inside, outside):
        party.do("os.ftruncate(fd, 4096); word = mmap.mmap(fd, 4096)")
    for value, (waiter, waker) in enumerate([(inside, outside), (outside, inside)]):
        waiter.send(f"futex(word, 0, {value})")
        assert not waiter.has_answer(0.1)
        waker.do("word[0] += 1; futex(word, 1, 1)")
        assert waiter.answer() in (0, "EAGAIN")


CHANGES = ("write('f'); os.chmod('f', 0o600); os.mkdir('d'); os.rename('f', 'g'); os.rename('g', 'd/g');"
           "os.unlink('d/g'); os.rmdir('d')")
THEIR_EVENTS = ["CREATE f", "MODIFY f", "CLOSE_WRITE f", "ATTRIB f", "CREATE d", "MOVED_FROM f 1", "MOVED_TO g 1",
                "MOVED_FROM g 2", "DELETE d"]


@pytest.mark.parametrize("host_kind", ["full", "no-namespaces"])
def test_inotify_tells_each_change_once_whoever_makes_it(one_box, host_kind):
    box = one_box.on(host_kind)
    watcher, outside = guest(box), host(box)
    assert watcher("watch('/a'), watch('/b')") == (1, 1) and outside("watch('.')") == 1
    for changer, folder in ((outside, "."), (guest(box), "/a"), (watcher, "/a"), (watcher, "/b")):
        changer.do(f"os.chdir({folder!r}); {CHANGES}")
        assert watcher("events('DELETE d')") == outside("events('DELETE d')") == THEIR_EVENTS


def test_inotify_tells_what_the_host_cannot_see(one_box):
    one_box.write("shared/f", "x")
    watcher = opened(guest(one_box), "os.O_RDONLY")
    watcher.do("watch('.', 0xffe); write('f', ''); os.chown('f', 5, 5); os.close(fd)")
    assert watcher("events()") == ["OPEN f", "MODIFY f", "CLOSE_WRITE f", "ATTRIB f", "CLOSE_NOWRITE f"]
    watcher.do("write('f'); watch('.', 8); events()")
    watcher.do("fd = os.open('f', os.O_RDWR); mapped = mmap.mmap(fd, 1); mapped[0] = 1")
    assert watcher("mapped.close(), os.close(fd), events()")[2] == ["CLOSE_WRITE f"]
    assert watcher("time.sleep(0.1), events()")[1] == []


def test_the_host_hears_of_the_last_writers_close_while_a_reader_stays(one_box):
    one_box.write("shared/f", "")
    inside, outside = opened(guest(one_box), "os.O_RDONLY"), host(one_box)
    for party in (inside, outside):
        party.do("watch('.')")
    assert inside("write('f'), os.read(fd, 1)") == (None, b"x")
    assert outside("events()") == ["MODIFY f", "CLOSE_WRITE f"]
    assert inside("os.close(fd), events()")[1] == ["MODIFY f", "CLOSE_WRITE f"] and outside("events()") == []


def test_nobody_hears_of_a_close_while_a_writer_outlasts_the_cache_of_descriptors(one_box):
    for n in range(2100):
        one_box.write(f"shared/many/{n}", "")
    inside, outside = opened(guest(one_box)), host(one_box)
    for party in (inside, outside):
        party.do("watch('.')")
    inside.do("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))")
    inside.do("many = [os.open(f'many/{n}', os.O_RDONLY) for n in range(2100)]; os.write(fd, b'x'); os.close(fd)")
    assert inside("events()") == outside("events()") == ["MODIFY f", "CLOSE_WRITE f"]


def test_inotify_follows_a_folder_that_the_host_moves_and_removes(one_box):
    one_box.mkdir("shared/d")
    watcher, outside = guest(one_box, "ro"), host(one_box)
    watcher.do("watch('d'); os.listdir('d')")
    outside.do("os.rename('d', 'e'); os.symlink('nowhere', 'link')")
    assert watcher("watch('e'), os.listdir('e'), watch('link', CHANGES | 0x2000000)") == (1, [], 2)
    outside.do("os.unlink('link'); os.rmdir('e')")
    assert watcher("events('IGNORED')")[:4] == ["MOVE_SELF", "ATTRIB", "DELETE_SELF", "IGNORED"]
    wait_for(lambda: watcher("open(f'/proc/self/fdinfo/{notifier}').read().count('wd:')") == 0, "the last watch to end")


def test_inotify_says_when_the_hosts_queue_overflowed(one_box):
    with open("/proc/sys/fs/inotify/max_queued_events") as setting:
        if (most := int(setting.read())) > 100_000:
            pytest.skip("the host's queue is too long to fill")
    watcher, outside = guest(one_box), host(one_box)
    watcher.do("watch('.', EVENTS['CREATE'])")
    with open(f"/proc/{watcher.process.pid}/task/{watcher.process.pid}/children") as children:
        sentry = int(children.read().split()[0])
    os.kill(sentry, signal.SIGSTOP)
    outside.do(f"write('a'); write('b'); [os.utime('ab'[n % 2]) for n in range({most} + 100)]; write('lost')")
    os.kill(sentry, signal.SIGCONT)
    assert watcher("events('OVERFLOW')") == ["CREATE a", "CREATE b", "OVERFLOW"]


def host_watches(process):
    """How many watches each of the monitor's inotify files has."""
    counts = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # It was closed meanwhile.
            if "inotify" in os.readlink(link):
                counts.append((link.parent.parent / "fdinfo" / link.name).read_text().count("wd:"))
    return counts


def test_host_watches_exist_only_while_they_are_needed(one_box):
    watcher = guest(one_box)
    watcher.do("watch('/tmp'); watch('/usr')")
    assert host_watches(watcher.process) == []
    watcher.do("watch('/a')")
    assert host_watches(watcher.process) == [1]
    watcher.do("os.close(notifier)")
    wait_for(lambda: host_watches(watcher.process) == [0], "the watch to go")


def test_a_sandbox_gets_a_quarter_of_the_users_watches(one_box):
    """The limit that the monitor reads is a file that the test mounts, so the host's own stays as it is."""
    one_box.on("full").write("limit", "40")
    one_box.mkdir("shared")
    set_up = 'mount --bind limit /proc/sys/fs/inotify/max_user_watches && exec "$@"'
    words = one_box.command("--mount", "shared:/a:rw", "--", "python3", "-c", PROGRAM)
    words = ["unshare", "-rm", "sh", "-c", set_up, "sh", *words]
    sandbox.started.append(subprocess.Popen(words, **one_box.settings(**PIPES)))
    watcher = Party(sandbox.started[-1], "/a")
    assert (watcher("for n in range(20): write(str(n)); watch(str(n))"), watcher("n")) == ("ENOSPC", 10)
    assert watcher("libc.inotify_rm_watch(notifier, 1), watch('10')") == (0, 11)


def test_tail_follows_a_single_mounted_file(one_box):
    log = one_box.write("log", "first\n")
    tail = one_box.start("--mount", "log:/log", "--", "tail", "-F", "-s", "1000", "/log")
    assert tail.stdout.readline() == "first\n"
    wait_for(lambda: host_watches(tail) == [1], "the watch")
    for line in ("second\n", "third\n"):
        with log.open("a") as file:
            file.write(line)
        assert tail.stdout.readline() == line


@needs_root
def test_a_container_sees_a_config_map_swapped(oci, make_box):  # noqa: F811
    volume = oci.folder / "volume"

    def publish(version):
        """As the kubelet does."""
        (volume / f"..{version}").mkdir(parents=True)
        (volume / f"..{version}/key").write_text(str(version))
        (volume / "..data_tmp").symlink_to(f"..{version}")
        (volume / "..data_tmp").rename(volume / "..data")
        shutil.rmtree(volume / f"..{version - 1}", ignore_errors=True)

    publish(1)
    (volume / "key").symlink_to("..data/key")
    watcher = container(oci, bind(volume, "/v", "ro"))
    for version in (2, 3):
        watcher.do("watch('/v'); watch('key'); open('key').close()")
        publish(version)
        assert watcher(f"events('DELETE ..{version - 1}')") == [
            f"CREATE ..{version}", "CREATE ..data_tmp", "MOVED_FROM ..data_tmp 1", "MOVED_TO ..data 1", "ATTRIB",
            "DELETE_SELF", "IGNORED", f"DELETE ..{version - 1}"]
        assert watcher("open('key').read()") == str(version)


def test_two_mounts_show_one_file_as_one(one_box):
    kept = one_box.write("shared/inner/f", "kept")
    result = one_box.bash("cp /a/inner/f /b/f", "--mount", "shared:/a:rw", "--mount", "shared/inner:/b:rw")
    assert "same file" in result.stderr and kept.read_text() == "kept"


def test_a_new_file_with_an_old_ones_number_gets_nothing_that_the_guest_set(one_box):
    inside, folder = guest(one_box), one_box.folder / "shared"
    inside.do("for n in range(20): write(f'f{n}'); os.chown(f'f{n}', 5, 6); os.chmod(f'f{n}', 0o4755)")
    shown = "{(s.st_uid, s.st_gid, s.st_mode & 0o7000) for s in map(os.stat, os.listdir())}"
    numbers = {path.stat().st_ino for path in folder.iterdir()}
    for path in list(folder.iterdir()):
        path.rename(f"{path}.moved")
    assert inside(shown) == {(5, 6, 0o4000)}
    time.sleep(0.02)  # The host's file times move in ticks.
    for path in list(folder.iterdir()):
        path.unlink()
        path.touch()
    if not numbers & {path.stat().st_ino for path in folder.iterdir()}:
        pytest.skip("this filesystem used no inode number again")
    assert inside(shown) == {(0, 0, 0)}


def test_an_open_does_not_fail_because_the_host_replaces_the_file(one_box):
    inside, outside = guest(one_box), host(one_box)
    outside.do("write('f')")
    outside.send("while not os.path.exists('done'): write('new'); os.rename('new', 'f'); write('g'); os.unlink('g')")
    inside.do("for _ in range(1500): os.close(os.open('f', os.O_RDONLY)); os.close(os.open('g', os.O_CREAT))")
    inside.do("write('done')")
    assert outside.answer() is None


def test_an_open_waits_for_the_host_to_give_up_its_lease(one_box):
    outside, inside = opened(host(one_box)), guest(one_box)
    outside.do("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO]); fcntl.fcntl(fd, F_SETLEASE, F_WRLCK)")
    assert inside("os.open('f', os.O_RDWR | os.O_NONBLOCK)") == "EAGAIN"
    inside.send("write('f')")
    assert not inside.has_answer(0.1)
    outside.do("os.close(fd)")
    assert inside.answer() is None


def test_large_appends_of_two_sandboxes_stay_whole(one_box):
    writers = [opened(guest(one_box), "os.O_WRONLY | os.O_CREAT | os.O_APPEND") for _ in range(2)]
    for writer, letter in zip(writers, "ab"):
        writer.send(f"for size in [200_000, 3_000_000] * 6: os.write(fd, b'{letter}' * size + b'.')")
    assert [writer.answer() for writer in writers] == [None, None]
    records = (one_box.folder / "shared/f").read_bytes().split(b".")[:-1]
    assert sorted((len(record), record.count(record[0])) for record in records) == (
        [(200_000, 200_000)] * 12 + [(3_000_000, 3_000_000)] * 12)


def test_a_mount_shows_the_holes_of_a_file(one_box):
    outside = opened(host(one_box))
    outside.do("os.pwrite(fd, b'x', 1 << 20); os.ftruncate(fd, 4 << 20)")
    inside = opened(guest(one_box, "ro"), "os.O_RDONLY")
    for offset in (-1, 0, 1 << 20, 2 << 20, 4 << 20):
        for whence in ("os.SEEK_DATA", "os.SEEK_HOLE"):
            code = f"os.lseek(fd, {offset}, {whence}), os.read(fd, 1)"
            assert inside(code) == outside(code)
    assert inside("os.fsync(fd), os.sync()") == (None, None)


def test_each_way_to_flush_reaches_the_host(one_box):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    one_box.mkdir("shared")
    words = one_box.command("--mount", "shared:/a:rw", "--", "python3", "-c", PROGRAM)
    trace = ["strace", "-fqq", "--seccomp-bpf", "-e", "signal=none", "-e", "trace=fsync,syncfs", "-o", "calls"]
    sandbox.started.append(subprocess.Popen(trace + words, **one_box.settings(**PIPES)))
    inside = opened(Party(sandbox.started[-1], "/a"))
    inside.do("os.write(fd, b'x'); synced = os.open('f', os.O_WRONLY | os.O_SYNC)")
    ways = {"fsync(": ["os.fsync(fd)", "os.fdatasync(fd)", "os.fsync(os.open('.', 0))", "mmap.mmap(fd, 1).flush()",
                       "os.write(synced, b'x')", "os.write(os.open('f', os.O_WRONLY | os.O_DSYNC), b'x')",
                       "os.sendfile(synced, fd, 0, 1)", "os.pwritev(fd, [b'x'], 0, os.RWF_SYNC)",
                       "os.pwritev(fd, [b'x'], 0, os.RWF_DSYNC)", "libc.sync_file_range(fd, 0, 0, 7)"],
            "syncfs(": ["os.sync()", "libc.syncfs(fd)"]}
    for call, codes in ways.items():
        for count, code in enumerate(codes, 1):
            inside.do(code)
            assert (one_box.folder / "calls").read_text().count(call) == count, code
    inside.process.communicate()


def test_a_task_that_waits_for_a_flush_can_be_killed(one_box):
    """strace holds the host's call back, as a slow disk would."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    one_box.mkdir("shared")
    words = one_box.command("--mount", "shared:/a:rw", "--", "python3", "-c", PROGRAM)
    trace = ["strace", "-fqq", "--seccomp-bpf", "-e", "signal=none", "-e", "trace=syncfs", "-o", "calls",
             "-e", "inject=syncfs:delay_enter=300s"]
    process = subprocess.Popen(trace + words, **one_box.settings(start_new_session=True, **PIPES))
    try:
        inside = Party(process, "/a")
        inside.do("child = os.fork() or os.sync()")
        wait_for(lambda: "syncfs(" in (one_box.folder / "calls").read_text(), "the flush to start")
        assert inside("os.kill(child, signal.SIGKILL), os.waitpid(child, 0)[1]") == (None, signal.SIGKILL)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
