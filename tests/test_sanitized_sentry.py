"""A short form of `make test-sanitized` and `make test-allocation-failure`."""
import os
import re
import subprocess
import sys

import pytest

from sandbox import BUILD, ROOT


def run_sanitized(*arguments):
    if os.environ.get("GLOVEBOX_TEST_HOST") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("the sanitized sentry needs user namespaces")
    result = subprocess.run([sys.executable, "-B", ROOT / "tests/sanitized/run.py", BUILD, *arguments],
                            capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_guest_tests_pass_and_leak_nothing():
    assert re.search(r"[1-9]\d* guest tests passed, 0 failed", run_sanitized("epoll_", "unix_", "exec_", "long_"))


def test_the_sentry_survives_refused_allocations():
    assert re.search(r"refused [1-9]\d* of", run_sanitized("--refuse", "--sites", "60", "pipe_"))
