"""Workspaces: the commands, the filesystem in the guest, and what happens to the store when things go wrong."""
import os
import random
import shutil
import signal
from pathlib import Path

import pytest
from sandbox import ROOT, output

RW = ("--workspace", "w:rw", "-w", "/workspace")
SPARE = 768 << 10  # what a workspace keeps allocated, so that files can be removed on a full disk
RO = ("--workspace", "w", "-w", "/workspace")


def store(box, name="w"):
    return box.folder / ".local/share/glovebox/workspaces" / name


def create(box, name="w"):
    output(box.cli("workspace", "create", name))
    return box


@pytest.fixture
def box(one_box):
    """A box that has the empty workspace w."""
    return create(one_box)


def refusal(result):
    assert result.returncode == 125 and result.stderr.count("\n") == 1, result
    return result.stderr


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def contents(box, name="w"):
    output(box.cli("workspace", "get", name, "got"))
    files = tree(box.folder / "got")
    shutil.rmtree(box.folder / "got")
    return files


def bytes_on_disk(box):
    return sum(path.stat().st_blocks * 512 for path in store(box).iterdir()) - SPARE


def start(box, code, *options, **given):
    """Starts bash, and waits for its first line."""
    process = box.start(*options, "--", "bash", "-c", code, **given)
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def test_put_and_get_keep_files_as_they_are(box):
    data = random.Random(1).randbytes(200_000)
    box.write("my data/é b.bin", data)
    os.utime(box.write("my data/sub/run", "#!/bin/sh\necho ran\n", 0o755), ns=(0, 1234567890123456789))
    os.link(box.folder / "my data/é b.bin", box.folder / "my data/again")
    (box.folder / "my data/link").symlink_to("sub/run")
    os.truncate(box.write("my data/sparse", "x"), 1 << 36)
    output(box.cli("workspace", "put", "w", "my data/"))
    assert output(box.bash("'my data/link'", *RO)) == "ran\n"
    output(box.cli("workspace", "get", "w", "a/b"))
    got = box.folder / "a/b/my data"
    assert (got / "é b.bin").read_bytes() == data and (got / "again").samefile(got / "é b.bin")
    assert os.readlink(got / "link") == "sub/run"
    assert ((got / "sub/run").stat().st_mtime_ns, os.access(got / "sub/run", os.X_OK)) == (1234567890123456789, True)
    assert (got / "sparse").stat().st_size == 1 << 36 and (got / "sparse").stat().st_blocks < 100


def test_put_merges_folders_and_a_failed_one_changes_nothing(box):
    box.write("one/a", "1")
    box.write("one/b", "1")
    box.write("two/b", "2")
    output(box.cli("workspace", "put", "w", "one/.", "two/."))
    assert "cannot put absent: No such file" in refusal(box.cli("workspace", "put", "w", "one", "absent"))
    assert contents(box) == {"a": b"1", "b": b"2"}


def test_get_follows_no_link_and_sets_no_setuid_bit(box):
    canary = box.write("outside/canary", "intact")
    box.mkdir("got")
    (box.folder / "got/file").symlink_to(canary)
    (box.folder / "got/sub").symlink_to(canary.parent)
    output(box.bash("echo x >file; chmod 4755 file; mkdir sub; echo x >sub/canary", *RW))
    assert "got/sub: Not a directory" in refusal(box.cli("workspace", "get", "w", "got"))
    assert canary.read_text() == "intact" and not (box.folder / "got/file").lstat().st_mode & 0o6000


def test_ls_and_rm(box):
    create(box, "café 2")
    assert [line.split("\t")[0] for line in output(box.cli("workspace", "ls")).splitlines()] == ["café 2", "w"]
    output(box.cli("workspace", "rm", "café 2", "w"))
    assert output(box.cli("workspace", "ls")) == "" and not list(store(box).parent.iterdir())


@pytest.mark.parametrize("words, message", [
    ("workspace create w", "exists already"),
    ("workspace create ../up", "cannot name a workspace"),
    ("workspace rm absent", "no workspace 'absent'"),
    ("workspace get w", "write: glovebox workspace get NAME DIR"),
    ("workspace list", "unknown command 'workspace list'"),
    ("run --workspace absent -- true", "no workspace 'absent'"),
    ("run --workspace w:write -- true", "write NAME[:ro|rw]"),
    ("run --workspace w --workspace w -- true", "two workspaces would be at /workspace"),
    ("run --workspace w --mount .:/workspace/in -- true", "would hide the --mount at /workspace/in"),
])
def test_a_mistake_gets_one_line(box, words, message):
    assert message in refusal(box.cli(*words.split()))


