/* Addresses and routing for INET sockets. */
#include "net/inet/inet.h"

#include <linux/capability.h>

/* A sockaddr_in6 may stop short of its scope. */
#define SHORT_V6_ADDRESS offsetof(struct sockaddr_in6, sin6_scope_id)

struct inet_fallback inet_fallback;

void inet_set_fallback(const struct inet_fallback *fallback)
{
	inet_fallback = *fallback;
}

int inet_create(int family, int type, int protocol, struct socket **socket)
{
	if (protocol < 0 || protocol >= IPPROTO_MAX)
		return -EINVAL;
	switch (type) {
	case SOCK_STREAM:
		return !protocol || protocol == IPPROTO_TCP ? tcp_socket_create(family, socket) : -EPROTONOSUPPORT;
	case SOCK_DGRAM:
		if (protocol && protocol != IPPROTO_UDP &&
		    protocol != (family == AF_INET ? IPPROTO_ICMP : IPPROTO_ICMPV6))
			return -EPROTONOSUPPORT;
		return udp_socket_create(family, protocol ? protocol : IPPROTO_UDP, socket);
	case SOCK_RAW:
		if (!protocol)
			return -EPROTONOSUPPORT;
		note_unsupported("raw IP socket");
		return -EPERM;
	default:
		return -ESOCKTNOSUPPORT;
	}
}

static struct ip_address any_address(const struct inet_socket *self)
{
	return self->socket.family == AF_INET ? ip_from_v4(0) : IP_V6_ANY;
}

void inet_init(struct inet_socket *self, const struct socket_ops *ops, int family, int type, int protocol)
{
	socket_init(&self->socket, ops, family, type, protocol);
	self->local.ip = self->remote.ip = any_address(self);
	list_init(&self->in_port);
	inet_options_init(&self->options);
	self->options.v6_only = family == AF_INET6 && net_sysctls.v6_only;
}

void inet_release(struct inet_socket *self)
{
	port_release(self);
	heap_free(self->memberships);
}

void inet_forget_peer(struct inet_socket *self)
{
	self->remote = (struct endpoint){any_address(self)};
	if (!self->address_is_chosen)
		self->local.ip = any_address(self);
	if (!self->port_is_chosen)
		port_release(self);
}

static int scope_of(const struct socket_address *address, const struct ip_address *ip)
{
	bool has_scope = address->family == AF_INET6 && address->size >= sizeof address->v6 &&
			 (ip_is_v6_link_local(ip) || (ip_is_multicast(ip) && !ip_is_v4(ip)));
	return has_scope ? (int)address->v6.sin6_scope_id : 0;
}

struct socket_address inet_address(const struct inet_socket *self, const struct endpoint *endpoint, int interface_index)
{
	struct socket_address address = socket_address_of(self->socket.family, endpoint);
	if (ip_is_v6_link_local(&endpoint->ip))
		address.v6.sin6_scope_id = interface_index ? interface_index : self->socket.options.bound_interface;
	return address;
}

static bool may_bind_to(const struct inet_socket *self, const struct ip_address *ip)
{
	return ip_is_any(ip) || interface_owning(ip) || ip_is_multicast(ip) || ip_is_broadcast(ip) ||
	       self->options.v4.free_bind || self->options.v6.free_bind;
}

static int check_local_address(const struct inet_socket *self, const struct socket_address *address,
			       const struct ip_address *ip)
{
	const struct socket *socket = &self->socket;
	if (address->size < (socket->family == AF_INET ? sizeof address->v4 : SHORT_V6_ADDRESS))
		return -EINVAL;
	bool is_old_wildcard = socket->family == AF_INET && address->family == AF_UNSPEC && ip_is_any(ip);
	if (address->family != socket->family && !is_old_wildcard)
		return -EAFNOSUPPORT;
	if (socket->family == AF_INET6 && ip_is_v4(ip) && self->options.v6_only)
		return -EINVAL;
	if (!ip_is_v4(ip) && ip_is_multicast(ip) && socket->type == SOCK_STREAM)
		return -EINVAL;
	int scope = scope_of(address, ip);
	if (ip_is_v6_link_local(ip) && !scope && !socket->options.bound_interface)
		return -EINVAL;
	if (scope && !interface_by_index(scope))
		return -ENODEV;
	return may_bind_to(self, ip) ? 0 : -EADDRNOTAVAIL;
}

