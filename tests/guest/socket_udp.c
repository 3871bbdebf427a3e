#include <time.h>

#include <linux/errqueue.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "tests/guest/sockets.h"

static int udp_on(const char *host)
{
	return bound_socket(SOCK_DGRAM, ip_at(host, 0));
}

/* A port that the test holds but where nobody hears: its socket takes datagrams only from itself. */
static struct address deaf_port(void)
{
	int fd = udp_on("127.0.0.1");
	ASSERT_EQ(connect_to(fd, name_of(fd)), 0);
	return name_of(fd);
}

TEST(udp_datagrams_keep_their_bounds_and_name_their_sender)
{
	const char *hosts[] = {"127.0.0.1", "::1", "::ffff:127.0.0.1"};
	for (int i = 0; i < 3; i++) {
		int server = udp_on(hosts[i]), client = udp_on(hosts[i]);
		struct receipt receipt;
		char two[2];
		send_text_to(client, "first", name_of(server));
		send_text_to(client, "", name_of(server));
		EXPECT_EQ(events_after(server, POLLIN), POLLIN | POLLOUT);
		EXPECT_EQ(ask(server, FIONREAD), 5);
		EXPECT_EQ(recv(server, two, 2, MSG_PEEK | MSG_TRUNC), 5);
		EXPECT_EQ(recv(server, two, 2, 0), 2);
		EXPECT_EQ(receive_into(&receipt, server, 0, 0), 0);
		EXPECT(same_address(receipt.source, name_of(client)));
	}
}

TEST(udp_send_checks_destination_and_size)
{
	static char large[65536];
	int fd = socket(AF_INET, SOCK_DGRAM, 0), server = udp_on("127.0.0.1");
	EXPECT_ERRNO(send(fd, "x", 1, 0), EDESTADDRREQ);
	EXPECT_ERRNO(send_text_to(fd, "x", ip_at("127.0.0.1", 0)), EINVAL);
	EXPECT_ERRNO(listen(fd, 1), EOPNOTSUPP);
	ASSERT_EQ(connect_to(fd, name_of(server)), 0);
	EXPECT_ERRNO(send(fd, "x", 1, MSG_OOB), EOPNOTSUPP);
	EXPECT_ERRNO(send(fd, large, 65508, 0), EMSGSIZE);
	EXPECT_EQ(send(fd, large, 65507, 0), 65507);
	EXPECT_EQ(recv(server, large, sizeof large, 0), 65507);
	EXPECT_EQ(shutdown(fd, SHUT_RDWR), 0);
	EXPECT_ERRNO(send(fd, "x", 1, 0), EPIPE);
	EXPECT_STREQ(hear(fd, 0), "");
}

TEST(udp_connect_filters_and_can_be_undone)
{
	int friend = udp_on("127.0.0.1"), stranger = udp_on("127.0.0.1");
	int fd = connected_socket(SOCK_DGRAM, name_of(friend));
	EXPECT_EQ(ntohl(name_of(fd).v4.sin_addr.s_addr), INADDR_LOOPBACK);
	send_text_to(stranger, "stranger", name_of(fd));
	send_text_to(friend, "friend", name_of(fd));
	EXPECT_STREQ(hear(fd, 0), "friend");
	EXPECT_EQ(connect_to(fd, (struct address){.size = sizeof(struct sockaddr)}), 0);
	EXPECT(same_address(name_of(fd), ip_at("0.0.0.0", 0)));
	EXPECT_ERRNO(send(fd, "x", 1, 0), EDESTADDRREQ);
}

TEST(udp_refusal_reaches_only_a_connected_sender)
{
	struct address deaf = deaf_port();
	int loose = udp_on("127.0.0.1"), fd = connected_socket(SOCK_DGRAM, deaf);
	send_text_to(loose, "x", deaf);
	say(fd, "x");
	EXPECT_EQ(events_after(fd, 0), POLLOUT | POLLERR);
	EXPECT_STREQ(hear(fd, 0), "ECONNREFUSED");
	EXPECT_STREQ(hear(fd, MSG_DONTWAIT), "EAGAIN");
	EXPECT_EQ(events_now(loose), POLLOUT);
}

