"""What every way of copying a tree keeps, and what a problem with one file costs."""
import contextlib
import json
import os
import random
import signal
from pathlib import Path

import pytest
from sandbox import output

MAKE_TREE = """mkdir -p lib/deep; echo code >lib/libx.so.1; ln -s libx.so.1 lib/libx.so; ln -s ../libx.so lib/deep/chain
    ln -s lib/deep shortcut; ln -s absent dangling; seq 30000 >first; ln first lib/second
    truncate -s 3G sparse; echo middle | dd of=sparse bs=1M seek=1000 conv=notrunc status=none; touch -d @1000 lib"""


def check_tree(top):
    links = {name: os.readlink(top / name) for name in ("lib/libx.so", "lib/deep/chain", "shortcut", "dangling")}
    assert list(links.values()) == ["libx.so.1", "../libx.so", "lib/deep", "absent"]
    assert (top / "shortcut/chain").read_text() == "code\n" and (top / "lib").stat().st_mtime == 1000
    assert (top / "first").samefile(top / "lib/second") and (top / "first").read_text().endswith("\n30000\n")
    assert (top / "sparse").stat().st_size == 3 << 30 and (top / "sparse").stat().st_blocks < 1000
    with open(top / "sparse", "rb") as file:
        assert os.pread(file.fileno(), 9, (1000 << 20) - 1) == b"\0middle\n\0"


@contextlib.contextmanager
def lasting(box, *options):
    name = output(box.cli("create", *options)).strip()
    try:
        yield name
    finally:
        box.cli("rm", name)


def failure(result, *named):
    assert result.returncode == 125 and all(name in result.stderr for name in named), result
    assert result.stderr.count("\n") == len(named), result.stderr


@pytest.fixture
def box(one_box):
    return one_box


def test_in_and_out_keep_links_and_holes(box):
    box.mkdir("tree")
    output(box.host("bash", "-c", "cd tree; " + MAKE_TREE))
    for is_first in True, False:
        result = box.bash("mv tree/* /out; ln -s /out/lib/libx.so /out/lib/deep/absolute", "--memory", "32M",
                          "--in", "tree", "--out", "out")
        assert (result.returncode, result.stderr) == (0, "")
        assert os.readlink(box.folder / "out/lib/deep/absolute") == "../../lib/libx.so"
        if is_first:
            check_tree(box.folder / "out")


@pytest.mark.parametrize("place", ["/work", "/workspace", "/shared"])
def test_cp_keeps_links_and_holes_both_ways(box, place):
    box.mkdir("tree"), box.mkdir("shared")
    output(box.host("bash", "-c", "cd tree; " + MAKE_TREE))
    output(box.cli("workspace", "create", "w"))
    with lasting(box, "--memory", "32M", "--workspace", "w:rw", "--mount", "shared:/shared:rw") as name:
        output(box.cli("cp", "tree", f"{name}:{place}"))
        output(box.cli("cp", f"{name}:{place}/tree", "back"))
    check_tree(box.folder / "back")


def test_a_workspace_keeps_links_and_holes(box):
    box.mkdir("tree")
    output(box.host("bash", "-c", "cd tree; ln -s /usr/bin/python3 python; " + MAKE_TREE))
    output(box.cli("workspace", "create", "w"))
    for _ in range(2):
        output(box.cli("workspace", "put", "w", "tree"))
    output(box.cli("workspace", "get", "w", "back"))
    check_tree(box.folder / "back/tree")
    assert os.readlink(box.folder / "back/tree/python") == "/usr/bin/python3"


def test_links_that_lead_out_are_named_and_left_out(box):
    box.write("out/private", "the user's")
    (box.folder / "out/door").symlink_to("..")
    code = """cd /out; mkdir d; ln -s .. d/up; ln -s d/up/.. chain; ln -s ../out/d around; ln -s /outside absolute
        ln -s door/x through; ln -s private disguise; ln -s later/door/x early; ln -s . later"""
    result, report = box.report("--out", "out", "--", "bash", "-c", code)
    left_out = {"chain", "around", "absolute", "through", "disguise", "early"}
    assert result.returncode == 0 and {entry["path"] for entry in report["files_left_out"]} == left_out
    assert all(f"left out/{name} out" in result.stderr for name in left_out)
    assert set(os.listdir(box.folder / "out")) == {"private", "door", "d", "later"}
    assert sorted(report["files_out"]) == ["d/up", "later"]


def test_out_names_each_failure_and_copies_the_rest(box):
    box.mkdir("out/a"), box.mkdir("out/c")
    result, report = box.report("--out", "out", "--", "bash", "-c", "cd /out; for f in a b c d; do echo $f >$f; done")
    failure(result, "out/a: Is a directory", "out/c: Is a directory")
    assert sorted(report["files_out"]) == ["b", "d"] and "1 more failed" in report["error"]
    assert sorted(entry["path"] for entry in report["files_left_out"]) == ["a", "c"]


