"""Reports the cases of the C test programs one by one: unit tests, and guest tests on Linux and in the sandbox.

A program runs once, with all its selected cases, when the first of them is asked for. So pytest counts the whole
run's time against that case.
"""
import re
import subprocess

import pytest

from sandbox import BUILD, PLATFORMS, ROOT, USERS, user_for

UNIT_PROGRAMS = sorted(source.stem for source in ROOT.glob("tests/unit/*_test.c"))
VERDICT = re.compile(r"(ok|skip|FAIL) (\w+)(?:: (.*))?")
SECONDS_PER_RUN = 600
verdicts = {}


def cases_of(program):
    if not program.exists():
        return ["program_is_built"]
    return subprocess.run([program, "--list"], check=True, capture_output=True, text=True).stdout.split()


def parse(text):
    """Returns {case: (verdict, details)} and the lines after the last verdict."""
    found, details = {}, []
    for line in text.splitlines():
        if match := VERDICT.fullmatch(line):
            found[match[2]] = (match[1], match[3] or "\n".join(details))
            details = []
        else:
            details.append(line)
    return found, "\n".join(details)


def run_cases(box, command, cases):
    """A run that ends early fails the case it had reached, and another run takes the rest."""
    found = {}
    while left := [case for case in cases if case not in found]:
        result = box.host(*command, *left, stderr=subprocess.STDOUT, errors="replace", timeout=SECONDS_PER_RUN + 30)
        reported, rest = parse(result.stdout)
        found.update(reported)
        if unreported := [case for case in left if case not in found]:
            found[unreported[0]] = ("FAIL", f"the run ended with status {result.returncode}\n{rest}")
    return found


def check(request, where, case, box, command):
    if where not in verdicts:
        siblings = [item.callspec.params for item in request.session.items if item.function is request.function]
        verdicts[where] = run_cases(box, command, [given["case"] for given in siblings if given["where"] == where])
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


@pytest.mark.parametrize("case", cases_of(BUILD / "tests/guest-tests"))
@pytest.mark.parametrize("where", ["linux", *PLATFORMS])
def test_guest(request, make_box, programs, where, case):
    program = programs / "guest-tests"
    if where == "linux":
        check(request, where, case, make_box(PLATFORMS[0], USERS[0]), [program])
    else:
        box = make_box(where, user_for(where))
        check(request, where, case, box, box.command("--timeout", SECONDS_PER_RUN, program))