TEST(udp_error_queue_explains_a_refusal)
{
	struct address deaf = deaf_port();
	int fd = udp_on("127.0.0.1");
	struct receipt receipt;
	set_int(fd, IPPROTO_IP, IP_RECVERR, 1);
	send_text_to(fd, "x", deaf);
	EXPECT_EQ(events_after(fd, 0), POLLOUT | POLLERR);
	EXPECT(receive_into(&receipt, fd, sizeof receipt.control, MSG_ERRQUEUE) >= 0);
	const struct sock_extended_err *error =
		control_data(&receipt, IPPROTO_IP, IP_RECVERR, sizeof *error + deaf.size);
	EXPECT(error->ee_errno == ECONNREFUSED && error->ee_code == ICMP_PORT_UNREACH);
	EXPECT(same_address(receipt.source, deaf));
	EXPECT_EQ(events_now(fd), POLLOUT);
	EXPECT_STREQ(hear(fd, MSG_ERRQUEUE), "EAGAIN");
}

TEST(udp_full_receiver_drops_datagrams)
{
	int server = udp_on("127.0.0.1"), client = connected_socket(SOCK_DGRAM, name_of(server)), kept = 0;
	set_int(server, SOL_SOCKET, SO_RCVBUF, 4096);
	for (int i = 0; i < 200; i++)
		say(client, "x");
	events_after(server, POLLIN);
	while (*hear(server, MSG_DONTWAIT) == 'x')
		kept++;
	EXPECT(kept > 0 && kept < 100);
}

TEST(udp_more_gathers_one_datagram)
{
	int server = udp_on("127.0.0.1"), client = connected_socket(SOCK_DGRAM, name_of(server));
	EXPECT_EQ(send(client, "ab", 2, MSG_MORE), 2);
	EXPECT_STREQ(hear(server, MSG_DONTWAIT), "EAGAIN");
	say(client, "cd");
	EXPECT_STREQ(hear(server, 0), "abcd");
}

TEST(udp_control_messages_describe_an_ipv4_arrival)
{
	int server = udp_on("127.0.0.9"), client = connected_socket(SOCK_DGRAM, name_of(server));
	struct receipt receipt;
	set_int(server, IPPROTO_IP, IP_PKTINFO, 1);
	set_int(server, IPPROTO_IP, IP_RECVTTL, 1);
	EXPECT_EQ(set_int(server, IPPROTO_IP, IP_RETOPTS, 1), 0);
	set_int(server, SOL_SOCKET, SO_TIMESTAMP, 1);
	EXPECT_ERRNO(send_with_control(client, "x", IPPROTO_IP, IP_TTL, &(int){0}, sizeof(int)), EINVAL);
	EXPECT_EQ(send_with_control(client, "x", IPPROTO_IP, IP_TTL, &(int){17}, sizeof(int)), 1);
	receive_into(&receipt, server, 20, MSG_PEEK);
	EXPECT_EQ(receipt.header.msg_flags, MSG_CTRUNC);
	receive_into(&receipt, server, sizeof receipt.control, 0);
	const struct in_pktinfo *info = control_data(&receipt, IPPROTO_IP, IP_PKTINFO, sizeof *info);
	const struct timeval *arrival = control_data(&receipt, SOL_SOCKET, SCM_TIMESTAMP, sizeof *arrival);
	EXPECT(info->ipi_ifindex == 1 && info->ipi_addr.s_addr == name_of(server).v4.sin_addr.s_addr);
	EXPECT_EQ(*(const int *)control_data(&receipt, IPPROTO_IP, IP_TTL, sizeof(int)), 17);
	EXPECT(labs(arrival->tv_sec - time(NULL)) < 60);
}

