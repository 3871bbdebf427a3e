/* Which addresses are public on ordinary networks. The test plays the host's routing table, and opens no socket. */
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "host/net/addresses.h"
#include "host/net/routes.h"
#include "lib/util.h"
#include "tests/support/harness.h"

#define ETHERNET IFF_BROADCAST
#define TUNNEL IFF_POINTOPOINT

/* An address, and the route that the host finds for it. */
static const struct example {
	const char *what, *address;
	bool is_public;
	uint8_t bits, protocol;
	short interface_flags;
	const char *gateway;
} examples[] =
	{
		{"behind a home router", "11.0.0.1", true, 0, RTPROT_DHCP, ETHERNET, "192.168.1.1"},
		{"behind an IPv6 router", "2a00::1", true, 0, RTPROT_RA, ETHERNET, "fe80::1"},
		{"a name server with a route from DHCP", "11.0.0.53", true, 32, RTPROT_DHCP, ETHERNET, "11.1.0.1"},
		{"behind a modem", "11.0.0.1", true, 0, RTPROT_BOOT, TUNNEL},
		{"behind a default route with no gateway", "11.0.0.1", true, 0, RTPROT_BOOT, ETHERNET},
		{"behind a tunnel", "11.0.0.1", true, 24, RTPROT_BOOT, TUNNEL},
		{"behind half a default route", "11.0.0.1", true, 1, RTPROT_BOOT, ETHERNET},
		{"behind a route to all of IPv6", "2a00::1", true, 3, RTPROT_BOOT, ETHERNET},
		{"a cloud's other tenant", "11.1.0.7", false, 20, RTPROT_KERNEL, ETHERNET},
		{"a printer at home", "2a00::7", false, 64, RTPROT_RA, ETHERNET},
		{"a gateway outside the link's network", "11.1.0.1", false, 0, RTPROT_STATIC, ETHERNET, "11.1.0.1"},
		{"the other end of a tunnel", "11.1.0.1", false, 32, RTPROT_KERNEL, TUNNEL},
},
  *example;

int socket(int family, int type, int protocol)
{
	return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

ssize_t send(int fd, const void *bytes, size_t size, int flags)
{
	return (ssize_t)size;
}

ssize_t recv(int fd, void *bytes, size_t size, int flags)
{
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct rtattr attribute;
		uint8_t gateway[sizeof(struct ip_address)];
	} reply = {{NLMSG_LENGTH(sizeof reply.route), RTM_NEWROUTE},
		   {.rtm_dst_len = example->bits, .rtm_protocol = example->protocol, .rtm_type = RTN_UNICAST}};
	struct ip_address gateway;
	if (example->gateway && ip_parse(example->gateway, &gateway)) {
		size_t gateway_size = ip_is_v4(&gateway) ? 4 : sizeof gateway;
		reply.attribute = (struct rtattr){RTA_LENGTH(gateway_size), RTA_GATEWAY};
		memcpy(reply.gateway, gateway.bytes + sizeof gateway - gateway_size, gateway_size);
		reply.header.nlmsg_len += reply.attribute.rta_len;
	}
	memcpy(bytes, &reply, sizeof reply);
	return reply.header.nlmsg_len;
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	va_start(arguments, request);
	va_arg(arguments, struct ifreq *)->ifr_flags = example->interface_flags;
	va_end(arguments);
	return 0;
}

TEST(routes_keep_the_internet_public_and_neighbours_not)
{
	for (example = examples; example < examples + ARRAY_SIZE(examples); example++) {
		struct destination destination = {.port = 53};
		ASSERT(ip_parse(example->address, &destination.ip));
		host_locate(&destination.ip, &destination);
		bool is_allowed = policy_allows(&(struct policy){.allows_public = true}, &destination);
		EXPECT_STREQ(is_allowed == example->is_public ? "" : example->what, "");
	}
}
