"""A setgid folder on a mount, as a team's shared repository has them."""
import stat

from sandbox import output


def test_chmod_keeps_a_folders_setgid_bit_and_gives_no_file_one(box):
    shared = box.mkdir("shared")
    shared.chmod(0o2755)
    code = ("cd /a && mkdir kept cleared && touch file && chmod -R g+w . && chmod g-s cleared && chmod 6755 file && "
            "mkdir kept/inner && chmod 300 kept/inner && chmod 750 kept/inner")
    output(box.run("--mount", "shared:/a:rw", "--", "sh", "-c", "umask 22; " + code))
    modes = [stat.S_IMODE((shared / name).stat().st_mode) for name in (".", "kept", "cleared", "file", "kept/inner")]
    assert modes == [0o2775, 0o2775, 0o775, 0o755, 0o2750]
