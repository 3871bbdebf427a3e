#include <netinet/tcp.h>

#include "tests/guest/sockets.h"

#define ENDED (POLLIN | POLLOUT | POLLRDHUP | POLLHUP)

static int tcp_socket(int flags)
{
	return socket(AF_INET, SOCK_STREAM | flags, 0);
}

static int with_option(int fd, int level, int name)
{
	ASSERT_EQ(set_int(fd, level, name, 1), 0);
	return fd;
}

static int state_of(int fd)
{
	struct tcp_info info = {0};
	EXPECT_EQ(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}), 0);
	return info.tcpi_state;
}

TEST(tcp_ends_agree_on_their_addresses)
{
	const char *hosts[] = {"127.0.0.1", "127.5.6.7", "::1"};
	for (int i = 0; i < 3; i++) {
		int listener = listening_socket(SOCK_STREAM, ip_at(hosts[i], 0), 1);
		int client = connected_socket(SOCK_STREAM, name_of(listener));
		struct address peer = {.size = sizeof peer.v6};
		int served = accept4(listener, &peer.any, &peer.size, SOCK_NONBLOCK);
		EXPECT(same_address(peer, ip_at(i == 2 ? "::1" : "127.0.0.1", port_in(name_of(client)))));
		EXPECT(same_address(name_of(served), peer_of(client)));
		EXPECT_STREQ(hear(served, 0), "EAGAIN");
		EXPECT_EQ(get_int(listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
		EXPECT_EQ(state_of(listener), TCP_LISTEN);
		EXPECT_EQ(state_of(client), TCP_ESTABLISHED);
	}
}

TEST(tcp_mapped_addresses_join_the_two_versions)
{
	int listener = listening_socket(SOCK_STREAM, ip_at("::ffff:127.0.0.1", 0), 2),
	    port = port_in(name_of(listener));
	int client = connected_socket(SOCK_STREAM, ip_at("127.0.0.1", port));
	EXPECT(same_address(peer_of(accept(listener, NULL, NULL)),
			    ip_at("::ffff:127.0.0.1", port_in(name_of(client)))));
	EXPECT(connected_socket(SOCK_STREAM, name_of(listener)) >= 0);
	int only = with_option(socket(AF_INET6, SOCK_STREAM, 0), IPPROTO_IPV6, IPV6_V6ONLY);
	EXPECT_ERRNO(connect_to(only, name_of(listener)), ENETUNREACH);
	EXPECT_ERRNO(bind_to(only, ip_at("::ffff:127.0.0.1", 0)), EINVAL);
}

TEST(tcp_wildcard_of_ipv6_covers_ipv4_unless_v6only)
{
	int both = bound_socket(SOCK_STREAM, ip_at("::", 0)), port = port_in(name_of(both));
	EXPECT_ERRNO(bind_to(tcp_socket(0), ip_at("127.0.0.1", port)), EADDRINUSE);
	EXPECT_ERRNO(set_int(both, IPPROTO_IPV6, IPV6_V6ONLY, 1), EINVAL);
	close(both);
	EXPECT_EQ(bind_to(with_option(socket(AF_INET6, SOCK_STREAM, 0), IPPROTO_IPV6, IPV6_V6ONLY), ip_at("::", port)),
		  0);
	EXPECT_EQ(bind_to(tcp_socket(0), ip_at("0.0.0.0", port)), 0);
}

TEST(tcp_bind_checks_the_address)
{
	int fd = tcp_socket(0);
	struct address wrong = ip_at("127.0.0.1", 0);
	wrong.any.sa_family = AF_UNIX;
	EXPECT_ERRNO(bind_to(fd, wrong), EAFNOSUPPORT);
	EXPECT_ERRNO(bind_to(fd, ip_at("203.0.113.9", 0)), EADDRNOTAVAIL);
	EXPECT_EQ(bind_to(fd, ip_at("127.0.0.1", 0)), 0);
	EXPECT_ERRNO(bind_to(fd, ip_at("127.0.0.1", 0)), EINVAL);
	EXPECT_ERRNO(bind_to(tcp_socket(0), name_of(fd)), EADDRINUSE);
	EXPECT_EQ(bind_to(tcp_socket(0), ip_at("127.0.0.2", port_in(name_of(fd)))), 0);
}

TEST(tcp_reuseaddr_shares_a_port_with_all_but_a_listener)
{
	int first = with_option(tcp_socket(0), SOL_SOCKET, SO_REUSEADDR);
	int second = with_option(tcp_socket(0), SOL_SOCKET, SO_REUSEADDR);
	int third = with_option(tcp_socket(0), SOL_SOCKET, SO_REUSEADDR);
	ASSERT_EQ(bind_to(first, ip_at("127.0.0.1", 0)), 0);
	struct address address = name_of(first);
	EXPECT_EQ(bind_to(second, address), 0);
	EXPECT_EQ(listen(first, 1), 0);
	EXPECT_ERRNO(listen(second, 1), EADDRINUSE);
	EXPECT_ERRNO(bind_to(third, address), EADDRINUSE);
	connected_socket(SOCK_STREAM, address);
	EXPECT(accept(first, NULL, NULL) >= 0);
	close(first);
	close(second);
	EXPECT_ERRNO(bind_to(tcp_socket(0), address), EADDRINUSE);
	EXPECT_EQ(bind_to(third, address), 0);
	EXPECT_EQ(listen(third, 1), 0);
}

TEST(tcp_reuseport_spreads_connections_over_listeners)
{
	struct address address = ip_at("127.0.0.1", 0);
	int listeners[2];
	for (int i = 0; i < 2; i++) {
		listeners[i] = with_option(tcp_socket(0), SOL_SOCKET, SO_REUSEPORT);
		ASSERT(bind_to(listeners[i], address) == 0 && listen(listeners[i], 64) == 0);
		address = name_of(listeners[i]);
	}
	for (int i = 0; i < 48; i++)
		connected_socket(SOCK_STREAM, address);
	EXPECT_EQ(events_after(listeners[0], POLLIN), POLLIN);
	EXPECT_EQ(events_after(listeners[1], POLLIN), POLLIN);
}

TEST(tcp_unconnected_socket_refuses_transfers)
{
	int fd = tcp_socket(0);
	EXPECT_EQ(events_now(fd), POLLOUT | POLLHUP);
	EXPECT_STREQ(hear(fd, 0), "ENOTCONN");
	EXPECT_ERRNO(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	EXPECT_ERRNO(accept(fd, NULL, NULL), EINVAL);
	EXPECT_ERRNO(getpeername(fd, &(struct sockaddr){0}, &(socklen_t){0}), ENOTCONN);
	EXPECT_ERRNO(shutdown(fd, SHUT_RDWR), ENOTCONN);
}

TEST(tcp_nonblocking_connect_reports_success_once)
{
	int listener = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 1), fd = tcp_socket(SOCK_NONBLOCK);
	EXPECT_ERRNO(connect_to(fd, name_of(listener)), EINPROGRESS);
	EXPECT_EQ(events_after(fd, POLLOUT), POLLOUT);
	EXPECT_EQ(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
	EXPECT_EQ(connect_to(fd, name_of(listener)), 0);
	EXPECT_ERRNO(connect_to(fd, name_of(listener)), EISCONN);
	EXPECT_ERRNO(listen(fd, 1), EINVAL);
}

TEST(tcp_refused_connect_reports_once_and_may_be_tried_again)
{
	int deaf = bound_socket(SOCK_STREAM, ip_at("127.0.0.1", 0));
	int blocking = tcp_socket(0), eager = tcp_socket(SOCK_NONBLOCK);
	EXPECT_ERRNO(connect_to(blocking, name_of(deaf)), ECONNREFUSED);
	EXPECT_ERRNO(connect_to(eager, name_of(deaf)), EINPROGRESS);
	EXPECT_EQ(events_after(eager, POLLOUT), ENDED | POLLERR);
	EXPECT_EQ(get_int(eager, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
	EXPECT_EQ(events_now(eager), ENDED);
	EXPECT_ERRNO(connect_to(eager, name_of(deaf)), ECONNABORTED);
	ASSERT_EQ(listen(deaf, 1), 0);
	EXPECT_EQ(connect_to(blocking, name_of(deaf)), 0);
}

TEST(tcp_connect_waits_while_the_backlog_is_full)
{
	int listener = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 0), late = tcp_socket(SOCK_NONBLOCK);
	connected_socket(SOCK_STREAM, name_of(listener));
	events_after(listener, POLLIN);
	EXPECT_ERRNO(connect_to(late, name_of(listener)), EINPROGRESS);
	EXPECT_ERRNO(connect_to(late, name_of(listener)), EALREADY);
	EXPECT_EQ(events_now(late), 0);
	EXPECT_EQ(state_of(late), TCP_SYN_SENT);
	EXPECT(accept(listener, NULL, NULL) >= 0);
	EXPECT_EQ(events_after(late, POLLOUT), POLLOUT);
}

TEST(tcp_listener_that_stops_resets_its_backlog_and_wakes_accept)
{
	int listener = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 1);
	int client = connected_socket(SOCK_STREAM, name_of(listener));
	events_after(listener, POLLIN);
	close(listener);
	EXPECT_STREQ(hear(client, 0), "ECONNRESET");

	listener = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 1);
	pid_t waiter = fork();
	if (!waiter)
		_exit(accept(listener, NULL, NULL) < 0 ? errno : 0);
	usleep(10000);
	EXPECT_EQ(shutdown(listener, SHUT_RDWR), 0);
	EXPECT_EQ(test_wait(waiter), EINVAL);
}

TEST(tcp_half_close_leaves_the_other_direction_open)
{
	struct pair pair = tcp_pair();
	say(pair.near, "question");
	EXPECT_EQ(shutdown(pair.near, SHUT_WR), 0);
	EXPECT_ERRNO(send(pair.near, "x", 1, MSG_NOSIGNAL), EPIPE);
	EXPECT_EQ(events_after(pair.far, POLLRDHUP), POLLIN | POLLOUT | POLLRDHUP);
	EXPECT_EQ(state_of(pair.far), TCP_CLOSE_WAIT);
	EXPECT_STREQ(hear(pair.far, 0), "question");
	EXPECT_STREQ(hear(pair.far, 0), "");
	say(pair.far, "answer");
	close(pair.far);
	EXPECT_EQ(events_after(pair.near, POLLRDHUP), ENDED);
	EXPECT_STREQ(hear(pair.near, 0), "answer");
	EXPECT_STREQ(hear(pair.near, 0), "");
	EXPECT_ERRNO(shutdown(pair.near, SHUT_RDWR), ENOTCONN);
}

TEST(tcp_write_to_a_closed_peer_succeeds_once)
{
	struct pair pair = tcp_pair();
	close(pair.far);
	EXPECT_EQ(events_after(pair.near, POLLRDHUP), POLLIN | POLLOUT | POLLRDHUP);
	say(pair.near, "lost");
	EXPECT_EQ(events_after(pair.near, 0), ENDED | POLLERR);
	EXPECT_STREQ(hear(pair.near, 0), "");
	EXPECT_ERRNO(send(pair.near, "x", 1, MSG_NOSIGNAL), EPIPE);
}

TEST(tcp_close_resets_with_unread_data_or_a_zero_linger)
{
	for (int lingers = 0; lingers < 2; lingers++) {
		struct pair pair = tcp_pair();
		if (lingers) {
			setsockopt(pair.far, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
		} else {
			say(pair.near, "unread");
			events_after(pair.far, POLLIN);
		}
		say(pair.far, "last");
		close(pair.far);
		EXPECT_EQ(events_after(pair.near, 0), ENDED | POLLERR);
		EXPECT_STREQ(hear(pair.near, 0), "last");
		EXPECT_STREQ(hear(pair.near, 0), "ECONNRESET");
		EXPECT_STREQ(hear(pair.near, 0), "");
	}
}

TEST(tcp_blocked_writer_wakes_when_the_peer_closes)
{
	struct pair pair = tcp_pair();
	fill_socket(pair.near);
	pid_t writer = fork();
	if (!writer) {
		static char block[65536];
		close(pair.far);
		while (send(pair.near, block, sizeof block, MSG_NOSIGNAL) > 0)
			continue;
		_exit(errno);
	}
	usleep(10000);
	close(pair.far);
	EXPECT_EQ(test_wait(writer), ECONNRESET);
}

TEST(tcp_close_delivers_all_that_was_sent)
{
	for (int lingers = 0; lingers < 2; lingers++) {
		struct pair pair = tcp_pair();
		size_t sent = fill_socket(pair.near);
		setsockopt(pair.near, SOL_SOCKET, SO_LINGER, &(struct linger){lingers, 20}, sizeof(struct linger));
		struct pair ready = unix_pair(SOCK_STREAM);
		pid_t reader = fork();
		if (!reader) {
			close(pair.near);
			say(ready.far, "the last reference is yours");
			drain_socket(pair.far, sent);
			_exit(*hear(pair.far, 0));
		}
		hear(ready.near, 0);
		EXPECT_EQ(close(pair.near), 0);
		EXPECT_EQ(test_wait(reader), 0);
	}
}

TEST(tcp_receive_flags_peek_discard_and_wait)
{
	struct pair pair = tcp_pair();
	char text[8] = {0};
	say(pair.near, "abc");
	pid_t writer = fork();
	if (!writer)
		_exit(usleep(10000) || write(pair.near, "def", 3) != 3);
	EXPECT_EQ(recv(pair.far, text, 6, MSG_PEEK | MSG_WAITALL), 6);
	EXPECT_STREQ(text, "abcdef");
	EXPECT_EQ(ask(pair.far, FIONREAD), 6);
	EXPECT_EQ(recv(pair.far, NULL, 2, MSG_TRUNC), 2);
	EXPECT_EQ(test_wait(writer), 0);
	set_int(pair.far, SOL_SOCKET, SO_RCVLOWAT, 5);
	EXPECT_EQ(events_now(pair.far), POLLOUT);
	close(pair.near);
	EXPECT_STREQ(hear(pair.far, MSG_WAITALL), "cdef");
}

TEST(tcp_urgent_byte_travels_apart_and_marks_the_stream)
{
	struct pair pair = tcp_pair();
	sigset_t urgent;
	sigemptyset(&urgent);
	sigaddset(&urgent, SIGURG);
	sigprocmask(SIG_BLOCK, &urgent, NULL);
	fcntl(pair.far, F_SETOWN, getpid());
	EXPECT_STREQ(hear(pair.far, MSG_OOB), "EINVAL");
	EXPECT_EQ(send(pair.near, "ab!", 3, MSG_OOB), 3);
	say(pair.near, "cd");
	EXPECT_EQ(events_after(pair.far, POLLPRI), POLLIN | POLLOUT | POLLPRI);
	EXPECT_EQ(sigtimedwait(&urgent, NULL, &(struct timespec){TIMEOUT_MS / 1000}), SIGURG);
	EXPECT_EQ(ask(pair.far, SIOCATMARK), 0);
	EXPECT_STREQ(hear(pair.far, MSG_WAITALL), "ab");
	EXPECT_EQ(ask(pair.far, SIOCATMARK), 1);
	EXPECT_STREQ(hear(pair.far, MSG_OOB), "!");
	EXPECT_STREQ(hear(pair.far, MSG_OOB), "EINVAL");
	EXPECT_STREQ(hear(pair.far, 0), "cd");

	set_int(pair.far, SOL_SOCKET, SO_OOBINLINE, 1);
	EXPECT_EQ(send(pair.near, "e?", 2, MSG_OOB), 2);
	EXPECT_STREQ(hear(pair.far, 0), "e");
	EXPECT_STREQ(hear(pair.far, 0), "?");
}

TEST(tcp_corked_bytes_arrive_together_and_are_never_stranded)
{
	struct pair pair = tcp_pair();
	set_int(pair.near, IPPROTO_TCP, TCP_CORK, 1);
	say(pair.near, "head");
	say(pair.near, "body");
	set_int(pair.near, IPPROTO_TCP, TCP_CORK, 0);
	EXPECT_STREQ(hear(pair.far, 0), "headbody");
	EXPECT_EQ(send(pair.near, "more", 4, MSG_MORE), 4);
	EXPECT_STREQ(hear(pair.far, 0), "more");
	EXPECT_EQ(send(pair.near, "end", 3, MSG_MORE), 3);
	close(pair.near);
	EXPECT_STREQ(hear(pair.far, 0), "end");
}

TEST(tcp_options_are_checked_and_inherited_by_accepted_sockets)
{
	int listener = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 1);
	EXPECT_ERRNO(set_int(listener, IPPROTO_TCP, TCP_KEEPIDLE, 0), EINVAL);
	EXPECT_ERRNO(set_int(listener, IPPROTO_TCP, TCP_KEEPCNT, 128), EINVAL);
	EXPECT_ERRNO(set_int(listener, IPPROTO_TCP, TCP_MAXSEG, 1), EINVAL);
	EXPECT_EQ(set_int(listener, IPPROTO_TCP, TCP_KEEPIDLE, 33), 0);
	with_option(with_option(listener, IPPROTO_TCP, TCP_NODELAY), SOL_SOCKET, SO_KEEPALIVE);
	connected_socket(SOCK_STREAM, name_of(listener));
	int served = accept(listener, NULL, NULL);
	EXPECT_EQ(get_int(served, IPPROTO_TCP, TCP_KEEPIDLE), 33);
	EXPECT_EQ(get_int(served, IPPROTO_TCP, TCP_NODELAY), 1);
	EXPECT_EQ(get_int(served, SOL_SOCKET, SO_KEEPALIVE), 1);
}

TEST(tcp_connect_to_no_family_aborts_and_frees_the_socket_for_reuse)
{
	struct pair pair = tcp_pair();
	EXPECT_EQ(connect_to(pair.near, (struct address){.size = sizeof(struct sockaddr)}), 0);
	EXPECT_STREQ(hear(pair.far, 0), "ECONNRESET");
	int listener = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 1);
	EXPECT_EQ(connect_to(pair.near, name_of(listener)), 0);
	say(pair.near, "again");
	EXPECT_STREQ(hear(accept(listener, NULL, NULL), 0), "again");
}