int inet_bind(struct socket *socket, const struct socket_address *address)
{
	struct inet_socket *self = inet_of(socket);
	struct endpoint wanted = socket_address_endpoint(address);
	int error = check_local_address(self, address, &wanted.ip);
	if (error)
		return error;
	bool is_ping = socket->protocol != IPPROTO_TCP && socket->protocol != IPPROTO_UDP;
	if (wanted.port && wanted.port < net_sysctls.first_unprivileged_port && !is_ping &&
	    !cred_capable(caller_cred(), CAP_NET_BIND_SERVICE))
		return -EACCES;
	if (self->port)
		return -EINVAL;
	self->local.ip = wanted.ip;
	if ((wanted.port || !self->options.bind_without_port) && (error = port_bind(self, wanted.port))) {
		self->local.ip = any_address(self);
		return error;
	}
	if (scope_of(address, &wanted.ip))
		socket->options.bound_interface = scope_of(address, &wanted.ip);
	self->address_is_chosen = !ip_is_any(&wanted.ip);
	self->port_is_chosen = wanted.port != 0;
	return 0;
}

int inet_parse_destination(const struct inet_socket *self, const struct socket_address *address,
			   struct endpoint *destination, int *index)
{
	const struct socket *socket = &self->socket;
	bool takes_v4 = socket->family == AF_INET || (socket->protocol == IPPROTO_UDP && address->family == AF_INET);
	if (address->size < (takes_v4 ? sizeof address->v4 : SHORT_V6_ADDRESS))
		return -EINVAL;
	if (address->family != (takes_v4 ? AF_INET : AF_INET6))
		return -EAFNOSUPPORT;
	*destination = socket_address_endpoint(address);
	struct ip_address *ip = &destination->ip;
	const struct ip_address *own = &self->local.ip;
	if (ip_equal(ip, &IP_V6_ANY) && !ip_is_v4(own))
		*ip = IP_V6_LOOPBACK;
	else if (ip_is_any(ip))
		*ip = ip_is_v4(own) && interface_owning(own) ? *own : ip_from_v4(INADDR_LOOPBACK);
	if (ip_is_v4(ip) ? self->options.v6_only || (!ip_is_v4(own) && !ip_is_any(own)) : ip_is_v4(own))
		return ip_is_v4(ip) ? -ENETUNREACH : -EAFNOSUPPORT;
	*index = scope_of(address, ip) ? scope_of(address, ip) : socket->options.bound_interface;
	return ip_is_v6_link_local(ip) && !*index ? -EINVAL : 0;
}

int inet_route(const struct inet_socket *self, const struct ip_address *destination, int index, struct next_hop *hop)
{
	const struct ip_address *own = &self->local.ip;
	const struct interface *home = ip_is_v4(own) == ip_is_v4(destination) ? interface_owning(own) : NULL;
	if (!index && ip_is_multicast(destination))
		index = inet_options_for(self, destination)->multicast_interface;
	if (!index && home && ip_is_v4(own) && (ip_is_multicast(destination) || ip_to_v4(destination) == UINT32_MAX))
		index = home->index;
	int error = route_find(destination, index, hop);
	if (!error && self->socket.options.dont_route && inet_needs_gateway(hop, destination))
		return -ENETUNREACH;
	if (error || !home)
		return error;
	hop->source = *own;
	return home->index == LOOPBACK_INDEX && hop->interface != home ? -EINVAL : 0;
}
