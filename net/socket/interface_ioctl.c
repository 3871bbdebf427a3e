/* The ioctls that describe interfaces, which any socket serves. Those that would change one are refused. */
#include <linux/sockios.h>
#include <net/if.h>

#include "net/interface/interface.h"
#include "net/socket/family.h"

static void put_v4(struct sockaddr *to, uint32_t v4)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(v4)};
	memcpy(to, &address, sizeof address);
}

static long list_addresses(gaddr_t argument)
{
	struct ifconf request;
	if (caller_copy_in(&request, argument, sizeof request))
		return -EFAULT;
	gaddr_t buffer = gaddr((uintptr_t)request.ifc_buf);
	int used = 0;
	const struct interface *interface;
	for (int index = 1; (interface = interface_by_index(index)); index++) {
		for (size_t i = 0; i < interface->address_count; i++) {
			struct ifreq entry = {0};
			if (!ip_is_v4(&interface->addresses[i].ip) ||
			    (buffer.va && used + (int)sizeof entry > request.ifc_len))
				continue;
			memcpy(entry.ifr_name, interface->name, sizeof entry.ifr_name);
			put_v4(&entry.ifr_addr, ip_to_v4(&interface->addresses[i].ip));
			if (buffer.va && caller_copy_out(gaddr_add(buffer, used), &entry, sizeof entry))
				return -EFAULT;
			used += sizeof entry;
		}
	}
	return caller_copy_out(argument, &used, sizeof used);
}

static int describe_address(const struct interface *interface, unsigned request, struct sockaddr *result)
{
	for (size_t i = 0; i < interface->address_count; i++) {
		const struct interface_address *address = &interface->addresses[i];
		if (!ip_is_v4(&address->ip))
			continue;
		uint32_t v4 = ip_to_v4(&address->ip), netmask = ip_v4_netmask(address->prefix);
		if (request == SIOCGIFBRDADDR)
			v4 = interface_flags(interface) & IFF_BROADCAST ? v4 | ~netmask : 0;
		put_v4(result, request == SIOCGIFNETMASK ? netmask : v4);
		return 0;
	}
	return -EADDRNOTAVAIL;
}

static int describe(const struct interface *interface, unsigned request, struct ifreq *result)
{
	switch (request) {
	case SIOCGIFNAME:
		memcpy(result->ifr_name, interface->name, sizeof result->ifr_name);
		return 0;
	case SIOCGIFINDEX:
		result->ifr_ifindex = interface->index;
		return 0;
	case SIOCGIFFLAGS:
		result->ifr_flags = (short)interface_flags(interface);
		return 0;
	case SIOCGIFMTU:
		result->ifr_mtu = (int)interface->mtu;
		return 0;
	case SIOCGIFTXQLEN:
		result->ifr_qlen = INTERFACE_QUEUE_LENGTH;
		return 0;
	case SIOCGIFMETRIC:
	case SIOCGIFMAP:
		memset(&result->ifr_ifru, 0, sizeof result->ifr_ifru);
		return 0;
	case SIOCGIFHWADDR:
		result->ifr_hwaddr = (struct sockaddr){.sa_family = interface_hardware_type(interface)};
		memcpy(result->ifr_hwaddr.sa_data, interface->mac, sizeof interface->mac);
		return 0;
	default:
		return describe_address(interface, request, &result->ifr_addr);
	}
}

static long answer(unsigned request, gaddr_t argument)
{
	struct ifreq query;
	if (caller_copy_in(&query, argument, sizeof query))
		return -EFAULT;
	query.ifr_name[sizeof query.ifr_name - 1] = '\0';
	const struct interface *interface =
		request == SIOCGIFNAME ? interface_by_index(query.ifr_ifindex) : interface_by_name(query.ifr_name);
	int error = interface ? describe(interface, request, &query) : -ENODEV;
	return error ? error : caller_copy_out(argument, &query, sizeof query);
}

long interface_ioctl(const struct socket *socket, unsigned request, gaddr_t argument)
{
	switch (request) {
	case SIOCGIFCONF:
		return list_addresses(argument);
	case SIOCGIFADDR:
	case SIOCGIFDSTADDR:
	case SIOCGIFBRDADDR:
	case SIOCGIFNETMASK:
		return socket->family == AF_INET ? answer(request, argument) : -ENOTTY;
	case SIOCGIFNAME:
	case SIOCGIFINDEX:
	case SIOCGIFFLAGS:
	case SIOCGIFMTU:
	case SIOCGIFTXQLEN:
	case SIOCGIFMETRIC:
	case SIOCGIFMAP:
	case SIOCGIFHWADDR:
		return answer(request, argument);
	case SIOCETHTOOL:
		return -EOPNOTSUPP;
	case SIOCSIFFLAGS:
	case SIOCSIFADDR:
	case SIOCSIFNETMASK:
	case SIOCSIFMTU:
	case SIOCSIFHWADDR:
	case SIOCSIFNAME:
	case SIOCADDRT:
	case SIOCDELRT: {
		struct ifreq change;
		if (caller_copy_in(&change, argument, sizeof change))
			return -EFAULT;
		note_unsupported("changing network interfaces or routes");
		return -EPERM;
	}
	default:
		return -ENOTTY;
	}
}
