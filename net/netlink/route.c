#include "net/netlink/route.h"

#include <sys/socket.h>

#include <linux/if.h>
#include <linux/rtnetlink.h>

#include "kernel/caller.h"
#include "lib/util.h"
#include "net/interface/interface.h"

static void append(struct netlink_message *message, const void *bytes, size_t size)
{
	memcpy(message->body + message->header.nlmsg_len - NLMSG_HDRLEN, bytes, size);
	message->header.nlmsg_len += NLMSG_ALIGN(size);
}

static void begin(struct netlink_message *message, uint16_t type, const void *fixed, size_t size)
{
	*message = (struct netlink_message){.header = {.nlmsg_len = NLMSG_HDRLEN, .nlmsg_type = type}};
	append(message, fixed, size);
}

static void put(struct netlink_message *message, uint16_t type, const void *bytes, size_t size)
{
	append(message, &(struct rtattr){RTA_LENGTH(size), type}, sizeof(struct rtattr));
	append(message, bytes, size);
}

static void put_u32(struct netlink_message *message, uint16_t type, uint32_t number)
{
	put(message, type, &number, sizeof number);
}

static void put_string(struct netlink_message *message, uint16_t type, const char *string)
{
	put(message, type, string, strlen(string) + 1);
}

static void put_ip(struct netlink_message *message, uint16_t type, const struct ip_address *ip)
{
	size_t skipped = ip_is_v4(ip) ? IP_V4_PREFIX / 8 : 0;
	put(message, type, ip->bytes + skipped, sizeof ip->bytes - skipped);
}

/* The payload of an attribute; bad if there is none. */
static struct cursor find_attribute(struct cursor attributes, uint16_t wanted)
{
	for (;;) {
		uint16_t size = cursor_le16(&attributes);
		uint16_t type = cursor_le16(&attributes);
		struct cursor payload = cursor_take(&attributes, size - sizeof(struct rtattr));
		if (payload.bad || (type & NLA_TYPE_MASK) == wanted)
			return payload;
		cursor_take(&attributes, RTA_ALIGN(size) - size);
	}
}

static uint8_t family_of(const struct ip_address *ip)
{
	return ip_is_v4(ip) ? AF_INET : AF_INET6;
}

static bool suits(uint8_t family, const struct ip_address *ip)
{
	return (family != AF_INET && family != AF_INET6) || family == family_of(ip);
}

static void add_link(const struct interface *interface, struct netlink_sink *sink)
{
	bool is_loopback = interface->index == LOOPBACK_INDEX;
	struct ifinfomsg link = {.ifi_type = interface_hardware_type(interface),
				 .ifi_index = interface->index,
				 .ifi_flags = interface_flags(interface)};
	const struct interface_counters *in = &interface->received, *out = &interface->sent;
	struct rtnl_link_stats64 counters = {in->packets, out->packets, in->bytes,   out->bytes,
					     in->errors,  out->errors,	in->dropped, out->dropped};
	struct rtnl_link_stats short_counters = {in->packets, out->packets, in->bytes,	 out->bytes,
						 in->errors,  out->errors,  in->dropped, out->dropped};
	uint8_t broadcast[sizeof interface->mac];
	memset(broadcast, is_loopback ? 0 : UINT8_MAX, sizeof broadcast);
	struct netlink_message message;
	begin(&message, RTM_NEWLINK, &link, sizeof link);
	put_string(&message, IFLA_IFNAME, interface->name);
	put_u32(&message, IFLA_TXQLEN, INTERFACE_QUEUE_LENGTH);
	put(&message, IFLA_OPERSTATE, &(uint8_t){is_loopback ? IF_OPER_UNKNOWN : IF_OPER_UP}, 1);
	put(&message, IFLA_LINKMODE, &(uint8_t){IF_LINK_MODE_DEFAULT}, 1);
	put_u32(&message, IFLA_MTU, interface->mtu);
	put_u32(&message, IFLA_GROUP, 0);
	put_string(&message, IFLA_QDISC, "noqueue");
	put(&message, IFLA_ADDRESS, interface->mac, sizeof interface->mac);
	put(&message, IFLA_BROADCAST, broadcast, sizeof broadcast);
	put(&message, IFLA_STATS64, &counters, sizeof counters);
	put(&message, IFLA_STATS, &short_counters, sizeof short_counters);
	sink->add(sink, &message);
}

static int get_link(struct cursor request, struct netlink_sink *sink)
{
	struct ifinfomsg link;
	cursor_copy(&request, &link, sizeof link);
	struct cursor given = find_attribute(request, IFLA_IFNAME);
	if (link.ifi_index <= 0 && given.bad)
		return -EINVAL;
	char name[INTERFACE_NAME_BYTES] = {0};
	cursor_copy(&given, name, MIN(given.left, sizeof name - 1));
	const struct interface *interface =
		link.ifi_index > 0 ? interface_by_index(link.ifi_index) : interface_by_name(name);
	if (!interface)
		return -ENODEV;
	add_link(interface, sink);
	return 0;
}

static void add_address(const struct interface *interface, const struct interface_address *address,
			struct netlink_sink *sink)
{
	const struct ip_address *ip = &address->ip;
	struct ifaddrmsg fixed = {family_of(ip), address->prefix, IFA_F_PERMANENT, ip_scope(ip), interface->index};
	struct ifa_cacheinfo forever = {UINT32_MAX, UINT32_MAX};
	struct netlink_message message;
	begin(&message, RTM_NEWADDR, &fixed, sizeof fixed);
	put_ip(&message, IFA_ADDRESS, ip);
	if (ip_is_v4(ip)) {
		struct ip_address broadcast = interface_broadcast(address);
		put_ip(&message, IFA_LOCAL, ip);
		if (interface->index != LOOPBACK_INDEX && ip_is_broadcast(&broadcast))
			put_ip(&message, IFA_BROADCAST, &broadcast);
		put_string(&message, IFA_LABEL, interface->name);
	}
	put_u32(&message, IFA_FLAGS, IFA_F_PERMANENT);
	put(&message, IFA_CACHEINFO, &forever, sizeof forever);
	sink->add(sink, &message);
}

