#include "net/interface/interface.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>

#include "net/interface/loopback.h"

#define LOOPBACK_MTU 65536
#define IFF_LOWER_UP 0x10000

static struct interface loopback = {
	.index = LOOPBACK_INDEX,
	.name = "lo",
	.mtu = LOOPBACK_MTU,
	.transport = &loopback_transport,
	.addresses = {{{{[10] = 0xff, 0xff, 127, 0, 0, 1}}, 8}, {{{[15] = 1}}, 128}},
	.address_count = 2,
};
static struct interface added[MAX_INTERFACES - 1];
static int interface_count = 1;
static struct route routes[MAX_ROUTES];
static size_t route_count;

struct interface *interface_add(const char *name, const uint8_t mac[6], uint32_t mtu, const struct transport *transport)
{
	if (interface_count == MAX_INTERFACES)
		return NULL;
	struct interface *interface = &added[interface_count - 1];
	*interface = (struct interface){.index = ++interface_count, .mtu = mtu, .transport = transport};
	memcpy(interface->name, name, strnlen(name, sizeof interface->name - 1));
	memcpy(interface->mac, mac, sizeof interface->mac);
	return interface;
}

struct interface *interface_by_index(int index)
{
	if (index < LOOPBACK_INDEX || index > interface_count)
		return NULL;
	return index == LOOPBACK_INDEX ? &loopback : &added[index - LOOPBACK_INDEX - 1];
}

struct interface *interface_by_name(const char *name)
{
	struct interface *interface;
	for (int index = 1; (interface = interface_by_index(index)); index++)
		if (!strcmp(interface->name, name))
			break;
	return interface;
}

struct interface *interface_owning(const struct ip_address *ip)
{
	if (ip_is_loopback(ip))
		return &loopback;
	for (int i = 0; i < interface_count - 1; i++)
		for (size_t j = 0; j < added[i].address_count; j++)
			if (ip_equal(&added[i].addresses[j].ip, ip))
				return &added[i];
	return NULL;
}

unsigned interface_flags(const struct interface *interface)
{
	return IFF_UP | IFF_RUNNING | IFF_LOWER_UP |
	       (interface == &loopback ? IFF_LOOPBACK : IFF_BROADCAST | IFF_MULTICAST);
}

uint16_t interface_hardware_type(const struct interface *interface)
{
	return interface == &loopback ? ARPHRD_LOOPBACK : ARPHRD_ETHER;
}

uint8_t ip_scope(const struct ip_address *ip)
{
	if (ip_is_loopback(ip))
		return RT_SCOPE_HOST;
	return ip_is_v6_link_local(ip) ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE;
}

/* A prefix's length in the mapped form. */
static unsigned mapped_bits(const struct ip_address *ip, unsigned prefix)
{
	return ip_is_v4(ip) ? IP_V4_PREFIX + prefix : prefix;
}

static bool prefix_is_valid(const struct ip_address *ip, unsigned prefix)
{
	return prefix <= (ip_is_v4(ip) ? 32 : 128);
}

static bool subnet_holds(const struct ip_address *subnet, unsigned prefix, const struct ip_address *ip)
{
	return ip_is_v4(subnet) == ip_is_v4(ip) && ip_shares_prefix(subnet, ip, mapped_bits(subnet, prefix));
}

uint32_t ip_v4_netmask(unsigned prefix)
{
	return (uint32_t) ~((uint64_t)UINT32_MAX >> prefix);
}

struct ip_address interface_broadcast(const struct interface_address *address)
{
	return ip_from_v4(ip_to_v4(&address->ip) | ~ip_v4_netmask(address->prefix));
}

bool ip_is_broadcast(const struct ip_address *ip)
{
	if (!ip_is_v4(ip))
		return false;
	const struct interface *interface;
	for (int index = 1; (interface = interface_by_index(index)); index++) {
		for (size_t i = 0; i < interface->address_count; i++) {
			const struct interface_address *address = &interface->addresses[i];
			if (!ip_is_v4(&address->ip) || address->prefix > 30)
				continue;
			struct ip_address broadcast = interface_broadcast(address);
			if (ip_equal(&broadcast, ip))
				return true;
		}
	}
	return ip_to_v4(ip) == UINT32_MAX;
}

