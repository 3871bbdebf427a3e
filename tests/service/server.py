"""A running `glovebox serve`, and raw HTTP to it."""
import base64
import http.client
import json
import signal
import socket
import struct
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from service.node import SDKS, node_with_sdks

KEY = "e2b_" + "1" * 40
STREAM_TYPE = {"Content-Type": "application/connect+json"}


def until(probe, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def frame(message):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", 0, len(body)) + body


def read_frame(response):
    head = response.read(5)
    return json.loads(response.read(struct.unpack(">BI", head)[1])) if head else None


class Service:
    def __init__(self, box, *options, key=KEY, prefix=()):
        self.box = box
        self.log = box.folder / f"log-{time.monotonic_ns()}"
        environment = {"GLOVEBOX_HOME": str(box.folder / "state"), "GLOVEBOX_API_KEY": key or ""}
        with open(self.log, "w") as log:
            self.process = subprocess.Popen([*prefix, box.program, "serve", "--listen", "127.0.0.1:0",
                                             *map(str, options)], **box.settings(env=environment, stderr=log))
        self.variables = {"E2B_API_KEY": key}
        for _ in range(4 if key or "--keys" in options else 5):
            line = self.process.stdout.readline()
            assert line.startswith("export "), self.log.read_text()
            name, value = line.split()[1].split("=")
            self.variables[name] = value
        self.port = int(self.variables["E2B_API_URL"].rsplit(":", 1)[1])

    def cli(self, *arguments):
        return self.box.cli(*arguments, env={"GLOVEBOX_HOME": str(self.box.folder / "state")})

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def request(self, method, path, headers, body=b""):
        """Sends a request, and returns its socket."""
        lines = "".join(f"{name}: {value}\r\n" for name, value in
                        {"Host": "x", "Content-Length": len(body), **headers}.items())
        connection = self.connect()
        connection.sendall(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)
        return connection

    def open(self, method, path, body=None, headers=None):
        """Returns the response, unread. A body that is a dict is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, {"Content-Type": "application/json", **(headers or {})})
        response = connection.getresponse()
        connection.sock and connection.sock.close()  # the response holds it open
        return response

    def send(self, method, path, body=None, headers=None):
        """Returns the status and the body, parsed if it is JSON."""
        with self.open(method, path, body, headers) as response:
            data = response.read()
            is_json = response.getheader("Content-Type") == "application/json"
            return response.status, json.loads(data) if is_json else data

    def api(self, method, path, body=None, key=None):
        return self.send(method, path, body, {"X-API-Key": key or self.variables["E2B_API_KEY"]})

    def create(self, key=None, **order):
        status, handle = self.api("POST", "/v2/sandboxes", order, key)
        assert status == 201, handle
        return Sandbox(self, handle)

    def volume(self, name, key=None):
        status, handle = self.api("POST", "/volumes", {"name": name}, key)
        assert status == 201, handle
        return Volume(self, handle)

    def node(self, script, *arguments, env=None, timeout=300):
        """Runs a script with the SDKs, which know no server but this one."""
        return subprocess.run([node_with_sdks(), script, *arguments], cwd=SDKS, env={**self.variables, **(env or {})},
                              capture_output=True, text=True, timeout=timeout)

    def status(self, field):
        """A number from the process's /proc status."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field + ":"))

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self.process.stdout.close()


class Volume:
    def __init__(self, service, handle):
        self.service, self.handle = service, handle
        self.headers = {"Authorization": f"Bearer {handle['token']}"}

    def send(self, method, kind, path, body=None):
        return self.service.send(method, f"/volumecontent/{self.handle['volumeID']}/{kind}?path={path}", body,
                                 self.headers)


class Sandbox:
    def __init__(self, service, handle):
        self.service, self.handle, self.id = service, handle, handle["sandboxID"]
        self.headers = {"E2b-Sandbox-Id": self.id, "E2b-Sandbox-Port": "49983",
                        "X-Access-Token": handle["envdAccessToken"]}

    def send(self, method, path, body=None, headers=None):
        return self.service.send(method, path, body, {**self.headers, **(headers or {})})

    def stream(self, call, body, headers=None):
        return self.service.open("POST", call, body, {**self.headers, **STREAM_TYPE, **(headers or {})})

    def start(self, code, headers=None):
        """Returns the response that carries the command's events."""
        message = {"process": {"cmd": "/bin/bash", "args": ["-c", code]}, "stdin": False}
        return self.stream("/process.Process/Start", frame(message), headers)

    def run(self, code):
        """Returns its standard output."""
        with self.start(code) as response:
            events = list(iter(lambda: read_frame(response), None))
        assert events[-1] == {}, events[-1]
        pieces = [event["event"].get("data", {}).get("stdout", "") for event in events[:-1]]
        return b"".join(map(base64.b64decode, pieces)).decode()


@contextmanager
def serving(box, *options, **settings):
    """The service must end cleanly afterwards."""
    service = Service(box, *options, **settings)
    try:
        yield service
    finally:
        status = service.stop()
    assert status == 0, service.log.read_text()[-2000:]
