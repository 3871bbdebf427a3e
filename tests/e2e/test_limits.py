"""Each limit stops a greedy guest, and says so."""
import os
import signal
import subprocess

from sandbox import output
from test_isolation import start_idle


def test_timeout_ends_a_guest_that_ignores_signals_and_keeps_its_files(platform_box):
    code = "trap '' TERM INT; echo started | tee /out/partial; while :; do :; done"
    result, report = platform_box.report("--timeout", "1s", "--out", "out", "--", "bash", "-c", code)
    assert (result.returncode, report["reason"], result.stdout) == (124, "timeout", "started\n")
    assert "--timeout" in result.stderr and report["files_out"] == ["partial"]


def test_timeout_holds_when_the_sentry_hangs(one_box):
    run, sentry = start_idle(one_box, "--timeout", "1s")
    os.kill(sentry, signal.SIGSTOP)
    assert run.wait(30) == 124


def test_timeout_holds_when_nobody_reads_the_output(one_box):
    assert one_box.start("--timeout", "300ms", "--", "yes", stderr=subprocess.STDOUT).wait(30) == 124


def test_memory_kills_the_guest_and_says_so(platform_box):
    result, report = platform_box.report("-m", "64M", "--", "python3", "-c", "data = b'x' * (200 << 20)")
    assert (result.returncode, report["reason"]) == (137, "memory") and "--memory" in result.stderr
    assert report["peak_memory_bytes"] <= 65 << 20


def test_a_full_disk_is_an_error_that_the_guest_survives(one_box):
    result = one_box.bash("head -c 20M /dev/zero > /out/big; rm /out/big; echo alive", "--disk", "4M")
    assert output(result) == "alive\n" and "No space left" in result.stderr


def test_too_many_processes_is_eagain(one_box):
    code = """
import os, time
try:
    for count in range(100):
        if os.fork() == 0:
            time.sleep(60)
except BlockingIOError:
    print(count)
"""
    assert output(one_box.python(code, "--pids", "10")) == "9\n"


def test_output_stops_at_its_limit(one_box):
    result, report = one_box.report("--max-output", "1M", "--", "head", "-c", "50M", "/dev/zero")
    assert (result.returncode, report["reason"], len(result.stdout)) == (137, "output", 1 << 20)
    assert "--max-output" in result.stderr
    assert len(output(one_box.run("--max-output", "1M", "--", "head", "-c", "1M", "/dev/zero"))) == 1 << 20
