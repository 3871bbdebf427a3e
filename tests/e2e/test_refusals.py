"""What the guest is refused is named in the report. tests/guest/options.c has the behaviour."""
from sandbox import output


def test_refused_options_are_named(one_box):
    code = ("chrt -f 1 true || setarch -L true || mount -t proc -o hidepid=2 proc /tmp ||"
            "cat /proc/sys/fs/protected_*links")
    result, report = one_box.report("--", "bash", "-c", code)
    assert output(result) == "1\n1\n"
    named = {"real-time scheduling", "personality ADDR_COMPAT_LAYOUT", "proc option hidepid=2"}
    assert named <= set(report["unsupported"])
