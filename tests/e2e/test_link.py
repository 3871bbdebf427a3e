"""Guest sockets over the packet stack, against Linux at the other end of a veth or tap, in a private namespace."""
import re
from pathlib import Path

import pytest

from namespace import namespace
from sandbox import PLATFORMS, output

PEER = Path(__file__).with_name("link_peer.py")
LINUX = {4: "192.0.2.1", 6: "2001:db8::1"}
GUEST = {4: "192.0.2.2", 6: "2001:db8::2"}
LINK = ["--link", "guest", "--link-address", f"{GUEST[4]}/24", "--link-address", f"{GUEST[6]}/64"]
ADDRESSES = f"ip address add {LINUX[4]}/24 dev $device; ip address add {LINUX[6]}/64 dev $device nodad"

VETH = f"""
ip link add guest type veth peer linux
ip link set guest up
device=linux; ip link set linux up; {ADDRESSES}
"""
TAP = f"""
ip tuntap add guest mode tap
device=guest; ip link set guest up; {ADDRESSES}
"""
# A drop on Linux's own way out is an error that TCP hears of, so the loss is at a bridge in the middle.
# Without segmentation offload each packet is lost by itself. Linux's usual 200 ms timeout would take minutes.
LOSSY = f"""
ip link add middle type bridge
ip link set middle addrgenmode none arp off up
for end in guest linux; do
    ip link add $end gso_max_segs 1 type veth peer to_$end
    ip link set to_$end addrgenmode none master middle up
    ip link set $end addrgenmode none up
    nft -f - <<END
table netdev loss {{
    chain $end {{
        type filter hook ingress device to_$end priority 0
        meta l4proto tcp numgen random mod 100 < 5 counter drop
    }}
}}
END
done
device=linux; {ADDRESSES}
ip route add {GUEST[4]} dev linux rto_min 2ms quickack 1 congctl reno
"""


@pytest.fixture
def net(make_box):
    with namespace(make_box, PLATFORMS[0]) as made:
        yield made


def talk(net, listener, version, *job):
    if listener == "guest":
        server = net.serve(*net.box.command(*LINK, PEER, "listen", GUEST[version], *job))
        client = net.host("python3", PEER, "connect", GUEST[version], *job)
    else:
        server = net.serve("python3", PEER, "listen", LINUX[version], *job)
        client = net.run(*LINK, PEER, "connect", LINUX[version], *job)
    assert output(client) == "intact\n"
    assert server.communicate(timeout=60) == ("intact\n", "")


def test_100_megabytes_arrive_intact_each_way_with_5_percent_loss(net):
    net.require(LOSSY, "make a bridge that loses packets with nftables")
    talk(net, "linux", 4, "stream", 100_000_000)
    lost = [int(count) for count in re.findall(r"packets (\d+)", net.sh("nft list ruleset"))]
    assert len(lost) == 2 and min(lost) > 3000


@pytest.mark.parametrize("listener, version", [("guest", 4), ("linux", 6)])
def test_1000_connections_are_open_at_once(net, listener, version):
    net.require(VETH, "make a veth")
    talk(net, listener, version, "crowd", 1000)


@pytest.mark.parametrize("kind, listener, version", [("veth", "guest", 6), ("veth", "linux", 4), ("tap", "guest", 4)])
def test_streams_cross_with_offloads(net, kind, listener, version):
    net.require({"veth": VETH, "tap": TAP}[kind], f"make a {kind}")
    talk(net, listener, version, "stream", 20_000_000)


def test_what_was_sent_before_the_guest_exits_still_arrives(net):
    net.require(LOSSY, "make a bridge that loses packets with nftables")
    server = net.serve("python3", "-uc", """
import socket, time
listener = socket.create_server(("", 7000))
print("listening")
connection = listener.accept()[0]
time.sleep(2)
print(len(connection.makefile("rb").read()))
""")
    output(net.run(*LINK, "--", "bash", "-c", f"head -c 1000000 /dev/zero >/dev/tcp/{LINUX[4]}/7000"))
    assert server.communicate(timeout=10)[0] == "1000000\n"


def test_datagrams_pings_errors_and_routes(net):
    net.require(VETH, "make a veth")
    net.sh("ip address add 198.51.100.1/32 dev lo")
    net.serve("python3", "-uc", """
import socket
echo = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
echo.bind(("::", 7))
print("listening")
while True:
    echo.sendto(*echo.recvfrom(65536))
""")
    guest = f"""
import os, socket
for family, address, icmp, request, reply in ((socket.AF_INET, "{LINUX[4]}", 1, 8, 0),
                                              (socket.AF_INET6, "{LINUX[6]}", 58, 128, 129)):
    udp, data = socket.socket(family, socket.SOCK_DGRAM), os.urandom(30001)
    udp.sendto(data, (address, 7))
    assert udp.recv(65536) == data
    ping = socket.socket(family, socket.SOCK_DGRAM, icmp)
    ping.sendto(bytes([request] + [0] * 7) + b"hello", (address, 0))
    answer = ping.recv(100)
    assert (answer[0], answer[8:]) == (reply, b"hello")
    udp.connect((address, 9))
    udp.send(b"anyone?")
    try:
        udp.recv(1)
    except ConnectionRefusedError:
        print(os.strerror(socket.socket(family).connect_ex((address, 9))))
print(os.strerror(socket.socket().connect_ex(("198.51.100.1", 9))))
"""
    result = net.run(*LINK, "--link-gateway", LINUX[4], "--timeout", "20", "--", "python3", "-c", guest)
    assert output(result) == "Connection refused\n" * 3


@pytest.mark.parametrize("options, complaint", [
    (["--link", "absent", *LINK[2:]], "no such interface"),
    (["--link", "lo", *LINK[2:]], "neither a veth nor a tap"),
    (["--link", "linux", *LINK[2:]], "the host has an address on it"),
    (LINK[:2], "add --link-address"),
    (LINK[2:], "need --link"),
    ([*LINK, "--link-address", "192.0.2.3"], "address and prefix"),
    ([*LINK, "--net", "public"], "no policy applies"),
])
def test_a_link_that_cannot_work_is_refused(net, options, complaint):
    net.require(VETH, "make a veth")
    result = net.run(*options, "--", "true")
    assert result.returncode == 125 and complaint in result.stderr and result.stderr.count("\n") == 1
