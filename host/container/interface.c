/*
 * Moves the addresses and routes of a pod's interface into the sentry's packet stack. The host's own stack must lose
 * them, or it would answer too. They are kept on disk as netlink gave them, so that they can be put back.
 */
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "host/base/descriptor.h"
#include "host/container/internal.h"
#include "host/container/netlink.h"
#include "host/net/network.h"

#define MAX_SAVED_BYTES (1 << 20)

struct survey {
	int netlink, index;
	char name[IF_NAMESIZE];
	struct link_settings link;
	bool is_on_link[LINK_MAX_ADDRESSES]; /* whether each address's subnet is reached without a gateway */
	struct text taken;
};

static struct ip_address read_ip(const struct nlmsghdr *message, size_t header_size, uint16_t type, int family)
{
	const uint8_t *bytes = netlink_attribute(message, header_size, type, family == AF_INET ? 4 : 16);
	struct ip_address ip = family == AF_INET ? ip_from_v4(0) : IP_V6_ANY;
	if (bytes && family == AF_INET)
		ip = ip_from_v4(ntohl(*(const uint32_t *)bytes));
	else if (bytes)
		memcpy(&ip, bytes, sizeof ip);
	return ip;
}

static bool take_address(struct survey *survey, const struct nlmsghdr *message, struct problem *problem)
{
	const struct ifaddrmsg *header = NLMSG_DATA(message);
	int family = header->ifa_family;
	if (family != AF_INET && family != AF_INET6)
		return true;
	struct ip_address ip = read_ip(message, sizeof *header, family == AF_INET ? IFA_LOCAL : IFA_ADDRESS, family);
	if (ip_is_loopback(&ip) || ip_is_v6_link_local(&ip))
		return true;
	if (survey->index && survey->index != (int)header->ifa_index)
		return problem_set(problem,
				   "the network namespace has addresses on several interfaces; a pod can take one");
	if (survey->link.address_count == LINK_MAX_ADDRESSES)
		return problem_set(problem, "the network interface has more than %d addresses", LINK_MAX_ADDRESSES);
	survey->index = (int)header->ifa_index;
	survey->link.addresses[survey->link.address_count++] = (struct link_prefix){ip, header->ifa_prefixlen};
	text_append(&survey->taken, message, NLMSG_ALIGN(message->nlmsg_len));
	return true;
}

static unsigned bits_of(const struct link_prefix *prefix)
{
	return prefix->bits + (ip_is_v4(&prefix->ip) ? 96 : 0);
}

/* The sentry adds these routes by itself. */
static bool note_subnet_route(struct survey *survey, const struct link_route *route)
{
	bool found = false;
	for (size_t i = 0; i < survey->link.address_count && ip_is_any(&route->gateway); i++) {
		const struct link_prefix *address = &survey->link.addresses[i];
		if (address->bits == route->destination.bits &&
		    ip_is_v4(&address->ip) == ip_is_v4(&route->destination.ip) &&
		    ip_shares_prefix(&address->ip, &route->destination.ip, bits_of(address)))
			found = survey->is_on_link[i] = true;
	}
	return found;
}

static bool is_known(const struct link_settings *link, const struct link_prefix *destination)
{
	for (size_t i = 0; i < link->route_count; i++)
		if (link->routes[i].destination.bits == destination->bits &&
		    ip_equal(&link->routes[i].destination.ip, &destination->ip))
			return true;
	return false;
}

static bool take_route(struct survey *survey, const struct nlmsghdr *message, struct problem *problem)
{
	const struct rtmsg *header = NLMSG_DATA(message);
	const int *index = netlink_attribute(message, sizeof *header, RTA_OIF, sizeof *index);
	int family = header->rtm_family;
	if ((family != AF_INET && family != AF_INET6) || header->rtm_table != RT_TABLE_MAIN ||
	    header->rtm_type != RTN_UNICAST || !index || *index != survey->index)
		return true;
	struct link_route route = {{read_ip(message, sizeof *header, RTA_DST, family), header->rtm_dst_len},
				   read_ip(message, sizeof *header, RTA_GATEWAY, family)};
	if (ip_is_v6_link_local(&route.destination.ip))
		return true;
	text_append(&survey->taken, message, NLMSG_ALIGN(message->nlmsg_len));
	if (note_subnet_route(survey, &route) || is_known(&survey->link, &route.destination))
		return true;
	if (survey->link.route_count == LINK_MAX_ROUTES)
		return problem_set(problem, "the network interface has more than %d routes", LINK_MAX_ROUTES);
	survey->link.routes[survey->link.route_count++] = route;
	return true;
}

