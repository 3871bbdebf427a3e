"""A real Debian and a real registry. `make test-images` runs these, since debootstrap takes minutes.

GLOVEBOX_TEST_DEBIAN may name a tar of a minbase tree, to spare that.
"""
import functools
import hashlib
import http.server
import json
import os
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest
from archives import LINKS_TO_USR, TOOLCHAIN, contents, entry, litter, oci_layout, tar, write_files
from sandbox import IS_ROOT, output, started


def configured_debian():
    """The mirror and release that this machine's apt uses."""
    targets = subprocess.check_output(["apt-get", "indextargets", "--format", "$(REPO_URI) $(CODENAME)",
                                       "Label: Debian", "Created-By: Packages"], text=True)
    return next((line.split() for line in targets.splitlines() if "-" not in line.split()[1]), None)


@pytest.fixture
def debian(one_box):
    if "GLOVEBOX_TEST_DEBIAN" in os.environ:
        return Path(os.environ["GLOVEBOX_TEST_DEBIAN"])
    source = configured_debian()
    if not IS_ROOT or not source:
        pytest.skip("debootstrap needs root, and apt a Debian mirror; or set GLOVEBOX_TEST_DEBIAN")
    (mirror, release), tree, archive = source, one_box.folder / "tree", one_box.folder / "debian.tar"
    subprocess.run(["unshare", "--mount", "debootstrap", "--variant=minbase", release, tree, mirror], check=True,
                   timeout=1800, stdout=subprocess.DEVNULL)
    subprocess.run(["tar", "-C", tree, "--xattrs", "--numeric-owner", "-cf", archive, "."], check=True)
    return archive


@pytest.fixture
def repository(one_box):
    """The port of an apt repository on loopback, with the package `greeter`."""
    control = "Package: greeter\nVersion: 1.0\nArchitecture: all\nMaintainer: glovebox\nDescription: greets\n"
    one_box.write("package/DEBIAN/control", control)
    one_box.write("package/DEBIAN/postinst", "#!/bin/sh\nuseradd --system --uid 321 greeter\n", 0o755)
    one_box.write("package/usr/bin/greet", '#!/usr/bin/perl\nprint "hello from $>\\n";\n', 0o755)
    served = one_box.mkdir("repository")
    output(one_box.host("dpkg-deb", "--root-owner-group", "--build", "package", served / "greeter.deb"))
    package = (served / "greeter.deb").read_bytes()
    one_box.write("repository/Packages", f"{control}Filename: ./greeter.deb\nSize: {len(package)}\n"
                                         f"SHA256: {hashlib.sha256(package).hexdigest()}\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_apt_installs_a_package_that_the_saved_image_runs(one_box, debian, repository):
    assert one_box.uid != 0
    with open(debian, "rb") as archive:
        output(one_box.cli("image", "import", "debian", "-", stdin=archive, timeout=600))
    address = f"host.glovebox.internal:{repository}"
    script = one_box.write("install.sh", f"""set -e
        rm -f /etc/apt/sources.list.d/*
        echo 'deb [trusted=yes] http://{address} ./' >/etc/apt/sources.list
        apt-get update
        apt-get install -y greeter""")
    output(one_box.run("--image", "debian", "--allow-net", address, "--save-image", "greeter", script, timeout=300))
    assert one_box.run("--image", "debian", "--", "greet").returncode == 127
    output(one_box.cli("image", "rm", "debian"))
    assert output(one_box.run("--image", "greeter", "--user", "greeter", "--", "greet")) == "hello from 321\n"
    assert output(one_box.bash("dpkg --verify; stat -c '%U:%G %a' /etc/shadow /usr/bin/passwd; ls /work", "--image",
                               "greeter", timeout=300)) == "root:shadow 640\nroot:root 4755\n"


@pytest.fixture
def registry(one_box):
    """The address of Debian's docker-registry, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"version": "0.1", "http": {"addr": f"127.0.0.1:{port}"},
                "storage": {"filesystem": {"rootdirectory": str(one_box.mkdir("registry"))}}}
    started.append(subprocess.Popen(["docker-registry", "serve", one_box.write("registry.yml", json.dumps(settings))],
                                    **one_box.settings(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)))
    for _ in range(600):
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return f"127.0.0.1:{port}"
        time.sleep(0.1)
    pytest.fail("docker-registry did not start")


LAYERS = [tar(*LINKS_TO_USR, entry("data/a", "1"), entry("data/b", "1")),
          tar(entry("data/.wh.a"), entry("data/c", "2"))]


def skopeo_copy(box, *words):
    output(box.host("skopeo", "copy", *words, env={"XDG_RUNTIME_DIR": str(box.folder)}))


@pytest.mark.parametrize("manifest_format", ["oci", "v2s2"])
def test_pull_fetches_from_a_registry(one_box, registry, manifest_format):
    reference = f"{registry}/team/tiny:1"
    layout = write_files(one_box, "layout", oci_layout(LAYERS, {"Env": ["GREETING=hello"]}))
    skopeo_copy(one_box, "--all", "--format", manifest_format, "--dest-tls-verify=false", f"oci:{layout}",
                f"docker://{reference}")
    assert output(one_box.cli("image", "pull", reference)) == ""
    assert contents(one_box, reference) == {"b": "1", "c": "2"}
    assert output(one_box.bash("echo $GREETING", "--image", reference, *TOOLCHAIN)) == "hello\n"
    missing = one_box.cli("image", "pull", f"{registry}/team/tiny:2")
    assert missing.returncode == 125 and "manifest unknown" in missing.stderr and missing.stderr.count("\n") == 1
    assert not litter(one_box)


@pytest.mark.parametrize("transport", ["docker-archive", "oci-archive"])
def test_archives_that_skopeo_writes_are_imported(one_box, transport):
    skopeo_copy(one_box, "oci:" + write_files(one_box, "layout", oci_layout(LAYERS)), f"{transport}:image.tar")
    output(one_box.cli("image", "import", "tiny", "image.tar"))
    assert contents(one_box, "tiny") == {"b": "1", "c": "2"}