def test_it_is_read_only_unless_rw(box):
    before = tree(store(box))
    assert "Read-only file system" in box.bash("mount -o remount,rw /workspace; touch x", *RO).stderr
    assert tree(store(box)) == before


def test_several_at_chosen_paths_under_any_user(box):
    create(box, "inner")
    both = ("--workspace", "inner:/data/in:rw", "--workspace", "w:/data:rw")
    output(box.bash("echo 1 >/data/a; echo 2 >/data/in/b", "--user", "1234", *both))
    assert output(box.bash("stat -c %u /data/a", *both)) == "0\n"
    assert (contents(box), contents(box, "inner")) == ({"a": b"1\n"}, {"b": b"2\n"})


def test_nothing_readable_reaches_the_disk(box):
    output(box.bash("mkdir canary-dir; yes canary-text | head -c 300k >canary-dir/canary; ln -s canary l", *RW))
    assert not any("canary" in name or b"canary" in data for name, data in tree(box.folder).items())
    assert (box.folder / ".config/glovebox/keys/key").stat().st_mode & 0o777 == 0o600


def test_random_operations_agree_with_the_in_memory_filesystem(platform_box):
    box = create(platform_box)
    script = box.write("operations.py", (Path(__file__).parent / "workspace_operations.py").read_text())
    expected = output(box.run("--memory", "64M", *RW, script, "change"))
    assert output(box.run(*RO, script, "describe")) == expected


def test_git_sqlite_and_programs_work_across_runs(box):
    sql = "python3 -c 'import sqlite3, sys; db = sqlite3.connect(\"db\"); db.executescript(sys.argv[1]); " \
          "print(*db.execute(\"select count(*) from t\").fetchone(), *db.execute(\"pragma quick_check\").fetchone())'"
    first = f"""set -e; git init -q; cp /bin/echo program; git add .; git -c user.name=a -c user.email=a@b commit -qm x
        git gc -q; {sql} 'pragma journal_mode=wal; create table t(x); insert into t values (randomblob(300000))'"""
    assert output(box.bash(first, *RW)) == "1 ok\n"
    second = f"""set -e; git fsck; git status -s; ./program ran
        {sql} 'pragma mmap_size=9999999; insert into t select * from t'"""
    assert output(box.bash(second, *RW)) == "?? db\nran\n2 ok\n"


def test_a_file_larger_than_memory_is_written_read_and_mapped(box):
    code = """if 1:
        import mmap, os, zlib
        block = os.urandom(1 << 20)
        with open("big", "w+b") as file:
            for _ in range(48):
                file.write(block)
            file.flush()
            with mmap.mmap(file.fileno(), 0) as view:
                for at in range(0, len(view), 4096):
                    view[at] = at >> 12 & 255
        expected = bytearray(block)
        expected[::4096] = range(256)
        with open("big", "rb") as file:
            print(all(file.read(1 << 20) == expected for _ in range(48)))
            view = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
            print(all(view[at:at + (1 << 20)] == expected for at in range(0, len(view), 1 << 20)))"""
    assert output(box.python(code, "--memory", "32M", *RW)) == "True\nTrue\n"
    assert 48 << 20 <= bytes_on_disk(box) < 50 << 20
    output(box.bash("rm big", *RW))
    assert bytes_on_disk(box) < 64 << 10


def test_a_mapping_gives_way_to_other_memory_and_its_writes_outlast_a_kill(box):
    code = """if 1:
        import mmap, os
        file = open("big", "w+b")
        file.truncate(40 << 20)
        view = mmap.mmap(file.fileno(), 0)
        view[::4096] = b"x" * 10240
        other = b"y" * (40 << 20)
        view[1] = 33
        os.kill(os.getpid(), 9)"""
    result = box.python(code, "--memory", "64M", *RW)
    assert (result.returncode, result.stderr) == (137, "")
    assert output(box.bash("tr -d '\\0' <big", *RO)) == "x!" + "x" * 10239


@pytest.mark.parametrize("ending, status", [("failure", 3), ("interrupt", 130)])
def test_changes_are_kept_however_the_guest_ends(box, ending, status):
    code = "exec 3>open; echo kept >&3; echo ready; " + ("exit 3" if ending == "failure" else "exec sleep 60")
    process = start(box, code, *RW)
    if ending == "interrupt":
        process.send_signal(signal.SIGINT)
    assert process.wait(30) == status
    assert contents(box) == {"open": b"kept\n"}


def test_changes_are_kept_after_a_timeout(box):
    for seconds in (0.5, 4, 30):  # A busy host may need longer to get that far.
        result = box.bash("exec 3>open; echo kept >&3; echo ready; exec sleep 60", *RW, "--timeout", seconds)
        if result.stdout:
            break
    assert result.returncode == 124 and contents(box) == {"open": b"kept\n"}


