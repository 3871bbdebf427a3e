"""`glovebox image`, --image and --save-image, on tiny images that the tests build."""
import bz2
import fcntl
import gzip
import hashlib
import json
import lzma
import os
import pty
import random
import re
import resource
import select
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

import hosts
import pytest
from archives import (LINKS_TO_USR, MTIME, TOOLCHAIN, configuration, contents, docker_save, entry, folder, hard_link,
                      import_tar, inspect, litter, oci_layout, store, symlink, tar, tar_of_files, write_files)
from sandbox import ROOT, output, started

NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
NOISE = random.Random(1).randbytes(300_000)
ALL_KINDS = [
    folder("data"), folder("data/private", mode=0o2750, uid=7, gid=65534),
    entry("data/private/setuid", "text", mode=0o4711, uid=100000, gid=8, mtime=MTIME + 0.25),
    entry("data/capable", "x", pax_headers={"SCHILY.xattr.security.capability": NET_RAW.decode(),
                                            "SCHILY.xattr.user.note": "hello"}),
    entry("data/empty"), entry("data/cafe\u0301 au lait", "accent"), entry("data/\udcff", "not UTF-8"),
    hard_link("data/twin", "data/private/setuid"), symlink("data/link", "../nowhere"),
    entry("data/null", kind=tarfile.CHRTYPE, devmajor=1, devminor=3), entry("data/fifo", kind=tarfile.FIFOTYPE),
]
ACCOUNTS = [entry("var/passwd", "root:x:0:0::/root:/bin/sh\napp:x:500:501::/srv/app:/bin/sh\n"),
            symlink("etc/passwd", "/../var/passwd"), entry("etc/group", "app:x:501:\nstaff:x:77:\n")]


def refusal(result):
    assert result.returncode == 125 and re.fullmatch(r"glovebox: .*\n", result.stderr), result
    return result.stderr


def names(box):
    return [line.split()[0] for line in output(box.cli("image", "ls")).splitlines()[1:]]


def check_all_kinds(found):
    assert found["private"] == {"mode": "drwxr-s---", "owner": [7, 65534], "mtime": MTIME * 10**9, "links": 2,
                                "device": 0, "first name": "/data/private", "xattrs": {}}
    assert found["twin"] == found["private/setuid"] == {
        "mode": "-rws--x--x", "owner": [100000, 8], "mtime": MTIME * 10**9 + 250_000_000, "links": 2, "device": 0,
        "first name": "/data/private/setuid", "xattrs": {}, "holds": "text"}
    assert found["capable"]["xattrs"] == {"security.capability": NET_RAW.hex(), "user.note": b"hello".hex()}
    assert (found["null"]["mode"], found["null"]["device"]) == ("crw-r--r--", os.makedev(1, 3))
    assert found["fifo"]["mode"] == "prw-r--r--"
    assert [found[name]["holds"] for name in ("empty", "cafe\u0301 au lait", "\udcff", "link")] == [
        "", "accent", "not UTF-8", "../nowhere"]
    assert len(found) == 10


def own_shell():
    """The host's sh and its libraries, as entries."""
    paths = ["/bin/sh", *re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True))]
    return [entry(path, Path(path).read_bytes(), mode=0o755) for path in paths]


def test_every_kind_of_file_and_attribute_survives_import_and_save(box):
    import_tar(box, "tiny", *ALL_KINDS)
    check_all_kinds(inspect(box, "tiny", "--save-image", "saved"))
    output(box.cli("image", "rm", "tiny"))
    check_all_kinds(inspect(box, "saved"))


def test_the_first_format_still_opens(one_box):
    one_box.mkdir(store(one_box)).chmod(0o700)
    shutil.copytree(ROOT / "tests/fixtures/image-1", store(one_box) / ".version-first")
    os.symlink(".version-first", store(one_box) / "old")
    check_all_kinds(inspect(one_box, "old"))
    assert output(one_box.bash("echo $PWD $GREETING", "--image", "old", *TOOLCHAIN)) == "/data hello\n"


