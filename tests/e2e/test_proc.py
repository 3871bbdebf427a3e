"""/proc and /sys show the sandbox's own limits and processes to the tools that read them."""
import os
from pathlib import Path

from sandbox import output


def test_tools_size_themselves_by_the_limits(platform_box):
    code = """
        free -b | awk '/^Mem:/ { print $2 }'; nproc --all; grep -c ^processor /proc/cpuinfo
        cd /sys/fs/cgroup; cat memory.max cpu.max pids.max
        node -p 'const os = require("os"); os.totalmem() + " " + os.cpus().length'
    """
    size, cpus = 300 << 20, len(os.sched_getaffinity(0))
    lines = output(platform_box.bash(code, "--memory", "300M", "--pids", "77")).splitlines()
    assert lines == f"{size},{cpus},{cpus},{size},{cpus}00000 100000,77,{size} {cpus}".split(",")


def test_ps_and_top_list_only_the_sandboxes_processes(platform_box):
    code = "mkfifo up; (exec 3>up; exec sleep 60) & read <up & until pgrep -x sleep >/dev/null; do :; done; "
    listed = output(platform_box.bash(code + "ps -eo user=,comm=; top -bn1 | grep -c ' sleep$'")).splitlines()
    assert {tuple(line.split()) for line in listed[:-1]} == {("root", name) for name in ("init", "bash", "sleep", "ps")}
    assert listed[-1] == "1"


def test_every_file_can_be_read_and_none_names_the_host(box):
    code = "find /proc /sys -type f ! -name mem ! -name pagemap ! -name drop_caches -not -path '/proc/[0-9]*' " \
           "-exec cat {} +; cd /proc/$$; " \
           "find . -type f ! -name mem ! -name pagemap -exec cat {} +; cat /proc/1/{stat,status}"
    result = box.bash(code, env={"CANARY": "canary-value"}, errors="replace")
    assert result.stderr == ""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    for secret in ("canary-value", boot_id, os.uname().release, str(box.folder), str(box.program.parent)):
        assert secret not in output(result)


def test_a_written_setting_takes_effect(one_box):
    code = """
        cd /proc/sys; echo 1 >kernel/shmmni
        ipcmk -M 100 >/dev/null && ! ipcmk -M 100 2>/dev/null && wc -l <../sysvipc/shm
        echo 7 8 >kernel/sem; ! echo 1 x >kernel/sem 2>/dev/null && cut -f1,2 kernel/sem
        echo 5000 >fs/pipe-max-size; cat fs/pipe-max-size
    """
    assert output(one_box.bash(code)) == "2\n7\t8\n8192\n"


def test_the_host_name_can_be_set_and_limits_cannot(one_box):
    code = "echo box >/proc/sys/kernel/hostname; uname -n; echo 1 >/sys/fs/cgroup/memory.max || echo refused"
    assert output(one_box.bash(code)) == "box\nrefused\n"


def test_root_cannot_read_a_setting_that_is_only_written(one_box):
    result = one_box.run("--", "cat", "/proc/sys/vm/drop_caches")
    assert result.returncode == 1 and "Permission denied" in result.stderr
