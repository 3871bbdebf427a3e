/* Opens a veth or a tap for the sentry's packet stack. It changes nothing about the interface's addresses. */
#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <linux/ethtool.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/sockios.h>

#include "host/base/descriptor.h"
#include "host/net/network.h"

#define MIN_MTU 1280
#define MAC_IS_LOCAL 2
#define MAC_SPARE_BIT 4

static bool is_unicast(const struct ip_address *ip)
{
	return !ip_is_any(ip) && !ip_is_loopback(ip) && !ip_is_multicast(ip);
}

bool link_add_address(struct link_settings *link, const char *text, struct problem *problem)
{
	struct link_prefix address;
	if (!strchr(text, '/') || !prefix_parse(text, &address) || !is_unicast(&address.ip))
		return problem_set(problem, "--link-address '%s': expected an address and prefix, as in 10.0.0.2/24",
				   text);
	if (link->address_count == LINK_MAX_ADDRESSES)
		return problem_set(problem, "--link-address can be given at most %d times", LINK_MAX_ADDRESSES);
	for (size_t i = 0; i < link->address_count; i++)
		if (ip_equal(&link->addresses[i].ip, &address.ip))
			return problem_set(problem, "--link-address '%s' is given twice", text);
	link->addresses[link->address_count++] = address;
	return true;
}

bool link_add_gateway(struct link_settings *link, const char *text, struct problem *problem)
{
	struct link_route route = {0};
	if (!ip_parse(text, &route.gateway) || !is_unicast(&route.gateway))
		return problem_set(problem, "--link-gateway '%s': expected an address, as in 10.0.0.1", text);
	route.destination.ip = ip_is_v4(&route.gateway) ? ip_from_v4(0) : IP_V6_ANY;
	for (size_t i = 0; i < link->route_count; i++)
		if (ip_equal(&link->routes[i].destination.ip, &route.destination.ip))
			return problem_set(problem, "--link-gateway can be given once for each version of IP");
	link->routes[link->route_count++] = route;
	return true;
}

static bool attach_veth(int *fd, int any_socket, struct ifreq request)
{
	int on = 1, queue = LINK_QUEUE_BYTES;
	if (ioctl(any_socket, SIOCGIFINDEX, &request) < 0)
		return false;
	*fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (*fd < 0)
		return false;
	/* Inside a user namespace the host's limit on buffers stands, and the link is slower for it. */
	if (setsockopt(*fd, SOL_SOCKET, SO_RCVBUFFORCE, &queue, sizeof queue) < 0)
		setsockopt(*fd, SOL_SOCKET, SO_RCVBUF, &queue, sizeof queue);
	if (setsockopt(*fd, SOL_SOCKET, SO_SNDBUFFORCE, &queue, sizeof queue) < 0)
		setsockopt(*fd, SOL_SOCKET, SO_SNDBUF, &queue, sizeof queue);
	struct sockaddr_ll address = {AF_PACKET, htons(ETH_P_ALL), request.ifr_ifindex};
	return !setsockopt(*fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof on) &&
	       !setsockopt(*fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof on) &&
	       !bind(*fd, (struct sockaddr *)&address, sizeof address);
}

bool link_attach(const char *name, int *fd)
{
	struct ifreq request = {0};
	memcpy(request.ifr_name, name, strnlen(name, sizeof request.ifr_name - 1));
	AUTO_CLOSE int any_socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	return attach_veth(fd, any_socket, request);
}

static bool attach_tap(int *fd, struct ifreq request)
{
	request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
	*fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	return *fd >= 0 && !ioctl(*fd, TUNSETIFF, &request) &&
	       !ioctl(*fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6);
}

/* Returns what makes the interface unfit, or NULL. */
static const char *inspect(int any_socket, struct ifreq request, struct link_settings *link, bool *is_tap)
{
	if (ioctl(any_socket, SIOCGIFHWADDR, &request) < 0)
		return "there is no such interface";
	/* Not the interface's own, or a host that routes would forward our frames; the same each run, for peers'
	 * caches. */
	memcpy(link->mac, request.ifr_hwaddr.sa_data, sizeof link->mac);
	link->mac[0] = (link->mac[0] ^ MAC_SPARE_BIT) | MAC_IS_LOCAL;
	if (ioctl(any_socket, SIOCGIFMTU, &request) < 0)
		return "its MTU cannot be read";
	link->mtu = MIN(request.ifr_mtu, UINT16_MAX);
	struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};
	request.ifr_data = (void *)&info;
	ioctl(any_socket, SIOCETHTOOL, &request);
	*is_tap = !strcmp(info.driver, "tun") && !strcmp(info.bus_info, "tap");
	if (!*is_tap && strcmp(info.driver, "veth") != 0)
		return "it is neither a veth nor a tap";
	if (link->mtu < MIN_MTU)
		return "its MTU is below 1280";
	if (ioctl(any_socket, SIOCGIFFLAGS, &request) < 0 || !(request.ifr_flags & IFF_UP))
		return "it is down; bring it up with ip link set";
	if (!*is_tap && !ioctl(any_socket, SIOCGIFADDR, &request))
		return "the host has an address on it; give the sandbox the end of the veth that has none";
	return link->address_count ? NULL : "the sandbox needs an address on it; add --link-address";
}

int link_open(const char *name, struct link_settings *link, struct problem *problem)
{
	struct ifreq request = {0};
	if (strlen(name) < sizeof request.ifr_name)
		memcpy(request.ifr_name, name, strlen(name) + 1);
	AUTO_CLOSE int any_socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool is_tap = false;
	const char *flaw = inspect(any_socket, request, link, &is_tap);
	if (flaw) {
		problem_set(problem, "--link '%s': %s", name, flaw);
		return -1;
	}
	int fd = -1;
	if (is_tap ? attach_tap(&fd, request) : attach_veth(&fd, any_socket, request))
		return fd;
	problem_set(problem, "--link '%s': cannot attach to it: %m%s", name,
		    errno != EPERM ? ""
		    : is_tap	   ? "; a tap must belong to you"
				   : "; a veth needs CAP_NET_RAW");
	close_fd(&fd);
	return -1;
}
