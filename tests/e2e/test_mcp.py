"""`glovebox mcp`: its messages, its tools other than run_code, and its end."""
import base64
import json
import os
import re
import signal

import pytest

from mcp_client import Client
from sandbox import output

PING = {"id": "last", "method": "ping"}
PONG = {"jsonrpc": "2.0", "id": "last", "result": {}}


def test_versions_are_negotiated(one_box):
    client = Client(one_box)
    for wanted, agreed in [("2024-11-05",) * 2, ("2025-06-18",) * 2, ("1999-01-01", "2025-11-25")]:
        client.send(id=0, method="initialize", params={"protocolVersion": wanted})
        assert client.receive()["result"]["protocolVersion"] == agreed


def test_bad_messages_get_errors(one_box):
    client = Client(one_box)
    head = b'{"jsonrpc":"2.0","id":7,'
    for line, number, code in [
        (b"{", None, -32700), (b"\xff\xfe", None, -32700), (b"\0", None, -32700), (b"[" * 100_000, None, -32700),
        (b"3", None, -32600), (b"[]", None, -32600), (b"{}", None, -32600), (b" " * (33 << 20), None, -32600),
        (b'{"id":7,"method":"ping"}', 7, -32600), (b'{"jsonrpc":"2.0","id":[],"method":"ping"}', None, -32600),
        (head + b'"method":"ping\\u0000"}', 7, -32600), (head + b'"method":"resources/list"}', 7, -32601),
        (head + b'"method":"ping","params":3}', 7, -32602), (head + b'"method":"initialize"}', 7, -32602),
        (head + b'"method":"tools/call","params":{"name":"none"}}', 7, -32602),
        (head + b'"method":"tools/call","params":{"name":"run_code","arguments":[]}}', 7, -32602),
    ]:
        client.write(line + b"\n")
        answer = client.receive()
        assert (answer["id"], answer["error"]["code"]) == (number, code), line[:80]
    client.write(b"\r\n\n" + head + b'"result":{}}\n')
    client.send(method="notifications/unknown")
    client.send(method="notifications/cancelled", params={"requestId": 99})
    client.write(b"\xef\xbb\xbf" + json.dumps({"jsonrpc": "2.0", **PING}).encode() + b"\r\n")
    assert client.receive() == PONG


def test_bad_arguments_are_explained(one_box):
    client = Client(one_box)
    assert "'code' must be a string" in client.fail("run_code")
    assert "no NUL" in client.fail("read_file", path="a\0b")
    assert "'timeout' must be" in client.fail("run_command", command=":", timeout=-1)
    assert "'offset' must be" in client.fail("read_file", path="a", offset=-1)
    assert "no argument 'lang'" in client.fail("run_code", code="1", lang="bash")
    assert "use python, javascript or bash" in client.fail("run_code", code="1", language="cobol")
    assert "/absent" in client.fail("run_command", command=":", cwd="/absent")


def test_commands(one_box):
    client = Client(one_box, "-e", "GREETING=héllo")
    assert client.succeed("run_command", command="echo $GREETING; pwd; cat", cwd="/etc") == "héllo\n/etc\n"
    assert client.call("run_command", command="echo a; echo b >&2; exit 3").texts == \
        ["a\n", "[stderr]\nb\n", "Exit status 3"]
    whole = "".join(f"{n}é\n" for n in range(1, 100_001))
    start, gap, end = re.split(r"\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n",
                               client.succeed("run_command", command="seq -f %gé 100000"))
    assert whole.startswith(start) and whole.endswith(end) and len(start + end) < 17_000
    assert len((start + end).encode()) + int(gap) == len(whole.encode())
    pid = client.succeed("run_command", command="sleep 100 & echo -n $!")
    assert "Killed after 0.1 seconds" in client.fail("run_command", command="sleep 100", timeout=0.1)
    assert client.succeed("run_command", command=f"kill -0 {pid} && echo alive") == "alive\n"


