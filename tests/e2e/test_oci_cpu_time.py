"""A container's pause and processor limit hold against a thread that only pretends to wait for a syscall."""
import json
import time

import pytest
from bundles import bind, shell, wait_for
from sandbox import BUILD, IS_ROOT, can_use
from test_oci import member_of, oci, start_pod  # noqa: F401

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="containers need root")


@pytest.fixture(params=["trap", "kvm"])
def start_pretender(request, oci):  # noqa: F811
    if not can_use(request.param, "root"):
        pytest.skip(f"{request.param} needs /dev/kvm, which root cannot open here")
    oci.flags = ["--platform", request.param]

    def start(**changes):
        name = oci.start(shell("/programs/pretender /count & sleep 600"), annotations=member_of(start_pod(oci)),
                         mounts=[bind(BUILD / "tests/programs", "/programs")], **changes)
        counter = oci.folder / name / "rootfs/count"
        wait_for(lambda: counter.exists() and any(counter.read_bytes()), "the first count")
        return name, counter

    return oci, start


def await_standstill(counter):
    """The pretender counts for about ten seconds if nothing stops it."""
    for _ in range(16):
        before = counter.read_bytes()
        time.sleep(0.3)
        if counter.read_bytes() == before:
            return
    pytest.fail("it goes on computing")


def test_pause_stops_a_thread_that_pretends_to_wait(start_pretender):
    engine, start = start_pretender
    name, counter = start()
    engine.ok("pause", name)
    await_standstill(counter)
    engine.ok("resume", name)
    assert engine.status(name) == "running"


def test_a_processor_limit_counts_and_stops_a_thread_that_pretends_to_wait(start_pretender):
    engine, start = start_pretender
    name, counter = start(linux={"resources": {"cpu": {"quota": 10000, "period": 100000}}})
    wait_for(lambda: json.loads(engine.ok("events", "--stats", name))["data"]["cpu"]["throttling"]["throttledTime"],
             "the limit to hold it")
    await_standstill(counter)
