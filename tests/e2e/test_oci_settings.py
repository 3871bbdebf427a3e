"""Settings of a configuration, and changes by a container, that must not be passed over in silence."""
import os
import shutil
import stat
import struct

import pytest
import test_oci
from bundles import bind, python, shell
from sandbox import output
from test_oci import IDLE, MIB, fails, member_of

oci, either, pytestmark = test_oci.oci, test_oci.either, test_oci.pytestmark

CALL = """
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
def call(*words):
    return ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, words)) < 0 else 0
"""


def test_a_seccomp_profile_binds_the_first_process_and_execs(either):
    def equals(index, value):
        return {"index": index, "value": value, "op": "SCMP_CMP_EQ"}

    profile = {"defaultAction": "SCMP_ACT_ALLOW", "architectures": ["SCMP_ARCH_X86_64"], "syscalls": [
        {"names": ["getsid", "no_such_call"], "action": "SCMP_ACT_ERRNO"},
        {"names": ["umask"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28, "args": [equals(0, 1), equals(0, 2**64 - 1)]},
        {"names": ["getpriority"], "action": "SCMP_ACT_ERRNO", "errnoRet": 5, "args": [equals(0, 0), equals(1, 1)]}]}
    code = python(CALL + "print(call(124, 0), *(call(95, n) for n in (1, -1, 2)), call(140, 0, 1), call(140, 0, 0))")
    assert output(either.run(code, linux={"seccomp": profile})) == "1 28 28 0 5 0\n"
    assert either.ok("exec", either.start(IDLE, linux={"seccomp": profile}), *code) == "1 28 28 0 5 0\n"


def test_calls_that_are_newer_than_a_profile_do_not_exist(oci):
    names = ("read write open close stat fstat lstat poll lseek mmap mprotect munmap brk rt_sigaction rt_sigprocmask "
             "ioctl pread64 access fcntl getcwd readlink getuid getgid geteuid getegid arch_prctl futex getdents64 "
             "set_tid_address exit_group openat newfstatat getrandom").split()
    profile = {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"names": names, "action": "SCMP_ACT_ALLOW"}]}
    code = python(CALL + "print(call(124, 0), call(434, 1, 0))")
    assert output(oci.run(code, linux={"seccomp": profile})) == "1 38\n"


@pytest.mark.parametrize("changes, words", [
    ({"linux": {"seccomp": {"defaultAction": "SCMP_ACT_NOTIFY"}}}, "linux.seccomp.defaultAction"),
    ({"process": {"apparmorProfile": "deny-write"}}, "apparmorProfile"),
    ({"mounts": [{"destination": "/more", "type": "devpts", "options": ["mode=0666"]}]}, '"mode=0666"'),
])
def test_what_would_have_no_effect_is_refused(oci, changes, words):
    fails(oci.run(["true"], **changes), words)
    oci.assert_nothing_left()


def test_an_engines_own_apparmor_profile_is_accepted(oci):
    assert output(oci.run(["echo", "ran"], process={"apparmorProfile": "containers-default-0.50.1"})) == "ran\n"


def test_a_slave_mount_works_and_says_what_it_lacks(oci):
    result = oci.run(["ls", "-d", "/more/bin"], mounts=[bind("/usr", "/more", "ro", "rslave")])
    assert (result.returncode, result.stdout) == (0, "/more/bin\n")
    assert "/more will not show what the host mounts there later" in result.stderr


def test_an_selinux_label_is_said_to_have_no_effect(oci):
    result = oci.run(["echo", "ran"], process={"selinuxLabel": "system_u:system_r:container_t:s0"})
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert "the SELinux label system_u:system_r:container_t:s0 is not applied" in result.stderr


@pytest.mark.parametrize("program, is_named", [("capable", True), ("./etc/capable", True), ("true", False)])
def test_a_program_that_misses_its_file_capabilities_is_named(oci, program, is_named):
    bundle = oci.bundle([program], process={"user": {"uid": 1000}, "env": ["PATH=/usr/bin:/etc"]})
    capable = shutil.copy("/usr/bin/true", bundle / "rootfs/etc/capable")
    os.setxattr(capable, "security.capability", struct.pack("<5I", 0x2000001, 1, 0, 0, 0))
    result = oci.call("run", "-b", bundle, bundle.name)
    assert (result.returncode, "will not get its file capabilities" in result.stderr) == (0, is_named)


def test_a_second_interface_is_named(oci):
    name = oci.create(["true"])
    output(oci.host("nsenter", f"--target={oci.state(name)['pid']}", "--net", "ip", "-batch", "-", input=(
        "link add eth0 up type veth peer name eth1\nlink set eth1 up\naddr add 10.9.0.2/24 dev eth0")))
    result = oci.call("start", name)
    assert result.returncode == 0 and "will not see the network interface eth1" in result.stderr


