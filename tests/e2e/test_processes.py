"""Starting and ending processes, as only the sandbox can show: the first command, broken programs, debuggers."""
import shutil
import subprocess

import pytest
from sandbox import ROOT, output

SEGFAULT = "int main(int count, char **words) { return *(volatile int *)0; }"
HELLO = '#include <stdio.h>\nint main(void) { return puts("hello") < 0; }'


def need(*programs):
    for program in programs:
        if not shutil.which(program, path="/usr/bin"):
            pytest.skip(f"needs {program}")


def test_the_first_command_is_an_ordinary_process(platform_box):
    assert platform_box.bash("kill -TERM $$; sleep 5").returncode == 143
    assert output(platform_box.python("import os; os.setsid(); print(os.getppid(), os.getpid() > 1)")) == "1 True\n"


def test_pid_1_reaps_orphans_and_cannot_be_killed(one_box):
    script = "orphan=$(sleep 0.05 >/dev/null & echo $!); kill -KILL 1; while kill -0 $orphan 2>/dev/null; do :; done"
    assert output(one_box.bash(f"{script}; cat /proc/1/comm")) == "init\n"


def test_the_search_passes_over_a_file_that_may_not_be_run(one_box):
    one_box.write("tools/first/greet", "#!/bin/sh\necho first\n")
    one_box.write("tools/second/greet", "#!/bin/sh\necho second\n", 0o755)

    def greet(path):
        return one_box.run("--in", "tools", "-e", f"PATH={path}", "--", "greet")

    assert output(greet("/absent:/work/tools/first:tools/second")) == "second\n"
    assert greet("/work/tools/first").returncode == 126
    assert greet("/absent").returncode == 127


def test_programs_run_however_they_were_linked(platform_box):
    need("cc")
    platform_box.write("hello.c", HELLO)
    script = "cc -c -fPIE hello.c; for how in -no-pie -pie -static -static-pie; do cc $how hello.o && ./a.out; done"
    assert output(platform_box.bash(script, "--in", "hello.c")) == "hello\n" * 4


DAMAGE_PROGRAMS = """
import errno, os, random, struct, subprocess
whole = open("/usr/bin/true", "rb").read()
count = struct.unpack_from("<H", whole, 56)[0]
load = next(at for at in range(64, 64 + 56 * count, 56) if whole[at:at + 4] == b"\\1\\0\\0\\0")

def run(contents):
    with open(os.open("damaged", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755), "wb") as file:
        file.write(contents)
    try:
        return subprocess.run(["./damaged"], stderr=subprocess.DEVNULL, timeout=0.5).returncode
    except subprocess.TimeoutExpired:
        return "stuck"
    except OSError as error:
        return errno.errorcode[error.errno]

def with_word(at, value):
    return whole[:at] + struct.pack("<Q", value) + whole[at + 8:]

print(run(whole), run(whole[:5000]), *(run(with_word(load + field, 2**63 + 1)) for field in (8, 16, 32, 40)))
chance = random.Random(1)
for _ in range(200):
    value = chance.choice([0, 1, 2**64 - 1, 2**47 - 4096, 2**chance.randrange(64), chance.getrandbits(20)])
    run(with_word(chance.randrange(16, 64 + 56 * count, 8), value))
print(run(whole))
"""


def test_a_damaged_program_is_refused_or_dies_alone(one_box):
    assert output(one_box.python(DAMAGE_PROGRAMS, "-m", "256M")) == "0" + " ENOEXEC" * 5 + "\n0\n"


def test_memory_kills_the_largest_process_not_the_one_that_asked(one_box):
    hog = "import os, time; held = b'x' * (150 << 20); print(flush=True); time.sleep(60)"
    script = f"python3 -c \"{hog}\" | (read; python3 -c \"held = b'y' * (100 << 20); print('survived')\")"
    result = one_box.bash(script, "-m", "224M")
    assert output(result) == "survived\n"
    assert "out of memory: killed process" in result.stderr


def test_unknown_syscalls_are_named_in_the_report(one_box):
    code = "import ctypes; [ctypes.CDLL(None).syscall(number) for number in (999, 999, 298, 0x40000027)]"
    _, report = one_box.report("--", "python3", "-c", code)
    named = [name for name in report["unsupported"] if name != "rseq (harmless: glibc probes for it)"]
    assert named == ["syscall 999", "perf_event_open", "x32 syscall 39"]


def test_the_trace_decodes_arguments_and_escapes_text(one_box):
    trace = one_box.bash(r"exec 2>/dev/null; : < $'/no\nsuch\033file'; echo hi; exec true now", "--trace").stderr
    assert r'openat(AT_FDCWD, "/no\nsuch\x1bfile", O_RDONLY, 0) = -1 ENOENT' in trace
    assert r'write(1, "hi\n", 3) = 3' in trace
    assert '["true", "now"]' in trace


@pytest.mark.parametrize("options", ["-f", "-f --seccomp-bpf"])
def test_strace_follows_children(platform_box, options):
    need("strace")
    trace = output(platform_box.bash(f"strace {options} -e trace=write -o /dev/stdout sh -c '/bin/echo hi >&2; :'"))
    assert r'write(1, "hi\n", 3)' in trace
    assert "+++ exited with 0 +++" in trace


def test_gdb_breaks_steps_and_reads_a_core_file(platform_box):
    need("cc", "gdb")
    platform_box.write("crash.c", SEGFAULT)
    script = """cc -g crash.c
        gdb -batch -ex 'break main' -ex 'run one two' -ex 'print count' -ex 'print (int)abs(-7)' -ex stepi \\
            -ex continue a.out
        ulimit -c unlimited; ./a.out four; gdb -batch -ex 'print words[1]' a.out core"""
    seen = output(platform_box.bash(script, "--in", "crash.c"))
    for expected in ("$1 = 3", "$2 = 7", "Program received signal SIGSEGV", "terminated with signal SIGSEGV", '"four"'):
        assert expected in seen


def test_the_documented_syscall_table_is_current():
    check = subprocess.run([ROOT / "scripts/syscall-table", "--check"], capture_output=True, text=True)
    assert check.returncode == 0, check.stderr


def test_root_can_add_a_user(one_box):
    need("/usr/sbin/adduser")
    assert output(one_box.bash("adduser -q --disabled-password --gecos '' al && su - al -c pwd")) == "/home/al\n"


def test_only_root_may_su(one_box):
    code = "su -s /bin/sh nobody -c 'id -un; su -c id root || echo refused'; runuser -u daemon -- id -un"
    assert output(one_box.bash(code)) == "nobody\nrefused\ndaemon\n"


def test_memory_spent_on_empty_mappings_counts_against_their_owner(one_box):
    code = """if True:
        import ctypes, os, time
        mmap = ctypes.CDLL(None).mmap
        mmap.argtypes = [ctypes.c_long] * 6
        ready, done = os.pipe()
        if os.fork() == 0:
            for gigabyte in range(8, 8008):
                mmap(gigabyte << 30, 4096, 0, 0x32, -1, 0)
            os.write(done, b"x")
            time.sleep(30)
        os.read(ready, 1)
        kept = bytearray(b"x") * (30 << 20)
        print(os.wait()[1])
    """
    assert output(one_box.python(code, "--memory", "64M")) == "9\n"
