"""Node 22 or later and the SDKs of package.json, kept under the build folder."""
import fcntl
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox import BUILD

LEAST_VERSION = (22, 19)
PACKAGE = Path(__file__).with_name("package.json")
SDKS = BUILD / "sdk"


def is_new_enough(node):
    if not node or not os.access(node, os.X_OK):
        return False
    version = subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, version.lstrip("v").split(".")[:2])) >= LEAST_VERSION


def install(what, command, **settings):
    print(f"\nInstalling {what}", file=sys.__stderr__, flush=True)
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **settings)
    if result.returncode:
        pytest.fail(f"could not install {what}:\n{result.stdout}{result.stderr}")


def find_node():
    own = BUILD / "node"
    for node in (shutil.which("node"), own / "bin/node"):
        if is_new_enough(node):
            return Path(node)
    if not shutil.which("micromamba"):
        pytest.skip("the SDKs need Node 22.19 or later, and PATH has neither that nor micromamba to install it")
    install(f"conda-forge's Node 22 in {own}",
            ["micromamba", "create", "-q", "-y", "-p", own, "-c", "conda-forge", "nodejs>=22.19,<23"])
    return own / "bin/node"


@functools.cache
def node_with_sdks():
    """Returns the path of node. Scripts find the packages from SDKS, their working folder."""
    SDKS.mkdir(parents=True, exist_ok=True)
    with open(SDKS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        node = find_node()
        installed = SDKS / "installed.json"
        if not installed.exists() or installed.read_bytes() != PACKAGE.read_bytes():
            path = f"{node.parent}:{os.environ['PATH']}"
            if not shutil.which("npm", path=path):
                pytest.skip("the SDKs need npm")
            shutil.copy(PACKAGE, SDKS)
            install(f"the SDKs in {SDKS}",
                    ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"],
                    cwd=SDKS, env={**os.environ, "PATH": path})
            shutil.copy(PACKAGE, installed)
    return node
