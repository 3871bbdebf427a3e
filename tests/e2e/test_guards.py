"""A guest that goes around its libc, or into the stub, reaches neither the host nor another process."""
import pytest
from sandbox import BUILD, output, user_for


def intrude(box, way):
    canary = box.write("canary", "alive")
    intruder = box.write("intruder", (BUILD / "tests/programs/intruder").read_bytes())
    assert output(box.run("--timeout", "50s", "--memory", "256M", intruder, way, canary)) == "held\n"
    assert canary.read_text() == "alive"


def test_other_entry_paths_end_in_the_sentry(platform_box):
    intrude(platform_box, "other_entries")


@pytest.mark.parametrize("platform", ["trap", "ptrace"])
@pytest.mark.parametrize("way", ["stub_jumps", "scribbled_pages", "blocked_interrupt"])
def test_the_stub_is_no_way_out(make_box, platform, way):
    intrude(make_box(platform, "user"), way)


def test_scribbling_on_the_pages_of_kvm_is_no_way_out(make_box):
    intrude(make_box("kvm", user_for("kvm")), "scribbled_pages")
