"""What the guest and the report call processor time agrees with what the host counted."""
import json
import os
import signal
import subprocess
import time

import pytest
from sandbox import output, user_for
from test_isolation import children

# Six processes use 0.1 s each by their own clocks. Then it prints every figure that it can find for them.
CROWD = """
import json, os, resource, time
for _ in range(6):
    if not os.fork():
        while time.process_time() < 0.1:
            sum(range(20000))
        os._exit(0)
waited = sum(sum(os.wait4(-1, 0)[2][:2]) for _ in range(6))
own, tick = time.process_time(), os.sysconf("SC_CLK_TCK")
print(json.dumps({
    "wait4": waited + own,
    "getrusage": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + own,
    "times": sum(os.times()[:4]),
    "/proc/self/stat": sum(map(int, open("/proc/self/stat").read().split()[13:17])) / tick,
    "/proc/stat": sum(map(int, open("/proc/stat").readline().split()[1:4])) / tick,
}), flush=True)
input()
"""


def on_one_processor():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def used_on_the_host(pid):
    """Seconds, of a process with its descendants, living or reaped."""
    try:
        with open(f"/proc/{pid}/stat") as file:
            ticks = sum(map(int, file.read().rpartition(")")[2].split()[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK") + sum(map(used_on_the_host, children(pid)))
    except (FileNotFoundError, ProcessLookupError):
        return 0


def check_figures_of_a_crowd(box):
    run = box.start("--report", "report.json", "--", "python3", "-c", CROWD, stdin=subprocess.PIPE,
                    preexec_fn=on_one_processor)
    figures = json.loads(run.stdout.readline())
    real = max(used_on_the_host(run.pid) for _ in range(3))
    run.communicate("\n", timeout=60)
    figures["cpu_ms"] = json.loads((box.folder / "report.json").read_text())["cpu_ms"] / 1000
    assert {name: value for name, value in figures.items() if not real / 2 < value < real * 1.3 + 0.1} == {}, real


def test_every_figure_follows_the_hosts_on_a_crowded_processor(platform_box):
    check_figures_of_a_crowd(platform_box)


def test_figures_follow_the_hosts_without_namespaces(one_box):
    check_figures_of_a_crowd(one_box.on("no-namespaces"))


def test_a_stop_by_cpus_is_not_use(platform_box):
    code = "ulimit -t 1; end=$((${EPOCHREALTIME/.} + 1300000)); while ((${EPOCHREALTIME/.} < end)); do :; done; echo ok"
    assert output(platform_box.bash(code, "--cpus", "0.2")) == "ok\n"


def test_a_stop_of_the_whole_sandbox_is_not_use(platform_box):
    code = ("import signal, time; signal.signal(signal.SIGUSR1, lambda *_: exit(print(time.process_time())))\n"
            "print(flush=True)\nwhile True: pass")
    run = platform_box.start("--", "python3", "-c", code)
    run.stdout.readline()
    sentry, = children(run.pid)
    os.killpg(sentry, signal.SIGSTOP)
    time.sleep(0.7)
    os.killpg(sentry, signal.SIGCONT)
    real = used_on_the_host(run.pid)
    run.send_signal(signal.SIGUSR1)
    assert float(run.stdout.readline()) < real + 0.4


@pytest.mark.parametrize("platform", ["trap", "kvm"])
def test_a_thread_that_mostly_sleeps_is_not_charged_for_one_that_computes(make_box, platform):
    code = """
import hashlib, threading, time
def compute():
    hashlib.pbkdf2_hmac("sha256", b"", b"", 1000000)
    used.append(time.thread_time())
used, before = [], time.thread_time()
threading.Thread(target=compute).start()
while not used:
    time.sleep(0.01)
print((time.thread_time() - before) / used[0])
"""
    box = make_box(platform, user_for(platform))
    assert float(output(box.python(code, preexec_fn=on_one_processor))) < 0.4
