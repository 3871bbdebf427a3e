"""Which guest tests skip inside a sandbox. Any other skip there means that a feature was lost, and fails.

Usage: guest_skips.py PLATFORM < LOG, for a run on another machine. LOG also holds what `this_machine` would give there.
"""
import re
import sys
from pathlib import Path

# Each skips exactly where the machine lacks that word, so a sandbox that hides what its host has fails too.
NEEDS = {
    "entry_vsyscall_page_reaches_the_same_kernel": ("[vsyscall]", "the host's kernel has no vsyscall page to trap"),
    "processor_offers_only_vector_registers_that_work": ("avx", "the processor has no AVX"),
    "signal_frame_keeps_registers_flags_and_red_zone_in_a_hot_syscall_loop": ("avx2", "the processor has no AVX2"),
}
VERDICT = re.compile(r"^(ok|skip|FAIL) (\w+)(?:: (.*))?$", re.MULTILINE)


def this_machine():
    return Path("/proc/cpuinfo").read_text() + Path("/proc/self/maps").read_text()


def complaints(log, platform, machine=None):
    """{case: what is wrong} for each case in the log that skipped and should not have, or the reverse."""
    offered = set((machine or this_machine()).split())
    if platform == "kvm":
        offered.add("[vsyscall]")  # It has its own.
    reasons = {case: reason for case, (word, reason) in NEEDS.items() if word not in offered}
    found = {}
    for verdict, case, why in VERDICT.findall(log):
        if verdict == "skip" and case not in reasons:
            found[case] = f"it skipped inside the sandbox ({why}), which guest_skips.py does not allow here"
        elif verdict == "ok" and case in reasons:
            found[case] = f"it ran, though tests/support/guest_skips.py says that it skips because {reasons[case]}"
    return found


if __name__ == "__main__":
    text = sys.stdin.buffer.read().decode(errors="replace").replace("\r", "")
    wrong = complaints(text, sys.argv[1], machine=text)
    sys.exit("\n".join(f"FAIL {case}: {what}" for case, what in wrong.items()) or 0)
