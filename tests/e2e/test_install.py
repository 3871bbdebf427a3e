"""`make install`, `make uninstall` and `make deb`, from the existing build. Nothing is installed on this machine."""
import re
import shutil
import subprocess

import pytest

from conftest import reachable_folder
from installed import check_commands, check_library, make
from sandbox import BUILD, IS_ROOT, ROOT, output


def make_here(*words, **env):
    return make(ROOT, "--old-file=all", f"BUILD={BUILD}", *words, **env)


def files_below(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or path.is_file()}


def test_a_staged_install_works_once_moved_to_its_prefix(one_box):
    prefix, stage = one_box.folder / "café & tools", one_box.folder / "the stage"
    output(make_here("install", f"PREFIX={prefix}", f"DESTDIR={stage}"))
    assert not prefix.exists()
    (stage / prefix.relative_to("/")).rename(prefix)
    assert files_below(stage) == set()
    assert files_below(prefix / "libexec/glovebox") == files_below(BUILD / "bin") | {"installed-files"}
    assert not files_below(prefix / "bin") & {"glovebox-sentry", "glovebox-image", "glovebox-serve"}
    unit = (prefix / "lib/systemd/system/glovebox.service").read_text()
    assert f'ExecStart="{prefix}/bin/glovebox" serve' in unit
    check_commands(one_box, prefix)
    check_library(one_box, prefix / "lib")


def test_uninstall_removes_what_was_installed_and_no_more(tmp_path):
    theirs = tmp_path / "usr/local/bin/theirs"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    output(make_here("install", f"DESTDIR={tmp_path}"))
    assert "usr/local/share/man/man1/glovebox.1" in files_below(tmp_path)
    output(make_here("uninstall", f"DESTDIR={tmp_path}", "BUILD=no-build"))
    assert files_below(tmp_path) == {"usr/local/bin/theirs"}
    assert not list(tmp_path.rglob("glovebox"))
    again = make_here("uninstall", f"DESTDIR={tmp_path}")
    assert again.returncode != 0 and "nothing was installed" in again.stderr


def test_a_relative_prefix_is_refused(tmp_path):
    result = make_here("install", "PREFIX=here", f"DESTDIR={tmp_path}/")
    assert result.returncode != 0 and "absolute" in result.stderr
    assert files_below(tmp_path) == set()


@pytest.fixture(scope="module")
def deb():
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("making a .deb needs dpkg-dev")
    with reachable_folder() as folder:
        (folder / "abi/4.0").mkdir(parents=True)
        yield output(make_here("deb", DEB_FOLDER=str(folder), APPARMOR_FOLDER=str(folder),
                               DPKG_DEB_COMPRESSOR_TYPE="none")).strip()


def test_the_deb_works_unpacked(one_box, deb):
    root = one_box.folder / "root"
    output(one_box.host("dpkg-deb", "--extract", deb, root))
    libdir = root / "usr/lib/x86_64-linux-gnu"
    check_commands(one_box, root / "usr")
    check_library(one_box, libdir, {"PKG_CONFIG_SYSROOT_DIR": str(root)}, {"LD_LIBRARY_PATH": str(libdir)})
    assert "libarchive" in output(one_box.host("dpkg-deb", "--field", deb, "Depends"))
    assert "/usr/libexec/glovebox/{glovebox," in (root / "etc/apparmor.d/glovebox").read_text()
    credited = re.findall(r"^==== ([a-z-]+)", (root / "usr/share/doc/glovebox/copyright").read_text(), re.M)
    assert {"libc", "libcapstone-dev", "libjemalloc-dev", "libsodium-dev"} <= set(credited)


# The first argument is an empty folder, for the upper layers.
COVER_THE_SYSTEM = """
mount -t tmpfs layers "$1"
for folder in usr etc var; do
    mkdir "$1/$folder" "$1/$folder.work"
    mount -t overlay layers -o "lowerdir=/$folder,upperdir=$1/$folder,workdir=$1/$folder.work" /$folder
done
"""
INSTALL_AND_PURGE = """
mount -t tmpfs gone "$3"
test ! -d /sys/kernel/security || mount -t tmpfs "no apparmor" /sys/kernel/security
dpkg --no-triggers --install "$2" >/dev/null
echo 'print(6 * 7)' >script.py
setpriv --reuid=65534 --regid=65534 --clear-groups /usr/bin/glovebox run script.py
dpkg --no-triggers --purge glovebox >/dev/null
test ! -e /usr/libexec/glovebox
"""


@pytest.mark.skipif(not IS_ROOT, reason="dpkg installs only as root")
def test_dpkg_installs_the_deb_and_the_checkout_is_not_needed(make_box, deb):
    box = make_box("trap", "root")
    layers = box.mkdir("layers")
    private = ["unshare", "--mount", "--propagation", "private", "sh", "-ec"]
    if box.host(*private, COVER_THE_SYSTEM, "sh", layers).returncode != 0:
        pytest.skip("this machine cannot lay overlays over its system folders")
    assert output(box.host(*private, COVER_THE_SYSTEM + INSTALL_AND_PURGE, "sh", layers, deb, ROOT)) == "42\n"


def formatted(page):
    result = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n", page],
                            capture_output=True, text=True)
    assert result.stderr == ""
    return output(result)


def test_the_man_pages_name_every_command_and_option(one_box):
    pages = {page.name: formatted(page) for page in BUILD.glob("man/*.[1-8]") if page.read_text().startswith(".TH")}
    usage = output(one_box.cli("--help"))
    for option in re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", usage, re.M):
        assert re.search(rf"{option}(?![a-z-])", pages["glovebox.1"]), f"docs/cli.md lacks {option}"
    for command in re.findall(r"^  (glovebox [a-z]+)", usage, re.M):
        assert command in pages["glovebox.1"], f"docs/cli.md lacks {command}"
    for option in re.findall(r"^ +(--[a-z-]+)", output(one_box.cli("serve", "--help")), re.M):
        assert option in pages["glovebox-serve.1"], f"docs/service.md lacks {option}"
    for group, page in ("image", "image"), ("workspace", "workspace"), ("secret", "workspace"):
        for action in re.findall(rf"^  glovebox ({group} [a-z]+)", output(one_box.cli(group, "--help")), re.M):
            assert action in pages[f"glovebox-{page}.1"]
