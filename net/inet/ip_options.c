/* The options of the levels SOL_IP and SOL_IPV6. */
#include "net/inet/inet.h"
#include "net/socket/options.h"

#define FIELD(name) offsetof(struct inet_options, name)
#define ECN_BITS 3

static const struct int_option v4_options[] = {
	{IP_TOS, FIELD(v4.traffic_class), OPTION_RANGE, 0, UINT8_MAX},
	{IP_TTL, FIELD(v4.hop_limit), OPTION_RESET, 1, UINT8_MAX, DEFAULT_HOP_LIMIT},
	{IP_MULTICAST_TTL, FIELD(v4.multicast_hop_limit), OPTION_RESET, 0, UINT8_MAX, 1},
	{IP_MULTICAST_LOOP, FIELD(v4.multicast_loop), OPTION_FLAG},
	{IP_MULTICAST_ALL, FIELD(v4.multicast_all), OPTION_RANGE, 0, 1},
	{IP_MTU_DISCOVER, FIELD(v4.path_discovery), OPTION_RANGE, IP_PMTUDISC_DONT, IP_PMTUDISC_OMIT},
	{IP_FREEBIND, FIELD(v4.free_bind), OPTION_FLAG},
	{IP_RECVERR, FIELD(v4.queue_errors), OPTION_FLAG},
	{IP_PKTINFO, FIELD(v4.wants_packet_info), OPTION_FLAG},
	{IP_RECVTTL, FIELD(v4.wants_hop_limit), OPTION_FLAG},
	{IP_RECVTOS, FIELD(v4.wants_traffic_class), OPTION_FLAG},
	{IP_RECVORIGDSTADDR, FIELD(v4.wants_destination), OPTION_FLAG},
	{IP_RECVOPTS, FIELD(wants_header_options), OPTION_FLAG},
	{IP_RETOPTS, FIELD(wants_raw_header_options), OPTION_FLAG},
	{IP_BIND_ADDRESS_NO_PORT, FIELD(bind_without_port), OPTION_FLAG},
	{0},
};

static const struct int_option v6_options[] = {
	{IPV6_V6ONLY, FIELD(v6_only), OPTION_FLAG},
	{IPV6_TCLASS, FIELD(v6.traffic_class), OPTION_RESET, 0, UINT8_MAX, 0},
	{IPV6_UNICAST_HOPS, FIELD(v6.hop_limit), OPTION_RESET, 0, UINT8_MAX, DEFAULT_HOP_LIMIT},
	{IPV6_MULTICAST_HOPS, FIELD(v6.multicast_hop_limit), OPTION_RESET, 0, UINT8_MAX, 1},
	{IPV6_MULTICAST_LOOP, FIELD(v6.multicast_loop), OPTION_RANGE, 0, 1},
	{IPV6_MULTICAST_ALL, FIELD(v6.multicast_all), OPTION_FLAG},
	{IPV6_MULTICAST_IF, FIELD(v6.multicast_interface), OPTION_RANGE, 0, MAX_INTERFACES},
	{IPV6_MTU_DISCOVER, FIELD(v6.path_discovery), OPTION_RANGE, IPV6_PMTUDISC_DONT, IPV6_PMTUDISC_OMIT},
	{IPV6_DONTFRAG, FIELD(dont_fragment), OPTION_FLAG},
	{IPV6_FREEBIND, FIELD(v6.free_bind), OPTION_FLAG},
	{IPV6_RECVERR, FIELD(v6.queue_errors), OPTION_FLAG},
	{IPV6_RECVPKTINFO, FIELD(v6.wants_packet_info), OPTION_FLAG},
	{IPV6_RECVHOPLIMIT, FIELD(v6.wants_hop_limit), OPTION_FLAG},
	{IPV6_RECVTCLASS, FIELD(v6.wants_traffic_class), OPTION_FLAG},
	{IPV6_RECVORIGDSTADDR, FIELD(v6.wants_destination), OPTION_FLAG},
	{0},
};

