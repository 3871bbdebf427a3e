"""The sentry lies somewhere else in each run, and a guest cannot see where."""
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from sandbox import BUILD, IS_ROOT, output

needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root may look into the sentry and its stubs")


def descendants(pid, name):
    children = [int(child) for task in Path(f"/proc/{pid}/task").iterdir()
                for child in (task / "children").read_text().split()]
    return [found for child in children
            for found in [child] * (Path(f"/proc/{child}/comm").read_text() == name + "\n") + descendants(child, name)]


def start(box):
    """Returns glovebox, its sentry's pid, and the numbers that the guest could see."""
    program = box.write("stub_words", (BUILD / "tests/programs/stub_words").read_bytes(), 0o755)
    process = box.start("--timeout", "50s", program, stdin=subprocess.PIPE)
    words = [int(line, 16) for line in iter(process.stdout.readline, "done\n")]
    return process, descendants(process.pid, "glovebox-sentry")[0], words


def places(sentry):
    """Its program, stack and first heap, and the host's vDSO, which lies at a known distance from the program."""
    found = re.findall(r"^(\w+)-(\w+) .*(?:glovebox-sentry|\[(?:stack|heap|vdso)\])$",
                       Path(f"/proc/{sentry}/maps").read_text(), re.MULTILINE)
    assert len(found) >= 5
    return [range(int(first, 16), int(end, 16)) for first, end in found]


def leaks(words, sentry):
    known = places(sentry)
    return [hex(word) for word in words if any(word in place for place in known)]


@needs_root
def test_two_sentries_have_different_addresses(one_box):
    if Path("/proc/sys/kernel/randomize_va_space").read_text() == "0\n":
        pytest.skip("this host randomises no addresses")
    first, second = (places(start(one_box)[1]) for _ in range(2))
    assert not set(first) & set(second)


@needs_root
def test_a_guest_sees_no_address_of_the_sentry(platform_box):
    _, sentry, words = start(platform_box)
    assert words and not leaks(words, sentry)


@needs_root
def test_a_stub_inherits_no_address_in_its_registers(make_box):
    """A new thread starts with the mapper's registers, and a guest can make it save them before it loads its own."""
    box = make_box("trap", "root")
    process, sentry, _ = start(box)
    # What these held would point into memory that `places` does not list, or would do so only in some runs.
    cleared = ["fs_base", *(f"xmm{number}.uint128" for number in range(16))]
    for stub in descendants(process.pid, "glovebox-stub")[:2]:
        shown = output(box.host("gdb", "-nx", "-batch", "-p", stub, "-ex", "info all-registers",
                                *(f"-ex=print/x ${name}" for name in cleared)))
        assert re.findall(r"^\$\d+ = (\w+)$", shown, re.MULTILINE) == ["0x0"] * len(cleared)
        assert "fs_base" in shown or "xmm0" in shown or "ymm0" in shown or "zmm0" in shown
        assert not leaks([int(word, 16) for word in re.findall(r"0x[0-9a-f]+", shown)], sentry)


def test_a_crash_of_the_sentry_is_traced_for_addr2line(one_box):
    process, sentry, _ = start(one_box)
    os.kill(sentry, signal.SIGSEGV)
    log = process.stderr.read()
    assert process.wait() == 125
    frames = re.findall(r"#\d+ (0x\w+)", log)
    named = output(one_box.host("addr2line", "-fe", one_box.program.with_name("glovebox-sentry"), *frames))
    assert "on_fatal_signal" in named.split() and {"main", "fiber_entry"} & set(named.split())


def test_the_sentry_has_few_pointers_to_relocate(one_box):
    """Each page of them costs a fault at every start."""
    listed = output(one_box.host("readelf", "-rW", one_box.program.with_name("glovebox-sentry")))
    assert 1_000 < len(listed.splitlines()) < 15_000
