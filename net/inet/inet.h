/*
 * inet: what TCP, UDP and ping sockets share: addresses, ports, routing and IP options. Private to net/.
 *
 * An AF_INET socket's addresses are always mapped ones. An AF_INET6 socket bound to :: serves both versions
 * unless it is v6_only. Sleeping: never.
 */
#pragma once
#include "net/interface/transport.h"
#include "net/socket/family.h"

#define MAX_MEMBERSHIPS 20

/* Linux keeps one set of these for each version of IP. */
struct ip_options {
	int hop_limit, multicast_hop_limit, traffic_class;
	int multicast_loop, multicast_all, multicast_interface;
	int path_discovery, free_bind, queue_errors;
	int wants_packet_info, wants_hop_limit, wants_traffic_class, wants_destination;
};

struct inet_options {
	struct ip_options v4, v6;
	int v6_only, bind_without_port, dont_fragment;
	int wants_header_options, wants_raw_header_options; /* no datagram comes with any */
	struct in_addr multicast_source;		    /* the address that named v4.multicast_interface */
};

struct membership {
	struct ip_address group;
	int interface_index;
};

struct port;

struct inet_socket {
	struct socket socket;
	struct endpoint local, remote;		/* remote.port is 0 until it connects */
	bool address_is_chosen, port_is_chosen; /* by bind, so they outlast a connection */
	struct port *port;
	struct list in_port;
	struct inet_options options;
	struct membership *memberships;
	size_t membership_count;
};

static inline struct inet_socket *inet_of(struct socket *socket)
{
	return container_of(socket, struct inet_socket, socket);
}

static inline const struct ip_options *inet_options_for(const struct inet_socket *self, const struct ip_address *ip)
{
	return ip_is_v4(ip) ? &self->options.v4 : &self->options.v6;
}

/* Whether SO_DONTROUTE and MSG_DONTROUTE forbid this hop. Linux heeds them for IPv4 only. */
static inline bool inet_needs_gateway(const struct next_hop *hop, const struct ip_address *destination)
{
	return ip_is_v4(destination) && !ip_equal(&hop->neighbour, destination);
}

/* inet.c */
void inet_init(struct inet_socket *self, const struct socket_ops *ops, int family, int type, int protocol);
void inet_release(struct inet_socket *self);
int inet_bind(struct socket *socket, const struct socket_address *address);
/* Checks a destination, and turns 0.0.0.0 or :: into our own address. *index gets the interface it must use, or 0. */
MUST_CHECK int inet_parse_destination(const struct inet_socket *self, const struct socket_address *address,
				      struct endpoint *destination, int *index);
/* hop->source is the address to send from. */
MUST_CHECK int inet_route(const struct inet_socket *self, const struct ip_address *destination, int index,
			  struct next_hop *hop);
/* Undoes what connecting did to the socket's addresses. */
void inet_forget_peer(struct inet_socket *self);
/* An endpoint as this socket's user sees it. interface_index is the scope of a link-local one, or 0. */
struct socket_address inet_address(const struct inet_socket *self, const struct endpoint *endpoint,
				   int interface_index);

/* ports.c. Binds to local.ip and this port, or to a free one for 0. Returns 0, -EADDRINUSE or -ENOMEM. */
MUST_CHECK int port_bind(struct inet_socket *self, uint16_t number);
/* For an accepted socket. */
void port_share(struct inet_socket *self, const struct inet_socket *listener);
void port_release(struct inet_socket *self);
/* Whether another socket stands in the way of this one's listening. */
bool port_is_contested(const struct inet_socket *self);
/* Whether another socket on the port has the same two endpoints. */
bool port_has_twin(const struct inet_socket *self);
/* Says whether what arrives at the port may go to this socket. */
void port_set_receiving(struct inet_socket *self, bool receiving);
/* The receiving sockets of a port, by in_port; NULL if it is free. */
struct list *port_receivers(int protocol, uint16_t number);
/* How well a socket suits traffic between these endpoints; 0 if not at all. */
int port_match(const struct inet_socket *self, const struct endpoint *local, const struct endpoint *remote,
	       int interface_index);
/* The one that suits it best, or NULL. Sockets that share a port by SO_REUSEPORT each get some of the peers. */
struct inet_socket *port_choose(int protocol, const struct endpoint *local, const struct endpoint *remote,
				int interface_index);

/* ip_options.c: the levels SOL_IP and SOL_IPV6. */
void inet_options_init(struct inet_options *options);
int inet_set_option(struct socket *socket, int level, int name, struct option_value value);
int inet_get_option(struct socket *socket, int level, int name, struct option_value *value);
bool inet_is_member(const struct inet_socket *self, const struct ip_address *group, int interface_index);

/* These return 0 or -ENOMEM. */
MUST_CHECK int tcp_socket_create(int family, struct socket **socket);
MUST_CHECK int udp_socket_create(int family, int protocol, struct socket **socket);

/* A line of /proc/net/tcp or udp. */
struct inet_summary {
	int state;
	size_t unsent, unread;
	uint32_t drops;
};

struct inet_summary tcp_socket_summary(struct socket *socket);
struct inet_summary udp_socket_summary(struct socket *socket);
