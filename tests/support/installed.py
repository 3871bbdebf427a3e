"""Runs the Makefile's targets, and uses what they installed as a user would."""
import os
import shlex
import shutil
import subprocess

from sandbox import ROOT, output

EXAMPLE_OUTPUT = "adding\nexited with status 0\ntotal: 12\n"


def make(folder, *words, **env):
    """Settings of a `make test` around us would reach this make through MAKEFLAGS."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    return subprocess.run(["make", "-s", "-C", folder, *words], capture_output=True, text=True, env=inherited | env)


def check_commands(box, prefix):
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    box.write("script.py", "print(6 * 7)\n")
    assert output(box.host("glovebox", "run", "script.py", env=env)) == "42\n"
    assert output(box.host("glovebox", "image", "ls", env=env)).startswith("NAME")
    assert "glovebox" in output(box.host("glovebox-oci", "--version", env=env))


def check_library(box, libdir, settings=None, run_env=None):
    """No glovebox is in PATH here, so the library has to find its own."""
    env = {"PKG_CONFIG_LIBDIR": f"{libdir}/pkgconfig", **(settings or {})}
    flags = box.host("pkg-config", "--cflags", "--libs", "glovebox", env=env, text=False)
    shutil.copy(ROOT / "examples/embed.c", box.folder)
    # pkg-config puts a backslash before each byte that is not ASCII.
    words = [os.fsdecode(word.encode("latin-1")) for word in shlex.split(output(flags).decode("latin-1"))]
    output(box.host("cc", "embed.c", *words, "-o", "embed"))
    assert output(box.host("./embed", env={"PATH": "/nowhere", **(run_env or {})})) == EXAMPLE_OUTPUT
