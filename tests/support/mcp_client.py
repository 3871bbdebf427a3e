"""A bare client of `glovebox mcp`, which can also send what a real one would not."""
import itertools
import json
import select
import subprocess
from dataclasses import dataclass

import sandbox


@dataclass
class Result:
    failed: bool
    texts: list
    images: list

    @property
    def text(self):
        return "".join(self.texts)


class Client:
    def __init__(self, box, *options, **given):
        command = [str(word) for word in (box.program, "mcp", "--platform", box.platform, *options)]
        self.process = subprocess.Popen(command, **box.settings(stdin=subprocess.PIPE, text=False, bufsize=0, **given))
        sandbox.started.append(self.process)
        self.ids = itertools.count(1)
        self.unread = b""

    def write(self, data):
        rest = memoryview(data)
        while rest:
            rest = rest[self.process.stdin.write(rest):]

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def receive(self):
        while b"\n" not in self.unread:
            assert select.select([self.process.stdout], [], [], 120)[0], "no answer"
            block = self.process.stdout.read(1 << 20)
            assert block, self.process.stderr.read()
            self.unread += block
        line, _, self.unread = self.unread.partition(b"\n")
        return json.loads(line.decode())

    def begin(self, tool, **arguments):
        number = next(self.ids)
        self.send(id=number, method="tools/call", params={"name": tool, "arguments": arguments})
        return number

    def finish(self, number):
        answer = self.receive()
        assert answer["id"] == number
        content = answer["result"]["content"]
        return Result(answer["result"]["isError"], [part["text"] for part in content if part["type"] == "text"],
                      [part for part in content if part["type"] == "image"])

    def call(self, tool, **arguments):
        return self.finish(self.begin(tool, **arguments))

    def succeed(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert not result.failed, result.text
        return result.text

    def fail(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result.failed, result.text
        return result.text
