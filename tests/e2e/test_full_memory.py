"""With memory full, the largest process is killed and a small one goes on, however it needs more."""
import subprocess

import pytest
from bundles import bind
from sandbox import BUILD, IS_ROOT, output
from test_oci import member_of, oci, start_pod  # noqa: F401

LIMIT = 32 << 20
COPIES = "signal_frames stack_growth datagrams long_read long_write copy_on_write futex_words".split()
OTHERS = "long_allocation cleared_tids many_readers forks_and_execs mappings descriptors offsets".split()


@pytest.mark.parametrize("way", COPIES + OTHERS)
def test_a_small_process_goes_on(platform_box, way):
    bystander = platform_box.write("bystander", (BUILD / "tests/programs/bystander").read_bytes())
    result, report = platform_box.report("--memory", LIMIT, bystander, way)
    assert output(result) == "went on\n" and result.stderr.count("out of memory: killed") == 1
    assert report["peak_memory_bytes"] <= LIMIT + (64 << 10)


@pytest.mark.parametrize("filler", ["cat /dev/zero > /tmp/big", "for i in $(seq 99); do fallocate -l 1M /tmp/$i; done"])
def test_files_that_fill_memory_get_enospc_and_kill_nobody(one_box, filler):
    code = f"""
import subprocess
held = b"x" * (16 << 20)
subprocess.run({filler!r} + "; rm /tmp/*", shell=True)
print("went on")
"""
    result = one_box.python(code, "--memory", "64M")
    assert output(result) == "went on\n" and "No space left" in result.stderr and "killed" not in result.stderr


@pytest.mark.skipif(not IS_ROOT, reason="containers need root")
def test_a_small_process_goes_on_in_a_full_container(oci):  # noqa: F811
    pod = start_pod(oci)
    for way in COPIES:
        result = oci.run(["/programs/bystander", way], annotations=member_of(pod),
                         mounts=[bind(BUILD / "tests/programs", "/programs")],
                         linux={"resources": {"memory": {"limit": LIMIT}}})
        assert output(result) == "went on\n", way


def test_a_command_can_start_in_a_full_sandbox(one_box):
    home = {"GLOVEBOX_HOME": str(one_box.mkdir("home"))}
    one_box.write("bystander", (BUILD / "tests/programs/bystander").read_bytes(), 0o755)
    options = ["--memory", LIMIT, "--timeout", "60s", "--in", "bystander"]
    sandbox = output(one_box.cli("create", *options, env=home)).strip()
    command = [one_box.program, "exec", sandbox, "--", "/work/bystander", "only_filling"]
    with subprocess.Popen(command, **one_box.settings(env=home)) as filler:
        try:
            assert filler.stdout.readline() == "full\n"
            assert output(one_box.cli("exec", sandbox, "--", "sh", "-c", "echo on | cat", env=home)) == "on\n"
            assert filler.stdout.readline() == "went on\n"
        finally:
            one_box.cli("rm", sandbox, env=home)