def test_a_sandbox_that_stays_up_commits_when_it_is_removed(box):
    output(box.cli("secret", "set", "TOKEN", input="kept"))
    sandbox = output(box.cli("create", *RW, "--secret", "TOKEN", "--timeout", "60")).strip()
    try:
        output(box.cli("exec", sandbox, "--", "bash", "-c", "echo $TOKEN >file"))
    finally:
        output(box.cli("rm", sandbox))
    assert contents(box) == {"file": b"kept\n"}


def test_a_second_writer_is_told_who_holds_it(box):
    holder = start(box, "echo ready; sleep 60", *RW)
    assert f"held for writing by process {holder.pid} (glovebox)" in refusal(box.bash("true", *RW))
    assert "held for writing" in refusal(box.cli("workspace", "rm", "w"))
    assert output(box.bash("ls", *RO)) == ""
    holder.kill()
    holder.wait()
    assert output(box.bash("ls", *RW)) == ""


def test_a_reader_keeps_its_state_beside_a_writer(box):
    output(box.bash("yes old | head -c 2M >file", *RW))
    read, write = os.pipe()
    reader = start(box, "echo ready; read; uniq file", *RO, stdin=read)
    output(box.bash("echo new >file", *RW))
    output(box.bash("echo newer >file", *RW))
    assert "is being read" in refusal(box.cli("workspace", "rm", "w"))
    os.close(write)
    os.close(read)
    assert reader.communicate(timeout=30) == ("old\n", "")
    output(box.bash("true", *RW))
    assert bytes_on_disk(box) < 64 << 10


def test_the_key_may_come_from_a_file_and_a_wrong_one_is_named(box):
    other = {"GLOVEBOX_KEY_FILE": str(box.write("other key", "\ufeff" + "ab" * 32 + "\r\n"))}
    assert "encrypted with another key than" in refusal(box.bash("true", *RW, env=other))
    other["GLOVEBOX_HOME"] = str(box.folder / "other home")
    output(box.cli("workspace", "create", "v", env=other))
    output(box.run("--workspace", "v", "--", "true", env=other))
    box.write("other key", "password")
    assert "is not a key" in refusal(box.run("--workspace", "v", "--", "true", env=other))
    key = box.folder / ".config/glovebox/keys/key"
    key.chmod(0o644)
    assert "chmod 600" in refusal(box.bash("true", *RO))
    key.unlink()
    assert "put it back" in refusal(box.bash("true", *RO)) and not key.exists()


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1:]


@pytest.mark.parametrize("name, tamper, message", [
    ("root", lambda data: flip(data, 0), "is damaged"),
    ("root", lambda data: flip(data, 15), "is damaged"),
    ("root", lambda data: flip(data, len(data) - 20), "is damaged"),
    ("root", lambda data: b"", "is damaged"),
    ("root", lambda data: data[:8] + b"\3" + data[9:], "has format 3"),
    ("root", lambda data: data[:8] + b"\1" + data[9:], "is damaged"),
    ("pack-0", lambda data: flip(data, 9000), "is damaged"),
    ("pack-0", lambda data: data[:8192] + data[12288:16384] + data[8192:12288] + data[16384:], "is damaged"),
    ("pack-0", lambda data: data[:16383], "is damaged"),
])
def test_tampering_is_noticed(box, name, tamper, message):
    files = {"a": b"a" * 4096, "b": b"b" * 4096}
    output(box.cli("workspace", "put", "w", *(box.write(*file) for file in files.items())))
    path = store(box) / name
    sound = path.read_bytes()
    path.write_bytes(tamper(sound))
    result = box.cli("workspace", "get", "w", "spoilt")
    assert result.returncode == 125 and message in result.stderr
    result = box.bash("cat a b >/dev/null", *RO)
    assert result.returncode == 125 and message in result.stderr
    path.write_bytes(sound)
    assert contents(box) == files


