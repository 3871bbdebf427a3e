"""workspace_crashes.py GLOVEBOX PLATFORM COUNT: kills sandboxes, or fills their disk, at seeded moments of their work.

GLOVEBOX_HOME is a small filesystem. Each sandbox runs workspace_workload.py, which first checks what the last one left.
"""
import collections
import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

PROGRAM, PLATFORM, COUNT = sys.argv[1], sys.argv[2], int(sys.argv[3])
FILLER = Path(os.environ["GLOVEBOX_HOME"], "filler")
EVENTS = ["kill", "fill", "kill the sentry", "fill and kill", "kill"]
EVENTS_PER_WORKSPACE = 20


def fill_disk():
    with open(FILLER, "wb") as file:
        size = 0
        for step in (16 << 20, 1 << 20, 4096):
            try:
                while True:
                    os.posix_fallocate(file.fileno(), size, step)
                    size += step
            except OSError as error:
                assert error.errno == errno.ENOSPC


def kill_sentry(monitor):
    children = Path(f"/proc/{monitor}/task/{monitor}/children").read_text().split()
    sentry, = (pid for pid in children if "sentry" in Path(f"/proc/{pid}/comm").read_text())
    os.kill(int(sentry), signal.SIGKILL)


def run(seed, event, acknowledged):
    """Brings `acknowledged` up to date."""
    chance = random.Random(seed)
    command = [PROGRAM, "run", "--platform", PLATFORM, "--timeout", "120", "--workspace", "w:rw", "-w", "/workspace",
               Path(__file__).with_name("workspace_workload.py"), json.dumps([seed, acknowledged])]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        assert process.stdout.readline() == "checked 0\n", f"before event {seed}: {process.stderr.read()}"
        acknowledged["data"] = 0
        lines = [process.stdout.readline() for _ in range(chance.randrange(40))]
        time.sleep(chance.random() / 50)
        if event.startswith("fill"):
            fill_disk()
        if event == "fill and kill":
            time.sleep(chance.random() / 5)
        if event == "kill the sentry":
            kill_sentry(process.pid)
        elif event != "fill":
            process.kill()
        lines += process.stdout.readlines()
        errors, status = process.stderr.read(), process.wait()
    finally:
        process.kill()
    FILLER.unlink(missing_ok=True)
    if event == "fill":
        assert (status, errors) == (0, "") and "recovered 0\n" in lines, (seed, status, errors, lines[-5:])
    elif event == "kill the sentry":
        assert status == 125 and "workspace 'w'" in errors, (seed, status, errors)
    for kind, count in (line.split(None, 1) for line in lines if line.endswith("\n")):
        assert kind != "failed", (seed, event, count)
        if kind != "recovered":
            acknowledged[kind] = int(count)


def main():
    totals = collections.Counter()
    for first in range(0, COUNT, EVENTS_PER_WORKSPACE):
        subprocess.run([PROGRAM, "workspace", "create", "w"], check=True)
        acknowledged = {}
        for seed in range(first, min(first + EVENTS_PER_WORKSPACE, COUNT)):
            run(seed, EVENTS[seed % len(EVENTS)], acknowledged)
        run(-1, "kill", dict(acknowledged))  # only to check the last
        totals.update(acknowledged)
        subprocess.run([PROGRAM, "workspace", "rm", "w"], check=True)
    print(f"{COUNT} events lost nothing of {dict(totals)}")


main()
