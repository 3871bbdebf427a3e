"""A lost or wrong key is never replaced or used, and a damaged workspace is never wiped."""
import shutil

import pytest
from sandbox import output

CREATE, SET = ("workspace", "create", "new"), ("secret", "set", "NEW")


class Home:
    def __init__(self, box, name="home"):
        self.box, self.folder = box, box.folder / name
        self.key = self.folder / "keys/key"

    def cli(self, *words, **env):
        return self.box.cli(*words, input="value", env={"GLOVEBOX_HOME": str(self.folder), **env})

    def refusal(self, *words, **env):
        before = self.contents()
        result = self.cli(*words, **env)
        assert (result.returncode, result.stderr.count("\n"), self.contents()) == (125, 1, before), result
        return result.stderr

    def contents(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file() and path.name != "lock"}


@pytest.fixture
def home(one_box):
    return Home(one_box)


@pytest.mark.parametrize("first", [("workspace", "create", "old"), ("secret", "set", "lock")], ids=lambda w: w[0])
def test_a_lost_or_wrong_key_writes_nothing(home, first):
    output(home.cli(*first))
    backup = home.key.read_text()
    wrong = home.box.write("wrong", "ab" * 32, 0o600)
    for words in CREATE, SET:
        assert "encrypted with another key" in home.refusal(*words, GLOVEBOX_KEY_FILE=str(wrong))
        home.key.write_text(wrong.read_text())
        assert "encrypted with another key" in home.refusal(*words)
        aside = home.key.rename(home.box.folder / "aside")
        assert "is missing" in home.refusal(*words)
        aside.rename(home.key).write_text(backup)
    output(home.cli(*CREATE))
    output(home.cli(*SET))


def test_a_new_key_is_made_once_nothing_needs_the_old_one(home):
    output(home.cli("workspace", "create", "old"))
    home.key.unlink()
    home.refusal(*CREATE)
    output(home.cli("workspace", "rm", "old"))
    output(home.cli(*CREATE))


def test_a_home_that_already_holds_data_of_two_keys_takes_either(home):
    other = Home(home.box, "other")
    output(home.cli("secret", "set", "A"))
    output(other.cli("secret", "set", "B"))
    shutil.move(other.folder / "secrets/B", home.folder / "secrets")
    output(home.cli(*SET))
    output(home.cli(*CREATE, GLOVEBOX_KEY_FILE=str(other.key)))


def test_a_workspace_without_its_root_is_kept_until_it_is_removed(home):
    output(home.cli(*CREATE))
    output(home.cli("workspace", "put", "new", home.box.write("file", "work" * 9000)))
    root = home.folder / "workspaces/new/root"
    backup = root.rename(home.box.folder / "backup")
    assert "is damaged" in home.refusal(*CREATE) and "is damaged" in home.refusal("workspace", "get", "new", "got")
    assert output(home.cli("workspace", "ls")).startswith("new\t")
    backup.rename(root)
    output(home.cli("workspace", "get", "new", "got"))
    assert (home.box.folder / "got/file").read_text() == "work" * 9000
    root.unlink()
    output(home.cli("workspace", "rm", "new"))
    output(home.cli(*CREATE))
