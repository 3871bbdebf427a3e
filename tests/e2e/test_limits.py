"""Each limit stops a greedy guest, and says so."""
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from sandbox import output
from test_isolation import children, start_idle, status_of

SPIN = "while :; do :; done"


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


@pytest.mark.parametrize("code", [
    pytest.param(f"trap '' XCPU TERM; ({SPIN}) & {SPIN}", id="living"),
    pytest.param("while :; do (for ((i = 0; i < 2000; i++)); do :; done); done", id="dead"),
])
def test_cpu_time_counts_every_process(platform_box, code):
    limits = ["--cpu-time", "400ms", "--timeout", "30s", "--out", "out"]
    result, report = platform_box.report(*limits, "--", "bash", "-c", f"touch /out/partial; {code}")
    assert (result.returncode, report["reason"], report["files_out"]) == (137, "cpu-time", ["partial"])
    assert "--cpu-time" in result.stderr and 400 <= report["cpu_ms"] < 1200


def test_cpu_time_leaves_out_sleep(one_box):
    assert output(one_box.bash("sleep 0.6; echo woke", "--cpu-time", "400ms")) == "woke\n"


def test_cpus_holds_a_busy_guest_to_its_share_and_does_not_disturb_it(platform_box):
    code = f"({SPIN}) & ({SPIN}) & for i in {{1..10}}; do sleep 0.05; seq 1000 | tail -1; done"
    result, report = platform_box.report("--cpus", "0.4", "--", "bash", "-c", code)
    assert output(result) == "1000\n" * 10
    assert report["cpu_ms"] < 0.4 * report["wall_ms"] + 250


def test_an_idle_sandbox_under_cpus_is_looked_at_ever_more_rarely(one_box):
    run, _ = start_idle(one_box, "--cpus", str(os.sysconf("SC_NPROCESSORS_CONF") - 0.5))
    before, began = int(status_of(run.pid)["voluntary_ctxt_switches"]), time.monotonic()
    time.sleep(1)
    assert int(status_of(run.pid)["voluntary_ctxt_switches"]) - before < 15 + time.monotonic() - began


def test_a_burst_after_idleness_is_paid_back(one_box):
    code = f"sleep 1; ({SPIN}) & ({SPIN}) & sleep 0.7"
    result, report = one_box.report("--cpus", "0.4", "--", "bash", "-c", code)
    assert result.returncode == 0 and report["cpu_ms"] < 0.4 * (report["wall_ms"] - 700) + 250


@pytest.mark.parametrize("work", [
    pytest.param("os.posix_fallocate(os.open('/tmp/big', os.O_RDWR | os.O_CREAT), 0, SIZE)", id="fallocate"),
    pytest.param("os.write(os.open('/big', os.O_WRONLY), b'x')", id="copy-up"),
    pytest.param("mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)", id="populate"),
])
def test_long_work_lets_others_run_and_ends_with_its_process(one_box, work):
    code = f"""
import mmap, os, time
SIZE = 1 << 30
def free():
    return os.sysconf("SC_AVPHYS_PAGES") << 12
before = free()
if (child := os.fork()) == 0:
    {work}
    time.sleep(60)
while before - free() < 16 << 20:
    time.sleep(0.001)
os.kill(child, 9)
os.waitpid(child, 0)
print(os.stat("/big").st_size == SIZE)
"""
    result, report = one_box.report(*with_big_file(one_box, 1 << 30), "--", "python3", "-c", code)
    assert output(result) == "True\n" and report["peak_memory_bytes"] < 1 << 30


def with_big_file(box, size):
    """Options for a root that holds the host's toolchain, and /big: a hole between two letters."""
    with box.write("root/big", "a").open("r+b") as file:
        file.seek(size - 1)
        file.write(b"z")
    mounts = []
    for folder in map(Path, ("/usr", "/bin", "/lib", "/lib64")):
        if folder.is_symlink():
            (box.folder / "root" / folder.name).symlink_to(folder.readlink())
        elif folder.exists():
            mounts += ["--mount", f"{folder}:{folder}"]
    return ["--image", "./root", *mounts, "--memory", "2G", "--disk", "2G"]


def test_writers_that_meet_in_a_copy_up_lose_nothing(one_box):
    code = """
import os
for letter in b"123":
    if os.fork() == 0:
        os._exit(os.write(os.open("/big", os.O_WRONLY | os.O_APPEND), bytes([letter])) - 1)
print([os.wait()[1] for _ in range(3)])
contents = open("/big", "rb").read()
print(len(contents) - (32 << 20), contents[:1], contents[-4:-3], bytes(sorted(contents[-3:])), contents.count(0))
"""
    result = one_box.python(code, *with_big_file(one_box, 32 << 20))
    assert output(result) == f"[0, 0, 0]\n3 b'a' b'z' b'123' {(32 << 20) - 2}\n"


