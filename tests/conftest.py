"""Fixtures for all tests, and the run's closing line.

box           a sandbox.Box for each platform and each user
platform_box  one for each platform, unprivileged unless only root can use it
one_box       a single one, for behaviour that depends on neither: the default platform, unprivileged
"""
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

pytest.register_assert_rewrite("sandbox")
from sandbox import BUILD, PLATFORMS, USERS, Box, can_use, end_started_processes, user_for  # noqa: E402


@contextmanager
def reachable_folder():
    """pytest's own folders, and often the clone, are closed to other users."""
    folder = Path(tempfile.mkdtemp(prefix="glovebox-tests-", dir="/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():
            subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
            shutil.rmtree(folder)


@pytest.fixture(scope="session")
def programs():
    """A folder with copies of the built programs that any user can run."""
    with reachable_folder() as folder:
        for program in [*BUILD.glob("bin/*"), *BUILD.glob("tests/guest-tests")]:
            Path(shutil.copy(program, folder)).chmod(0o755)
        yield folder


@pytest.fixture
def make_box(programs):
    """A function from a platform and a user to a Box."""
    with reachable_folder() as parent:
        def make(platform, user):
            if not can_use(platform, user):
                pytest.skip(f"{platform} needs /dev/kvm, which {user} cannot open here")
            folder = Path(tempfile.mkdtemp(dir=parent))
            folder.chmod(0o755)
            return Box(programs / "glovebox", platform, user, folder)

        yield make
        end_started_processes()


@pytest.fixture(params=[(platform, user) for platform in PLATFORMS for user in USERS], ids="-".join)
def box(request, make_box):
    return make_box(*request.param)


@pytest.fixture(params=PLATFORMS)
def platform_box(request, make_box):
    return make_box(request.param, user_for(request.param))


@pytest.fixture
def one_box(make_box):
    return make_box(PLATFORMS[0], "user")


def pytest_addoption(parser):
    parser.addoption("--all-jobs", action="store_true", help="run every job in tests/jobs, and as each user")


def pytest_sessionstart(session):
    """A shell starts a background job with these ignored, which the tests of Ctrl-C would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or config.option.help or config.option.collectonly:
        return

    def count(*outcomes):
        return sum(len(reporter.stats.get(outcome, [])) for outcome in outcomes)

    skipped = f", {count('skipped')} skipped" if count("skipped") else ""
    reporter.write_line(f"{count('passed')} passed, {count('failed', 'error')} failed{skipped}")