static bool take_link(struct survey *survey, const struct nlmsghdr *message, struct problem *problem)
{
	const struct ifinfomsg *header = NLMSG_DATA(message);
	const char *name = netlink_attribute(message, sizeof *header, IFLA_IFNAME, 1);
	if (header->ifi_index != survey->index) {
		if ((header->ifi_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP)
			tell_user("the container will not see the network interface %.15s, which has no address",
				  name ?: "");
		return true;
	}
	const uint8_t *mac = netlink_attribute(message, sizeof *header, IFLA_ADDRESS, sizeof survey->link.mac);
	const uint32_t *mtu = netlink_attribute(message, sizeof *header, IFLA_MTU, sizeof *mtu);
	if (header->ifi_type != ARPHRD_ETHER || !name || !mac || !mtu)
		return problem_set(problem, "the network interface %s does not carry Ethernet frames", name ?: "");
	strncpy(survey->name, name, sizeof survey->name - 1);
	memcpy(survey->link.mac, mac, sizeof survey->link.mac);
	survey->link.mtu = MIN(*mtu, UINT16_MAX);
	return true;
}

static bool take_each(struct survey *survey, uint16_t type,
		      bool (*take)(struct survey *survey, const struct nlmsghdr *message, struct problem *problem),
		      struct problem *problem)
{
	AUTO_TEXT struct text messages = {0};
	bool ok = netlink_dump(survey->netlink, type, &messages) ||
		  problem_set(problem, "cannot read the network namespace's tables: %m");
	size_t offset = 0;
	for (const struct nlmsghdr *message; ok && (message = netlink_next(&messages, &offset));)
		ok = take(survey, message, problem);
	return ok;
}

/* Sockets stay in the namespace where they were made. Returns false with errno set. */
static bool make_sockets_in(int namespace, int *netlink, const char *name, int *frames)
{
	AUTO_CLOSE int own = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	if (own < 0 || setns(namespace, CLONE_NEWNET) < 0)
		return false;
	bool ok = frames ? link_attach(name, frames)
			 : (*netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)) >= 0;
	int error = errno;
	if (setns(own, CLONE_NEWNET) < 0)
		return false;
	errno = error;
	return ok;
}

static bool hand_over(struct survey *survey, int namespace, const struct record *record, struct client *client,
		      struct problem *problem)
{
	/* Some plugins route even the pod's own subnet through the gateway. */
	for (size_t i = 0; i < survey->link.address_count; i++)
		if (!survey->is_on_link[i])
			survey->link.addresses[i].bits = ip_is_v4(&survey->link.addresses[i].ip) ? 32 : 128;
	AUTO_CLOSE int frames = -1;
	AUTO_CLOSE int saved = openat(record->folder, POD_INTERFACE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (saved < 0 || survey->taken.failed || !write_all(saved, survey->taken.bytes, survey->taken.size) ||
	    !make_sockets_in(namespace, NULL, survey->name, &frames))
		return problem_set(problem, "cannot attach to the network interface %s: %m", survey->name);
	struct outgoing request = {REQUEST_LINK, 0, &survey->link, NULL, sizeof survey->link, 0, &frames, 1};
	if (!client_call(client, &request, problem))
		return false;
	size_t offset = 0;
	for (struct nlmsghdr *message; (message = netlink_next(&survey->taken, &offset));) {
		bool is_address = message->nlmsg_type == RTM_NEWADDR;
		/* Secondary addresses and most routes go with the first address. */
		if (!netlink_replay(survey->netlink, message, is_address ? RTM_DELADDR : RTM_DELROUTE, 0) &&
		    is_address && errno != EADDRNOTAVAIL)
			return problem_set(problem, "cannot take the addresses off %s: %m", survey->name);
	}
	return true;
}

bool interface_take_over(const struct record *record, struct client *client, struct problem *problem)
{
	AUTO_CLOSE int proxy = record_open_process(record, "stand_in"), netlink = -1;
	if (!make_sockets_in(proxy, &netlink, NULL, NULL))
		return problem_set(problem, "cannot enter the container's network namespace: %m");
	struct survey survey = {netlink};
	bool ok = take_each(&survey, RTM_GETADDR, take_address, problem) &&
		  (!survey.index || (take_each(&survey, RTM_GETLINK, take_link, problem) &&
				     take_each(&survey, RTM_GETROUTE, take_route, problem) &&
				     hand_over(&survey, proxy, record, client, problem)));
	text_free(&survey.taken);
	return ok;
}

/* The second round is for routes whose gateway is reached by a later one. */
void interface_give_back(const struct record *record)
{
	AUTO_CLOSE int saved = openat(record->folder, POD_INTERFACE, O_RDONLY | O_CLOEXEC), netlink = -1;
	AUTO_CLOSE int namespace =
		saved < 0 ? -1 : open(record_string(record, "network"), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	AUTO_TEXT struct text taken = {0};
	struct stat status;
	if (namespace < 0 || fstat(namespace, &status) < 0 ||
	    status.st_ino != json_number_value(json_object_get(record->json, "network_inode")) ||
	    !read_all(saved, &taken, MAX_SAVED_BYTES) || !make_sockets_in(namespace, &netlink, NULL, NULL))
		return;
	for (int round = 0; round < 2; round++) {
		size_t offset = 0;
		for (struct nlmsghdr *message; (message = netlink_next(&taken, &offset));)
			netlink_replay(netlink, message, message->nlmsg_type, NLM_F_CREATE | NLM_F_REPLACE);
	}
}
