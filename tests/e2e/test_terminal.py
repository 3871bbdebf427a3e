"""glovebox on a terminal. Each test plays the user, at the master side of a pty of its own."""
import fcntl
import os
import re
import select
import shlex
import signal
import subprocess
import termios
import time

import pytest


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.unseen = ""
        termios.tcsetwinsize(self.master, (30, 100))
        self.first_settings = self.settings()

    def streams(self, **redirected):
        """Arguments for Box.start that make this the controlling terminal, and every stream not redirected."""
        return {"stdin": self.slave, "stdout": self.slave, "stderr": self.slave, "start_new_session": True,
                "preexec_fn": lambda: fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0), "env": {"TERM": "dumb"},
                **redirected}

    def settings(self):
        return termios.tcgetattr(self.slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """Returns all that appeared up to the end of the pattern."""
        while not (match := re.search(pattern, self.unseen)):
            assert select.select([self.master], [], [], 30)[0], f"no {pattern!r} in {self.unseen!r}"
            self.unseen += os.read(self.master, 65536).decode(errors="replace")
        seen, self.unseen = self.unseen[:match.end()], self.unseen[match.end():]
        return seen

    def await_settings(self, first):
        deadline = time.monotonic() + 30
        while (self.settings() == self.first_settings) != first:
            assert time.monotonic() < deadline, "the terminal's settings stayed as they were"
            time.sleep(0.01)


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    os.close(opened.master)
    os.close(opened.slave)


def start_bash(box, terminal, code, *options, **redirected):
    return box.start(*options, "--", "bash", "-c", code, **terminal.streams(**redirected))


def test_the_guest_has_a_terminal_like_the_users(box, terminal):
    settings = terminal.settings()
    settings[6][termios.VERASE] = b"\b"
    termios.tcsetattr(terminal.slave, termios.TCSANOW, settings)
    guest = start_bash(box, terminal, r"tty; stty size; stty -a | grep -o '\berase = ..'; echo end >/dev/tty")
    assert terminal.expect("end\r\n") == "/dev/pts/0\r\n30 100\r\nerase = ^H\r\nend\r\n"
    assert guest.wait(30) == 0


def test_a_shell_has_job_control(box, terminal):
    guest = box.start("--timeout", "0", "-e", "PS1=ready> ", "--", "bash", "--norc", **terminal.streams())
    terminal.expect("ready> ")
    terminal.type("sh -c 'echo $((40 + 2)); exec cat'\r")
    terminal.expect("42\r\n")
    terminal.type("\x1a")
    terminal.expect("(?s)Stopped.*ready> ")
    terminal.type("fg\r")
    terminal.expect("exec cat'\r\n")
    terminal.type("again\r")
    terminal.expect("again\r\nagain\r\n")
    terminal.type("\x03")
    terminal.expect("ready> ")
    terminal.type("exit\r")
    assert guest.wait(30) == 128 + signal.SIGINT
    assert terminal.settings() == terminal.first_settings


def test_a_resize_reaches_the_guest(one_box, terminal):
    start_bash(one_box, terminal, "trap 'stty size' WINCH; echo ready; for i in {1..600}; do sleep 0.05; done")
    terminal.expect("ready")
    termios.tcsetwinsize(terminal.master, (41, 133))
    terminal.expect("41 133")


def test_redirected_streams_stay_apart_and_unchanged(one_box, terminal):
    code = r"for n in 0 1 2; do [ -t $n ] && echo terminal $n >&2; done; printf 'a\nb\r\n'"
    guest = start_bash(one_box, terminal, code, stdout=subprocess.PIPE, text=False)
    assert guest.communicate(timeout=30)[0] == b"a\nb\r\n"
    assert terminal.expect("2\r\n") == "terminal 0\r\nterminal 2\r\n"


def test_a_guest_without_standard_input_gets_no_keys(one_box, terminal):
    terminal.type("secret\n")
    code = "cat /dev/tty; cat <&1; timeout 0.3 cat /dev/pts/0; echo end"
    guest = start_bash(one_box, terminal, code, stdin=subprocess.DEVNULL)
    assert terminal.expect("end\r\n").count("secret") == 1
    assert guest.wait(30) == 0
    assert os.read(terminal.slave, 100) == b"secret\n"


def test_a_guest_that_does_not_read_leaves_the_terminal_alone(platform_box, terminal):
    guest = start_bash(platform_box, terminal, "trap 'exit 7' INT; sh -c 'echo ready; exec sleep 60'")
    terminal.expect("ready")
    assert terminal.settings() == terminal.first_settings
    terminal.type("\x03")
    assert guest.wait(30) == 7


def test_keys_typed_ahead_arrive_once_with_their_end_of_file(one_box, terminal):
    terminal.type("one\rtwo\x04\x04")
    guest = start_bash(one_box, terminal, "tr a-z A-Z; echo .")
    assert terminal.expect(r"\.") == "one\r\ntwoONE\r\nTWO."
    assert guest.wait(30) == 0


def test_output_is_whole_and_processed_once(one_box, terminal):
    guest = start_bash(one_box, terminal, r"seq 50000; stty -opost; printf 'a\nb\r\nend'")
    assert terminal.expect("end") == "".join(f"{n}\r\n" for n in range(1, 50001)) + "a\nb\r\nend"
    assert guest.wait(30) == 0


@pytest.mark.parametrize("ending", ["exit", "timeout", "SIGTERM", "SIGKILL"])
def test_the_terminal_is_restored_however_the_run_ends(one_box, terminal, ending):
    # The leader of the session outlives glovebox, as the user's shell would.
    limit = "2" if ending == "timeout" else "60"
    command = shlex.join(one_box.command("--timeout", limit, "--", "bash", "-c", "stty raw -echo; read -n1"))
    script = f"sh -c 'echo pid $$; exec \"$@\"' sh {command}; echo ended; exec sleep 60"
    with subprocess.Popen(["sh", "-c", script], **one_box.settings(**terminal.streams())) as shell:
        try:
            pid = int(terminal.expect(r"pid \d+\r").split()[1])
            terminal.await_settings(first=False)
            if ending == "exit":
                terminal.type("x")
            elif ending != "timeout":
                os.kill(pid, getattr(signal, ending))
            terminal.expect("ended")
            terminal.await_settings(first=True)
        finally:
            shell.kill()


def test_a_full_screen_program_that_crashes_leaves_the_usual_screen_and_says_why(one_box, terminal):
    code = r"import ctypes; print('\033[?1049h\033[?25l', end='ready', flush=True); input(); ctypes.string_at(8)"
    guest = one_box.start("--", "python3", "-c", code, **terminal.streams())
    terminal.expect("ready")
    terminal.type("\r")
    terminal.expect(re.escape("\033[?1049l\033[?25h"))
    terminal.expect("died of SIGSEGV")
    assert guest.wait(30) == 128 + signal.SIGSEGV


def test_the_sentrys_words_on_the_alternate_screen_are_said_again(one_box, terminal):
    code = r"printf '\033[?1049hready'; read; tail /dev/zero; read"
    start_bash(one_box, terminal, code, "-m", "64M")
    terminal.expect("ready")
    terminal.type("\r")
    terminal.expect("out of memory")
    terminal.type("\r")
    terminal.expect(re.escape("\033[?1049l") + "glovebox: out of memory")


# In two writes, with a colour that must stay.
CLIPBOARD = r"printf 'a\e]5'; sleep 0.05; printf '2;c;QQ==\a\e[21t\e[1mb\n'"


@pytest.mark.parametrize("command", ["run", "exec"])
def test_only_what_draws_reaches_any_terminal(one_box, terminal, command):
    """A second terminal is relayed as a pipe is, so it takes another way than the first."""
    box, second = one_box, Terminal()
    names = [box.cli("create").stdout.strip()] if command == "exec" else []
    try:
        words = [box.program, command, *names, "--", "bash", "-c", f"{CLIPBOARD}; ({CLIPBOARD}) >&2"]
        box.host(*words, stdout=terminal.slave, stderr=second.slave)
        assert terminal.expect("\n") == second.expect("\n") == "a\x1b[1mb\r\n"
        assert box.host(*words, stderr=terminal.slave).stdout == "a\x1b]52;c;QQ==\a\x1b[21t\x1b[1mb\n"
    finally:
        os.close(second.master)
        os.close(second.slave)
        for name in names:
            box.cli("rm", name)
