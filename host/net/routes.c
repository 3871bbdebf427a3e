#include "host/net/routes.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "host/base/descriptor.h"

#define IP_BITS 128
/* No link's network is wider. Routes such as 0.0.0.0/1 and 2000::/3 stand in for a default route. */
#define MIN_LINK_BITS_V4 8
#define MIN_LINK_BITS_V6 16

static bool is_shared_medium(int fd, int interface_index)
{
	struct ifreq query = {.ifr_ifindex = interface_index};
	return ioctl(fd, SIOCGIFNAME, &query) < 0 || ioctl(fd, SIOCGIFFLAGS, &query) < 0 ||
	       query.ifr_flags & IFF_BROADCAST;
}

/*
 * A route with no gateway leads to neighbours. A default route does not, nor do those that a VPN adds to a tunnel:
 * they have no gateway either, but the Internet lies behind them.
 */
static unsigned link_bits_of(int fd, const struct nlmsghdr *reply, const struct ip_address *ip)
{
	const struct rtmsg *route = NLMSG_DATA(reply);
	bool has_gateway = false;
	int interface_index = 0, left = (int)RTM_PAYLOAD(reply);
	for (const struct rtattr *item = RTM_RTA(route); RTA_OK(item, left); item = RTA_NEXT(item, left)) {
		size_t size = RTA_PAYLOAD(item);
		if (item->rta_type == RTA_OIF && size == sizeof interface_index)
			memcpy(&interface_index, RTA_DATA(item), size);
		if (item->rta_type == RTA_GATEWAY && size <= sizeof *ip &&
		    !memcmp(RTA_DATA(item), ip->bytes + sizeof *ip - size, size))
			return IP_BITS; /* the router itself */
		has_gateway |=
			item->rta_type == RTA_GATEWAY || item->rta_type == RTA_VIA || item->rta_type == RTA_MULTIPATH;
	}
	if (has_gateway || route->rtm_dst_len < (ip_is_v4(ip) ? MIN_LINK_BITS_V4 : MIN_LINK_BITS_V6) ||
	    (route->rtm_protocol != RTPROT_KERNEL && !is_shared_medium(fd, interface_index)))
		return 0;
	return route->rtm_dst_len + (ip_is_v4(ip) ? IP_V4_PREFIX : 0);
}

/* The routing table also knows whole ranges that are local, and the broadcast addresses. */
void host_locate(const struct ip_address *ip, struct destination *destination)
{
	size_t size = ip_is_v4(ip) ? 4 : sizeof *ip;
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct rtattr attribute;
		uint8_t address[sizeof *ip];
	} request = {
		.header = {NLMSG_LENGTH(sizeof request.route) + RTA_LENGTH(size), RTM_GETROUTE, NLM_F_REQUEST},
		.route = {.rtm_family = ip_is_v4(ip) ? AF_INET : AF_INET6,
			  .rtm_dst_len = size * 8,
			  .rtm_flags = RTM_F_FIB_MATCH},
		.attribute = {RTA_LENGTH(size), RTA_DST},
	};
	memcpy(request.address, ip->bytes + sizeof *ip - size, size);
	struct {
		struct nlmsghdr header;
		union {
			struct rtmsg route;
			struct nlmsgerr failure;
			uint8_t bytes[8192];
		};
	} reply;
	destination->is_own = true;
	AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
	if (fd < 0 || send(fd, &request, request.header.nlmsg_len, 0) < 0)
		return;
	ssize_t got = recv(fd, &reply, sizeof reply, 0);
	if (got < (ssize_t)NLMSG_LENGTH(sizeof reply.route) || reply.header.nlmsg_len > got)
		return;
	if (reply.header.nlmsg_type == NLMSG_ERROR) {
		destination->is_own = reply.failure.error != -ENETUNREACH && reply.failure.error != -EHOSTUNREACH;
	} else if (reply.route.rtm_type == RTN_UNICAST) {
		destination->is_own = false;
		destination->link_bits = link_bits_of(fd, &reply.header, ip);
	}
}
