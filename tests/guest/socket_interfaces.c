/* The ways to look at the network: netlink, ioctls and /proc/net. Nothing here asks for a change. */
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/guest/sockets.h"

TEST(netlink_tells_getifaddrs_of_loopback)
{
	struct ifaddrs *all;
	int links = 0, addresses = 0;
	ASSERT_EQ(getifaddrs(&all), 0);
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (strcmp(entry->ifa_name, "lo") != 0)
			continue;
		const struct sockaddr_in *address = (void *)entry->ifa_addr, *netmask = (void *)entry->ifa_netmask;
		EXPECT_EQ(entry->ifa_flags & (IFF_UP | IFF_LOOPBACK), IFF_UP | IFF_LOOPBACK);
		links += address->sin_family == AF_PACKET;
		addresses += address->sin_family == AF_INET && ntohl(address->sin_addr.s_addr) == INADDR_LOOPBACK &&
			     ntohl(netmask->sin_addr.s_addr) == 0xff000000;
	}
	freeifaddrs(all);
	EXPECT_EQ(links, 1);
	EXPECT_EQ(addresses, 1);
}

static const struct nlmsghdr *next_answer(int fd)
{
	static _Alignas(struct nlmsghdr) char bytes[32768];
	ASSERT(recv(fd, bytes, sizeof bytes, 0) >= NLMSG_HDRLEN);
	return (const struct nlmsghdr *)bytes;
}

static int error_in(const struct nlmsghdr *answer)
{
	ASSERT_EQ(answer->nlmsg_type, NLMSG_ERROR);
	return ((const struct nlmsgerr *)NLMSG_DATA(answer))->error;
}

struct link_request {
	struct nlmsghdr header;
	struct ifinfomsg link;
};

TEST(netlink_answers_acknowledges_and_reports_errors)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	struct link_request request = {{sizeof request, RTM_GETLINK, NLM_F_REQUEST | NLM_F_ACK, 42}, {.ifi_index = 1}};
	ASSERT_EQ(send(fd, &request, sizeof request, 0), sizeof request);
	const struct nlmsghdr *answer = next_answer(fd);
	struct sockaddr_nl own = {0};
	getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own});
	EXPECT(answer->nlmsg_type == RTM_NEWLINK && answer->nlmsg_seq == 42 && answer->nlmsg_pid == own.nl_pid);
	EXPECT_EQ(error_in(next_answer(fd)), 0);
	request.link.ifi_index = 999999;
	send(fd, &request, sizeof request, 0);
	EXPECT_EQ(error_in(next_answer(fd)), -ENODEV);
	EXPECT_ERRNO(bind(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), (struct sockaddr *)&own, sizeof own),
		     EADDRINUSE);
}

TEST(netlink_ignores_a_request_whose_length_is_wrong)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	const uint32_t lengths[] = {0, NLMSG_HDRLEN - 1, sizeof(struct link_request) + 1, UINT32_MAX};
	for (int i = 0; i < 4; i++) {
		struct link_request request = {{lengths[i], RTM_GETLINK, NLM_F_REQUEST | NLM_F_DUMP}};
		EXPECT_EQ(send(fd, &request, sizeof request, 0), sizeof request);
		EXPECT_STREQ(hear(fd, MSG_DONTWAIT), "EAGAIN");
	}
}

TEST(netlink_finds_the_route_to_loopback)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct rtattr attribute;
		uint32_t destination;
	} request = {
		{sizeof request, RTM_GETROUTE, NLM_F_REQUEST}, {AF_INET, 32}, {8, RTA_DST}, htonl(INADDR_LOOPBACK)};
	send(fd, &request, sizeof request, 0);
	const struct nlmsghdr *answer = next_answer(fd);
	ASSERT_EQ(answer->nlmsg_type, RTM_NEWROUTE);
	EXPECT_EQ(((const struct rtmsg *)NLMSG_DATA(answer))->rtm_type, RTN_LOCAL);
}

TEST(interface_ioctls_describe_loopback)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	char name[IF_NAMESIZE];
	EXPECT_EQ(if_nametoindex("lo"), 1);
	EXPECT_STREQ(if_indextoname(1, name), "lo");
	struct ifreq request = {.ifr_name = "lo"}, entries[32];
	EXPECT(ioctl(fd, SIOCGIFMTU, &request) == 0 && request.ifr_mtu == 65536);
	EXPECT(ioctl(fd, SIOCGIFFLAGS, &request) == 0 && request.ifr_flags == (IFF_UP | IFF_LOOPBACK | IFF_RUNNING));
	EXPECT_EQ(ioctl(fd, SIOCGIFNETMASK, &request), 0);
	EXPECT_EQ(ntohl(((struct sockaddr_in *)&request.ifr_netmask)->sin_addr.s_addr), 0xff000000);
	EXPECT_ERRNO(ioctl(fd, SIOCGIFINDEX, &(struct ifreq){.ifr_name = "absent"}), ENODEV);
	EXPECT_ERRNO(ioctl(fd, SIOCGIFCONF, NULL), EFAULT);
	struct ifconf list = {.ifc_len = sizeof entries, .ifc_req = entries};
	ASSERT(ioctl(fd, SIOCGIFCONF, &list) == 0 && list.ifc_len >= (int)sizeof entries[0]);
	EXPECT_STREQ(entries[0].ifr_name, "lo");
}

/* Whether a line of the file holds both the text and the socket's inode number. */
static bool lists_socket(const char *path, int fd, const char *text)
{
	struct stat status;
	char line[512], inode[32];
	fstat(fd, &status);
	snprintf(inode, sizeof inode, " %lu ", status.st_ino);
	FILE *file = fopen(path, "r");
	ASSERT(file);
	bool found = false;
	while (!found && fgets(line, sizeof line, file))
		found = strstr(line, text) && strstr(line, inode);
	fclose(file);
	return found;
}

TEST(interface_files_in_proc_list_sockets)
{
	char text[64];
	int tcp = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 1);
	snprintf(text, sizeof text, ": 0100007F:%04X 00000000:0000 0A ", port_in(name_of(tcp)));
	EXPECT(lists_socket("/proc/net/tcp", tcp, text));
	int local = bound_socket(SOCK_DGRAM, (struct address){.local = {AF_UNIX, "listed"}, .size = 9});
	EXPECT(lists_socket("/proc/self/net/unix", local, " listed\n"));
	int udp = bound_socket(SOCK_DGRAM, ip_at("::1", 0));
	snprintf(text, sizeof text, ": 00000000000000000000000001000000:%04X ", port_in(name_of(udp)));
	EXPECT(lists_socket("/proc/net/udp6", udp, text));
}
