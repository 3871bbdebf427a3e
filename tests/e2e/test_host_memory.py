"""However a guest spends memory, the host's own count for the whole sandbox stays near --memory.

The count is a memory cgroup's peak, so it includes the host kernel's page tables, mappings and tasks. The cgroup only
measures: it has no limit, and glovebox runs unprivileged inside it.
"""
import time
import uuid
from pathlib import Path

import pytest
from sandbox import BUILD, IS_ROOT, output, user_for

MIB = 1 << 20
PLATFORM_WAYS = "pages scattered_pages scattered_host_files abandoned_tables shuffled_mappings threads processes"
SENTRY_WAYS = "inodes heap_holes pipes unix_sockets tcp_sockets epoll_sets timers queued_signals"


def counter_places():
    """Folders in which a new cgroup might count memory, each with the file that would hold its peak."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == "memory":
            yield Path("/sys/fs/cgroup/memory" + path), "memory.max_usage_in_bytes"
        elif not controllers:
            yield Path("/sys/fs/cgroup" + path).parent, "memory.peak"


@pytest.fixture
def peak_file():
    for parent, name in counter_places() if IS_ROOT else []:
        group = parent / f"glovebox-test-{uuid.uuid4().hex}"
        if not (parent / "cgroup.procs").exists():
            continue
        try:
            group.mkdir()
        except OSError:
            continue
        try:
            if (group / name).exists():
                yield group / name
                return
        finally:
            deadline = time.monotonic() + 20
            while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
                time.sleep(0.01)
            group.rmdir()
    pytest.skip("counting the host kernel's memory needs root and a memory cgroup")


def spend(box, peak_file, way):
    limit = 64 * MIB
    greedy = box.write("greedy", (BUILD / "tests/programs/greedy").read_bytes())
    with (peak_file.parent / "cgroup.procs").open("wb", buffering=0) as members:
        result = box.run("--memory", limit, "--disk", limit, "--pids", 20000, greedy, way,
                         preexec_fn=lambda: members.write(b"0"), timeout=300)
    assert output(result) in ("refused\n", "killed\n")
    assert 2 * MIB < int(peak_file.read_text()) <= limit * 1.1 + 16 * MIB


@pytest.mark.parametrize("way", PLATFORM_WAYS.split())
def test_address_spaces_stay_near_the_limit(platform_box, peak_file, way):
    spend(platform_box, peak_file, way)


def test_mapped_files_do_not_let_kvm_shadow_more_tables(make_box, peak_file):
    spend(make_box("kvm", user_for("kvm")), peak_file, "many_files_and_tables")
    assert int(peak_file.read_text()) <= 64 * MIB


@pytest.mark.parametrize("way", SENTRY_WAYS.split())
def test_kernel_objects_stay_near_the_limit(one_box, peak_file, way):
    spend(one_box, peak_file, way)
