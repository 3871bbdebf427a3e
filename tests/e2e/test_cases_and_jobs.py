"""Small programs for single behaviours (tests/cases) and real work (tests/jobs). Each ends by printing `ok`."""
import functools
import re
import subprocess

import pytest

from sandbox import PLATFORMS, ROOT, USERS, output

CASES = sorted(ROOT.glob("tests/cases/*.py"))
JOBS = sorted(ROOT.glob("tests/jobs/*.sh"))
QUICK_JOBS = (ROOT / "tests/jobs/quick.txt").read_text().split()


def pytest_generate_tests(metafunc):
    if "job" in metafunc.fixturenames:
        everything = metafunc.config.option.all_jobs
        chosen = [job for job in JOBS if everything or job.stem in QUICK_JOBS]
        metafunc.parametrize("job", chosen, ids=lambda job: job.stem)
        metafunc.parametrize("platform", [platform for platform in PLATFORMS if everything or platform != "kvm"])
        metafunc.parametrize("user", USERS if everything else ["user"])


@functools.cache
def installed_packages():
    """Their names, and the names that they provide."""
    listing = subprocess.run(["dpkg-query", "-Wf", "${db:Status-Status} ${Package} ${Provides}\n"],
                             capture_output=True, text=True).stdout.replace(",", " ")
    return {name for line in listing.splitlines() if line.startswith("installed") for name in line.split()[1:]}


def last_line(box, script):
    copy = box.write(script.name, script.read_bytes())
    return output(box.run(copy, timeout=330)).splitlines()[-1]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_case(box, case):
    assert last_line(box, case) == "ok"


def test_job(make_box, job, platform, user):
    needs = re.search(r"^# needs: (.*)", job.read_text(), re.M)[1].split()
    if missing := [package for package in needs if package not in installed_packages()]:
        pytest.skip(f"{job.stem} needs {' '.join(missing)}: run scripts/install-packages jobs")
    assert last_line(make_box(platform, user), job) == "ok"