def test_cp_names_each_failure_and_copies_the_rest(box):
    for name in "abcde":
        box.write(f"tree/{name}", name * (3 << 20 if name == "d" else 1), 0 if name == "b" else 0o644)
    with lasting(box, "--disk", "1M", "--user", "1000") as name:
        output(box.cli("exec", name, "--", "sh", "-c", "mkdir -p tree/a; echo old | tee tree/b tree/d"))
        failure(box.cli("cp", "tree", name + ":"), "tree/a into /work", "tree/b in: Permission", "for tree/d")
        failure(box.cli("cp", "tree/d", name + ":tree"), "no room for d")
        code = "cd tree; ls -A | xargs; cat b c d e; chmod 0 a c"
        assert output(box.cli("exec", name, "--", "sh", "-c", code)) == "a b c d e\nold\ncold\ne"
        box.write("back/c", "kept")
        failure(box.cli("cp", name + ":tree/.", "back"), "/a out: Permission", "/c out: Permission")
    assert {path.name: path.read_text() for path in (box.folder / "back").iterdir()} == \
        {"b": "old\n", "c": "kept", "d": "old\n", "e": "e"}


def test_put_names_each_failure_and_changes_nothing(box):
    output(box.cli("workspace", "create", "w"))
    box.write("old/a", "old"), box.write("old/c/inner", "")
    output(box.cli("workspace", "put", "w", "old/."))
    for name in "abcd":
        box.write(f"new/{name}", "new", 0 if name in "bd" else 0o644)
    failure(box.cli("workspace", "put", "w", "new/a", "new/b", "new/d"), "b in: Permission", "d in: Permission")
    failure(box.cli("workspace", "put", "w", "new/a", "new/c"), "a folder has its name; the workspace is as it was")
    assert output(box.bash("cd /workspace; ls | xargs; cat a", "--workspace", "w")) == "a c\nold"


def test_get_names_a_damaged_file_and_copies_the_rest(box):
    output(box.cli("workspace", "create", "w"))
    output(box.cli("workspace", "put", "w", box.write("a", random.Random(1).randbytes(300_000))))
    output(box.cli("workspace", "put", "w", box.write("z", "fine")))
    with open(box.folder / ".local/share/glovebox/workspaces/w/pack-0", "r+b") as pack:
        os.pwrite(pack.fileno(), b"XXXX", 150_000)
    box.write("got/a", "older")
    failure(box.cli("workspace", "get", "w", "got"), "got/a out: it is damaged")
    assert [(box.folder / "got" / name).read_text() for name in "az"] == ["older", "fine"]


def test_a_copy_may_be_larger_than_memory(box):
    data = random.Random(2).randbytes(1 << 20) * 40
    box.write("shared/big", data)
    with lasting(box, "--memory", "32M", "--mount", "shared:/out/shared", "--out", "out") as name:
        output(box.cli("cp", name + ":/out/shared/big", "got"))
    assert (box.folder / "got").read_bytes() == data == (box.folder / "out/shared/big").read_bytes()


def test_a_copy_never_fills_the_hosts_disk(box):
    script = """mount -t tmpfs -o size=40m none small || exit 77
        "$0" run --memory 32M --mount shared:/out/shared --out small -- true; echo $?; ls -A small/shared"""
    box.mkdir("small")
    box.write("shared/big", b"x" * (38 << 20))
    result = box.host("unshare", "--map-current-user", "--keep-caps", "--mount", "bash", "-c", script, box.program)
    if result.returncode == 77 or "unshare:" in result.stderr:
        pytest.skip("this host lets a user mount no small filesystem")
    assert result.stdout == "125\n" and "nearly fill the disk" in result.stderr, result.stderr


def test_a_file_whose_size_lies_is_read_to_its_end(box):
    version = Path("/proc/version").read_text()
    assert output(box.run("--in", "/proc/version", "--", "cat", "version")) == version
    output(box.cli("workspace", "create", "w"))
    output(box.cli("workspace", "put", "w", "/proc/version"))
    with lasting(box, "--workspace", "w") as name:
        output(box.cli("cp", "/proc/version", name + ":"))
        assert output(box.cli("exec", name, "--", "cat", "version", "/workspace/version")) == 2 * version
        output(box.cli("cp", name + ":/proc/version", "guests"))
        assert (box.folder / "guests").read_text() == output(box.cli("exec", name, "--", "cat", "/proc/version"))


@pytest.mark.parametrize("place", ["/work", "/shared"])
def test_a_killed_cp_leaves_the_guests_file(box, place):
    box.write("file", b"new" * 300_000), box.mkdir("shared")
    with lasting(box, "--mount", "shared:/shared:rw", "-w", place) as name:
        output(box.cli("exec", name, "--", "sh", "-c", "echo old >file"))
        killed = box.host("strace", "-o", "/dev/null", "-e", "trace=sendto", "-e", "inject=sendto:signal=KILL:when=8",
                          box.program, "cp", "file", name + ":")
        code = "while ls -A | grep -q glovebox; do sleep .01; done; cat file"
        assert killed.returncode < 0 and output(box.cli("exec", name, "--", "sh", "-c", code)) == "old\n"


def test_what_cp_put_in_a_workspace_outlasts_a_kill(box):
    output(box.cli("workspace", "create", "w"))
    box.write("tree/sub/file", "work" * 50_000)
    with lasting(box, "--workspace", "w:/work/tree/sub:rw") as name:
        output(box.cli("cp", "tree", name + ":"))
        os.kill(json.loads(output(box.cli("ls", "--json")))[0]["keeper_pid"], signal.SIGKILL)
    output(box.cli("workspace", "get", "w", "got"))
    assert (box.folder / "got/file").read_text() == "work" * 50_000
