"""Pods, through the socket that a kubelet would use. The field numbers are those of runtime.v1.RuntimeService."""
import re
import struct

import pytest

from .engine import HOG, new_name
from .protobuf import encode, field
from .rig import IMAGE, SOCKET, busybox_layer, eventually

RUNNING, EXITED = 1, 2
OWN_PID_NAMESPACE = {2: 1}


def request(rig, method, message, service="RuntimeService"):
    """The answer, and the headers that hold the status."""
    body = encode(message)
    result = rig.run("curl", "-sS", "--http2-prior-knowledge", "--unix-socket", SOCKET, "--dump-header", "/dev/stderr",
                     "-H", "content-type: application/grpc", "-H", "te: trailers", "--data-binary", "@-",
                     f"http://localhost/runtime.v1.{service}/{method}",
                     input=struct.pack(">BI", 0, len(body)) + body, text=False)
    return result.stdout[5:], result.stderr.decode()


def call(rig, method, message):
    answer, headers = request(rig, method, message)
    assert "grpc-status: 0" in headers, f"{method}: {headers}"
    return answer


class Pod:
    def __init__(self, rig, handler):
        self.rig, name = rig, new_name()
        self.folder = f"/run/rig/{name}"
        rig.path(f"{self.folder}/volume").mkdir(parents=True)
        self.config = {1: {1: name, 2: name, 3: "default"}, 2: "the-pod", 3: self.folder,
                       8: {1: "/pods", 2: {1: OWN_PID_NAMESPACE}}}
        self.id = field(call(rig, "RunPodSandbox", {1: self.config, 2: handler}), 1)

    def address(self):
        return field(call(self.rig, "PodSandboxStatus", {1: self.id}), 1, 5, 1).decode()

    def start(self, name, script, memory=0):
        config = {1: {1: name}, 2: {1: IMAGE}, 3: ["sh", "-c", script], 7: {1: "/volume", 2: f"{self.folder}/volume"},
                  11: f"{name}.log", 15: {1: {4: memory}, 2: {3: OWN_PID_NAMESPACE}}}
        container = field(call(self.rig, "CreateContainer", {1: self.id, 2: config, 3: self.config}), 1)
        call(self.rig, "StartContainer", {1: container})
        return container

    def exec(self, container, script):
        answer = call(self.rig, "ExecSync", {1: container, 2: ["sh", "-c", script], 3: 30})
        return field(answer, 1).decode(), field(answer, 2).decode(), field(answer, 3, default=0)

    def status(self, container):
        """The state, the exit code and the reason."""
        status = field(call(self.rig, "ContainerStatus", {1: container}), 1)
        return field(status, 3, default=0), field(status, 7, default=0), field(status, 10).decode()

    def ending(self, container):
        eventually(lambda: self.status(container)[0] == EXITED, "the container's exit")
        return self.status(container)[1:]

    def log(self, name):
        return set(re.findall(r"^\S+ (std\w+) F (.*)", self.rig.path(f"{self.folder}/{name}.log").read_text(), re.M))

    def remove(self):
        call(self.rig, "StopPodSandbox", {1: self.id})
        call(self.rig, "RemovePodSandbox", {1: self.id})


@pytest.fixture(autouse=True)
def image(rig):
    def is_known():
        return request(rig, "ImageStatus", {1: {1: IMAGE}}, "ImageService")[0]

    if not is_known():
        rig.import_image(IMAGE, [busybox_layer()], namespace="k8s.io")
        eventually(is_known, "CRI to see the image")


def test_a_pod_of_two_containers(engine):
    rig, pod = engine.rig, Pod(engine.rig, engine.runtime)
    server = pod.start("server", "httpd -p 8080 -h /volume; echo served > /volume/page; echo shared > /dev/shm/note;"
                                 "touch /tmp/private; echo up; echo warning >&2; exec sleep 600")
    eventually(lambda: pod.log("server") == {("stdout", "up"), ("stderr", "warning")}, "the server's log")
    client = pod.start("client", "wget -qO- http://127.0.0.1:8080/page; until [ -e /volume/go ]; do sleep 0.02; done;"
                                 + HOG, memory=48 << 20)
    eventually(lambda: pod.log("client") == {("stdout", "served")}, "the client's log")
    assert pod.exec(client, "cat /volume/page /dev/shm/note; hostname; ls /tmp; pidof httpd; echo no >&2; exit 3") == (
        "served\nshared\nthe-pod\n", "no\n", 3)
    assert rig.output("curl", "-sS", "--max-time", "30", f"http://{pod.address()}:8080/page") == "served\n"
    stats = field(call(rig, "ContainerStats", {1: server}), 1)
    assert field(stats, 2, 2, 1, default=0) > 0 and field(stats, 3, 2, 1, default=0) > 0
    names = list(rig.processes().values())
    assert names.count("containerd-shim") == 1
    assert names.count("glovebox-pod") == (engine.runtime != "runc")

    pod.exec(server, "touch /volume/go")
    code, reason = pod.ending(client)
    assert code == 137
    # The stock shim hears only of the host's kills, and of those sometimes late.
    assert reason == "OOMKilled" or engine.runtime != "shim"
    assert pod.status(server)[0] == RUNNING
    assert pod.exec(server, "wget -qO- http://localhost:8080/page") == ("served\n", "", 0)
    pod.remove()


def test_a_limit_can_be_changed_and_a_container_replaced(ours):
    pod = Pod(ours.rig, ours.runtime)
    first = pod.start("first", "trap 'exit 6' TERM; while :; do sleep 0.05; done", memory=32 << 20)
    assert pod.exec(first, HOG)[2] == 137
    call(ours.rig, "UpdateContainerResources", {1: first, 2: {4: 384 << 20}})
    assert pod.exec(first, HOG)[2] == 0
    call(ours.rig, "StopContainer", {1: first, 2: 30})
    assert pod.ending(first)[0] == 6
    call(ours.rig, "RemoveContainer", {1: first})
    assert pod.ending(pod.start("first", "true")) == (0, "Completed")
    pod.remove()


def test_a_pod_outlives_containerd_but_not_its_shim(shim):
    rig, pod = shim.rig, Pod(shim.rig, "shim")
    container = pod.start("talker", "until [ -e /volume/go ]; do sleep 0.02; done; echo meanwhile; touch /volume/said;"
                                    "exec sleep 600")
    rig.kill_daemon()
    rig.path(f"{pod.folder}/volume/go").touch()
    eventually(rig.path(f"{pod.folder}/volume/said").exists, "the container to write")
    rig.start_daemon()
    eventually(lambda: ("stdout", "meanwhile") in pod.log("talker"), "what was written while containerd was away")
    eventually(lambda: "grpc-status: 0" in request(rig, "Status", {})[1], "CRI")
    assert pod.exec(container, "echo alive") == ("alive\n", "", 0)

    rig.kill(*[pid for pid, name in rig.processes().items() if name == "containerd-shim"])
    assert pod.ending(container)[0] in (137, 255)
    pod.remove()
