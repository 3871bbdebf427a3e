/* addresses: IP addresses as text, as the host's sockets take them, and as the guest sees them. */
#pragma once
#include <netinet/in.h>

#include "control/network.h"

#define HOST_LOOPBACK_IPV4 ip_from_v4(INADDR_LOOPBACK)

MUST_CHECK bool ip_parse(const char *text, struct ip_address *ip);
/* ADDRESS/BITS, or an address alone, which has them all. */
MUST_CHECK bool prefix_parse(const char *text, struct link_prefix *prefix);
MUST_CHECK bool port_parse(const char *text, uint16_t *port);
/* HOST, HOST:PORT, [HOST] or [HOST]:PORT. A missing port is 0. */
MUST_CHECK bool split_host_and_port(const char *text, char *host, size_t capacity, uint16_t *port);

/* IPv6 comes in brackets, ready for a port to follow. */
struct ip_text {
	char text[INET6_ADDRSTRLEN + 2];
};

struct ip_text ip_format(const struct ip_address *ip);

struct host_address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
	socklen_t size;
};

struct host_address host_address_of(const struct endpoint *endpoint);
struct endpoint endpoint_of(const struct host_address *address);

/*
 * The guest has a loopback of its own, so it knows the host's by other addresses: 127.0.0.1 and ::1 as its
 * gateways, and the rest of 127/8 in 240/8. All other addresses are the same on both sides.
 */
struct ip_address ip_on_host(const struct ip_address *in_guest);
struct ip_address ip_in_guest(const struct ip_address *on_host);
