"""Hosts that offer less than this one, made with a seccomp filter that a command and its children inherit."""
import ctypes
import errno
import functools
import os
import struct
import subprocess

import pytest

LOAD, JUMP_IF_EQUAL, JUMP_IF_ANY, GIVE = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL_WITH, TRAP = 0x7fff0000, 0x50000, 0x30000
NUMBER, FIRST_ARGUMENT = 0, 16
CLONE, MOUNT, UNSHARE, CLONE3, LANDLOCK_CREATE_RULESET = 56, 165, 272, 435, 444
NEW_NAMESPACES = 0x7e020000
libc = ctypes.CDLL(None)


def answer(number, verdict):
    return [(JUMP_IF_EQUAL, 0, 1, number), (GIVE, 0, 0, verdict)]


NO_NAMESPACES = [
    *answer(UNSHARE, FAIL_WITH | errno.EPERM), *answer(CLONE3, FAIL_WITH | errno.ENOSYS),
    (JUMP_IF_EQUAL, 0, 4, CLONE), (LOAD, 0, 0, FIRST_ARGUMENT), (JUMP_IF_ANY, 0, 1, NEW_NAMESPACES),
    (GIVE, 0, 0, FAIL_WITH | errno.EPERM), (GIVE, 0, 0, ALLOW),
]
NO_LANDLOCK = answer(LANDLOCK_CREATE_RULESET, FAIL_WITH | errno.ENOSYS)
HOSTS = {
    "full": [],
    "no-namespaces": NO_NAMESPACES,  # Docker's default profile
    "no-mounts": answer(MOUNT, FAIL_WITH | errno.EACCES),  # Ubuntu 24.04
    "no-landlock": NO_LANDLOCK,
    "neither": NO_LANDLOCK + NO_NAMESPACES,
}


def has_landlock():
    return libc.syscall(*map(ctypes.c_long, (LANDLOCK_CREATE_RULESET, 0, 0, 1))) >= 2


@functools.cache
def has_namespaces():
    command = ["unshare", "--map-root-user", "--mount", "--net", "true"]
    user = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}
    return subprocess.run(command, stderr=subprocess.DEVNULL, check=False, **user).returncode == 0


def require(host):
    """Skips the test unless this machine has the layer that the host is left with."""
    if host in ("no-namespaces", "no-mounts") and not has_landlock():
        pytest.skip("this machine has no Landlock")
    if host in ("full", "no-landlock") and not has_namespaces():
        pytest.skip("this machine refuses user namespaces")


def installer(rules, then=None):
    """A preexec_fn for subprocess that puts the rules in force, and then calls another."""
    steps = [(LOAD, 0, 0, NUMBER), *rules, (GIVE, 0, 0, ALLOW)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    set_no_new_privs, set_seccomp, filter_mode, word = 38, 22, 2, ctypes.c_long

    def install():
        assert libc.prctl(set_no_new_privs, word(1), word(0), word(0), word(0)) == 0
        header = struct.pack("HP", len(steps), ctypes.addressof(program))
        assert libc.prctl(set_seccomp, word(filter_mode), header) == 0
        if then:
            then()

    return install
