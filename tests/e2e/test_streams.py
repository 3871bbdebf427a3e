"""Standard streams and signals, as the program that starts glovebox sees them."""
import fcntl
import os
import random
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from sandbox import output


def shell(box, script, **given):
    """Runs a host shell script in which `run` is glovebox."""
    prelude = 'run() { "${words[@]}" "$@"; }; words=("$@"); '
    return box.host("bash", "-c", prelude + script, "-", *box.command(), **given)


def test_bytes_pass_unchanged(platform_box):
    data = random.Random(1).randbytes(5_000_000)
    result = platform_box.run("--", "tee", "/dev/stderr", input=data, text=False)
    assert (result.returncode, result.stdout == data, result.stderr == data) == (0, True, True)


@pytest.mark.parametrize("redirection", [">log 2>&1", ">>log 2>>log", "2>&1 | cat >log"])
def test_both_streams_in_one_log_stay_whole_and_in_order(platform_box, redirection):
    platform_box.write("job.sh", "for i in {1..500}; do echo out $i; echo err $i >&2; done")
    output(shell(platform_box, f"{{ echo before; run job.sh; echo after; }} {redirection}"))
    lines = [f"{stream} {i}" for i in range(1, 501) for stream in ("out", "err")]
    assert (platform_box.folder / "log").read_text().splitlines() == ["before", *lines, "after"]


def test_our_last_word_follows_the_guests(one_box):
    result = one_box.bash("seq 50000; sleep 30", "--max-output", "100K", stderr=subprocess.STDOUT)
    assert result.stdout.index("glovebox: killed") == 100 << 10


def test_a_closed_reader_gives_the_guest_sigpipe(one_box):
    result = shell(one_box, 'run -- yes | head -1; echo "${PIPESTATUS[0]}"')
    assert (result.stdout, result.stderr) == ("y\n141\n", "")


def test_a_slow_reader_loses_nothing(one_box):
    assert output(shell(one_box, "run -- head -c 150000 /dev/zero | { sleep 0.3; wc -c; }")) == "150000\n"


def test_output_that_cannot_be_written_is_a_failure(one_box):
    result = shell(one_box, "run -- echo lost > /dev/full")
    assert result.returncode == 125 and "No space left" in result.stderr


@pytest.mark.parametrize("source", ["cat lines | %s", "%s < lines"], ids=["pipe", "file"])
def test_input_that_the_guest_does_not_read_is_left(one_box, source):
    one_box.write("lines", "a\nb\nc\n")
    loop = 'while read -r line; do run -- echo "$line"; done'
    assert output(shell(one_box, source % loop)) == "a\nb\nc\n"
    partly = """{ run -- sh -c 'read x; echo "got $x"'; cat; }"""
    assert output(shell(one_box, source % partly)) == "got a\nb\nc\n"


def test_input_may_be_a_socket_that_stays_open(one_box):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"a\nb\n")
        assert output(one_box.bash("read x; echo $x", stdin=theirs)) == "a\n"
        assert theirs.recv(10, socket.MSG_DONTWAIT) == b"b\n"


def test_a_conversation_needs_no_end_of_input(one_box):
    guest = one_box.start("--", "cat", stdin=subprocess.PIPE)
    for line in ("one\n", "two\n"):
        guest.stdin.write(line)
        guest.stdin.flush()
        assert guest.stdout.readline() == line
    assert guest.communicate(timeout=30) == ("", "")


@pytest.mark.parametrize("blocking", [True, False])
def test_the_users_descriptors_keep_their_flags(one_box, blocking):
    code = "import os; print('x' * 300000, flush=True); os.set_blocking(1, False); os.set_blocking(0, False)"
    reader, writer = os.pipe()
    os.set_blocking(writer, blocking)
    with open(reader) as lines, open(writer, "w"):
        before = fcntl.fcntl(writer, fcntl.F_GETFL)
        guest = one_box.start("--", "python3", "-c", code, stdout=writer)
        assert len(lines.readline()) == 300001
        assert (guest.wait(30), fcntl.fcntl(writer, fcntl.F_GETFL)) == (0, before)


def test_streams_can_be_reopened_by_name(one_box):
    result = one_box.bash("cat /dev/stdin > /dev/stdout; echo b > /dev/stderr", input="a\n")
    assert (result.stdout, result.stderr) == ("a\n", "b\n")


def test_a_closed_stream_is_closed_in_the_guest(one_box):
    script = "run -- sh -c 'for fd in 0 1 2; do test -e /proc/$$/fd/$fd && echo $fd; done; true' <&- 2>&-"
    assert output(shell(one_box, script)) == "1\n"


def test_a_background_process_does_not_hold_the_run_open(one_box):
    assert output(one_box.bash("sleep 600 & echo done")) == "done\n"


def start_ready(box, code, *options, **given):
    guest = box.start(*options, "--", "bash", "-c", code, **given)
    assert guest.stdout.readline() == "ready\n"
    return guest


def as_from_a_terminal():
    """A test runner in the background inherits ignored signals."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)
    os.setpgid(0, 0)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_signals_reach_the_guest(one_box, name):
    code = f"trap 'echo caught; exit 9' {name}; echo ready; while :; do sleep 0.05; done"
    guest = start_ready(one_box, code, preexec_fn=as_from_a_terminal)
    guest.send_signal(signal.Signals["SIG" + name])
    assert (guest.communicate(timeout=30)[0], guest.returncode) == ("caught\n", 9)


def test_ctrl_c_reaches_the_whole_job_and_files_still_come_out(one_box):
    code = "touch /out/partial; sh -c 'echo ready; exec sleep 600'; echo survived"
    guest = start_ready(one_box, code, "--out", "out", preexec_fn=as_from_a_terminal)
    os.killpg(guest.pid, signal.SIGINT)
    assert (guest.communicate(timeout=30), guest.returncode) == (("", ""), 130)
    assert (one_box.folder / "out/partial").exists()


def test_ctrl_z_stops_the_guest_until_it_is_continued(one_box):
    code = "trap 'echo continued; exit' CONT; echo ready; while :; do sleep 0.05; done"
    guest = start_ready(one_box, code, preexec_fn=as_from_a_terminal)
    guest.send_signal(signal.SIGTSTP)
    for _ in range(3000):
        if ") T " in Path(f"/proc/{guest.pid}/stat").read_text():
            break
        time.sleep(0.01)
    guest.send_signal(signal.SIGCONT)
    assert guest.communicate(timeout=30)[0] == "continued\n"