TEST(udp_control_messages_describe_an_ipv6_arrival)
{
	int server = udp_on("::1"), client = connected_socket(SOCK_DGRAM, name_of(server));
	struct receipt receipt;
	set_int(server, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 1);
	set_int(server, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
	set_int(client, IPPROTO_IPV6, IPV6_UNICAST_HOPS, 5);
	send_with_control(client, "x", IPPROTO_IPV6, IPV6_TCLASS, &(int){32}, sizeof(int));
	receive_into(&receipt, server, sizeof receipt.control, 0);
	EXPECT_EQ(*(const int *)control_data(&receipt, IPPROTO_IPV6, IPV6_HOPLIMIT, sizeof(int)), 5);
	EXPECT_EQ(*(const int *)control_data(&receipt, IPPROTO_IPV6, IPV6_TCLASS, sizeof(int)), 32);
}

TEST(udp_loopback_broadcast_needs_leave_and_reaches_every_sharer)
{
	struct address everyone = ip_at("127.255.255.255", 0);
	int sharers[2], client = udp_on("127.0.0.1");
	for (int i = 0; i < 2; i++) {
		sharers[i] = socket(AF_INET, SOCK_DGRAM, 0);
		set_int(sharers[i], SOL_SOCKET, SO_REUSEADDR, 1);
		ASSERT_EQ(bind_to(sharers[i], everyone), 0);
		everyone = name_of(sharers[i]);
	}
	EXPECT_ERRNO(send_text_to(client, "all", everyone), EACCES);
	set_int(client, SOL_SOCKET, SO_BROADCAST, 1);
	EXPECT_EQ(send_text_to(client, "all", everyone), 3);
	EXPECT_STREQ(hear(sharers[0], 0), "all");
	EXPECT_STREQ(hear(sharers[1], 0), "all");
}

TEST(udp_loopback_multicast_reaches_a_member)
{
	int member = udp_on("239.255.77.1"), client = udp_on("127.0.0.1");
	struct ip_mreqn request = {.imr_multiaddr = name_of(member).v4.sin_addr, .imr_ifindex = 1};
	ASSERT_EQ(setsockopt(client, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof request), 0);
	EXPECT_ERRNO(setsockopt(member, IPPROTO_IP, IP_DROP_MEMBERSHIP, &request, sizeof request), EADDRNOTAVAIL);
	EXPECT_EQ(setsockopt(member, IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof request), 0);
	EXPECT_ERRNO(setsockopt(member, IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof request), EADDRINUSE);
	EXPECT_EQ(send_text_to(client, "group", name_of(member)), 5);
	EXPECT_STREQ(hear(member, 0), "group");
}

static void expect_echo(const char *host, int protocol, uint8_t request_type, uint8_t reply_type)
{
	struct address own = ip_at(host, 0);
	int fd = socket(own.any.sa_family, SOCK_DGRAM, protocol);
	if (fd < 0)
		test_skip("ping sockets are not open to this user");
	struct icmphdr echo = {.type = reply_type, .un.echo.sequence = 77};
	EXPECT_ERRNO(sendto(fd, &echo, sizeof echo, 0, &own.any, own.size), EINVAL);
	echo.type = request_type;
	EXPECT_EQ(sendto(fd, &echo, sizeof echo, 0, &own.any, own.size), sizeof echo);
	EXPECT_EQ(recv(fd, &echo, sizeof echo, 0), sizeof echo);
	EXPECT(echo.type == reply_type && echo.un.echo.sequence == 77);
	EXPECT_EQ(ntohs(echo.un.echo.id), port_in(name_of(fd)));
	if (protocol == IPPROTO_ICMP)
		EXPECT_EQ((echo.checksum + echo.un.echo.id + echo.un.echo.sequence) % 0xffff, 0);
}

TEST(ping_socket_hears_its_own_echo)
{
	expect_echo("127.0.0.1", IPPROTO_ICMP, ICMP_ECHO, ICMP_ECHOREPLY);
	expect_echo("::1", IPPROTO_ICMPV6, ICMP6_ECHO_REQUEST, ICMP6_ECHO_REPLY);
}
