"""The root's lower layer and shared host folders, as a user meets them."""
import os
import stat
import subprocess

import guest_skips
from sandbox import output


def test_the_root_is_one_filesystem_with_the_hosts_folders(box):
    code = """
import os
before = os.stat("/usr/include/stdio.h")
os.link("/usr/include/stdio.h", "/out/linked.h")
os.rename("/usr/include", "/tmp/moved")
with open("/tmp/moved/stdio.h", "a") as header:
    header.write("added")
after = os.stat("/out/linked.h")
print(after.st_ino == before.st_ino, after.st_size - before.st_size, after.st_nlink - before.st_nlink, after.st_uid)
os.mkdir("/usr/include")
print(os.listdir("/usr/include"), os.listdir("/usr").count("include"), "errno.h" in os.listdir("/tmp/moved"))
"""
    assert output(box.python(code)) == "True 5 1 0\n[] 1 True\n"


def test_changes_outlast_a_walk_that_overflows_the_cache(one_box):
    code = """
        chmod 600 /usr/include/errno.h; rm /usr/include/stdio.h; number=$(stat -c %i /usr/include/fcntl.h)
        find /usr/include /usr/share -size +1 2>/dev/null | head -n 20000 >/dev/null
        stat -c %a /usr/include/errno.h; test ! -e /usr/include/stdio.h
        test $number = $(stat -c %i /usr/include/fcntl.h)
    """
    assert output(one_box.bash("set -e;" + code, "--memory", "64M")) == "600\n"


def test_a_mount_shows_what_the_host_changes_meanwhile(one_box):
    one_box.write("shared/replaced", "old")
    removed = one_box.write("shared/removed", "")
    code = "cd /shared; cat *; test -e added; echo; read; ls; cat replaced"
    guest = one_box.start("--mount", "shared:/shared", "--", "bash", "-c", code, stdin=subprocess.PIPE)
    assert guest.stdout.readline() == "old\n"
    removed.unlink()
    one_box.write("shared/added", "")
    one_box.write("new", "new and longer").rename(one_box.folder / "shared/replaced")
    assert guest.communicate("\n", timeout=30)[0] == "added\nreplaced\nnew and longer"


def test_a_writable_mount_keeps_owners_and_setuid_bits_from_the_host(box):
    shared = box.mkdir("shared")
    code = """
        cd /shared; echo text >file; chown 12:34 file; chmod 6755 file; mkdir -m 2750 folder; mkfifo fifo
        stat -c '%a %u:%g' file folder; mknod device c 1 3 2>/dev/null || echo refused
    """
    assert output(box.bash(code, "--mount", "shared:/shared:rw")) == "6755 12:34\n2750 0:0\nrefused\n"
    found = {path.name: (stat.S_IMODE(path.stat().st_mode), path.stat().st_uid) for path in shared.iterdir()}
    assert found == {"file": (0o755, box.uid), "folder": (0o2750, box.uid), "fifo": (0o644, box.uid)}


def test_a_host_file_loses_its_setuid_bit_before_the_guest_can_change_it(box):
    program = box.write("shared/program", "host", 0o6755)
    code = "import mmap; file = open('/shared/program', 'r+b'); mmap.mmap(file.fileno(), 0)[:] = b'mine'"
    output(box.python(code, "--mount", "shared:/shared:rw"))
    assert (program.read_text(), stat.S_IMODE(program.stat().st_mode)) == ("mine", 0o755)


def test_a_program_on_a_noexec_host_folder_is_refused(one_box):
    one_box.on("full").mkdir("shared")
    code = "/shared/true; echo $?"
    set_up = 'mount -t tmpfs -o noexec none shared && cp /bin/true shared && exec "$@"'
    guest = one_box.command("--mount", "shared:/shared", "--", "bash", "-c", code)
    assert output(one_box.host("unshare", "-rm", "sh", "-c", set_up, "sh", *guest)) == "126\n"


def test_links_and_fifos_in_a_mount_stay_inside_the_sandbox(box):
    canary = box.write("canary", "secret")
    shared = box.mkdir("shared")
    (shared / "absolute").symlink_to(canary)
    (shared / "relative").symlink_to("../canary")
    os.mkfifo(shared / "fifo")
    host_end = os.open(box.give(shared / "fifo"), os.O_RDONLY | os.O_NONBLOCK)
    code = "cd /shared; cat absolute relative; echo changed >relative; echo guest >fifo & cat fifo /canary"
    assert output(box.bash(code, "--mount", "shared:/shared:rw")) == "guest\nchanged\n"
    assert (canary.read_text(), os.read(host_end, 16)) == ("secret", b"")
    os.close(host_end)


def test_a_read_only_part_of_a_writable_mount_cannot_be_uncovered(box):
    kept = box.write("shared/a/kept/file", "kept")
    code = """
        mkdir /plain /deep; mount --bind /shared /plain; mount --rbind /shared /deep
        exec 3</deep; umount -l /deep; umount /shared/a/kept /deep/a/kept; mount -o remount,bind,rw /shared/a/kept
        chmod 0 /shared; ls /shared/a; chmod 755 /shared
        mkdir /shared/x /side; mount --bind /shared/x /side; mv /shared/a /shared/x/a; mkdir -p /shared/a/kept
        for top in /shared /plain /deep /side /proc/self/fd/3; do echo changed >$top/a/kept/file; done
        cat /deep/a/kept/file
    """
    result = box.bash(code, "--mount", "shared:/shared:rw", "--mount", "shared/a/kept:/shared/a/kept:ro")
    assert output(result).endswith("kept")
    assert kept.read_text() == "kept"


def test_the_guest_tests_of_files_pass_on_a_writable_mount(one_box, programs):
    one_box.mkdir("shared")
    cases = ["folder_", "open_creates", "path_errors", "path_of", "attribute_times", "inotify_", "trunc", "io_",
             "pipe_fifo_", "unix_path_", "lock_ranges", "lock_changes", "lock_requests", "lock_of_", "lock_wait"]
    options = ["--mount", "shared:/tmp:rw", "--in", programs / "guest-tests"]
    verdicts = output(one_box.run(*options, "--", "./guest-tests", *cases))
    assert "ok folder_" in verdicts and not guest_skips.complaints(verdicts, one_box.platform)


def test_a_host_procfs_inside_a_mount_is_closed(one_box):
    result = one_box.bash("ls -d /host/usr/bin; ls /host/proc/self", "--mount", "/:/host")
    assert (result.stdout, "Permission denied" in result.stderr) == ("/host/usr/bin\n", True)