def test_a_killed_commit_leaves_the_old_or_the_new_state(box):
    """Kills `put` on entering a seeded one of the calls by which it changes the store, most often near its end."""
    versions = []
    for version in "01":
        for number in range(12):
            data = random.Random(f"{version}{number}").randbytes(number * 9000)
            box.write(f"{version}/d{number % 3}/{number}", data)
        versions.append(tree(box.folder / version))
    calls = "openat,write,fsync,fdatasync,renameat,fallocate,ftruncate,unlinkat,exit_group"

    def put(version, *options):
        return box.host("strace", "-qq", *options, box.program, "workspace", "put", "w", f"{version}/.")

    put(1)
    chance, state, outcomes = random.Random(9), 1, []
    wanted = int(os.environ.get("GLOVEBOX_KILLS", 20))
    for number in range(2 * wanted):
        if len(outcomes) == wanted:
            break
        output(put(state))
        made = [line.split("(")[0] for line in put(state, "-e", f"trace={calls}").stderr.splitlines()]
        last_rename = len(made) - made[::-1].index("renameat")
        at = chance.randrange(*[(0, last_rename), (last_rename - 7, last_rename), (last_rename, len(made))][number % 3])
        kill = f"inject={made[at]}:signal=KILL:when={made[:at + 1].count(made[at])}"
        status = put(1 - state, "-e", f"trace={calls}", "-e", kill).returncode
        found = versions.index(contents(box))
        if status == -signal.SIGKILL:
            outcomes.append(found == state)
        else:  # The call did not come, as when only the rehearsal began a new pack.
            assert (status, found) == (0, 1 - state)
        state = found
    assert len(outcomes) == wanted and set(outcomes) == {True, False}
    output(put(state))
    assert bytes_on_disk(box) < 1 << 20


def test_a_commit_syncs_before_and_after_its_switch(box):
    box.write("file", "x" * 5000)
    calls = ("strace", "-qq", "-y", "-e", "trace=fsync,fdatasync,renameat,fallocate")
    lines = box.host(*calls, box.program, "workspace", "put", "w", "file").stderr.splitlines()[-6:]
    expected = [("fdatasync", "pack-0"), ("fsync", ".draft"), ("renameat", '"root"'), ("fsync", "/w>"),
                ("fallocate", "PUNCH_HOLE")]
    assert all(line.startswith(call) and name in line for line, (call, name) in zip(lines, expected)), lines


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_still_opens(one_box, version):
    box = one_box
    files = {**tree(ROOT / "tests/fixtures/home-1"), **tree(ROOT / f"tests/fixtures/home-{version}")}
    for name, data in files.items():
        box.write(f"home/{name}", data, 0o600)
    env = {"GLOVEBOX_HOME": str(box.folder / "home")}
    code = """cd /workspace; cat link; stat -c '%a %h %Y' folder/note; wc -l <long; stat -c %s sparse; tail -c 3 sparse
        ls many | wc -l; echo "$SAMPLE"; echo more >>long"""
    result = box.bash(code, "--workspace", "sample:rw", "--secret", "SAMPLE", env=env)
    assert output(result) == "hello\n640 2 1000000000\n1000\n1000003\nend70\nopen sesame\n"
    code = "import os; print(open('long').read()[-5:], [os.getxattr('long', name) for name in os.listxattr('long')])"
    expected = f"more\n {[b'blue'] if version > 1 else []}\n"
    assert output(box.python(code, "--workspace", "sample", "-w", "/workspace", env=env)) == expected


def test_a_chunk_that_was_read_ahead_is_never_stale(box):
    chunk = 65536
    box.write("file", b"".join(bytes([number + 1]) * chunk for number in range(16)))
    output(box.cli("workspace", "put", "w", "file"))
    code = f"""if 1:
        import ctypes, os
        fd = os.open("file", os.O_RDWR)
        def first_bytes(*numbers):
            print(*(os.pread(fd, 1, number * {chunk})[0] for number in numbers))
        first_bytes(0, 1, 2)
        ctypes.CDLL(None).fallocate(fd, 3, ctypes.c_long(3 * {chunk}), ctypes.c_long({chunk}))
        first_bytes(3, 4, 5, 8, 9, 10)
        os.ftruncate(fd, 11 * {chunk} + 1)
        os.ftruncate(fd, 16 * {chunk})
        first_bytes(11, 12, 6, 7)
        print(os.pread(fd, 2, 11 * {chunk}).hex())"""
    assert output(box.python(code, *RW)) == "1 2 3\n0 5 6 9 10 11\n12 0 7 8\n0c00\n"


def test_a_killed_get_leaves_no_part_of_a_file(box):
    box.write("file", b"new" * 100_000)
    output(box.cli("workspace", "put", "w", "file"))
    box.write("got/file", "old")
    killed = box.host("strace", "-o", "/dev/null", "-e", "trace=write", "-e", "inject=write:signal=KILL:when=2",
                      box.program, "workspace", "get", "w", "got")
    assert killed.returncode == -signal.SIGKILL
    assert tree(box.folder / "got") == {"file": b"old"}


def test_rm_goes_on_past_a_missing_name(box):
    assert "'absent'" in refusal(box.cli("workspace", "rm", "absent", "w"))
    assert output(box.cli("workspace", "ls")) == ""
