"""What only the kvm platform has: its device, its place in the filter, and vCPUs that must rest."""
import time
from pathlib import Path

import pytest

from sandbox import can_use, output, user_for


@pytest.fixture
def kvm_box(make_box):
    return make_box("kvm", user_for("kvm"))


def sentry_threads(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    sentry, = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "glovebox-sentry\n"]
    return list(Path(f"/proc/{sentry}/task").iterdir())


def test_no_device_is_one_line_that_names_the_other_platforms(one_box):
    if can_use("kvm", one_box.user):
        pytest.skip("this user can open /dev/kvm")
    result = one_box.cli("run", "--platform", "kvm", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    line, = result.stderr.splitlines()
    assert "cannot open /dev/kvm" in line and "trap or ptrace" in line


def test_many_threads_share_a_few_vcpus_which_rest_when_they_do(kvm_box):
    process = kvm_box.start("--", "python3", "-uc", """
import hashlib, threading, time
def work():
    hashlib.sha256(bytes(1 << 20))
    barrier.wait()
    time.sleep(60)
barrier = threading.Barrier(201)
for _ in range(200):
    threading.Thread(target=work).start()
barrier.wait()
print("resting")
""")
    assert process.stdout.readline() == "resting\n"
    threads = sentry_threads(process)
    assert len(threads) < 80
    assert not any((thread / "children").read_text() for thread in threads)

    def activity():
        return [(thread / "schedstat").read_text() + (thread / "status").read_text().split("voluntary")[1]
                for thread in threads]

    for _ in range(40):
        before = activity()
        time.sleep(0.4)
        if activity() == before:
            return
    pytest.fail("the sentry never came to rest")


def test_a_mapped_file_may_be_larger_than_the_memory_limit_could_map(kvm_box):
    with kvm_box.write("shared/sparse", b"").open("r+b") as file:
        file.truncate(8 << 30)
    assert output(kvm_box.python("""
import mmap
with open("/shared/sparse", "rb") as file:
    view = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
print(sum(view[at] for at in range(0, len(view), 4 << 20)))
""", "--memory", "26M", "--mount", f"{kvm_box.folder}/shared:/shared")) == "0\n"
