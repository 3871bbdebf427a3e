"""The command line: its three forms, its options, and the line that each mistake gets."""
import json
import shutil

import pytest
from sandbox import output


def error_line(result, status=125):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    [line] = result.stderr.splitlines()
    assert line.startswith("glovebox: ")
    return line


def test_help_and_version(one_box):
    assert output(one_box.cli("--version")).startswith("glovebox 0.")
    text = output(one_box.cli("--help"))
    assert "--mount HOST:GUEST" in text and "--no-rewrite" in text
    assert output(one_box.cli("run", "-h")) == text


@pytest.mark.parametrize("words, named", [
    ("", "glovebox run"),
    ("job.py", "glovebox run job.py"),
    ("serve --max-body lots", "--max-body lots"),
    ("run", "nothing to run"),
    ("run --", "nothing to run"),
    ("run --colour=red -- true", "unknown option --colour;"),
    ("run --mem 1G -- true", "unknown option --mem;"),
    ("run -z -- true", "unknown option -z;"),
    ("run --memory", "--memory needs a value"),
    ("run --out -- true", "--out needs a value"),
    ("run --trace=yes -- true", "--trace takes no value"),
    ("run --memory lots -- true", "--memory lots: not a size"),
    ("run -m 512 -- true", "without a unit is bytes"),
    ("run --disk 2G -- true", "--disk is more than --memory"),
    ("run --timeout -1 -- true", "--timeout -1: not a time"),
    ("run --pids 0 -- true", "--pids 0"),
    ("run --platform magic -- true", "--platform magic"),
    ("run --cpus 0 -- true", "--cpus 0: give a number"),
    ("run --cpus 500m -- true", "--cpus 500m: give a number"),
    ("run --cpus 4294968 -- true", "--cpus 4294968: give a number"),
    ("run --cpu-time soon -- true", "--cpu-time soon: not a time"),
    ("run --user alice -- true", "no user 'alice'"),
    ("run -e =1 -- true", "--env: the name is missing"),
    ("run --env-file absent -- true", "--env-file absent: No such file"),
    ("run --in absent -- true", "--in absent: No such file"),
    ("run --mount data -- true", "HOST:GUEST"),
    ("run --mount .:/data:rx -- true", "ro or rw"),
    ("run --mount .:/a/../b -- true", "'..'"),
    ("run --mount .:/a --mount .:/a/ -- true", "another --mount"),
    ("run --mount absent:/data -- true", "--mount absent: No such file"),
    ("run --mount /proc:/p -- true", "the host's /proc"),
    ("run --mount .:/work --in . -- true", "/work is a --mount"),
    ("run --workdir /absent -- true", "--workdir /absent: No such file"),
    ("run --out /dev/null/x -- true", "--out /dev/null/x: Not a directory"),
    ("run --report absent/r.json -- true", "--report absent/r.json: No such file"),
    ("run -", "needs --lang"),
    ("run --lang cobol -", "--lang cobol"),
    ("run --lang python -- true", "--lang goes with a script"),
])
def test_a_mistake_gets_one_line_that_names_it(one_box, words, named):
    assert named in error_line(one_box.cli(*words.split()))


def test_what_cannot_be_found_or_run_is_127_or_126(one_box):
    assert "glovebox run -- ls" in error_line(one_box.run("ls"), 127)
    assert "absent: not found" in error_line(one_box.run("--", "absent"), 127)
    assert "/opt/ruby" in error_line(one_box.run(one_box.write("a", "#!/opt/ruby\n")), 127)
    assert "Permission denied" in error_line(one_box.run("--", "/etc/passwd"), 126)
    assert "--lang" in error_line(one_box.run(one_box.write("notes.txt", "hello\n")), 126)
    assert "Exec format error" in error_line(one_box.run(one_box.write("broken", b"\x7fELF" + bytes(100))), 126)
    assert "Is a directory" in error_line(one_box.run(one_box.mkdir("folder")), 126)


def test_a_name_cannot_steer_the_terminal_or_forge_a_line(one_box):
    assert r"a\x1b[2J\x0ab" in error_line(one_box.run("--", "a\x1b[2J\nb"), 127)


def test_a_missing_sentry_is_named(one_box):
    alone = shutil.copy(one_box.program, one_box.folder)
    assert "glovebox-sentry" in error_line(one_box.host(alone, "run", "--", "true"))


def test_it_runs_where_proc_belongs_to_an_outer_pid_namespace(one_box):
    inside = ["unshare", "--map-root-user", "--pid", "--fork"]
    assert output(one_box.host(*inside, *one_box.command("--", "echo", "hi"))) == "hi\n"