def test_files(one_box):
    client = Client(one_box)
    text = "x" + "é😀\r\n" * 10_000
    client.succeed("write_file", path="new dir/naïve.txt", content=text)
    first, note = client.call("read_file", path="/work/new dir/naïve.txt").texts
    offset = int(re.search(r"offset (\d+)", note)[1])
    assert first + client.succeed("read_file", path="new dir/naïve.txt", offset=offset) == text
    assert "ends after 80001 bytes" in client.succeed("read_file", path="new dir/naïve.txt", offset=1 << 60)
    client.succeed("write_file", path="half", content="\ud83d \\ud83d \ude00")
    assert client.succeed("read_file", path="half") == "\ufffd \\ud83d \ufffd"

    binary = base64.b64encode(bytes(range(256))).decode()
    client.succeed("write_file", path="data", content=binary, encoding="base64")
    assert "not base64" in client.fail("write_file", path="data", content="*", encoding="base64")
    assert "binary" in client.fail("read_file", path="data")
    assert client.succeed("read_file", path="data", encoding="base64") == binary
    image = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(100_000)).decode()
    client.succeed("write_file", path="image", content=image, encoding="base64")
    assert client.call("read_file", path="image").images == [{"type": "image", "mimeType": "image/png", "data": image}]
    for path in ("absent", "new dir", "/dev/zero"):
        assert path in client.fail("read_file", path=path)

    client.succeed("run_command", command=r"rm image half; ln -s data $'l\n\xff'; mkdir /m; cd /m; touch {1..600}")
    assert client.succeed("list_files") == "data (256 bytes)\nl\\x0a\\xff -> data\nnew dir/\n"
    listing, note = client.call("list_files", path="/m").texts
    assert listing.count("\n") == 500 and "more entries" in note
    assert "absent" in client.fail("list_files", path="absent")


def test_a_running_call_leaves_ping_and_cancellation_working(one_box):
    client = Client(one_box)
    running = client.begin("run_command", command="sleep 100")
    waiting = client.begin("write_file", path="unwanted", content="")
    client.send(**PING)
    assert client.receive() == PONG
    for number in (waiting, running):
        client.send(method="notifications/cancelled", params={"requestId": number})
    assert client.succeed("list_files") == "(the folder is empty)"


def test_limits_are_named(one_box):
    client = Client(one_box, "--disk", "1M", "--max-output", "1M")
    assert "--max-output" in client.fail("run_command", command="seq 1000000")
    assert "space" in client.fail("write_file", path="big", content="x" * 2_000_000)
    client = Client(one_box, "--cpu-time", "300ms")
    assert "--cpu-time" in client.fail("run_code", code="while ((SECONDS < 45)); do :; done", language="bash")
    assert re.match("The sandbox has ended.*--cpu-time", client.fail("list_files"))


def test_a_wrong_option_ends_it_at_once(one_box):
    result = one_box.cli("mcp", "--memory", "lots")
    assert (result.returncode, result.stdout) == (125, "") and "--memory" in result.stderr


def test_calls_are_answered_after_the_input_ends(one_box):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call",
            "params": {"name": "run_command", "arguments": {"command": "echo hi"}}}
    answer = json.loads(output(one_box.cli("mcp", input=json.dumps(call))))
    assert answer["result"]["content"] == [{"type": "text", "text": "hi\n"}]


@pytest.mark.parametrize("way", ["closes input", "closes output", "signals"])
def test_a_workspace_commits_when_the_client_goes(one_box, way):
    output(one_box.cli("workspace", "create", "notes"))
    client = Client(one_box, "--workspace", "notes:rw")
    client.succeed("write_file", path="kept", content=way)
    if way == "closes input":
        client.process.stdin.close()
    else:
        client.begin("run_code", code="sleep 100", language="bash")
        client.process.stdout.close() if way == "closes output" else client.process.send_signal(signal.SIGTERM)
    assert client.process.wait(30) == 0
    assert output(one_box.run("--workspace", "notes", "--", "cat", "/workspace/kept")) == way


def test_a_model_starts_in_its_workspace_and_is_told_what_is_kept(one_box):
    output(one_box.cli("workspace", "create", "notes"))
    one_box.mkdir("shared")
    for options, start, ending in [
        ([], "/work", "all files are lost."),
        (["--workspace", "notes", "--out", "out"], "/work", "but those in /out."),
        (["--workspace=notes:/my notes:rw"], "/my notes", "but those in /my notes."),
        (["-w", "/tmp", "--workspace", "notes:rw"], "/tmp", "but those in /workspace."),
        (["--workspace", "notes:rw", "--mount", "shared:/work:rw"], "/work", "but those in /workspace and /work."),
    ]:
        client = Client(one_box, *options)
        client.send(id=0, method="initialize", params={"protocolVersion": "2025-06-18"})
        instructions = client.receive()["result"]["instructions"]
        assert f"The working folder is {start}." in instructions and instructions.endswith(ending)
        assert client.succeed("run_command", command="pwd") == start + "\n"
        assert client.succeed("run_code", code="pwd", language="bash") == start + "\n"
        client.process.stdin.close()
        assert client.process.wait(30) == 0


def test_an_env_file_that_is_a_pipe_reaches_the_sandbox(one_box):
    reader, writer = os.pipe()
    os.fchmod(reader, 0o644)  # glovebox may run as another user
    os.write(writer, b"COLOUR=red\n")
    os.close(writer)
    client = Client(one_box, "--env-file", f"/dev/fd/{reader}", pass_fds=[reader])
    os.close(reader)
    assert client.succeed("run_command", command="echo $COLOUR") == "red\n"
    client.process.stdin.close()