/* source may be NULL. */
static void add_route(const struct route *route, uint8_t type, uint8_t table, const struct ip_address *source,
		      struct netlink_sink *sink)
{
	bool is_direct = ip_is_any(&route->gateway);
	struct rtmsg fixed = {.rtm_family = family_of(&route->destination),
			      .rtm_dst_len = route->prefix,
			      .rtm_table = table,
			      .rtm_type = type};
	if (sink->is_dump)
		fixed.rtm_protocol = is_direct ? RTPROT_KERNEL : RTPROT_BOOT;
	else if (fixed.rtm_family == AF_INET)
		fixed.rtm_flags = RTM_F_CLONED;
	if (sink->is_dump && is_direct && fixed.rtm_family == AF_INET)
		fixed.rtm_scope = type == RTN_LOCAL ? RT_SCOPE_HOST : RT_SCOPE_LINK;
	struct netlink_message message;
	begin(&message, RTM_NEWROUTE, &fixed, sizeof fixed);
	put_u32(&message, RTA_TABLE, table);
	if (route->prefix)
		put_ip(&message, RTA_DST, &route->destination);
	if (route->metric)
		put_u32(&message, RTA_PRIORITY, route->metric);
	if (source)
		put_ip(&message, RTA_PREFSRC, source);
	if (!is_direct)
		put_ip(&message, RTA_GATEWAY, &route->gateway);
	put_u32(&message, RTA_OIF, route->interface->index);
	sink->add(sink, &message);
}

static struct route route_to_host(const struct ip_address *ip, struct interface *interface)
{
	return (struct route){.destination = *ip, .prefix = ip_is_v4(ip) ? 32 : 128, .interface = interface};
}

static int get_route(struct cursor request, struct netlink_sink *sink)
{
	struct rtmsg fixed;
	cursor_copy(&request, &fixed, sizeof fixed);
	struct cursor given = find_attribute(request, RTA_DST), output = find_attribute(request, RTA_OIF);
	struct ip_address destination;
	if (fixed.rtm_family == AF_INET6)
		cursor_copy(&given, &destination, sizeof destination);
	else
		destination = ip_from_v4(cursor_be32(&given));
	struct next_hop hop;
	int error = given.bad ? -EINVAL : route_find(&destination, (int)cursor_le32(&output), &hop);
	if (error)
		return error;
	struct route route = route_to_host(&destination, hop.interface);
	if (!ip_equal(&hop.neighbour, &destination))
		route.gateway = hop.neighbour;
	add_route(&route, interface_owning(&destination) ? RTN_LOCAL : RTN_UNICAST, RT_TABLE_MAIN, &hop.source, sink);
	return 0;
}

static void dump_main_routes(uint8_t family, struct netlink_sink *sink)
{
	const struct route *route;
	for (size_t i = 0; (route = route_at(i)); i++) {
		struct next_hop hop;
		bool has_source = ip_is_v4(&route->destination) && ip_is_any(&route->gateway) &&
				  !route_find(&route->destination, route->interface->index, &hop);
		if (suits(family, &route->destination))
			add_route(route, RTN_UNICAST, RT_TABLE_MAIN, has_source ? &hop.source : NULL, sink);
	}
}

/* Adds what a dump of this type says of one interface. */
static void dump_interface(uint16_t type, uint8_t family, struct interface *interface, struct netlink_sink *sink)
{
	if (type == RTM_GETLINK)
		add_link(interface, sink);
	for (size_t i = 0; i < interface->address_count; i++) {
		const struct ip_address *ip = &interface->addresses[i].ip;
		struct route local = route_to_host(ip, interface);
		if (type == RTM_GETADDR && suits(family, ip))
			add_address(interface, &interface->addresses[i], sink);
		if (type == RTM_GETROUTE && suits(family, ip))
			add_route(&local, RTN_LOCAL, RT_TABLE_LOCAL, ip_is_v4(ip) ? ip : NULL, sink);
	}
}

static int dump(uint16_t type, uint8_t family, struct netlink_sink *sink)
{
	switch (type) {
	case RTM_GETROUTE:
		dump_main_routes(family, sink);
		break;
	case RTM_GETLINK:
	case RTM_GETADDR:
		break;
	case RTM_GETNEIGH: /* Neighbours are the transports' own affair. */
	case RTM_GETQDISC:
		return 0;
	default:
		note_unsupported("netlink route dump %d", type);
		return -EOPNOTSUPP;
	}
	struct interface *interface;
	for (int index = 1; (interface = interface_by_index(index)); index++)
		dump_interface(type, family, interface, sink);
	return 0;
}

int netlink_route_answer(uint16_t type, struct cursor request, struct netlink_sink *sink)
{
	if (type > RTM_MAX)
		return -EOPNOTSUPP;
	/* Types come in fours: new, delete, get and set. */
	if (type % 4 != RTM_GETLINK % 4) {
		note_unsupported("changing network interfaces or routes");
		return -EPERM;
	}
	if (sink->is_dump)
		return dump(type, cursor_u8(&request), sink);
	if (type == RTM_GETLINK)
		return get_link(request, sink);
	if (type == RTM_GETROUTE)
		return get_route(request, sink);
	note_unsupported("netlink route request %d", type);
	return -EOPNOTSUPP;
}
