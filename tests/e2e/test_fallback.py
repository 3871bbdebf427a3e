"""Hosts that refuse user namespaces or lack Landlock, and what `glovebox doctor` says of them."""
import json
import os
import stat
import subprocess
from pathlib import Path

import guest_skips
import hosts
import pytest
from sandbox import PLATFORMS, output
from test_isolation import children, start_idle, status_of

ALWAYS = {"capabilities", "no-new-privs", "rlimits", "seccomp"}
NAMESPACES = {"namespaces", "empty-root"}
LAYERS = {
    "full": ALWAYS | NAMESPACES | ({"landlock"} if hosts.has_landlock() else set()),
    "no-landlock": ALWAYS | NAMESPACES,
    "no-namespaces": ALWAYS | {"landlock"},
    "no-mounts": ALWAYS | {"landlock"},
}


def findings(text):
    return {line.split()[0]: line.split(maxsplit=2)[1:] for line in text.splitlines() if line.startswith(" ")}


@pytest.mark.parametrize("host", LAYERS)
def test_the_report_and_doctor_name_the_layers_in_force(one_box, host):
    result, report = one_box.on(host).report("--", "echo", "ran")
    layers = LAYERS[host] | ({"public-root"} if one_box.user == "root" else set())
    assert (output(result), result.stderr, set(report["confinement"])) == ("ran\n", "", layers)
    found = findings(output(one_box.cli("doctor")))
    assert {name for name in found if found[name][0] == "yes"} - {"kvm"} == layers | {"trap", "ptrace"}
    assert ("sysctl" in found["namespaces"][1]) == ("namespaces" not in LAYERS[host])
    assert ("lsm=" in found["landlock"][1]) == ("landlock" not in LAYERS[host])
    kvm_works = one_box.cli("run", "--platform", "kvm", "--", "true").returncode == 0
    assert (found["kvm"][0] == "yes") == kvm_works


def test_with_neither_layer_nothing_runs_and_the_message_says_what_to_enable(one_box):
    result, report = one_box.on("neither").report("--", "echo", "ran")
    assert (result.returncode, result.stdout, report["confinement"]) == (125, "", [])
    [line] = result.stderr.splitlines()
    assert "user.max_user_namespaces" in line and "lsm=" in line and line.endswith("later)")
    doctor = one_box.cli("doctor")
    assert doctor.returncode == 1 and findings(doctor.stdout)["trap"] == ["no", line.removeprefix("glovebox: ")]


def test_the_sysctl_that_forbids_namespaces_leads_to_landlock(one_box):
    """The sysctl belongs to the user namespace that this test makes."""
    hosts.require("no-namespaces")
    code = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    command = one_box.command("--report", "/dev/stdout", "--", "true")
    report = json.loads(output(one_box.on("full").host("unshare", "--map-root-user", "sh", "-c", code, "sh", *command)))
    assert set(report["confinement"]) == LAYERS["no-namespaces"]


def test_the_default_world_is_the_same_without_mounts(one_box):
    code = """
        find / /etc/ /etc/ssl/ -maxdepth 1 -printf '%p %y %m %U %l\\n' | sort
        find /etc -maxdepth 2 -type f -readable | sort | xargs cksum
        echo added >> /etc/services && tail -n 2 /etc/services
        mv /usr/share /moved; rm -f /etc/ld.so.cache; ls /usr /etc
    """
    with_mounts = output(one_box.on("full").bash(code))
    assert output(one_box.on("no-namespaces").bash(code)) == with_mounts
    assert "/etc/passwd f 644 0" in with_mounts and list(one_box.folder.iterdir()) == []


def test_guest_tests_of_signals_pass_without_namespaces(box, programs):
    """`make test-confinement` runs them all."""
    verdicts = output(box.on("no-namespaces").run(programs / "guest-tests", "signal_"))
    assert "ok signal_" in verdicts and not guest_skips.complaints(verdicts, box.platform)


def test_the_sentry_keeps_no_rights_without_namespaces(box):
    _, sentry = start_idle(box.on("no-namespaces"))
    assert os.readlink(f"/proc/{sentry}/ns/user") == os.readlink("/proc/self/ns/user")
    assert children(sentry) or box.platform == "kvm"
    for pid in (sentry, *children(sentry)):
        status = status_of(pid)
        assert {int(status[key], 16) for key in ("CapPrm", "CapEff", "CapInh", "CapAmb")} == {0}
        assert os.getsid(pid) == os.getpgid(pid) == sentry
    assert Path(f"/proc/{sentry}/environ").read_bytes() == b""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can hand a capability to a user")
def test_the_sentry_drops_the_capabilities_that_glovebox_inherited(make_box):
    """As under systemd's AmbientCapabilities. They would outlast exec, and a user cannot lower the bounding set."""
    box = make_box(PLATFORMS[0], "user").on("no-namespaces")
    as_user = ["setpriv", f"--reuid={box.uid}", f"--regid={box.gid}", "--clear-groups",
               "--inh-caps=+net_bind_service", "--ambient-caps=+net_bind_service"]
    settings = box.settings(user=None, group=None, extra_groups=None, stdin=subprocess.PIPE)
    with subprocess.Popen([*as_user, *box.command("--", "bash", "-c", "echo ready; read")], **settings) as run:
        assert run.stdout.readline() == "ready\n"
        [sentry] = children(run.pid)
        assert int(status_of(run.pid)["CapAmb"], 16)
        assert {int(status_of(sentry)[key], 16) for key in ("CapPrm", "CapEff", "CapInh", "CapAmb")} == {0}


def test_the_monitor_changes_modes_and_times_for_the_sentry(box):
    shared, lone = box.mkdir("sha red"), box.write("lone", "")
    code = """
        cd /shared; mkdir folder; mkfifo fifo; touch file; ln -s file link; exec 3< file
        chmod 4710 . folder fifo file /lone; touch -h -d @1000 . folder fifo file link /lone
    """
    output(box.on("no-namespaces").bash("set -e;" + code, "--mount", "sha red:/shared:rw", "--mount", "lone:/lone:rw"))
    for path in (shared, lone, *shared.iterdir()):
        assert (stat.S_IMODE(path.stat().st_mode), path.lstat().st_mtime) == (0o710, 1000), path


def test_the_monitor_interrupts_and_ends_guests_for_the_sentry(box):
    code = """
        (while :; do :; done) & sleep 0.05; kill $!; wait $!; echo $?
        for i in {1..40}; do (:); done; echo ready; read
    """
    run = box.on("no-namespaces").start("--", "bash", "-c", code, stdin=subprocess.PIPE)
    assert run.stdout.readline() + run.stdout.readline() == "143\nready\n"
    [sentry] = children(run.pid)
    assert len(children(sentry)) < 20
    os.killpg(sentry, 0)
    run.communicate("\n", timeout=30)
    assert run.returncode == 0
    with pytest.raises(ProcessLookupError):
        os.killpg(sentry, 0)
