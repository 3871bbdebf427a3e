"""Contexts of each language, driven through `glovebox mcp`."""
import base64
import time
from functools import partial

import pytest

from mcp_client import Client

NOTHING = "(no output)"


class Cells:
    def __init__(self, box, language, *options):
        self.shared = box.mkdir("shared")
        self.client = Client(box, "--mount", f"{self.shared}:/shared:rw", *options)
        self.language = language
        self.run, self.fail, self.call = (partial(self.with_code, method)
                                          for method in (self.client.succeed, self.client.fail, self.client.call))

    def with_code(self, method, code, **arguments):
        return method("run_code", code=code, language=self.language, **arguments)

    def cancel(self, code):
        """The code must make /shared/begun, which gets a new name each time."""
        name = f"begun-{next(self.client.ids)}"
        number = self.with_code(self.client.begin, code.replace("/shared/begun", f"/shared/{name}"))
        deadline = time.monotonic() + 60
        while not (self.shared / name).exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        self.client.send(method="notifications/cancelled", params={"requestId": number})


def test_python_values_and_errors(one_box):
    cells = Cells(one_box, "python")
    assert cells.run("n = 6\nn * 7") == "42\n"
    assert cells.run("_ + n") == "48\n"
    assert [cells.run(code) for code in ("", "None", "n;", "# nothing")] == [NOTHING] * 4
    assert cells.run("sorted(k for k in globals() if k[0] != '_'), __name__") == "(['n'], '__main__')\n"
    cells.run("def f():\n    raise ValueError('bad é')")
    trace = cells.fail("kept = 5\nf()")
    assert 'File "<cell 9>", line 2' in trace and "    raise ValueError('bad é')\n" in trace
    assert trace.endswith("ValueError: bad é\n") and "driver" not in trace
    assert "SyntaxError" in cells.fail("def (")
    assert "SystemExit: 3" in cells.fail("exit(3)")
    assert "EOFError" in cells.fail("input()")
    assert "RecursionError" in cells.fail("def g(): g()\ng()")
    assert cells.run("\ufeffif kept:\r\n    print(kept)\r\n") == "5\n"
    assert cells.run("import asyncio\nawait asyncio.sleep(0)\nawait asyncio.sleep(0, 'slept')") == "'slept'\n"
    assert cells.run("asyncio.run(asyncio.sleep(0, 1))") == "1\n"
    assert cells.run("s = '''\n!not a command'''\nif s:\n    !echo $((6 * 7))\n%cd /tmp\n!pwd\ns") == \
        "42\n/tmp\n'\\n!not a command'\n"
    assert cells.run(f"len('{'x' * 1_000_000}')") == "1000000\n"


def test_python_output_is_in_order(one_box):
    cells = Cells(one_box, "python")
    result = cells.call("""
import ctypes, os, sys
for n in range(3):
    print("python")
    ctypes.CDLL(None).puts(b"c")
    os.system("echo child; echo warning >&2")
    display(n)
print("bad", file=sys.stderr)
os.write(1, b"\\xff\\xc3 \\0 \\xc3");""")
    assert result.texts[0] == "".join(f"python\nc\nchild\n{n}\n" for n in range(3)) + "\ufffd\ufffd \0 \ufffd"
    assert result.texts[1] == "[stderr]\n" + "warning\n" * 3 + "bad\n"
    assert cells.run("if os.fork():\n    os.wait()\n'once'") == "'once'\n"
    assert cells.run("import multiprocessing\ndef twice(n): return 2 * n\n"
                     "with multiprocessing.Pool(1) as pool: print(pool.map(twice, [4]))") == "[8]\n"
    assert cells.run("sys.stdout.close(); os.close(1); os.close(2); 'still here'") == "'still here'\n"


def test_no_record_outlasts_its_cell_or_comes_on_stderr(one_box):
    cells = Cells(one_box, "bash")
    begin = "__glovebox_note F text $fd; __glovebox_note A parked $fd;"
    assert cells.run(f"fd=1; {begin} __glovebox_note R ''") == "parked\n"
    assert cells.run(f"fd=2; {begin} __glovebox_note R '' 2") == NOTHING
    assert cells.run(f"fd=1; {begin}") == cells.run("__glovebox_note R ''") == NOTHING


def test_a_file_may_hide_a_standard_module(one_box):
    cells = Cells(one_box, "python")
    for name in ("ast", "signal", "traceback", "mine"):
        cells.client.succeed("write_file", path=f"{name}.py", content="value = 7")
    assert cells.run("import mine; mine.value") == "7\n"
    assert "ZeroDivisionError" in cells.fail("1 / 0")


def test_background_output_never_blocks(one_box):
    cells = Cells(one_box, "bash")
    cells.run("mkfifo go done; (: <go; seq 300000; : >done) &")
    cells.client.succeed("run_command", command=": >go; : <done")
    text = cells.run(":")
    assert text.startswith("1\n2\n") and "between cells is left out" in text


def test_figures_come_back_as_images(one_box):
    cells = Cells(one_box, "python")
    result = cells.call("import matplotlib.pyplot as plt\nplt.plot([1, 4, 9])\nplt.show()\nplt.plot([2]);")
    assert not result.failed and [image["mimeType"] for image in result.images] == ["image/png"] * 2
    for image in result.images:
        assert base64.b64decode(image["data"], validate=True)[-8:-4] == b"IEND"
    assert len(cells.call("plt.subplots()[0]").images) == 1
    result = cells.call("class Fake:\n    def _repr_png_(self): return b'no image at all'\nFake()")
    assert not result.images and "1 images left out" in result.text
    assert "too large" in cells.run("class Big:\n    def _repr_html_(self): return 'x' * 17_000_000\nBig()")


