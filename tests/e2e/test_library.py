"""libglovebox: its C tests in tests/library, its files as a user of the library meets them, and the example."""
import os
import re
import shlex
import shutil
import subprocess

import pytest

from sandbox import BUILD, ROOT, output

EXAMPLE_OUTPUT = "adding\nexited with status 0\ntotal: 12\n"
SUBJECTS = sorted({subject for source in ROOT.glob("tests/library/*.c")
                   for subject in re.findall(r"^TEST\(([^_]+_)", source.read_text(), re.MULTILINE)})


def run_c_tests(box, *prefixes):
    tests = shutil.copy(BUILD / "tests/library-tests", box.folder)
    env = {"GLOVEBOX_PROGRAM": str(box.program), "GLOVEBOX_PLATFORM": box.platform}
    lines = output(box.host(tests, *prefixes, env=env, timeout=300)).splitlines()
    assert sum(line.startswith("ok ") for line in lines) >= len(prefixes)


@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_library(one_box, subject):
    run_c_tests(one_box, subject)


def test_the_library_on_each_platform_as_each_user(box):
    run_c_tests(box, "sandbox_leaves", "sandbox_dies", "process_talks", "files_are_written")


@pytest.mark.parametrize("name, option", [("libglovebox.so", "--dynamic"), ("libglovebox.a", "--extern-only")])
def test_exactly_the_functions_of_the_header_are_exported(name, option):
    listed = subprocess.check_output(["nm", "--defined-only", option, BUILD / "lib" / name], text=True)
    declared = set(re.findall(r"^\w.*?\b(glovebox_\w+)\(", (ROOT / "include/glovebox/glovebox.h").read_text(), re.M))
    assert set(re.findall(r"^\w+ \w (\S+)$", listed, re.M)) == declared


def compile_example(program, *flags):
    subprocess.run(["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", ROOT / "examples/embed.c", *flags,
                    "-o", program], check=True)


def test_the_example_builds_with_pkg_config_and_finds_the_program_by_the_library(tmp_path):
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "glovebox"], text=True,
                                    env={**os.environ, "PKG_CONFIG_PATH": str(BUILD / "lib/pkgconfig")})
    compile_example(tmp_path / "embed", *shlex.split(flags))
    env = {"LD_LIBRARY_PATH": str(BUILD / "lib"), "PATH": str(tmp_path)}
    assert output(subprocess.run([tmp_path / "embed"], env=env, capture_output=True, text=True)) == EXAMPLE_OUTPUT


def test_the_static_library_finds_the_program_in_path(one_box):
    compile_example(one_box.folder / "embed", f"-I{ROOT}/include", BUILD / "lib/libglovebox.a")
    assert output(one_box.host("./embed", env={"PATH": str(one_box.program.parent)})) == EXAMPLE_OUTPUT
    lost = one_box.host("./embed", env={"PATH": str(one_box.folder)})
    assert lost.returncode == 125 and "GLOVEBOX_PROGRAM" in lost.stderr
