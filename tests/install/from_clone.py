"""`make test-install`: the last commit, from `git clone` to a running script. It builds everything again."""
import os
import shutil
import subprocess

from installed import check_commands, check_library, make
from sandbox import ROOT, output


def test_a_clone_installs_and_is_then_not_needed(one_box):
    clone, prefix = one_box.folder / "clone", one_box.folder / "prefix"
    subprocess.run(["git", "clone", "-q", ROOT.as_uri(), clone], check=True)
    output(make(clone, f"-j{len(os.sched_getaffinity(0))}", "install", f"PREFIX={prefix}", CCACHE_BASEDIR=str(clone)))
    shutil.rmtree(clone)
    check_commands(one_box, prefix)
    check_library(one_box, prefix / "lib")
