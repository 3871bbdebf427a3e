"""What a test does with containers of one runtime, through ctr."""
import itertools
import json
import re

from .rig import IMAGE, RUNTIMES, eventually

# Needs between 64 and 256 MiB.
HOG = """exec awk 'BEGIN { s = "x"; for (i = 0; i < 26; i++) s = s s }'"""
numbers = itertools.count()


def new_name():
    return f"c{next(numbers)}"


class Engine:
    def __init__(self, rig, runtime):
        self.rig, self.runtime, self.ctr = rig, runtime, rig.ctr

    def words(self, name, script, *options, image=IMAGE):
        return ["ctr", "run", *RUNTIMES[self.runtime], *options, image, name, "sh", "-c", script]

    def run(self, script, *options, image=IMAGE, **given):
        return self.rig.run(*self.words(new_name(), script, "--rm", *options, image=image), **given)

    def attach(self, script, *options, **given):
        """Starts `ctr run --rm`, and waits for the script's first line. Returns the name and ctr's process."""
        name = new_name()
        client = self.rig.start(*self.words(name, script, "--rm", *options), **given)
        assert client.stdout.readline(), client.stderr.read()
        return name, client

    def detach(self, script="exec sleep 600", *options):
        name = new_name()
        self.rig.output(*self.words(name, script, "--detach", *options))
        return name

    def exec_words(self, name, script, *options, exec_id=None):
        return ["ctr", "task", "exec", "--exec-id", exec_id or new_name(), *options, name, "sh", "-c", script]

    def exec(self, name, script, *options, **given):
        return self.rig.run(*self.exec_words(name, script, *options), **given)

    def tasks(self):
        """The pid and status of each, by name."""
        lines = self.ctr("task", "ls").splitlines()[1:]
        return {name: (int(pid), status) for name, pid, status in map(str.split, lines)}

    def status(self, name):
        return self.tasks().get(name, (0, None))[1]

    def await_status(self, name, status):
        eventually(lambda: self.status(name) == status, f"{name} to be {status}")

    def remove(self, name):
        self.ctr("task", "rm", "--force", name)
        self.ctr("container", "rm", name)


class Events:
    """What containerd publishes about tasks from now on."""

    def __init__(self, rig):
        self.rig, self.path = rig, rig.path(f"/run/rig/events-{new_name()}")
        with self.path.open("w") as file:
            self.listener = rig.start("sh", "-c", "echo $$ >&2; exec ctr events", stdout=file)
        self.pid = int(self.listener.stderr.readline())
        eventually(lambda: rig.ctr("namespace", "label", "default", "tick=tock") + self.path.read_text(), "an event")

    def until(self, name, last):
        """The topics and bodies for one container, once there is one with the last topic."""
        def so_far():
            lines = re.findall(r" /tasks/(\S+) (\{.*\})\n", self.path.read_text())
            found = [(topic, body) for topic, text in lines if (body := json.loads(text))["container_id"] == name]
            return found if last in dict(found) else None

        return eventually(so_far, f"the event {last}")

    def close(self):
        self.rig.kill(self.pid)
        self.listener.wait(30)