def test_the_timeout_reaches_a_throttled_sandbox(one_box):
    result, report = one_box.report("--cpus", "0.01", "--timeout", "500ms", "--", "bash", "-c", SPIN)
    assert (result.returncode, report["reason"]) == (124, "timeout") and report["syscalls"] > 0


@pytest.mark.parametrize("cpus, seen", [("0.5", 1), ("1", 1), ("2.1", 3)])
def test_the_guest_sees_cpus_rounded_up(one_box, cpus, seen):
    code = "nproc; getconf _NPROCESSORS_ONLN; grep -c ^processor /proc/cpuinfo"
    assert output(one_box.bash(code, "--cpus", cpus)) == f"{seen}\n" * 3


def test_no_guest_runs_unwatched_while_glovebox_is_suspended(one_box):
    def wait_for_state(stopped):
        deadline = time.monotonic() + 30
        while any(status_of(pid)["State"].startswith("T") != stopped for pid in processes):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    run = one_box.start("--", "bash", "-c", f"set -m; (echo ready; {SPIN}) & read",
                        stdin=subprocess.PIPE, preexec_fn=os.setpgrp)
    assert run.stdout.readline() == "ready\n"
    [sentry] = children(run.pid)
    processes = [run.pid, sentry, *children(sentry)]
    run.send_signal(signal.SIGTSTP)
    wait_for_state(stopped=True)
    run.send_signal(signal.SIGCONT)
    wait_for_state(stopped=False)
    run.communicate("\n", timeout=30)
    assert run.returncode == 0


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


def test_too_many_files_is_enospc_until_some_are_removed(one_box):
    code = """
import errno, os
for make, remove in ((os.mknod, os.unlink), (os.mkdir, os.rmdir), (lambda name: os.symlink("x", name), os.unlink)):
    try:
        for count in range(20000):
            make(f"/tmp/{count}")
    except OSError as error:
        print(errno.errorcode[error.errno], count > 1500)
    for number in range(count):
        remove(f"/tmp/{number}")
"""
    assert output(one_box.python(code, "--disk", "2M")) == "ENOSPC True\n" * 3


@pytest.mark.parametrize("folder, files", [("/tmp", 100_000), ("/shared", 2000)])
def test_100000_open_files_take_few_host_descriptors(one_box, folder, files):
    code = f"""
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (100100, 100100))
opened = [os.open(f"{folder}/{{i * {files} // 100000}}", os.O_RDWR | os.O_CREAT) for i in range(100000)]
for i, fd in enumerate(opened[::50]):
    os.write(fd, b"%d" % i)
print(all(os.pread(fd, 9, 0) == b"%d" % i for i, fd in enumerate(opened[::50])), os.fstat(opened[-1]).st_nlink)
"""
    one_box.mkdir("shared")
    command = one_box.command("--mount", "shared:/shared:rw", "--", "python3", "-c", code)
    assert output(one_box.host("prlimit", "--nofile=256", *command)) == "True 1\n"


def test_out_of_memory_kills_and_names_the_largest_process_and_the_rest_go_on(platform_box):
    code = """
import os, time
filled, tell = os.pipe()
if (hog := os.fork()) == 0:
    with open("/proc/self/comm", "w") as name:
        name.write("hog")
    held = b"x" * (70 << 20)
    os.write(tell, b".")
    time.sleep(60)
os.read(filled, 1)
wanted = b"x" * (50 << 20)
print(hog, os.waitpid(hog, 0)[1], len(wanted) >> 20)
"""
    result = platform_box.python(code, "--memory", "112M")
    hog, status, megabytes = output(result).split()
    assert (status, megabytes) == ("9", "50")
    [line] = result.stderr.splitlines()
    assert f"out of memory: killed process {hog} (hog)" in line


def test_a_sandbox_survives_a_fork_loop(platform_box):
    code = """
import os, time
results, tell = os.pipe()
if (first := os.fork()) == 0:
    os.setpgid(0, 0)
    for generation in range(7):
        try:
            os.fork()
        except BlockingIOError:
            os.write(tell, b"EAGAIN")
    time.sleep(60)
    os._exit(0)
print(os.read(results, 6).decode(), flush=True)
os.killpg(first, 9)
os.waitpid(first, 0)
os.system("echo alive")
"""
    assert output(platform_box.python(code, "--pids", "24")) == "EAGAIN\nalive\n"
