#include "net/config/proc.h"

#include <inttypes.h>
#include <linux/rtnetlink.h>
#include <net/route.h>

#include "net/inet/tcp.h"
#include "net/unix/unix.h"

#define SOCKETS_PER_TURN 64
#define TCP_LINE_WIDTH 149
#define SHORT_LINE_WIDTH 127
#define UNIX_ACCEPTS 0x10000
#define UNIX_UNCONNECTED 1
#define UNIX_CONNECTED 3
#define V6_SCOPE_HOST 0x10
#define V6_SCOPE_LINK 0x20

/* A walk over every socket that lets others run. Sockets may come and go meanwhile. */
struct socket_walk {
	struct socket place;
	uint32_t steps;
	uint64_t last_cookie; /* Those made after the walk began are left out, so that it ends. */
};

static struct socket *walk_next(struct socket_walk *walk)
{
	struct list *place = &walk->place.in_all;
	if (!walk->steps) {
		walk->last_cookie = socket_last_cookie;
		list_prepend(&all_sockets, place);
	}
	for (;;) {
		if (++walk->steps % SOCKETS_PER_TURN == 0)
			fiber_yield_if_due();
		struct socket *socket = list_next(&all_sockets, &walk->place, struct socket, in_all);
		list_remove(place);
		if (!socket || socket->cookie > walk->last_cookie)
			return NULL;
		list_prepend(&socket->in_all, place);
		if (socket->family != AF_UNSPEC)
			return socket;
	}
}

/* Some files have lines of one width, and readers rely on it. */
static void end_line(struct text *out, size_t line_start, size_t width)
{
	size_t size = out->size - line_start;
	text_printf(out, "%*s\n", (int)(size < width ? width - size : 0), "");
}

/* Addresses show as the words that memory holds. */
static uint32_t word_of(const struct ip_address *ip, size_t index)
{
	uint32_t word;
	memcpy(&word, ip->bytes + index * sizeof word, sizeof word);
	return word;
}

static void show_endpoint(struct text *out, int family, const struct endpoint *endpoint)
{
	for (size_t i = family == AF_INET ? 3 : 0; i < 4; i++)
		text_printf(out, "%08X", word_of(&endpoint->ip, i));
	text_printf(out, ":%04X ", endpoint->port);
}

static void show_inet_socket(struct text *out, struct socket *socket, unsigned position, struct inet_summary summary)
{
	bool is_tcp = socket->protocol == IPPROTO_TCP;
	text_printf(out, "%*u: ", is_tcp ? 4 : 5, position);
	show_endpoint(out, socket->family, &inet_of(socket)->local);
	show_endpoint(out, socket->family, &inet_of(socket)->remote);
	text_printf(out, "%02X %08zX:%08zX 00:00000000 00000000 %5u        0 %" PRIu64 " 1 0000000000000000 ",
		    summary.state, summary.unsent, summary.unread, socket->uid, socket_inode_number(socket));
	if (is_tcp)
		text_printf(out, "20 0 0 10 -1");
	else
		text_printf(out, "%u", summary.drops);
}

static void show_inet(struct text *out, int family, int protocol)
{
	bool is_tcp = protocol == IPPROTO_TCP;
	size_t line_start = out->size, width = is_tcp ? TCP_LINE_WIDTH : SHORT_LINE_WIDTH;
	text_printf(out, "  sl  %s st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode%s",
		    family == AF_INET ? "local_address rem_address  "
				      : "local_address                         remote_address                       ",
		    is_tcp ? "" : " ref pointer drops");
	end_line(out, line_start, width);
	unsigned position = 0;
	struct socket_walk walk = {0};
	for (struct socket *socket; (socket = walk_next(&walk));) {
		if (socket->family != family || socket->protocol != protocol || !inet_of(socket)->port)
			continue;
		struct inet_summary summary = is_tcp ? tcp_socket_summary(socket) : udp_socket_summary(socket);
		if (is_tcp && summary.state == STATE_CLOSE)
			continue;
		line_start = out->size;
		show_inet_socket(out, socket, position++, summary);
		end_line(out, line_start, width);
	}
}

#define INET_TABLE(name, family, protocol) \
	static void name(struct text *out) \
	{ \
		show_inet(out, family, protocol); \
	}

INET_TABLE(show_tcp, AF_INET, IPPROTO_TCP)
INET_TABLE(show_tcp6, AF_INET6, IPPROTO_TCP)
INET_TABLE(show_udp, AF_INET, IPPROTO_UDP)
INET_TABLE(show_udp6, AF_INET6, IPPROTO_UDP)
INET_TABLE(show_icmp, AF_INET, IPPROTO_ICMP)
INET_TABLE(show_icmp6, AF_INET6, IPPROTO_ICMPV6)
INET_TABLE(show_raw, AF_INET, IPPROTO_RAW)
INET_TABLE(show_raw6, AF_INET6, IPPROTO_RAW)

static void show_unix(struct text *out)
{
	text_printf(out, "Num       RefCount Protocol Flags    Type St Inode Path\n");
	struct socket_walk walk = {0};
	for (struct socket *socket; (socket = walk_next(&walk));) {
		if (socket->family != AF_UNIX)
			continue;
		const struct unix_socket *self = unix_of(socket);
		text_printf(out, "0000000000000000: %08X 00000000 %08X %04X %02X %5" PRIu64 "%s", self->refs + 1,
			    socket->listening ? UNIX_ACCEPTS : 0, socket->type,
			    self->peer ? UNIX_CONNECTED : UNIX_UNCONNECTED, socket_inode_number(socket),
			    self->name.size ? " " : "");
		size_t size = self->name.bytes[0] ? self->name.size - 1 : self->name.size;
		for (size_t i = 0; i < size; i++)
			text_append(out, self->name.bytes[i] ? &self->name.bytes[i] : "@", 1);
		text_append(out, "\n", 1);
	}
}