def test_a_signal_ends_a_container_with_runcs_status(either):
    assert either.run(python("import ctypes; ctypes.string_at(0)")).returncode == 139


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_setuid_bits_reach_a_private_root_and_setgid_folders_a_volume(oci, tmp_path):
    (tmp_path / "volume").mkdir()
    tmp_path.chmod(0o700)
    code = python("import os\n"
                  "for top in '/', '/data/':\n"
                  "    os.close(os.open(top + 'new', os.O_CREAT)); os.chmod(top + 'new', 0o6755)\n"
                  "    os.rename(top + 'new', top + 'renamed')\n"
                  "    fd = os.open(top + 'written', os.O_CREAT | os.O_WRONLY, 0o4755)\n"
                  "    os.write(fd, b'x'); os.close(fd)\n"
                  "    os.mkdir(top + 'shared'); os.chmod(top + 'shared', 0o2755); os.chmod(top + 'shared', 0o2775)\n"
                  "    os.close(os.open(top + 'plain', os.O_CREAT, 0o4755)); os.chmod(top + 'plain', 0o755)\n")
    granted = {name: ["CAP_FSETID"] for name in ("bounding", "effective", "permitted")}
    name = oci.start(code, mounts=[bind(tmp_path / "volume", "/data")], process={"capabilities": granted})
    assert oci.await_end(name) == ""
    names = ["renamed", "written", "shared", "plain"]
    assert [mode_of(tmp_path / name / "rootfs" / file) for file in names] == [0o6755, 0o4755, 0o2775, 0o755]
    assert [mode_of(tmp_path / "volume" / file) for file in names] == [0o755, 0o755, 0o2775, 0o755]


OVERLAY = "mount -t overlay -o lowerdir=/mnt/lower,upperdir={0}/upper,workdir={0}/work root bundle/rootfs"


@pytest.mark.parametrize("setup, mode", [
    ("true", "4755"),
    ("chmod 711 .", "755"),
    ("ln bundle/rootfs/file /mnt/link", "755"),
    ("mv bundle/rootfs '/mnt/in sight' && mkdir bundle/rootfs && mount --bind '/mnt/in sight' bundle/rootfs", "755"),
    ("mv bundle/rootfs source && mkdir bundle/rootfs && mount --bind source bundle/rootfs", "4755"),
    ("mv bundle/rootfs ../lower && mkdir bundle/rootfs ../upper ../work && " + OVERLAY.format("/mnt"), "755"),
    ("mv bundle/rootfs ../lower && mkdir bundle/rootfs upper work && " + OVERLAY.format("/mnt/closed"), "4755"),
], ids=["private", "open", "hard-link", "open-bind", "private-bind", "open-overlay", "private-overlay"])
def test_no_setuid_bit_reaches_a_file_that_other_users_can_reach(oci, setup, mode):
    bundle = oci.bundle(shell("chmod 4755 /file; stat -c %a /file"))
    output(oci.host("sh", "-c", "mount -t tmpfs -o mode=755 bundles /mnt && mkdir -m 700 /mnt/closed && cd /mnt/closed "
                    f"&& cp -a {bundle} bundle && chmod 755 bundle && touch bundle/rootfs/file && {setup}"))
    assert oci.ok("run", "-b", "/mnt/closed/bundle", "moved") == "4755\n"
    assert output(oci.host("stat", "-c", "%a", "/mnt/closed/bundle/rootfs/file")) == mode + "\n"


def test_a_pods_memory_follows_its_containers_and_not_the_annotation(oci):
    pod = oci.start(IDLE, annotations={"io.kubernetes.cri.container-type": "sandbox",
                                       "io.kubernetes.cri.sandbox-memory": str(16 * MIB)})
    small = oci.start(IDLE, annotations=member_of(pod), linux={"resources": {"memory": {"limit": 16 * MIB}}})
    take = python(f"print(len(b'x' * {100 * MIB}))")
    assert output(oci.run(take, annotations=member_of(pod))) == f"{100 * MIB}\n"
    oci.ok("update", "--memory", 200 * MIB, small)
    assert oci.ok("exec", small, *take) == f"{100 * MIB}\n"


def test_the_container_sees_the_quota_that_the_host_enforces(oci):
    if not any(os.access(own, os.W_OK) for own in oci.cgroups("")):
        pytest.skip("the cgroups here are read-only")
    name = oci.start(IDLE, mounts=[{"destination": "/sys/fs/cgroup", "type": "cgroup"}],
                     linux={"resources": {"cpu": {"quota": 50000, "period": 100000, "shares": 1024}}})
    assert oci.ok("exec", name, "cat", "/sys/fs/cgroup/cpu.max") == "50000 100000\n"


def test_a_hook_without_variables_inherits_them(oci, tmp_path, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    hook = {"path": "/bin/sh", "args": ["sh", "-c", f"echo $INHERITED >{tmp_path}/seen"]}
    oci.create(IDLE, hooks={"prestart": [hook]})
    assert (tmp_path / "seen").read_text() == "yes\n"
