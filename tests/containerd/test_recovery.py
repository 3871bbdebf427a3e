"""containerd and the shim get killed. The rig's fixture then checks that nothing is left."""
import os
import random
import time

from sandbox import output

from .engine import new_name
from .rig import BUNDLES, eventually

CYCLES = int(os.environ.get("GLOVEBOX_CYCLES", 5))


def test_a_task_outlives_containerd(ours):
    lasting = ours.detach("echo kept > /dev/shm/note; exec sleep 600")
    ending = ours.detach()
    tasks = ours.tasks()
    ours.rig.kill_daemon()
    ours.rig.kill(tasks[ending][0])
    ours.rig.start_daemon()
    assert ours.tasks()[lasting] == tasks[lasting]
    assert output(ours.exec(lasting, "cat /dev/shm/note")) == "kept\n"
    # From 1.7 on, containerd removes a task that has ended meanwhile.
    eventually(lambda: ours.status(ending) != "RUNNING", "the exit to be seen")
    assert not ours.status(ending) or "exit code 137" in ours.rig.run("ctr", "task", "rm", ending).stderr
    ours.ctr("container", "rm", ending)
    ours.remove(lasting)


def run_to_the_end(engine, chance):
    assert output(engine.run("echo done")) == "done\n"


def remove_by_force(engine, chance):
    engine.remove(engine.detach("sleep 600 & sleep 600"))


def kill_the_shim(engine, chance):
    name = engine.detach("sleep 600 & sleep 600")
    client = engine.rig.start(*engine.exec_words(name, "echo ready; sleep 600"))
    assert client.stdout.readline()
    address = engine.rig.path(f"{BUNDLES}/default/{name}/address").read_text()
    engine.rig.kill(engine.rig.parent_of(engine.tasks()[name][0]))
    assert client.wait(30) != 0
    engine.await_status(name, None)
    engine.ctr("container", "rm", name)
    if engine.runtime != "shim":  # The stock shim leaves its own socket, whatever the runtime.
        engine.rig.path(address.removeprefix("unix://")).unlink(missing_ok=True)


def kill_our_shim_at_any_moment(engine, chance):
    """The stock shim itself leaves things behind when it is killed this early."""
    if engine.runtime != "shim":
        return kill_the_shim(engine, chance)
    rig, name = engine.rig, new_name()
    client = rig.start(*engine.words(name, "sleep 600", "--rm"))
    note = rig.path(f"{BUNDLES}/default/{name}/init.pid")
    deadline = time.monotonic() + 30
    while not note.exists() and time.monotonic() < deadline:
        time.sleep(0.001)
    pid = min(pid for pid, program in rig.processes().items() if program == "containerd-shim")
    time.sleep(chance.uniform(0, 0.02))
    rig.kill(pid)
    assert client.wait(30) != 0
    engine.await_status(name, None)
    rig.run("ctr", "container", "rm", name)


def test_cycles_leave_nothing(ours):
    chance = random.Random(8)
    kinds = [run_to_the_end, kill_the_shim, remove_by_force, kill_our_shim_at_any_moment]
    for number in range(CYCLES):
        kinds[number % len(kinds)](ours, chance)
        assert not (left := ours.rig.lasting_leftovers()), f"cycle {number} left {left}"
