"""Fixtures for the tests beside this file.

rig      the private containerd. A test fails if it leaves a process, mount, cgroup or state behind
engine   an Engine for each runtime. runc is the reference: it shows that the test expects the right thing
ours     one for the shim and one for glovebox-oci
shim     one for the shim
"""
from contextlib import ExitStack, closing

import pytest

from sandbox import BUILD

from .engine import Engine, Events
from .rig import RUNTIMES, Unavailable, private_containerd


class Keeper(ExitStack):
    """Hands out one rig until it is closed."""
    rig = None

    def take(self):
        if not self.rig:
            self.rig = self.enter_context(private_containerd(BUILD / "bin"))
            self.callback(setattr, self, "rig", None)
        return self.rig


@pytest.fixture(scope="package")
def keeper():
    with Keeper() as rigs:
        yield rigs


@pytest.fixture
def rig(request, keeper):
    try:
        rig = keeper.take()
    except Unavailable as reason:
        pytest.skip(str(reason))
    log_size, failures = len(rig.log()), request.session.testsfailed
    yield rig
    print(rig.log()[log_size:])
    if request.session.testsfailed > failures:
        return keeper.close()
    if leftovers := rig.lasting_leftovers():
        keeper.close()
        pytest.fail("left behind:\n" + "\n".join(leftovers))


@pytest.fixture(params=RUNTIMES)
def engine(request, rig):
    return Engine(rig, request.param)


@pytest.fixture(params=["shim", "oci"])
def ours(request, rig):
    return Engine(rig, request.param)


@pytest.fixture
def shim(rig):
    return Engine(rig, "shim")


@pytest.fixture
def events(rig):
    with closing(Events(rig)) as listener:
        yield listener