@pytest.mark.parametrize("host", ["full", "no-namespaces"])
def test_programs_run_from_an_image_and_from_a_folder(platform_box, host):
    hosts.require(host)
    box, given = platform_box, {"preexec_fn": hosts.installer(hosts.HOSTS[host])}
    output(box.cli("image", "import", "shell", box.write("shell.tar", tar(*own_shell()))))
    output(box.host("tar", "-C", box.mkdir("tree"), "-xf", "shell.tar"))
    for image in ("shell", "tree"):
        code = "test -O /bin/sh && test ! -e /usr/bin/env && echo kept >/bin/note"
        output(box.run("--image", image, "--save-image", "saved", "--", "sh", "-c", code, **given))
        assert output(box.run("--image", "saved", "--", "sh", "-c", "read x </bin/note; echo $x", **given)) == "kept\n"
    assert not (box.folder / "tree/bin/note").exists()


@pytest.mark.parametrize("compress", [
    lambda data: gzip.compress(data[:1000]) + gzip.compress(data[1000:]), lzma.compress, bz2.compress,
    lambda data: subprocess.check_output(["zstd", "-c"], input=data)], ids=["gzip", "xz", "bzip2", "zstd"])
def test_compressed_tars_are_read_from_a_pipe_and_checked(one_box, compress):
    packed = compress(tar(*LINKS_TO_USR, entry("data/noise", NOISE)))
    output(one_box.cli("image", "import", "tiny", "-", input=packed, text=False))
    flipped = bytearray(packed)
    flipped[len(packed) // 2] ^= 4
    for damaged in (flipped, packed[:len(packed) // 2]):
        assert "damaged" in refusal(one_box.cli("image", "import", "tiny", one_box.write("bad", bytes(damaged))))
    assert contents(one_box, "tiny") == {"noise": hashlib.sha256(NOISE).hexdigest()}


def test_a_folder_is_imported_as_roots_without_following_its_links(one_box):
    one_box.write("canary", "secret")
    os.link(one_box.write("tree/data/a", "text", 0o640), one_box.folder / "tree/data/b")
    os.symlink(one_box.folder / "canary", one_box.folder / "tree/data/out")
    with open(one_box.write("tree/data/sparse", ""), "r+b") as sparse:
        sparse.seek(1 << 20)
        sparse.write(b"middle")
        sparse.truncate(3 << 20)
    for member, _ in LINKS_TO_USR:
        os.symlink(member.linkname, one_box.folder / "tree" / member.name)
    output(one_box.cli("image", "import", "tiny", "tree"))
    found = inspect(one_box, "tiny")
    assert found["a"] == found["b"] and (found["a"]["owner"], found["a"]["mode"]) == ([0, 0], "-rw-r-----")
    assert found["out"]["holds"] == str(one_box.folder / "canary")
    assert found["sparse"]["holds"] == hashlib.sha256(Path(sparse.name).read_bytes()).hexdigest()
    one_box.write("tree/data/closed", "text", 0)
    assert "closed" in refusal(one_box.cli("image", "import", "tiny", "tree"))


LAYERS = [
    tar(*LINKS_TO_USR, *ACCOUNTS, entry("data/gone", "1"), entry("data/kept", "1"), entry("data/replaced", "1"),
        entry("data/opaque/old", "1"), entry("data/opaque/deep/old", "1"), entry("data/was-folder/old", "1"),
        symlink("data/through", "/data/opaque")),
    tar(entry("data/.wh.gone"), entry("data/replaced", "2"), entry("data/opaque/deep/before", "2"),
        entry("data/opaque/.wh..wh..opq"), entry("data/through/after", "2"), entry("data/was-folder", "2"),
        entry("data/own", "2"), entry("data/.wh.own"), hard_link("data/twin", "data/kept")),
]
SETTINGS = {"Env": ["GREETING=a=b c", "OTHER=image"], "User": "app", "WorkingDir": "/srv/app"}
SOURCES = {
    "oci-folder": lambda box: write_files(box, "layout", oci_layout(LAYERS, SETTINGS)),
    "oci-tar": lambda box: box.write("layout.tar", tar_of_files(oci_layout(LAYERS, SETTINGS))),
    "docker-save": lambda box: box.write("saved.tgz", gzip.compress(tar_of_files(docker_save(LAYERS, SETTINGS)))),
}


@pytest.mark.parametrize("source", SOURCES)
def test_layers_stack_with_whiteouts(one_box, source):
    output(one_box.cli("image", "import", "example.org/tiny:1", SOURCES[source](one_box)))
    assert contents(one_box, "example.org/tiny:1") == {
        "kept": "1", "twin": "1", "replaced": "2", "opaque": None, "opaque/deep": None, "opaque/deep/before": "2",
        "opaque/after": "2", "through": "/data/opaque", "was-folder": "2", "own": "2"}
    assert len(os.listdir(store(one_box) / "example.org%tiny:1")) == 9, "an index, and only the files still in use"


def test_the_images_settings_apply_unless_options_differ(one_box):
    output(one_box.cli("image", "import", "tiny:latest", SOURCES["oci-folder"](one_box)))

    def show(image, *options):
        return one_box.bash("echo $(id -u):$(id -g) $PWD $HOME $GREETING $OTHER", "--image", image, *TOOLCHAIN,
                            *options)

    own = "500:501 /srv/app /srv/app a=b c image\n"
    assert output(show("tiny")) == own
    assert output(show("tiny", "-u", "root:staff", "-w", "/work", "-e", "OTHER=mine", "--save-image", "saved")) == (
        "0:77 /work /root a=b c mine\n")
    assert output(show("saved")) == own
    assert output(show("tiny", "-u", "1234")).startswith("1234:1234 /srv/app /work ")
    assert "no user 'nobody'" in refusal(show("tiny", "-u", "nobody"))
    assert "no group 'mail'" in refusal(show("tiny", "-u", "app:mail"))


def tampered(files, path):
    return tar_of_files({**files, path: files[path].replace(b"kept", b"kepT")})


def oversized(size):
    member, _ = entry("huge", size=size)
    return member.tobuf(tarfile.GNU_FORMAT) + bytes(4096)


def with_swapped_blobs():
    files = oci_layout(LAYERS)
    first, second = [path for path, data in files.items() if data.startswith(b"\x1f\x8b")][-2:]
    return tar_of_files({**files, first: files[second]})


BAD_SOURCES = {
    "leaves the root by": lambda: tar(entry("a/../../canary", "changed")),
    "leaves the root by '..'": lambda: tar(hard_link("a", "../canary")),
    "no file of the image": lambda: tar(hard_link("a", "/etc/passwd")),
    "Too many levels": lambda: tar(symlink("a", "a"), entry("a/b")),
    "Not a directory": lambda: tar(entry("a"), entry("a/b")),
    "cannot be a file's name": lambda: tar(entry("n" * 256)),
    "past the limit of 4093": lambda: tar(entry("d/" * 3000 + "f")),
    "impossible": lambda: tar(entry("a", uid=1 << 40)),
    "more than 64 GiB": lambda: oversized(1 << 50),
    "200 times its size": lambda: gzip.compress(oversized(8 << 30)),
    "not a tar archive": lambda: NOISE,
    "holds no files": lambda: b"",
    "the layer 0/layer.tar does not match": lambda: tampered(docker_save([tar(entry("a", "kept"))]), "0/layer.tar"),
    "does not match its digest": with_swapped_blobs,
    "only linux/amd64": lambda: tar_of_files(oci_layout(LAYERS, config=configuration(LAYERS, None, "s390x"))),
    "more than 1024 layers": lambda: tar_of_files(oci_layout([b""] * 1025)),
    "not a SHA-256 digest": lambda: tar_of_files(
        {"oci-layout": "{}", "index.json": json.dumps({"manifests": [{"digest": "sha256:../../canary"}]})}),
    "not JSON": lambda: tar_of_files({"oci-layout": "{}", "index.json": "{"}),
}


def test_bad_sources_are_refused_and_the_old_image_stays(one_box):
    import_tar(one_box, "tiny", entry("data/a", "old"))
    canary = one_box.write("canary", "safe")
    for reason, make in BAD_SOURCES.items():
        assert reason in refusal(one_box.cli("image", "import", "tiny", one_box.write("bad.tar", make())))
        assert not litter(one_box)
    files = docker_save(LAYERS)
    files["manifest.json"] = files["manifest.json"].replace(b"0/layer.tar", b"../canary")
    assert "leaves the root" in refusal(one_box.cli("image", "import", "tiny", write_files(one_box, "layout", files)))
    assert contents(one_box, "tiny") == {"a": "old"} and canary.read_text() == "safe"


def test_links_and_absolute_paths_stay_inside_the_image(one_box):
    canary = one_box.write("canary", "safe")
    import_tar(one_box, "tiny", symlink("up", "../" * 20 + "data"), entry("up/a", "1"), entry("/data/b", "2"),
               symlink("host", str(one_box.folder)), entry("host/canary", "changed"))
    assert contents(one_box, "tiny") == {"a": "1", "b": "2"} and canary.read_text() == "safe"


@pytest.mark.parametrize("words, reason", [
    ("image", "needs import, pull, ls or rm"), ("image import x", "write: glovebox image import NAME SOURCE"),
    ("image import x absent", "absent: No such file"), ("image import ../x .", "cannot name an image"),
    ("image rm absent", "no image is called absent"), ("run --image absent -- true", "no image or folder is called"),
    ("run --image /etc/passwd -- true", "import it first"), ("run --save-image /x -- true", "cannot name an image"),
    ("run --image /proc -- true", "the host's /proc"),
])
def test_mistakes_get_one_line(one_box, words, reason):
    assert reason in refusal(one_box.cli(*words.split()))


def test_pull_without_skopeo_says_so(one_box):
    assert "install it" in refusal(one_box.cli("image", "pull", "localhost/tiny", env={"PATH": str(one_box.folder)}))
    assert not litter(one_box)


def overwrite(path, offset, change):
    path.chmod(0o644)
    data = bytearray(path.read_bytes())
    data[offset] ^= change
    path.write_bytes(data)


def test_a_newer_or_damaged_index_is_named(one_box):
    import_tar(one_box, "tiny", *(entry(f"data/{number:04}", "x") for number in range(300)))
    index, options = store(one_box) / "tiny/index", ["--image", "tiny", *TOOLCHAIN]
    for offset, change, reason in [(8, 3, "format version 2"), (0, 1, "is damaged"), (100, 1, "is damaged")]:
        overwrite(index, offset, change)
        assert reason in refusal(one_box.run(*options, "--", "true"))
        assert reason in output(one_box.cli("image", "ls"))
        overwrite(index, offset, change)
    (store(one_box) / "tiny/1").unlink()
    overwrite(index, 2 * 4096, 1)
    for path in ("/data/0000", "/data/0150"):
        result = one_box.run(*options, "--", "cat", path)
        assert "the image is damaged" in result.stderr and "Input/output error" in result.stderr
    assert "is damaged" in refusal(one_box.run(*options, "--save-image", "saved", "--", "true"))


def test_a_running_sandbox_keeps_an_image_that_is_replaced_or_removed(one_box):
    import_tar(one_box, "tiny", entry("data/a", "old"))
    guest = one_box.start("--image", "tiny", *TOOLCHAIN, "--", "bash", "-c", "echo up; read; cat /data/a",
                          stdin=subprocess.PIPE)
    assert guest.stdout.readline() == "up\n"
    import_tar(one_box, "tiny", entry("data/a", "new"))
    assert contents(one_box, "tiny") == {"a": "new"}
    output(one_box.cli("image", "rm", "tiny"))
    assert guest.communicate("\n", timeout=60) == ("old", "")
    assert os.listdir(store(one_box)) == []


def start_import(box, name, **given):
    settings = box.settings(stdin=subprocess.PIPE, text=False, **given)
    started.append(subprocess.Popen([box.program, "image", "import", name, "-"], **{**settings, "stdin": -1}))
    return started[-1]


def test_imports_run_side_by_side_and_a_killed_one_leaves_nothing(one_box):
    import_tar(one_box, "tiny", entry("data/a", "old"))
    source = tar(*LINKS_TO_USR, entry("data/a", "new"), entry("noise", NOISE * 4))
    killed, slow = start_import(one_box, "tiny"), start_import(one_box, "slow")
    for importer in (killed, slow):
        importer.stdin.write(source[:1_000_000])
        importer.stdin.flush()
    killed.kill()
    killed.wait()
    import_tar(one_box, "quick", entry("a"))
    assert len(litter(one_box)) == 1, "only the import that still runs"
    assert slow.communicate(source[1_000_000:], timeout=60) == (b"", b"")
    assert names(one_box) == ["quick", "slow", "tiny"] and not litter(one_box)
    assert (contents(one_box, "tiny"), contents(one_box, "slow")) == ({"a": "old"}, {"a": "new"})


def test_a_slow_import_shows_progress_on_a_terminal(one_box):
    screen, terminal = pty.openpty()
    importer = start_import(one_box, "tiny", stderr=terminal)
    importer.stdin.write(oversized(256 << 20)[:512])
    for _ in range(1000):
        importer.stdin.write(bytes(256 << 10))
        if select.select([screen], [], [], 0.05)[0]:
            break
    fcntl.fcntl(screen, fcntl.F_SETFL, os.O_NONBLOCK)
    assert b"importing" in os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)


def test_a_full_disk_keeps_the_old_image(one_box):
    if one_box.host("unshare", "-Urm", "true").returncode:
        pytest.skip("a small filesystem needs user namespaces")
    one_box.write("small.tar", tar(*LINKS_TO_USR, entry("a", "old")))
    one_box.write("large.tar", tar(entry("noise", NOISE * 8)))
    result = one_box.host("unshare", "-Urm", "bash", "-c", """
        mount -t tmpfs -o size=1M none $GLOVEBOX_HOME; run="$0 run --image tiny --mount /usr:/usr"
        $0 image import tiny small.tar
        $0 image import tiny large.tar; echo $?
        $run --save-image tiny -- sh -c 'echo new >/a; head -c 3M /dev/urandom >/noise'; echo $?
        ls -A $GLOVEBOX_HOME/images | wc -l; $run -- cat /a""", one_box.program,
                          env={"GLOVEBOX_HOME": str(one_box.mkdir("home"))})
    assert result.stdout == "125\n125\n2\nold"
    assert [("No space left" in line) for line in result.stderr.splitlines()] == [True, True]


def test_a_limit_on_file_sizes_is_no_crash(one_box):
    result = one_box.cli("image", "import", "tiny", one_box.write("large.tar", tar(entry("noise", NOISE))),
                         preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert "File too large" in refusal(result) and not litter(one_box)


def test_a_save_leaves_out_what_belongs_to_one_run(one_box):
    import_tar(one_box, "tiny", entry("etc/hosts", "the image's"), symlink("etc/resolv.conf", "../run/absent"))
    one_box.write("shared/file", "host")
    script = one_box.write("job.sh", "grep -q nameserver /etc/resolv.conf && grep -q localhost /etc/hosts && "
                                     "tee /work/made /out/result /dev/shm/file /etc/hosts <<<made")
    options = ["--image", "tiny", *TOOLCHAIN, "--mount", "shared:/shared", "--save-image", "saved"]
    assert one_box.bash("exit 3", *options).returncode == 3
    assert one_box.bash("sleep 60", *options, "--timeout", "100ms").returncode == 124
    assert names(one_box) == ["tiny"]
    output(one_box.run(*options, script))
    assert output(one_box.bash("find /work /out /dev/shm -mindepth 1; ls -d /shared; true", "--image", "saved",
                               *TOOLCHAIN)) == "/work/made\n"
    stored = [path.read_bytes() for path in (store(one_box) / "saved").iterdir() if path.name != "index"]
    assert sorted(stored) == [b"made\n", b"the image's"]


def test_a_run_brings_its_own_script_and_inputs_to_a_saved_image(one_box):
    import_tar(one_box, "tiny", entry("work/job.sh", "echo old"), entry("work/input/a", "old\n"))
    one_box.write("input/a", "new\n")
    script = one_box.write("job.sh", "cat input/a")
    assert output(one_box.run("--image", "tiny", *TOOLCHAIN, "--in", "input", script)) == "new\n"


def test_a_save_stores_only_what_changed(one_box):
    import_tar(one_box, "tiny", entry("data/deep/noise", NOISE), entry("data/a", "old"), hard_link("far/b", "data/a"))
    output(one_box.bash("mv /data/deep /data/moved; chmod 600 /data/moved/noise; echo new >/data/a; rm /data/a; "
                        "truncate -s 1G /hole", "--image", "tiny", *TOOLCHAIN, "--save-image", "saved"))
    files = [path.stat() for path in (store(one_box) / "saved").iterdir()]
    assert sum(status.st_blocks * 512 for status in files if status.st_nlink == 1) < len(NOISE) // 4
    assert contents(one_box, "saved") == {"moved": None, "moved/noise": hashlib.sha256(NOISE).hexdigest()}
    assert contents(one_box, "saved", top="/far") == {"b": "new\n"}


SHUFFLE = """
import random, shutil
def shuffle(seed):
    dice = random.Random(seed)
    def path():
        return "/data/" + "/".join(dice.choice("abcd") for _ in range(dice.randint(1, 3)))
    def write():
        with open(os.open(path(), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW), "r+b") as file:
            file.seek(dice.choice([0, 3, 70000]))
            file.write(dice.randbytes(dice.choice([0, 5, 4096, 150000])))
    steps = [write, write, lambda: os.mkdir(path()), lambda: os.unlink(path()), lambda: shutil.rmtree(path()),
             lambda: os.rename(path(), path()), lambda: os.link(path(), path()), lambda: os.symlink("e", path()),
             lambda: os.chmod(path(), dice.randrange(0o10000)), lambda: os.lchown(path(), dice.randrange(9), 3),
             lambda: os.truncate(path(), dice.choice([0, 2, 9000])), lambda: os.setxattr(path(), "user.a", b"b")]
    for _ in range(80):
        try:
            dice.choice(steps)()
        except OSError:
            pass
    os.utime("/data")
"""


def test_seeded_changes_are_saved_exactly(one_box):
    files = [f"data/{a}/{b}/{c}" for a in "abc" for b in "abc" for c in "ab"]
    import_tar(one_box, "tiny", *(entry(name, name) for name in files),
               *(hard_link(f"data/{name}/d", files[0]) for name in "abc"))
    for seed in range(6):
        expected = inspect(one_box, "tiny", code=f"{SHUFFLE}\nshuffle({seed})")
        # Without the dump, so that what the changes did not touch is never looked up.
        output(one_box.python(f"import os\n{SHUFFLE}\nshuffle({seed})", "--image", "tiny", *TOOLCHAIN,
                              "--save-image", "tiny"))
        found = inspect(one_box, "tiny")
        for item in [*expected.values(), *found.values()]:
            item["mtime"] = min(item["mtime"], MTIME * 10**9 + 1)
        assert found == expected, seed
    assert not litter(one_box)


def test_a_relative_home_stays_where_it_was_when_the_command_began(one_box):
    env = {"GLOVEBOX_HOME": "state"}
    one_box.write("root/file", "text")
    output(one_box.cli("image", "import", "imported", "root", env=env))
    sandbox = output(one_box.cli("create", "--timeout", "1m", "--image", "imported", "--save-image", "gardé", env=env))
    output(one_box.cli("rm", sandbox.strip(), env=env))
    listed = output(one_box.cli("image", "ls", env=env)).splitlines()
    assert [line.split()[0] for line in listed[1:]] == ["gardé", "imported"]
    assert len(listed[1]) == len(listed[2])
    assert [path.name for path in (one_box.folder / "root").iterdir()] == ["file"]


def test_the_user_is_in_the_groups_that_the_image_lists(one_box):
    groups = entry("etc/group", "app:x:501:\nstaff:x:77:other,app\nwheel:x:10:other\n")
    import_tar(one_box, "tiny", *ACCOUNTS[:2], groups)
    assert output(one_box.run("--image", "tiny", *TOOLCHAIN, "-u", "app", "--", "id", "-G")) == "501 77\n"
