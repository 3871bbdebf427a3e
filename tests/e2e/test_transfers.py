"""--in, --out and --mount."""
import os
import stat

import pytest
from sandbox import output


def test_in_gives_a_private_copy(box):
    box.write("données d'été/sub/a.txt", "one\n")
    box.write("données d'été/run", "#!/bin/sh\necho ran\n", 0o755)
    box.give(box.write("big", bytes(range(256)) * 4000))
    (box.folder / "données d'été/link").symlink_to("sub/a.txt")
    os.utime(box.folder / "big", (0, 1234567890))
    code = 'stat -c "%s %Y" big; cd don*; ./run; readlink link; cat link; echo two > sub/a.txt; mv sub /tmp; rm ../big'
    result = box.bash(code, "--in", "données d'été/", "--in", "big")
    assert output(result) == "1024000 1234567890\nran\nsub/a.txt\none\n"
    assert (box.folder / "données d'été/sub/a.txt").read_text() == "one\n" and (box.folder / "big").exists()


def test_in_does_not_follow_links_inside_a_folder(one_box):
    one_box.mkdir("data").joinpath("link").symlink_to(one_box.write("canary", "secret"))
    os.mkfifo(one_box.folder / "data/fifo")
    result = one_box.bash("ls data; cat data/link", "--in", "data")
    assert (result.returncode, result.stdout) == (1, "link\n") and "left data/fifo out" in result.stderr


def test_in_names_a_clash_an_unreadable_file_and_a_lack_of_room(one_box):
    one_box.write("a/x", "")
    one_box.write("b/x", "", 0)
    one_box.write("big", bytes(3 << 20))
    for options, named in [(["--in", "a/x", "--in", "b/x"], "would be /work/x too"),
                           (["--in", "b"], "b/x in: Permission denied"),
                           (["--disk", "1M", "--in", "big"], "no room for big")]:
        result = one_box.run(*options, "--", "true")
        assert result.returncode == 125 and named in result.stderr and result.stderr.count("\n") == 1


def test_in_takes_the_working_folder_and_the_script_itself(one_box):
    one_box.write("job.sh", "echo *\r\n")
    assert set(output(one_box.run("--in", ".", "--in", "job.sh", "job.sh")).split()) == {"job.sh", one_box.folder.name}


def test_out_leaves_out_special_files_and_bits(box):
    code = """cd /out; mkdir -p a/b empty; seq 100000 > a/b/n; echo x > 'sp ace'; chmod 6755 'sp ace'; chmod 0 a
              ln -s /etc/passwd link; mkfifo fifo; touch $'bad\\xff\\n'; exit 3"""
    result, report = box.report("--out", "new/out", "--", "bash", "-c", code)
    out = box.folder / "new/out"
    assert result.returncode == 3 and "left new/out/link out" in result.stderr
    assert sorted(os.listdir(bytes(out))) == [b"a", b"bad\xff\n", b"empty", b"sp ace"]
    assert sorted(report["files_out"]) == ["a/b/n", r"bad\xff\x0a", "sp ace"]
    assert sorted(entry["path"] for entry in report["files_left_out"]) == ["fifo", "link"]
    assert (out / "a/b/n").read_text().split()[-1] == "100000"
    status = (out / "sp ace").stat()
    assert (status.st_mode & (stat.S_ISUID | stat.S_ISGID | stat.S_IXUSR), status.st_uid) == (stat.S_IXUSR, box.uid)


def test_out_takes_many_files_and_keeps_what_was_there(one_box):
    one_box.write("out/old", "kept")
    one_box.write("out/1", "replaced")
    output(one_box.bash("cd /out; for i in {1..1500}; do echo $i > $i; done", "--out", "out"))
    files = {path.name: path.read_text() for path in (one_box.folder / "out").iterdir()}
    assert files == {"old": "kept", **{str(i): f"{i}\n" for i in range(1, 1501)}}


def test_out_survives_the_loss_of_the_guests_folder(one_box):
    assert output(one_box.bash("rmdir /out", "--out", "out")) == ""
    assert "cannot copy /out out" in one_box.bash("rmdir /out; touch /out", "--out", "out").stderr


def test_a_mount_is_read_only_unless_asked(box):
    box.write("a:b/file", "host\n")
    result = box.bash("cat /data/file; echo guest > /data/file", "--mount", "a:b:/data")
    assert result.stdout == "host\n" and "Read-only file system" in result.stderr
    code = "cd /data; mkdir d; echo guest >> file; mv file d; chmod 4755 d/file; ln -s d/file link; sync d/file"
    output(box.bash(code, "--mount", "a:b:/data:rw"))
    assert (box.folder / "a:b/link").read_text() == "host\nguest\n"
    assert not (box.folder / "a:b/link").stat().st_mode & stat.S_ISUID


def test_a_writable_mount_takes_fifos_and_sockets_but_no_devices(one_box):
    code = """mkfifo fifo; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
              mknod null c 1 3; stat -c %F *"""
    one_box.mkdir("shared")
    assert output(one_box.bash(code, "--mount", "shared:/work:rw")) == "fifo\nsocket\n"


def test_single_files_and_nested_folders_can_be_mounted(box):
    box.write("settings", "a\n")
    box.write("notes", "")
    box.mkdir("outer/inner")
    box.write("other/x", "x\n")
    mounts = ["other:/o/inner", "outer:/o", "settings:/etc/app/conf:ro", "notes:/work/notes:rw"]
    code = "cat /etc/app/conf /o/inner/x > notes; ls /etc/app"
    assert output(box.bash(code, *(f"--mount={mount}" for mount in mounts))) == "conf\n"
    assert (box.folder / "notes").read_text() == "a\nx\n"


def test_root_can_share_another_users_private_folder(make_box):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    theirs = make_box("trap", "user")
    theirs.write("file", "private\n", 0o600)
    theirs.folder.chmod(0o700)
    result = make_box("trap", "root").bash("cat /d/file; touch /d/new", f"--mount={theirs.folder}:/d:rw")
    assert output(result) == "private\n"