void inet_options_init(struct inet_options *options)
{
	options->v4 = options->v6 = (struct ip_options){
		.hop_limit = DEFAULT_HOP_LIMIT,
		.multicast_hop_limit = 1,
		.multicast_loop = 1,
		.multicast_all = 1,
		.path_discovery = IP_PMTUDISC_WANT,
	};
}

static struct membership *find_membership(const struct inet_socket *self, const struct ip_address *group, int index)
{
	for (size_t i = 0; i < self->membership_count; i++)
		if (ip_equal(&self->memberships[i].group, group) &&
		    (!index || self->memberships[i].interface_index == index))
			return &self->memberships[i];
	return NULL;
}

bool inet_is_member(const struct inet_socket *self, const struct ip_address *group, int interface_index)
{
	return find_membership(self, group, interface_index) != NULL;
}

static int join_group(struct inet_socket *self, struct membership wanted)
{
	struct next_hop hop;
	if (!ip_is_multicast(&wanted.group))
		return -EINVAL;
	if (!wanted.interface_index && !route_find(&wanted.group, 0, &hop))
		wanted.interface_index = hop.interface->index;
	if (!interface_by_index(wanted.interface_index))
		return -ENODEV;
	if (inet_is_member(self, &wanted.group, wanted.interface_index))
		return -EADDRINUSE;
	if (!self->memberships)
		self->memberships = heap_array(MAX_MEMBERSHIPS, sizeof wanted);
	if (!self->memberships || self->membership_count == MAX_MEMBERSHIPS)
		return -ENOBUFS;
	self->memberships[self->membership_count++] = wanted;
	return 0;
}

static int change_membership(struct inet_socket *self, struct membership wanted, bool joining)
{
	if (self->socket.type == SOCK_STREAM)
		return -EPROTO;
	if (joining)
		return join_group(self, wanted);
	struct membership *held = find_membership(self, &wanted.group, wanted.interface_index);
	if (!held)
		return -EADDRNOTAVAIL;
	*held = self->memberships[--self->membership_count];
	return 0;
}

/* Takes an ip_mreqn, or the shorter forms of it. Returns the interface's index, 0 for any, or -1 if it is unknown. */
static int parse_v4_request(struct option_value value, struct ip_mreqn *request)
{
	*request = (struct ip_mreqn){0};
	if (value.size >= sizeof(struct ip_mreq))
		memcpy(request, value.bytes, value.size >= sizeof *request ? sizeof *request : sizeof(struct ip_mreq));
	else
		memcpy(&request->imr_address, value.bytes, sizeof request->imr_address);
	if (request->imr_ifindex)
		return interface_by_index(request->imr_ifindex) ? request->imr_ifindex : -1;
	struct ip_address own = ip_from_v4(ntohl(request->imr_address.s_addr));
	if (ip_is_any(&own))
		return 0;
	return interface_owning(&own) ? interface_owning(&own)->index : -1;
}

static int change_v4_membership(struct inet_socket *self, struct option_value value, bool joining)
{
	struct ip_mreqn request;
	if (value.size < sizeof(struct ip_mreq))
		return -EINVAL;
	int index = parse_v4_request(value, &request);
	return change_membership(self, (struct membership){ip_from_v4(ntohl(request.imr_multiaddr.s_addr)), index},
				 joining);
}

static int change_v6_membership(struct inet_socket *self, struct option_value value, bool joining)
{
	struct ipv6_mreq request;
	if (value.size < sizeof request)
		return -EINVAL;
	memcpy(&request, value.bytes, sizeof request);
	struct membership wanted = {.interface_index = (int)request.ipv6mr_interface};
	memcpy(&wanted.group, &request.ipv6mr_multiaddr, sizeof wanted.group);
	return change_membership(self, wanted, joining);
}

static int change_any_membership(struct inet_socket *self, struct option_value value, bool joining)
{
	struct group_req request;
	struct socket_address group;
	if (value.size < sizeof request)
		return -EINVAL;
	memcpy(&request, value.bytes, sizeof request);
	memcpy(group.bytes, &request.gr_group, sizeof group.bytes);
	return change_membership(
		self, (struct membership){socket_address_endpoint(&group).ip, (int)request.gr_interface}, joining);
}

