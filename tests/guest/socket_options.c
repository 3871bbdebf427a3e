/* Options and control messages that must have their effect, rather than only be stored. */
#include <netinet/tcp.h>
#include <sys/time.h>

#include "tests/guest/sockets.h"

static int set_and_get(int fd, int name, int value)
{
	EXPECT_EQ(set_int(fd, SOL_TCP, name, value), 0);
	return get_int(fd, SOL_TCP, name);
}

TEST(tcp_options_are_clamped_and_rounded)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	EXPECT_EQ(set_and_get(fd, TCP_LINGER2, 1000), 120);
	EXPECT_EQ(set_and_get(fd, TCP_LINGER2, -5), -1);
	EXPECT_EQ(set_and_get(fd, TCP_WINDOW_CLAMP, 1), 1152);
	EXPECT_EQ(set_and_get(fd, TCP_WINDOW_CLAMP, 0), 0);
	EXPECT_EQ(set_and_get(fd, TCP_DEFER_ACCEPT, 5), 7);
	EXPECT_EQ(set_and_get(fd, TCP_DEFER_ACCEPT, 200), 247);
	EXPECT_EQ(set_and_get(fd, TCP_DEFER_ACCEPT, -1), 0);
	struct pair pair = tcp_pair();
	EXPECT_ERRNO(set_int(pair.near, SOL_TCP, TCP_WINDOW_CLAMP, 0), EINVAL);
	EXPECT_ERRNO(set_int(pair.near, SOL_TCP, TCP_FASTOPEN, 5), EINVAL);
}

TEST(tcp_deferred_accept_waits_for_bytes_an_end_or_its_time)
{
	int listener = listening_socket(SOCK_STREAM | SOCK_NONBLOCK, ip_at("127.0.0.1", 0), 8), clients[4];
	set_int(listener, SOL_TCP, TCP_DEFER_ACCEPT, 60);
	for (int i = 0; i < 4; i++)
		clients[i] = connected_socket(SOCK_STREAM, name_of(listener));
	setsockopt(clients[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
	close(clients[0]);
	EXPECT_EQ(poll(&(struct pollfd){listener, POLLIN}, 1, 20), 0);
	say(clients[2], "first");
	events_after(listener, POLLIN);
	EXPECT_STREQ(hear(accept(listener, NULL, NULL), MSG_DONTWAIT), "first");
	close(clients[1]);
	events_after(listener, POLLIN);
	EXPECT_STREQ(hear(accept(listener, NULL, NULL), 0), "");
	EXPECT_ERRNO(accept(listener, NULL, NULL), EAGAIN);
	close(listener);
	send(clients[3], "late", 4, MSG_NOSIGNAL);
	EXPECT(events_after(clients[3], 0) & POLLHUP);

	listener = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 8);
	set_int(listener, SOL_TCP, TCP_DEFER_ACCEPT, 1);
	connected_socket(SOCK_STREAM, name_of(listener));
	EXPECT_EQ(events_after(listener, POLLIN), POLLIN);
}

TEST(tcp_receive_tells_what_is_unread_and_when_it_came)
{
	struct pair pair = tcp_pair();
	struct receipt receipt;
	char bytes[100] = {0};
	struct timeval before, after;
	ASSERT_EQ(set_int(pair.far, SOL_TCP, TCP_INQ, 1), 0);
	ASSERT_EQ(set_int(pair.far, SOL_SOCKET, SO_TIMESTAMP, 1), 0);
	usleep(100000); /* Linux starts its clock for packets in the background. */
	gettimeofday(&before, NULL);
	EXPECT_EQ(write(pair.near, bytes, sizeof bytes), sizeof bytes);
	events_after(pair.far, POLLIN);
	gettimeofday(&after, NULL);
	EXPECT_EQ(receive_into(&receipt, pair.far, sizeof receipt.control, 0), 63);
	EXPECT_EQ(*(const int *)control_data(&receipt, SOL_TCP, TCP_INQ, sizeof(int)), 37);
	const struct timeval *arrival = control_data(&receipt, SOL_SOCKET, SCM_TIMESTAMP, sizeof *arrival);
	EXPECT(arrival->tv_sec >= before.tv_sec - 1 && arrival->tv_sec <= after.tv_sec + 1);
	close(pair.near);
	events_after(pair.far, POLLRDHUP);
	EXPECT_EQ(receive_into(&receipt, pair.far, sizeof receipt.control, 0), 37);
	EXPECT_EQ(*(const int *)control_data(&receipt, SOL_TCP, TCP_INQ, sizeof(int)), 1);
}

TEST(tcp_send_refuses_an_unknown_control_message)
{
	EXPECT_ERRNO(send_with_control(tcp_pair().near, "x", SOL_SOCKET, 9999, &(int){0}, sizeof(int)), EINVAL);
}

TEST(udp_error_queue_returns_the_refused_datagram)
{
	int closed = bound_socket(SOCK_DGRAM, ip_at("127.0.0.1", 0)),
	    fd = connected_socket(SOCK_DGRAM, name_of(closed));
	close(closed);
	set_int(fd, SOL_IP, IP_RECVERR, 1);
	say(fd, "anyone?");
	events_after(fd, 0);
	EXPECT_STREQ(hear(fd, MSG_ERRQUEUE), "anyone?");
	char large[2000] = {0};
	EXPECT_EQ(write(fd, large, sizeof large), sizeof large);
	events_after(fd, 0);
	EXPECT_EQ(recv(fd, large, sizeof large, MSG_ERRQUEUE), 520);
}

TEST(unix_bytes_sent_before_credentials_were_wanted_are_nobodys)
{
	struct pair pair = unix_pair(SOCK_STREAM);
	struct receipt receipt;
	say(pair.near, "early");
	set_int(pair.far, SOL_SOCKET, SO_PASSCRED, 1);
	say(pair.near, "late");
	EXPECT_EQ(receive_into(&receipt, pair.far, sizeof receipt.control, 0), 5);
	const struct ucred *sender = control_data(&receipt, SOL_SOCKET, SCM_CREDENTIALS, sizeof *sender);
	EXPECT(sender->pid == 0 && sender->uid == 65534 && sender->gid == 65534);
	EXPECT_EQ(receive_into(&receipt, pair.far, sizeof receipt.control, 0), 4);
	EXPECT(sender->pid == getpid() && sender->uid == getuid());
}

TEST(unix_credentials_must_name_a_process_that_exists)
{
	struct pair pair = unix_pair(SOCK_DGRAM);
	struct ucred claim = {fork(), getuid(), getgid()};
	if (!claim.pid)
		_exit(0);
	if (send_with_control(pair.near, "x", SOL_SOCKET, SCM_CREDENTIALS, &claim, sizeof claim) < 0)
		test_skip("needs CAP_SYS_ADMIN");
	test_wait(claim.pid);
	EXPECT_ERRNO(send_with_control(pair.near, "x", SOL_SOCKET, SCM_CREDENTIALS, &claim, sizeof claim), ESRCH);
}
