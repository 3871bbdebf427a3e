"""Runs each guest test in a sanitized sentry of its own, which must neither crash nor leak.

With --refuse, each allocation site is then made to fail once, in the quickest test that reached it.
That test may fail, but the sentry must still end in order.
"""
import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
import guest_skips  # noqa: E402

TEST_SECONDS = 120
# A test whose helper failed may wait for it for ever, which is no fault of the sentry's.
REFUSED_TEST_SECONDS = 2
SANITIZER_SETTINGS = {
    "ASAN_OPTIONS": "detect_leaks=0:symbolize=0:handle_segv=2:quarantine_size_mb=32",
    "UBSAN_OPTIONS": "print_stacktrace=1:symbolize=0",
}
TROUBLE = re.compile(r"Sanitizer|runtime error|sentry crashed|sentry was killed|: leaked ")


@dataclass
class Run:
    test: str
    status: int
    log: str
    seconds: float

    def has(self, line):
        return f"glovebox: {line}\n" in self.log

    def ended_in_order(self):
        refused_to_boot = not self.has("booted") and self.status == 125
        return not TROUBLE.search(self.log) and (self.has("checked for leaks") or refused_to_boot)

    def sites(self):
        return re.findall(r"glovebox: site (\S+)", self.log)


class Sandbox:
    def __init__(self, build, platform):
        self.programs, self.tests, self.platform = build / "sanitized", build / "tests/guest-tests", platform

    def list_tests(self, prefixes):
        names = subprocess.run([self.tests, "--list"], check=True, capture_output=True, text=True).stdout.split()
        return [name for name in names if name.startswith(tuple(prefixes or [""]))]

    def run(self, test, timeout, **settings):
        began = time.monotonic()
        command = [self.programs / "glovebox", "run", "--platform", self.platform, "--timeout", f"{timeout:.0f}",
                   self.tests, test]
        result = subprocess.run(command, env={**SANITIZER_SETTINGS, **settings}, stdin=subprocess.DEVNULL,
                                capture_output=True, text=True, errors="replace")
        return Run(test, result.returncode, result.stdout + result.stderr, time.monotonic() - began)

    def locate(self, site):
        places = subprocess.run(["addr2line", "-fspe", self.programs / "glovebox-sentry", *site.split(",")],
                                check=True, capture_output=True, text=True).stdout
        return " < ".join(places.splitlines())

    def explain(self, run):
        """The log, with the sentry's addresses as source lines."""
        log = re.sub(r"glovebox: site \S+\n|(?s:Shadow bytes around.*==ABORTING)", "", run.log)
        return re.sub(r"\b(?:0x)?[4-9a-f][0-9a-f]{5}(?:,[0-9a-f]+)*\b", lambda match: self.locate(match[0]), log)


def run_tests(sandbox, tests, pool):
    runs = list(pool.map(lambda test: sandbox.run(test, TEST_SECONDS, LIST_SITES="1"), tests))
    wrong = guest_skips.complaints("\n".join(run.log for run in runs), sandbox.platform)
    failed = [run for run in runs if run.status or not run.ended_in_order() or run.test in wrong]
    for run in failed:
        print(f"FAIL {run.test} {wrong.get(run.test, '')}\n{sandbox.explain(run)}")
    print(f"{sandbox.platform}: {len(runs) - len(failed)} guest tests passed, {len(failed)} failed", flush=True)
    return runs, len(failed)


def refuse_sites(sandbox, runs, most, pool):
    reached_by = {}
    for run in sorted(runs, key=lambda run: run.seconds):
        for site in run.sites():
            reached_by.setdefault(site, []).append(run)

    def refuse(site):
        """Timing decides whether some sites are reached, and whether a busy host lets the sentry end in time."""
        for first in (reached_by[site] * 3)[:3]:
            run = sandbox.run(first.test, REFUSED_TEST_SECONDS + 2 * first.seconds, FAIL_SITE=site)
            if TROUBLE.search(run.log) or (run.has(f"refused {site}") and run.ended_in_order()):
                break
        if not run.ended_in_order():
            print(f"FAIL {run.test} with FAIL_SITE={site}\n{sandbox.explain(run)}", flush=True)
        return run

    sites = list(reached_by)[-most:]
    results = dict(zip(sites, pool.map(refuse, sites)))
    refused = [site for site, run in results.items() if run.has(f"refused {site}")]
    failed = sum(not run.ended_in_order() for run in results.values())
    for site in results.keys() - refused:
        print(f"not reached again: {sandbox.locate(site)}")
    calls = {site.split(",")[0] for site in refused}
    print(f"{sandbox.platform}: refused {len(refused)} of {len(results)} sites, at {len(calls)} calls; {failed} failed")
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("tests", nargs="*", help="the starts of their names")
    parser.add_argument("--refuse", action="store_true")
    parser.add_argument("--sites", type=int, default=0, help="refuse only this many")
    parser.add_argument("--platform", default="trap")
    options = parser.parse_intermixed_args()
    sandbox = Sandbox(options.build.resolve(), options.platform)
    if not (tests := sandbox.list_tests(options.tests)):
        parser.error("no guest test has such a name")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs, failures = run_tests(sandbox, tests, pool)
        if options.refuse:
            failures += refuse_sites(sandbox, runs, options.sites, pool)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