static int set_v4_multicast_interface(struct inet_socket *self, struct option_value value)
{
	struct ip_mreqn request;
	if (self->socket.type == SOCK_STREAM || value.size < sizeof request.imr_address)
		return -EINVAL;
	int index = parse_v4_request(value, &request);
	if (index < 0)
		return -EADDRNOTAVAIL;
	self->options.v4.multicast_interface = index;
	self->options.multicast_source = request.imr_address;
	return 0;
}

static int set_v4_option(struct inet_socket *self, int name, struct option_value value)
{
	/* This level also takes one byte for a number. */
	int number = 0;
	if (option_read_int(value, &number) && value.size)
		number = *(const uint8_t *)value.bytes;
	switch (name) {
	case IP_ADD_MEMBERSHIP:
	case IP_DROP_MEMBERSHIP:
		return change_v4_membership(self, value, name == IP_ADD_MEMBERSHIP);
	case IP_MULTICAST_IF:
		return set_v4_multicast_interface(self, value);
	case IP_OPTIONS:
		return value.size ? -ENOPROTOOPT : 0;
	case IP_TOS:
		number &= self->socket.type == SOCK_STREAM ? UINT8_MAX & ~ECN_BITS : UINT8_MAX;
		break;
	case IP_MULTICAST_TTL:
		if (self->socket.type == SOCK_STREAM || !value.size)
			return -EINVAL;
		break;
	default:
		break;
	}
	return int_option_set(v4_options, &self->options, name, number);
}

static int set_v6_option(struct inet_socket *self, int name, struct option_value value)
{
	if (name == IPV6_JOIN_GROUP || name == IPV6_LEAVE_GROUP)
		return change_v6_membership(self, value, name == IPV6_JOIN_GROUP);
	int number;
	if (option_read_int(value, &number) || (name == IPV6_V6ONLY && self->port))
		return -EINVAL;
	if (name == IPV6_MULTICAST_IF && number && !interface_by_index(number))
		return -ENODEV;
	return int_option_set(v6_options, &self->options, name, number);
}

int inet_set_option(struct socket *socket, int level, int name, struct option_value value)
{
	if (level != SOL_IP && (level != SOL_IPV6 || socket->family != AF_INET6))
		return -ENOPROTOOPT;
	if (name == MCAST_JOIN_GROUP || name == MCAST_LEAVE_GROUP)
		return change_any_membership(inet_of(socket), value, name == MCAST_JOIN_GROUP);
	return level == SOL_IP ? set_v4_option(inet_of(socket), name, value)
			       : set_v6_option(inet_of(socket), name, value);
}

static int get_path_mtu(const struct inet_socket *self, struct option_value *value)
{
	struct next_hop hop;
	if (!self->remote.port || inet_route(self, &self->remote.ip, self->socket.options.bound_interface, &hop))
		return -ENOTCONN;
	return option_write_int(value, (int)MIN(hop.interface->mtu, ip_is_v4(&hop.source) ? UINT16_MAX : INT32_MAX));
}

static int get_v4_option(const struct inet_socket *self, int name, struct option_value *value)
{
	switch (name) {
	case IP_MTU:
		return get_path_mtu(self, value);
	case IP_OPTIONS:
		return option_write(value, "", 0);
	case IP_MULTICAST_IF:
		return option_write(value, &self->options.multicast_source, sizeof self->options.multicast_source);
	default:
		if (value->size < sizeof(int))
			value->size = MIN(value->size, 1);
		return int_option_get(v4_options, &self->options, name, value);
	}
}

int inet_get_option(struct socket *socket, int level, int name, struct option_value *value)
{
	const struct inet_socket *self = inet_of(socket);
	if (level == SOL_IP)
		return get_v4_option(self, name, value);
	if (socket->family != AF_INET6)
		return -EOPNOTSUPP;
	if (level != SOL_IPV6)
		return -ENOPROTOOPT;
	return name == IPV6_MTU ? get_path_mtu(self, value) : int_option_get(v6_options, &self->options, name, value);
}
