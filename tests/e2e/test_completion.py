"""Bash completion, called as bash calls it."""
import re
import shutil

import pytest

from sandbox import ROOT, output

DRIVER = """
source ./completion
COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS=("${@:2}") COMP_CWORD=$(($# - 2)) COMP_WORDBREAKS=$' \\t"=:'
_glovebox
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.fixture
def complete(one_box):
    shutil.copy(ROOT / "packaging/completion/glovebox", one_box.folder / "completion")

    def offers(rest, env=None):
        line = f"glovebox {rest}"
        words = re.findall(r"[=:]|(?:\\.|[^ =:])+", line) + [""] * line.endswith(" ")
        result = one_box.host("bash", "-c", DRIVER, "bash", line, *words,
                              env={"PATH": f"{one_box.program.parent}:/usr/bin:/bin", **(env or {})})
        assert result.stderr == ""
        return set(output(result).splitlines()) - {""}

    return offers


def test_commands_and_options(one_box, complete):
    assert complete("") >= {"run", "create", "exec", "cp", "ls", "rm", "image", "workspace", "secret", "doctor"}
    assert complete("image ") == {"import", "pull", "ls", "rm"}
    assert complete("workspace ") == {"create", "put", "get", "ls", "rm"}
    options = set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", output(one_box.cli("--help")), re.M))
    assert complete("run -") == options
    assert complete("create -") == options - {"--lang"}
    assert complete("serve --") >= {"--listen", "--memory"}
    assert complete("exec 12ab --") == {"--env", "--env-file", "--user", "--workdir"}
    assert complete("run --trace --platform p") == complete("run --platform=p") == {"ptrace"}
    assert complete("run -m ") == set()
    assert "python3" in complete("run -m 1G -- pyth")


def test_files(one_box, complete):
    one_box.write("my résumé.py", "")
    one_box.mkdir("my folder")
    assert complete("run -e A=b my") == complete("run --in my") == {"my résumé.py", "my folder"}
    assert complete("run my\\ r") == {"my résumé.py"}
    assert complete("run --out my") == complete("workspace get notes my") == {"my folder"}
    assert complete("run script.py --") == set()


def test_stored_names(one_box, complete):
    one_box.write("tree/file", "")
    output(one_box.cli("image", "import", "tools:v1", "tree"))
    output(one_box.cli("workspace", "create", "notes"))
    output(one_box.cli("secret", "set", "TOKEN", input="value"))
    assert complete("image rm ") == {"tools:v1"}
    assert complete("run --image tools:") == {"v1"}
    assert complete("run --workspace ") == complete("workspace put ") == {"notes"}
    assert complete("run --secret ") == complete("secret rm T") == {"TOKEN"}


def test_names_with_spaces_are_quoted(one_box, complete):
    output(one_box.cli("workspace", "create", "my notes"))
    assert complete("workspace rm my") == complete("workspace rm my\\ n") == {"my\\ notes"}


def test_sandboxes(one_box, complete):
    env = {"GLOVEBOX_HOME": str(one_box.folder / "state")}
    sandbox = output(one_box.cli("create", "--timeout", "1m", env=env)).strip()
    try:
        assert complete("exec ", env) == complete("rm ", env) == {sandbox}
        assert f"{sandbox}:" in complete("cp ", env)
    finally:
        output(one_box.cli("rm", sandbox, env=env))
