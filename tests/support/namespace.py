"""A private network and mount namespace, so that a test's traffic and name lookups reach only its own servers."""
import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from sandbox import IS_ROOT, output, started

SEARCH_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Namespace:
    """Runs commands as the namespace's root, in the folder of a Box."""

    def __init__(self, box, pid):
        self.box = box
        as_owner = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={pid}", *as_owner, "--net", "--mount", f"--wd={box.folder}"]

    def host(self, *command, **given):
        return self.box.host(*self.enter, *command, **given)

    def sh(self, script):
        return output(self.host("sh", "-ec", script))

    def run(self, *arguments, **given):
        """Runs `glovebox run ARGUMENTS` to its end."""
        return self.host(*self.box.command(*arguments), **given)

    def start(self, *command):
        """The fixtures kill it at the end."""
        process = subprocess.Popen([str(word) for word in (*self.enter, *command)], **self.box.settings())
        started.append(process)
        return process

    def serve(self, *command):
        """Starts a command and waits for its first line."""
        process = self.start(*command)
        assert process.stdout.readline(), process.stderr.read()
        return process

    def replace_file(self, path, text):
        source = self.box.write(f"replaced{path}", text)
        self.sh(f"mount --bind {shlex.quote(str(source))} {path}")

    def require(self, script, what):
        result = self.host("sh", "-ec", script)
        if result.returncode != 0:
            pytest.skip(f"cannot {what}: {result.stderr.strip()}")


@contextmanager
def namespace(make_box, platform):
    for tool in "ip", "unshare", "nsenter":
        if not shutil.which(tool, path=SEARCH_PATH):
            pytest.skip(f"{tool} is not installed")
    box = make_box(platform, "root" if IS_ROOT else "user")
    command = ["unshare", *([] if IS_ROOT else ["--map-root-user"]), "--net", "--mount",
               "sh", "-ec", "ip link set lo up; echo ready; exec cat"]
    with subprocess.Popen(command, **box.settings(stdin=subprocess.PIPE)) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"cannot make a network namespace: {holder.stderr.read().strip()}")
        yield Namespace(box, holder.pid)
