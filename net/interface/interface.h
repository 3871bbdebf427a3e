/*
 * interface: the sandbox's interfaces, addresses and routes. Routing, netlink, ioctls and /proc/net read them.
 *
 * `lo` is always there, with 127.0.0.1/8 and ::1. Only the sentry adds to the tables, and nothing is removed,
 * so pointers stay valid. Prefix lengths are as users write them: at most 32 for IPv4.
 * Sleeping: never.
 */
#pragma once
#include "kernel/address.h"

#define INTERFACE_NAME_BYTES 16
#define LOOPBACK_INDEX 1
#define MAX_INTERFACES 8
#define MAX_INTERFACE_ADDRESSES 16
#define DEFAULT_HOP_LIMIT 64
#define MAX_ROUTES 64
#define INTERFACE_QUEUE_LENGTH 1000

struct transport;

struct interface_address {
	struct ip_address ip;
	uint8_t prefix;
};

struct interface_counters {
	uint64_t packets, bytes, errors, dropped;
};

struct interface {
	int index;
	char name[INTERFACE_NAME_BYTES];
	uint8_t mac[6];
	uint32_t mtu;
	const struct transport *transport;
	void *state;				  /* belongs to the transport */
	struct interface_counters received, sent; /* the transport keeps them */
	struct interface_address addresses[MAX_INTERFACE_ADDRESSES];
	size_t address_count;
};

struct route {
	struct ip_address destination; /* a default route has 0.0.0.0 or :: and no prefix */
	uint8_t prefix;
	struct ip_address gateway; /* ip_is_any: the destination is on the link */
	uint32_t metric;
	struct interface *interface;
};

/* Adds an Ethernet interface that is up. NULL when the table is full. */
struct interface *interface_add(const char *name, const uint8_t mac[6], uint32_t mtu,
				const struct transport *transport);
/* Also adds the route to the address's subnet. These return 0, -EINVAL, -EEXIST or -ENOSPC. */
MUST_CHECK int interface_add_address(struct interface *interface, const struct ip_address *ip, unsigned prefix);
MUST_CHECK int route_add(const struct route *route);

/* These give NULL where there is none. Indexes count from 1 and positions from 0, without gaps. */
struct interface *interface_by_index(int index);
struct interface *interface_by_name(const char *name);
struct interface *interface_owning(const struct ip_address *ip);
const struct route *route_at(size_t position);

/* ARPHRD_LOOPBACK or ARPHRD_ETHER. */
uint16_t interface_hardware_type(const struct interface *interface);
/* IFF_* bits. */
unsigned interface_flags(const struct interface *interface);
/* RT_SCOPE_HOST, RT_SCOPE_LINK or RT_SCOPE_UNIVERSE. */
uint8_t ip_scope(const struct ip_address *ip);
/* In host byte order. */
uint32_t ip_v4_netmask(unsigned prefix);
/* The broadcast address of an IPv4 subnet. */
struct ip_address interface_broadcast(const struct interface_address *address);
/* 255.255.255.255, or the broadcast address of one of our subnets. */
bool ip_is_broadcast(const struct ip_address *ip);

/* How to reach a destination. One of our own addresses is reached through `lo`. */
struct next_hop {
	struct interface *interface;
	struct ip_address source;    /* our address to use, unless the socket is bound to one */
	struct ip_address neighbour; /* the gateway, or the destination itself */
};

/* only_index limits the search to one interface, unless it is 0. Returns 0 or -ENETUNREACH. */
MUST_CHECK int route_find(const struct ip_address *destination, int only_index, struct next_hop *hop);