def test_javascript(one_box):
    cells = Cells(one_box, "javascript")
    assert cells.run("const n = 6; let m = 7; n * m") == "42\n"
    assert cells.run("const n = await Promise.resolve(2); ({ n, m })") == "{ n: 2, m: 7 }\n"
    assert cells.run("const fs = require('fs'); function run() {}; let start; fs.readFileSync(0, 'utf8')") == "''\n"
    assert [cells.run(code) for code in ("", "null", "10n", "NaN")] == [NOTHING, "null\n", "10n\n", "NaN\n"]
    assert cells.run("import path, { sep as s } from 'node:path'\nimport * as os from 'os'\n"
                     "path.basename('a/b') + s + os.type() + (await import('path')).sep") == "'b/Linux/'\n"
    assert cells.run("import 'os'\nconsole.log(`\nimport a from 'b'\nimport(c)`, { import() {} })\n"
                     "import('os').then((os) => os.type())") == \
        "\nimport a from 'b'\nimport(c) { import: [Function: import] }\n'Linux'\n"
    result = cells.call("console.log('é'); require('child_process').execSync('echo child', { stdio: 'inherit' })\n"
                        "display(1); console.error('bad')")
    assert result.texts == ["é\nchild\n1\n", "[stderr]\nbad\n"]
    trace = cells.fail("function f() { throw new TypeError('wrong') }\nf()")
    assert trace.startswith("TypeError: wrong\n    at f (cell-") and "inspector" not in trace
    assert "SyntaxError" in cells.fail("let (")
    assert cells.fail("await Promise.reject('plain')") == "Uncaught plain"
    assert cells.run("async function main() { await new Promise((r) => setTimeout(r, 20)); console.log('late') }\n"
                     "main()") == "late\n"
    assert "stray" in cells.run("Promise.reject(new Error('stray')); 1")
    assert cells.run(f"'{'é' * 200_000}'.length + m") == "200007\n"


def test_bash(platform_box):
    cells = Cells(platform_box, "bash")
    assert cells.run("cd /tmp; n=6; declare -A map=([k]=7); f() { echo $((n * map[k])); }; cat") == NOTHING
    assert cells.run("f; pwd") == "42\n/tmp\n"
    assert cells.call("echo out; echo err >&2; (exit 3)").texts == ["out\n", "[stderr]\nerr\n", "ExitStatus: 3"]
    assert "syntax error" in cells.fail("if then")
    assert cells.run("break; echo no") == cells.run("return; echo no") == NOTHING
    cells.run("set -eux; IFS=x")
    assert cells.fail("false").endswith("ExitStatus: 1")
    traced = cells.run("f")
    assert traced.startswith("42\n") and "echo 42" in traced and "glovebox" not in traced
    cells.run("exec >/dev/null 2>&1")
    assert cells.run("f") == NOTHING


ENDLESS = {
    "python": ["open('/shared/begun', 'w').close()\nwhile True: pass",
               "import os; os.system('touch /shared/begun; exec sleep 100')",
               "import asyncio; open('/shared/begun', 'w').close(); await asyncio.sleep(100)"],
    "javascript": ["require('fs').writeFileSync('/shared/begun', ''); for (;;) console.log('more')",
                   "setTimeout(() => require('fs').writeFileSync('/shared/begun', '')); await new Promise(() => {})"],
    "bash": [": >/shared/begun; while :; do :; done; kept=lost",
             "g() { : >/shared/begun; sleep 100; kept=lost; }; f() { g; kept=lost; }; while :; do f; done"],
}


@pytest.mark.parametrize("language", ENDLESS)
def test_interruption_keeps_the_state(one_box, language):
    cells = Cells(one_box, language)
    cells.run("kept=5")
    show = {"python": "kept", "javascript": "console.log(kept)", "bash": "echo $kept"}[language]
    for code in ENDLESS[language]:
        cells.cancel(code)
        assert cells.run(show) == "5\n"
    for milliseconds in range(2, 12):  # about when a cell begins, or ends
        cells.call("kept=5", timeout=milliseconds / 1000)
        assert cells.run(show) == "5\n"


def test_a_context_that_dies_starts_again(one_box):
    cells = Cells(one_box, "python", "-m", "64M")
    text = cells.fail("kept = 1; import os; print('last words'); os._exit(9)")
    assert text.startswith("last words\n") and "exited with status 9" in text
    assert "NameError" in cells.fail("kept")
    assert "raise --memory" in cells.fail("hog = [b'x' * 1_000_000 for _ in range(200)]")
    pid = int(cells.run("import os; os.getpid()"))
    cells.client.succeed("run_command", command=f"kill -9 {pid}; while test -e /proc/{pid}; do sleep 0.01; done")
    assert "killed by signal 9" in cells.call("1").text
    assert cells.run("2") == "2\n"


def test_a_cell_that_ignores_interruption_is_killed(one_box):
    cells = Cells(one_box, "bash")
    cells.cancel("kept=5; trap '' INT; : >/shared/begun; sleep 100")
    text = cells.run("echo ${kept:-lost}")
    assert text.startswith("lost\n") and "did not stop" in text
