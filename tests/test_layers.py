"""`scripts/lint --layers` on small trees: it passes a good one, and names each kind of mistake."""
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

LINT = Path(__file__).resolve().parent.parent / "scripts/lint"
TABLE = """
[shared]
include/  abi
[sentry]
fs/       vfs memfs
sentry/   (task signal) .
[host]
host/     base
"""
TREE = {
    "include/abi/fs.h": "",
    "fs/vfs/file.h": '#include "abi/fs.h"\n#include <stdio.h>\n#include "generated.h"',
    "fs/vfs/internal.h": "",
    "fs/vfs/file.c": '#include "fs/vfs/internal.h"',
    "fs/memfs/memfs.h": '#include "fs/vfs/file.h"',
    "sentry/task/task.h": '#include "sentry/signal/signal.h"',
    "sentry/signal/signal.h": "",
    "sentry/signal/internal.h": '#include "sentry/task/task.h"',
    "sentry/main.c": '#include "fs/memfs/memfs.h"',
    "host/base/problem.h": '#include "abi/fs.h"',
    "tests/helper.h": '#include "fs/vfs/internal.h"',
    "scripts/lint.layers": TABLE,
}


def lint(root, changes):
    for name, text in (TREE | changes).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    shutil.copy(LINT, root / "scripts")
    subprocess.run(["git", "init", "-q", root], check=True)
    return subprocess.run([sys.executable, root / "scripts/lint", "--layers"], stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True)


def test_a_tree_in_order_passes(tmp_path):
    result = lint(tmp_path, {})
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("path, text, complaint", [
    ("fs/vfs/new.c", '#include "fs/memfs/memfs.h"', "fs/vfs/new.c:1: includes fs/memfs/memfs.h, which is not below"),
    ("fs/vfs/new.c", "#include <fs/memfs/memfs.h>", "which is not below fs/vfs"),
    ("fs/vfs/new.h", '#include "../memfs/memfs.h"', "which is not below fs/vfs"),
    ("fs/vfs/new.S", '#include "tests/helper.h"', "which is not below fs/vfs"),
    ("host/base/new.c", '#include "fs/vfs/file.h"', "which is not below host/base"),
    ("sentry/new.c", '#include "host/base/problem.h"', "which is not below sentry"),
    ("fs/memfs/new.c", '#include "fs/vfs/internal.h"', "which is private"),
    ("sentry/task/new.c", '#include "sentry/signal/internal.h"', "which is private"),
    ("fs/vfs/inner/new.c", "", "its folder has no place"),
    ("drivers/new.c", "", "its folder has no place"),
    ("scripts/lint.layers", TABLE + "host/ gone", "there is no folder host/gone"),
    ("scripts/lint.layers", TABLE + "fs/ vfs", "fs/vfs is listed twice"),
])
def test_each_mistake_is_named(tmp_path, path, text, complaint):
    result = lint(tmp_path, {path: text})
    assert result.returncode == 1 and complaint in result.stdout, result.stdout
