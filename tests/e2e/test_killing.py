"""SIGKILL at any moment leaves nothing behind. `make test-confinement` tries 200 moments."""
import os
import subprocess
import sys
from pathlib import Path

import hosts
import pytest
from sandbox import BUILD, PLATFORMS, output

MOMENTS = int(os.environ.get("KILL_MOMENTS", 12))


@pytest.mark.parametrize("host", ["full", "no-namespaces"])
@pytest.mark.parametrize("kind", ["run", "create", "library"])
def test_a_killed_sandbox_leaves_no_process_mount_or_file(programs, host, kind):
    hosts.require(host)
    hosts.require("full")
    platforms = [platform for platform in PLATFORMS if platform != "kvm" or os.access("/dev/kvm", os.W_OK)]
    command = ["unshare", "--map-root-user", "--mount-proc", "--pid", "--kill-child", sys.executable, "-B",
               Path(__file__).with_name("kill_at_moments.py"), programs, BUILD / "lib/libglovebox.so", host, kind,
               str(MOMENTS), *platforms]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60 + 3 * MOMENTS, check=False)
    assert output(result) == f"{MOMENTS} clean\n"
