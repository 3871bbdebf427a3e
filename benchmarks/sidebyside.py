"""What the benchmarks of `make bench` share: the runners to compare, timing, and tables."""
import argparse
import json
import math
import os
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
# The same for every runner: inherited variables alone can double a start-up time.
ENVIRONMENT = {"PATH": "/usr/bin:/bin:/usr/sbin", "LANG": "C.UTF-8", "HOME": "/nonexistent"}

Row = dict[str, float]  # a figure for each runner; NaN where it failed
Table = dict[str, Row]
Runners = dict[str, list[str]]  # the words that go before a command


def parse_options(description: str | None, names: Iterable[str], runs: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--glovebox", default=str(ROOT / "build/bin/glovebox"))
    parser.add_argument("--platform")
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--no-gvisor", action="store_true")
    parser.add_argument("--json")
    parser.add_argument("workloads", nargs="*", default=list(names))
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(names):
        parser.error(f"no workload is called {unknown.pop()}; choose from {', '.join(names)}")
    return options


@contextmanager
def make_kit(*programs: str) -> Iterator[str]:
    """A folder that every runner sees, with these C programs of ours, as source and built."""
    with tempfile.TemporaryDirectory(prefix="yardstick-", dir="/var/tmp") as kit:
        os.chmod(kit, 0o755)
        for program in programs:
            source = shutil.copy(HERE / f"{program}.c", kit)
            subprocess.run(["gcc", "-O2", "-pthread", "-o", f"{kit}/{program}", source], check=True)
        yield kit


def find_runners(options: argparse.Namespace, kit: str) -> Runners:
    runners: Runners = {"linux": []}
    if (runsc := shutil.which("runsc")) and os.geteuid() == 0 and not options.no_gvisor:
        runners["gvisor"] = [runsc, "--platform=systrap", "--network=none", "--ignore-cgroups", "do", "-quiet"]
    chosen = ["--platform", options.platform] if options.platform else []
    runners["glovebox"] = [options.glovebox, "run", *chosen, "--memory", "2G", "--mount", f"{kit}:{kit}", "--"]
    return runners


def seconds(command: list[str], copies: int = 1) -> float:
    """Wall time until all of so many simultaneous runs have ended, or NaN where one fails."""
    with tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        started = [subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors,
                                    env=ENVIRONMENT) for _ in range(copies)]
        statuses = [wait_for(process) for process in started]
        elapsed = time.perf_counter() - began
        if not any(statuses):
            return elapsed
        errors.seek(0)
        print(f"{command[0]}: exit {statuses}: {errors.read()[-200:]!r}", file=sys.stderr)
        return math.nan


def wait_for(process: "subprocess.Popen[bytes]") -> int:
    """Popen.wait with a timeout polls, which would round the time up."""
    descriptor = os.pidfd_open(process.pid)
    if not select.select([descriptor], [], [], 180)[0]:
        process.kill()
    os.close(descriptor)
    return process.wait()


def medians(rounds: list[Row]) -> Row:
    samples = {name: [row[name] for row in rounds] for name in rounds[0]}
    return {name: math.nan if any(map(math.isnan, s)) else statistics.median(s) for name, s in samples.items()}


def measure(runners: Runners, command: list[str], runs: int, copies: int = 1) -> Row:
    """The runners take turns. A first run of each, alone, warms the host's caches and does not count."""
    for prefix in runners.values():
        seconds(prefix + command)
    return medians([{name: seconds(prefix + command, copies) for name, prefix in runners.items()}
                    for _ in range(runs)])


def geometric_means(rows: list[Row]) -> Row:
    """Of each runner's ratio to Linux."""
    return {name: math.exp(statistics.fmean(math.log(row[name] / row["linux"]) for row in rows)) for name in rows[0]}


def print_cells(label: str, cells: Iterable[str]) -> None:
    print(f"{label:32}" + "".join(f"{cell:>20}" for cell in cells), flush=True)


def print_row(label: str, row: Row) -> None:
    print_cells(label, (f"{value * 1000:.1f} ({value / row['linux']:.2f})" for value in row.values()))


def print_means(label: str, rows: list[Row]) -> None:
    if rows:
        print_cells(f"geomean {label}", (f"{mean:.2f}" for mean in geometric_means(rows).values()))


def finish(options: argparse.Namespace, results: Table) -> int:
    """Saves the results if asked to. The exit status is 1 if glovebox failed."""
    if options.json:
        Path(options.json).write_text(json.dumps(results, indent=1))
    return int(any(math.isnan(row["glovebox"]) for row in results.values()))