static size_t count_sockets(int family, int protocol)
{
	size_t count = 0;
	struct socket_walk walk = {0};
	for (struct socket *socket; (socket = walk_next(&walk));)
		count += family == AF_UNSPEC || (socket->family == family && socket->protocol == protocol);
	return count;
}

static void show_sockstat(struct text *out)
{
	size_t tcp = count_sockets(AF_INET, IPPROTO_TCP);
	text_printf(out, "sockets: used %zu\nTCP: inuse %zu orphan 0 tw 0 alloc %zu mem 0\n",
		    count_sockets(AF_UNSPEC, 0), tcp, tcp + count_sockets(AF_INET6, IPPROTO_TCP));
	text_printf(out, "UDP: inuse %zu mem 0\nRAW: inuse 0\n", count_sockets(AF_INET, IPPROTO_UDP));
}

static void show_sockstat6(struct text *out)
{
	text_printf(out, "TCP6: inuse %zu\nUDP6: inuse %zu\nRAW6: inuse 0\n", count_sockets(AF_INET6, IPPROTO_TCP),
		    count_sockets(AF_INET6, IPPROTO_UDP));
}

static void show_counters(struct text *out, const struct interface_counters *counters)
{
	text_printf(out, " %7" PRIu64 " %7" PRIu64 " %4" PRIu64 " %4" PRIu64 "    0     0          0         0",
		    counters->bytes, counters->packets, counters->errors, counters->dropped);
}

static void show_dev(struct text *out)
{
	text_printf(out, "Inter-|   Receive                                                |  Transmit\n"
			 " face |bytes    packets errs drop fifo frame compressed multicast"
			 "|bytes    packets errs drop fifo colls carrier compressed\n");
	const struct interface *interface;
	for (int index = 1; (interface = interface_by_index(index)); index++) {
		text_printf(out, "%6s:", interface->name);
		show_counters(out, &interface->received);
		show_counters(out, &interface->sent);
		text_append(out, "\n", 1);
	}
}

static void show_v6(struct text *out, const struct ip_address *ip)
{
	for (size_t i = 0; i < sizeof ip->bytes; i++)
		text_printf(out, "%02x", ip->bytes[i]);
}

static void show_if_inet6(struct text *out)
{
	static const uint8_t scopes[UINT8_MAX + 1] = {[RT_SCOPE_HOST] = V6_SCOPE_HOST, [RT_SCOPE_LINK] = V6_SCOPE_LINK};
	const struct interface *interface;
	for (int index = 1; (interface = interface_by_index(index)); index++) {
		for (size_t i = 0; i < interface->address_count; i++) {
			const struct interface_address *address = &interface->addresses[i];
			if (ip_is_v4(&address->ip))
				continue;
			show_v6(out, &address->ip);
			text_printf(out, " %02x %02x %02x %02x %8s\n", index, address->prefix,
				    scopes[ip_scope(&address->ip)], IFA_F_PERMANENT, interface->name);
		}
	}
}

static unsigned route_flags(const struct route *route)
{
	return ip_is_any(&route->gateway) ? RTF_UP : RTF_UP | RTF_GATEWAY;
}

static void show_route(struct text *out)
{
	size_t line_start = out->size;
	text_printf(out, "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT");
	end_line(out, line_start, SHORT_LINE_WIDTH);
	const struct route *route;
	for (size_t i = 0; (route = route_at(i)); i++) {
		if (!ip_is_v4(&route->destination))
			continue;
		line_start = out->size;
		text_printf(out, "%s\t%08X\t%08X\t%04X\t0\t0\t%u\t%08X\t0\t0\t0", route->interface->name,
			    word_of(&route->destination, 3), word_of(&route->gateway, 3),
			    route_flags(route) | (route->prefix == 32 ? RTF_HOST : 0), route->metric,
			    htonl(ip_v4_netmask(route->prefix)));
		end_line(out, line_start, SHORT_LINE_WIDTH);
	}
}

static void show_ipv6_route(struct text *out)
{
	const struct route *route;
	for (size_t i = 0; (route = route_at(i)); i++) {
		if (ip_is_v4(&route->destination))
			continue;
		show_v6(out, &route->destination);
		text_printf(out, " %02x %032x 00 ", route->prefix, 0);
		show_v6(out, &route->gateway);
		text_printf(out, " %08x 00000001 00000000 %08x %8s\n", route->metric, route_flags(route),
			    route->interface->name);
	}
}

const struct net_proc_file net_proc_files[] = {
	{"dev", show_dev},
	{"icmp", show_icmp},
	{"icmp6", show_icmp6},
	{"if_inet6", show_if_inet6},
	{"ipv6_route", show_ipv6_route},
	{"raw", show_raw},
	{"raw6", show_raw6},
	{"route", show_route},
	{"sockstat", show_sockstat},
	{"sockstat6", show_sockstat6},
	{"tcp", show_tcp},
	{"tcp6", show_tcp6},
	{"udp", show_udp},
	{"udp6", show_udp6},
	{"unix", show_unix},
	{NULL},
};
