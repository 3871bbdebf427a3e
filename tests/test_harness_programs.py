"""Reports the cases of the C test programs one by one: unit tests, and guest tests on Linux and in the sandbox.

A program runs once, with all its selected cases, when the first of them is asked for. So pytest counts the whole
run's time against that case.
"""
import re
import runpy
import subprocess
from collections import defaultdict

import pytest

import guest_skips
from sandbox import BUILD, PLATFORMS, ROOT, USERS, user_for

UNIT_PROGRAMS = sorted(source.stem for source in ROOT.glob("tests/unit/*_test.c"))
SECONDS_PER_RUN = 600
# Its run has --trace, which shows what the guest tests call at no second run's cost.
TRACED_PLATFORM = "ptrace"
TRACE_LINE = re.compile(r"^glovebox: \[\d+\] (\w+)\(.*\n", re.MULTILINE)
verdicts = defaultdict(dict)
traced_calls = set()


def cases_of(program):
    if not program.exists():
        return ["program_is_built"]
    return subprocess.run([program, "--list"], check=True, capture_output=True, text=True).stdout.split()


GUEST_CASES = cases_of(BUILD / "tests/guest-tests")


def parse(text):
    """Returns {case: (verdict, details)} and the lines after the last verdict."""
    found, details = {}, []
    for line in text.splitlines():
        if match := guest_skips.VERDICT.fullmatch(line):
            found[match[2]] = (match[1], match[3] or "\n".join(details))
            details = []
        else:
            details.append(line)
    return found, "\n".join(details)


def run_cases(box, where, command, cases):
    """A run that ends early fails the case it had reached, and another run takes the rest."""
    found = verdicts[where]
    while left := [case for case in cases if case not in found]:
        result = box.host(*command, *left, stderr=subprocess.PIPE if where == TRACED_PLATFORM else subprocess.STDOUT,
                          errors="replace", timeout=SECONDS_PER_RUN + 30)
        traced_calls.update(TRACE_LINE.findall(result.stderr or ""))
        reported, rest = parse(result.stdout + TRACE_LINE.sub("", result.stderr or ""))
        found.update(reported)
        if where in PLATFORMS:
            found.update((case, ("FAIL", what)) for case, what in guest_skips.complaints(result.stdout, where).items())
        if unreported := [case for case in left if case not in found]:
            found[unreported[0]] = ("FAIL", f"the run ended with status {result.returncode}\n{rest}")


def check(request, where, case, box, command):
    if case not in verdicts[where]:
        siblings = [item.callspec.params for item in request.session.items if item.function is request.function]
        run_cases(box, where, command, [given["case"] for given in siblings if given["where"] == where])
    verdict, details = verdicts[where][case]
    if verdict == "skip":
        pytest.skip(f"{case} on {where}: {details}")
    if verdict != "ok":
        pytest.fail(details, pytrace=False)


@pytest.mark.parametrize("where,case", [
    (program, case) for program in UNIT_PROGRAMS for case in cases_of(BUILD / "tests/unit" / program)
])
def test_unit(request, make_box, where, case):
    check(request, where, case, make_box(PLATFORMS[0], USERS[0]), [BUILD / "tests/unit" / where])


def in_sandbox(make_box, programs, platform):
    box = make_box(platform, user_for(platform))
    trace = ["--trace"] if platform == TRACED_PLATFORM else []
    return box, box.command("--timeout", SECONDS_PER_RUN, *trace, programs / "guest-tests")


@pytest.mark.parametrize("case", GUEST_CASES)
@pytest.mark.parametrize("where", ["linux", *PLATFORMS])
def test_guest(request, make_box, programs, where, case):
    if where == "linux":
        check(request, where, case, make_box(PLATFORMS[0], USERS[0]), [programs / "guest-tests"])
    else:
        check(request, where, case, *in_sandbox(make_box, programs, where))


def test_every_syscall_with_no_known_limit_is_called(make_box, programs):
    box, command = in_sandbox(make_box, programs, TRACED_PLATFORM)
    run_cases(box, TRACED_PLATFORM, command, GUEST_CASES)
    listed = runpy.run_path(str(ROOT / "scripts/syscall-table"))["read_table"]()[""][""]
    assert listed and sorted(set(listed) - traced_calls) == [], "no guest test calls these"


def test_only_listed_skips_pass_and_only_where_their_reason_holds():
    assert set(guest_skips.NEEDS) <= set(GUEST_CASES)
    listed = "processor_offers_only_vector_registers_that_work"
    for verdict, case, machine, passes in [
        ("skip", "unlisted", "sse2", False), ("ok", "unlisted", "sse2", True),
        ("skip", listed, "sse2", True), ("ok", listed, "sse2", False),
        ("skip", listed, "sse2 avx", False), ("ok", listed, "sse2 avx", True),
    ]:
        assert (not guest_skips.complaints(f"{verdict} {case}\n", "trap", machine)) == passes