const struct route *route_at(size_t position)
{
	return position < route_count ? &routes[position] : NULL;
}

int route_add(const struct route *route)
{
	if (!route->interface || !prefix_is_valid(&route->destination, route->prefix))
		return -EINVAL;
	struct route kept = *route;
	for (unsigned bit = mapped_bits(&kept.destination, kept.prefix); bit < 128; bit++)
		kept.destination.bytes[bit / 8] &= ~(0x80 >> bit % 8);
	for (size_t i = 0; i < route_count; i++)
		if (ip_equal(&routes[i].destination, &kept.destination) && routes[i].prefix == kept.prefix &&
		    routes[i].metric == kept.metric && routes[i].interface == kept.interface)
			return -EEXIST;
	if (route_count == MAX_ROUTES)
		return -ENOSPC;
	routes[route_count++] = kept;
	return 0;
}

int interface_add_address(struct interface *interface, const struct ip_address *ip, unsigned prefix)
{
	if (!prefix_is_valid(ip, prefix) || ip_is_any(ip) || ip_is_multicast(ip))
		return -EINVAL;
	if (interface_owning(ip) == interface)
		return -EEXIST;
	if (interface->address_count == MAX_INTERFACE_ADDRESSES)
		return -ENOSPC;
	if (mapped_bits(ip, prefix) < 128) {
		int error = route_add(&(struct route){.destination = *ip, .prefix = prefix, .interface = interface});
		if (error && error != -EEXIST)
			return error;
	}
	interface->addresses[interface->address_count++] = (struct interface_address){*ip, prefix};
	return 0;
}

/* Prefers an address of the destination's scope, and then one in the neighbour's subnet. */
static bool choose_source(struct next_hop *hop, const struct ip_address *destination)
{
	int best = 0;
	for (size_t i = 0; i < hop->interface->address_count; i++) {
		const struct interface_address *address = &hop->interface->addresses[i];
		if (ip_is_v4(&address->ip) != ip_is_v4(destination))
			continue;
		int merit = 1 + 2 * (ip_scope(&address->ip) == ip_scope(destination)) +
			    subnet_holds(&address->ip, address->prefix, &hop->neighbour);
		if (merit > best) {
			best = merit;
			hop->source = address->ip;
		}
	}
	return best > 0;
}

static const struct route *best_route(const struct ip_address *destination, int only_index)
{
	const struct route *best = NULL;
	for (const struct route *route = routes; route < routes + route_count; route++) {
		if ((only_index && route->interface->index != only_index) ||
		    !subnet_holds(&route->destination, route->prefix, destination))
			continue;
		if (!best || route->prefix > best->prefix ||
		    (route->prefix == best->prefix && route->metric < best->metric))
			best = route;
	}
	return best;
}

int route_find(const struct ip_address *destination, int only_index, struct next_hop *hop)
{
	*hop = (struct next_hop){.source = *destination, .neighbour = *destination};
	const struct interface *owner = interface_owning(destination);
	if (owner && (!only_index || only_index == owner->index || only_index == LOOPBACK_INDEX)) {
		hop->interface = &loopback;
		return owner != &loopback || choose_source(hop, destination) ? 0 : -ENETUNREACH;
	}
	bool is_for_many = ip_is_multicast(destination) || ip_is_broadcast(destination);
	const struct route *route = ip_is_loopback(destination) ? NULL : best_route(destination, only_index);
	if (route)
		hop->interface = route->interface;
	else if (is_for_many)
		hop->interface = interface_by_index(only_index);
	if (route && !is_for_many && !ip_is_any(&route->gateway))
		hop->neighbour = route->gateway;
	return hop->interface && choose_source(hop, destination) ? 0 : -ENETUNREACH;
}
