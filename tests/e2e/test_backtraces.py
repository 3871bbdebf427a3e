"""glovebox says where a guest was when it died of a fault or ran out of time."""
import re
import signal

import pytest
from sandbox import output

CALLS = """
__attribute__((noinline)) void inner(volatile int *p) { %s; }
__attribute__((noinline)) void outer(volatile int *p) { inner(p); __asm__ volatile("nop"); }
int main(int count, char **words) { outer((int *)(long)(count * 16)); return 0; }
"""


def build(box, statement, *options):
    """Compiles ./program, by default without frame pointers, so that only the unwind tables lead to the callers."""
    box.write("program.c", CALLS % statement)
    output(box.host("cc", "-O1", "-fomit-frame-pointer", *options, "-o", "program", "program.c"))
    return "./program"


def functions(log):
    return re.findall(r"^glovebox: +#\d+ 0x[0-9a-f]+ (\S+) in ", log, re.MULTILINE)


def test_fault_names_signal_instruction_and_callers(platform_box):
    result = platform_box.run(build(platform_box, "*p = 7"))
    assert result.returncode == 128 + signal.SIGSEGV
    assert "(program) died of SIGSEGV: address 0x10 is not mapped" in result.stderr
    assert "instruction: mov dword ptr [rdi], 7" in result.stderr
    assert functions(result.stderr)[:3] == ["inner", "outer", "main"]


def test_abort_is_followed_out_of_libc(platform_box):
    result = platform_box.run(build(platform_box, "__builtin_abort()"))
    assert result.returncode == 128 + signal.SIGABRT
    assert "abort" in functions(result.stderr) and "main" in functions(result.stderr)


def test_stack_is_followed_through_a_signal_handler(platform_box):
    statement = "extern void abort(void), *signal(int, void *); signal(11, abort); *p = 7"
    result = platform_box.run(build(platform_box, statement))
    assert result.returncode == 128 + signal.SIGABRT
    assert {"abort", "inner", "outer", "main"} <= set(functions(result.stderr))


UNUSUAL_FRAMES = {
    "frame-pointers-only": ("*p = 7", "-O0", "-fno-omit-frame-pointer", "-fno-asynchronous-unwind-tables"),
    "realigned-stack": ("_Alignas(256) volatile int a[2]; volatile char b[(long)p]; b[1] = a[1] = 1; *p = 7",),
    "call-through-null": ('void (*volatile f)(void) = 0; f(); __asm__ volatile("nop")',),
    "restored-rules": ('__asm__ volatile(".cfi_remember_state; .cfi_def_cfa_offset 800; .cfi_undefined rip; nop;'
                       '.cfi_restore_state; .cfi_offset xmm6, -32; .fill 70000, 1, 0x90; .cfi_restore rip; ud2")',),
}


@pytest.mark.parametrize("frame", UNUSUAL_FRAMES.values(), ids=UNUSUAL_FRAMES.keys())
def test_unusual_frames_lead_to_their_callers(one_box, frame):
    assert functions(one_box.run(build(one_box, *frame)).stderr)[:3] == ["inner", "outer", "main"]


def test_child_crash_is_shown_only_if_it_decides_the_status(one_box):
    program = build(one_box, "*p = 7")
    assert "inner" in functions(one_box.bash("./program; exit $?", "--in", program).stderr)
    assert "glovebox:" not in one_box.bash("./program; true", "--in", program).stderr


def test_signal_from_kill_is_no_crash(one_box):
    result = one_box.bash("kill -SEGV $$")
    assert result.returncode == 128 + signal.SIGSEGV
    assert functions(result.stderr) == []


def test_timeout_names_the_running_code(platform_box):
    program = build(platform_box, "for (;;) continue")
    result = platform_box.bash("./program; true", "--in", program, "--timeout", "1s")
    assert result.returncode == 124
    assert "(program) was running" in result.stderr
    assert functions(result.stderr)[:3] == ["inner", "outer", "main"]


def test_timeout_names_the_waiting_syscall(platform_box):
    result = platform_box.run("--timeout", "1s", build(platform_box, "extern int pause(void); pause()"))
    assert result.returncode == 124
    assert "(program) was waiting in pause" in result.stderr
    assert "inner" in functions(result.stderr)


BAD_UNWIND_RULES = {
    "endless-expression": ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff",
    "overflowing-division": ".cfi_escape 0x0f, 12, 0x0f, 0, 0, 0, 0, 0, 0, 0, 0x80, 0x09, 0xff, 0x1b",
    "empty-expression-stack": ".cfi_escape 0x0f, 3, 0x13, 0x13, 0x13",
    "full-expression-stack": ".cfi_escape 0x0f, 40" + ", 0x30" * 40,
    "too-many-remembered-rows": ".cfi_escape 0x0a" + ", 0x0a" * 40,
    "no-remembered-row": ".cfi_escape 0x0b",
    "no-such-base-register": ".cfi_escape 0x0d, 0x7f",
    "no-such-register": ".cfi_escape 0x09, 16, 0xff, 0xff, 0xff, 0xff, 0x7f",
    "no-such-return-register": ".cfi_return_column 200",
}


@pytest.mark.parametrize("rule", BAD_UNWIND_RULES.values(), ids=BAD_UNWIND_RULES.keys())
def test_bad_unwind_table_only_shortens_the_stack(one_box, rule):
    result = one_box.run(build(one_box, f'__asm__ volatile("{rule}; ud2")'))
    assert result.returncode == 128 + signal.SIGILL
    assert functions(result.stderr)[0] == "inner"


def test_wild_stack_and_names_stay_text(one_box):
    statement = 'extern int prctl(int, ...); prctl(15, "a\\n\\033b"); __asm__ volatile("xor %esp, %esp; jmp *%rsp")'
    result = one_box.run(build(one_box, statement))
    assert result.returncode == 128 + signal.SIGSEGV
    assert "\033" not in result.stderr
    assert all(line.startswith("glovebox:") for line in result.stderr.splitlines())
    assert "is not mapped" in result.stderr