@pytest.mark.parametrize("name, code", [
    ("job.py", "import sys\nprint(*sys.argv)\n"),
    ("job.mjs", "import process from 'process'\nconsole.log(...process.argv.slice(1))\n"),
    ("mon résumé.sh", 'if true; then\n  echo "$0" "$@"\nfi\n'),
    ("python-inside.sh", "#!/usr/bin/env python3\nimport sys\nprint(*sys.argv)\n"),
])
@pytest.mark.parametrize("encoding, line_end", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_script_runs_from_a_copy_however_it_was_saved(one_box, name, code, encoding, line_end):
    one_box.write(name, code.replace("\n", line_end).encode(encoding))
    assert output(one_box.run(name, "--help", "b c")) == f"/work/{name} --help b c\n"


def test_an_elf_file_runs_as_it_is(one_box):
    with open("/bin/echo", "rb") as program:
        assert output(one_box.run(one_box.write("echo", program.read()), "hi")) == "hi\n"


@pytest.mark.parametrize("language, code", [
    ("python", "import sys; print(sys.argv[1], len(sys.stdin.read()))"),
    ("node", "console.log(process.argv[2], require('fs').readFileSync(0).length)"),
    ("bash", "echo $1 $(wc -c)\r\n"),
])
def test_code_comes_on_standard_input(one_box, language, code):
    assert output(one_box.run("--lang", language, "-", "word", input=code)) == "word 0\n"


def test_a_script_in_a_mounted_work_folder_runs_beside_its_imports(one_box):
    one_box.write("helper.py", "answer = 42\n")
    script = one_box.write("main.py", "#!/usr/bin/env python3\nimport helper\nprint(helper.answer)\n")
    assert output(one_box.run("--mount", ".:/work", script)) == "42\n"
    windows = one_box.write("windows.sh", "echo $PWD\r\n")
    assert output(one_box.run("--mount", ".:/work:rw", windows)) == "/work\n"
    assert windows.read_bytes() == b"echo $PWD\r\n"


def test_the_exit_status_is_the_guests(platform_box):
    result, report = platform_box.report("--", "sh", "-c", "exit 7")
    assert (result.returncode, result.stderr, report["exit_code"], report["reason"]) == (7, "", 7, "exited")
    result, report = platform_box.report("--", "sh", "-c", "kill -TERM $$")
    assert (result.returncode, report["exit_code"], report["reason"]) == (143, 143, "signaled")


def test_the_environment_holds_only_what_was_given(one_box):
    one_box.write("vars", '\ufeffexport A="b c"\r\n# note\r\nB=file\r\n')
    options = ["--env-file", "vars", "-e", "B=x=y", "-eC=", "--env=COPIED", "-e", "UNSET", "-e", "LANG=C"]
    lines = output(one_box.run(*options, "--", "env", env={"COPIED": "yes", "OTHER": "no"})).splitlines()
    assert sorted(lines) == ["A=b c", "B=x=y", "C=", "COPIED=yes", "HOME=/root", "LANG=C",
                             "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]


def test_long_argument_lists_arrive_whole(one_box):
    words = [f"{n:0100}" for n in range(5000)]
    assert output(one_box.run("--", "echo", *words)).split() == words


def test_workdir_and_user(one_box):
    one_box.write("data/file", "private", 0o600)
    assert output(one_box.bash("pwd; id -un")) == "/work\nroot\n"
    assert output(one_box.run("--in", "data", "-w", "data", "--", "pwd")) == "/work/data\n"
    assert output(one_box.run("-u", "1000:users", "--", "id")) == "uid=1000(user) gid=100(users) groups=100(users)\n"
    code = "cat data/file; touch a /out/b /tmp/c; touch /etc/d 2>/dev/null || echo ' denied' > /dev/stdout"
    assert output(one_box.bash(code, "--user", "nobody", "--in", "data")) == "private denied\n"


def test_the_report_accounts_for_the_run(platform_box):
    code = "import ctypes; ctypes.CDLL(None).syscall(999); data = b'x' * (30 << 20); open('/out/é', 'w')"
    result, report = platform_box.report("--out", "out", "--", "python3", "-c", code)
    assert output(result) == ""
    assert report["platform"] == platform_box.platform
    assert report["peak_memory_bytes"] > 30 << 20 and report["syscalls"] > 100
    assert report["wall_ms"] > 0 and report["cpu_ms"] > 0
    assert any("999" in feature for feature in report["unsupported"])
    assert (report["files_out"], report["denied_connections"]) == (["é"], [])
    assert {"namespaces", "seccomp", "no-new-privs"} <= set(report["confinement"])


def test_the_report_tells_of_a_failure_and_can_follow_the_output(one_box):
    _, report = one_box.report("--", "absent")
    assert (report["exit_code"], report["reason"]) == (127, "failed") and "absent" in report["error"]
    with open(one_box.write("log", ""), "w") as log:
        one_box.run("--report", "/dev/stdout", "--", "echo", "first", stdout=log)
    first, rest = (one_box.folder / "log").read_text().split("\n", 1)
    assert (first, json.loads(rest)["exit_code"]) == ("first", 0)


def test_trace_prints_each_syscall(platform_box):
    result = platform_box.run("--trace", "--", "cat", "/etc/hostname")
    lines = result.stderr.splitlines()
    assert output(result) == "glovebox\n" and all(line.startswith("glovebox: ") for line in lines)
    assert any("openat(" in line and '"/etc/hostname"' in line for line in lines)


def test_rewriting_can_be_turned_off(one_box):
    code = """
import ctypes, os
site = ctypes.cast(ctypes.CDLL(None).getppid, ctypes.c_void_p).value
before = ctypes.string_at(site, 16)
for _ in range(5000): os.getppid()
print(ctypes.string_at(site, 16) == before)
"""
    assert output(one_box.python(code, "--no-rewrite")) == "True\n"
