#include <stddef.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/guest/sockets.h"

#define NAME_OFFSET offsetof(struct sockaddr_un, sun_path)

static struct address at_path(const char *path)
{
	struct address address = {.local = {AF_UNIX}, .size = NAME_OFFSET + strlen(path) + 1};
	memcpy(address.local.sun_path, path, strlen(path));
	return address;
}

static struct address own_abstract_name(void)
{
	struct address address = {.local = {AF_UNIX}};
	address.size = NAME_OFFSET + 1 + snprintf(address.local.sun_path + 1, 64, "guest-test-%d", getpid());
	return address;
}

static ssize_t pass(int fd, const char *text, int passed)
{
	return send_with_control(fd, text, SOL_SOCKET, SCM_RIGHTS, &passed, sizeof passed);
}

static int passed_in(struct receipt *receipt)
{
	return *(const int *)control_data(receipt, SOL_SOCKET, SCM_RIGHTS, sizeof(int));
}

static int take_passed(int fd)
{
	struct receipt receipt;
	ASSERT(receive_into(&receipt, fd, sizeof receipt.control, 0) > 0);
	return passed_in(&receipt);
}

TEST(unix_stream_joins_writes_and_half_closes)
{
	struct pair pair = unix_pair(SOCK_STREAM);
	say(pair.near, "ab");
	say(pair.near, "cd");
	EXPECT_EQ(ask(pair.far, FIONREAD), 4);
	EXPECT_STREQ(hear(pair.far, MSG_PEEK), "abcd");
	EXPECT_EQ(shutdown(pair.near, SHUT_WR), 0);
	EXPECT_EQ(events_now(pair.far), POLLIN | POLLOUT | POLLRDHUP);
	EXPECT_STREQ(hear(pair.far, 0), "abcd");
	EXPECT_STREQ(hear(pair.far, 0), "");
	EXPECT_ERRNO(send(pair.near, "x", 1, MSG_NOSIGNAL), EPIPE);
	say(pair.far, "back");
	EXPECT_STREQ(hear(pair.near, 0), "back");
	close(pair.near);
	EXPECT_EQ(events_now(pair.far), POLLIN | POLLOUT | POLLRDHUP | POLLHUP);
}

TEST(unix_close_with_unread_data_resets_the_peer)
{
	struct pair pair = unix_pair(SOCK_STREAM);
	say(pair.near, "unread");
	say(pair.far, "last");
	close(pair.far);
	EXPECT(events_now(pair.near) & POLLERR);
	EXPECT_STREQ(hear(pair.near, 0), "last");
	EXPECT_STREQ(hear(pair.near, 0), "ECONNRESET");
	EXPECT_STREQ(hear(pair.near, 0), "");
	pid_t writer = fork();
	if (!writer)
		_exit((int)write(pair.near, "x", 1));
	EXPECT_EQ(test_wait(writer), 128 + SIGPIPE);
}

TEST(unix_unconnected_stream_refuses_transfers)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	EXPECT_EQ(events_now(fd), POLLOUT | POLLHUP);
	EXPECT_STREQ(hear(fd, 0), "EINVAL");
	EXPECT_ERRNO(send(fd, "x", 1, 0), ENOTCONN);
	EXPECT_ERRNO(listen(fd, 1), EINVAL);
	EXPECT_ERRNO(accept(fd, NULL, NULL), EINVAL);
	EXPECT_EQ(name_of(fd).size, NAME_OFFSET);
}

TEST(unix_path_names_a_socket_file)
{
	umask(027);
	int listener = bound_socket(SOCK_STREAM, at_path("door")), client = socket(AF_UNIX, SOCK_STREAM, 0);
	struct stat status;
	ASSERT_EQ(stat("door", &status), 0);
	EXPECT_EQ(status.st_mode, S_IFSOCK | 0750);
	EXPECT_ERRNO(open("door", O_RDWR), ENXIO);
	EXPECT_ERRNO(bind_to(client, at_path("door")), EADDRINUSE);
	EXPECT_ERRNO(bind_to(listener, at_path("second")), EINVAL);
	EXPECT_ERRNO(access("second", F_OK), ENOENT);
	EXPECT_ERRNO(connect_to(client, at_path("door")), ECONNREFUSED);
	EXPECT_ERRNO(connect_to(client, at_path("absent")), ENOENT);
	EXPECT_ERRNO(connect_to(client, at_path(".")), ECONNREFUSED);
	EXPECT_ERRNO(connect_to(socket(AF_UNIX, SOCK_DGRAM, 0), at_path("door")), EPROTOTYPE);

	ASSERT_EQ(listen(listener, 1), 0);
	ASSERT_EQ(rename("door", "moved"), 0);
	EXPECT_EQ(connect_to(client, at_path("moved")), 0);
	EXPECT_ERRNO(connect_to(client, at_path("moved")), EISCONN);
	EXPECT(same_address(peer_of(client), at_path("door")));
	EXPECT(same_address(name_of(accept(listener, NULL, NULL)), at_path("door")));
	close(listener);
	EXPECT_ERRNO(connect_to(socket(AF_UNIX, SOCK_STREAM, 0), at_path("moved")), ECONNREFUSED);
}

TEST(unix_path_may_fill_the_address_with_no_nul)
{
	struct address address = {.local = {AF_UNIX}, .size = sizeof address.local};
	memset(address.local.sun_path, 'p', sizeof address.local.sun_path);
	int listener = listening_socket(SOCK_STREAM, address, 1);
	EXPECT_EQ(name_of(listener).size, sizeof address.local + 1);
	EXPECT(connected_socket(SOCK_STREAM, address) >= 0);
}

TEST(unix_abstract_names_are_per_type_and_end_with_their_socket)
{
	int first = bound_socket(SOCK_STREAM, own_abstract_name()), second = socket(AF_UNIX, SOCK_STREAM, 0);
	EXPECT(same_address(name_of(first), own_abstract_name()));
	EXPECT_ERRNO(bind_to(second, own_abstract_name()), EADDRINUSE);
	EXPECT_EQ(bind_to(socket(AF_UNIX, SOCK_DGRAM, 0), own_abstract_name()), 0);
	close(first);
	EXPECT_EQ(bind_to(second, own_abstract_name()), 0);
}

TEST(unix_autobind_picks_five_hex_digits)
{
	int fd = listening_socket(SOCK_STREAM, (struct address){.local = {AF_UNIX}, .size = NAME_OFFSET}, 1);
	struct address name = name_of(fd);
	EXPECT_EQ(name.size, NAME_OFFSET + 6);
	EXPECT_EQ(strspn(name.local.sun_path + 1, "0123456789abcdef"), 5);
	EXPECT(connected_socket(SOCK_STREAM, name) >= 0);
}

TEST(unix_backlog_is_bounded_and_dies_with_its_listener)
{
	int listener = listening_socket(SOCK_STREAM, at_path("door"), 1);
	connected_socket(SOCK_STREAM, at_path("door"));
	int second = connected_socket(SOCK_STREAM, at_path("door"));
	EXPECT_ERRNO(connect_to(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), at_path("door")), EAGAIN);
	EXPECT_EQ(events_now(listener), POLLIN);
	pid_t waiter = fork();
	if (!waiter)
		_exit(connect_to(socket(AF_UNIX, SOCK_STREAM, 0), at_path("door")));
	EXPECT(accept(listener, NULL, NULL) >= 0);
	EXPECT_EQ(test_wait(waiter), 0);
	close(listener);
	EXPECT_STREQ(hear(second, 0), "ECONNRESET");
}

TEST(unix_messages_keep_their_bounds)
{
	const int types[] = {SOCK_DGRAM, SOCK_SEQPACKET};
	for (int i = 0; i < 2; i++) {
		struct pair pair = unix_pair(types[i]);
		static char large[1 << 20];
		say(pair.near, "first");
		say(pair.near, "");
		say(pair.near, "third");
		EXPECT_EQ(ask(pair.far, FIONREAD), types[i] == SOCK_DGRAM ? 5 : 10);
		EXPECT_EQ(recv(pair.far, large, 2, MSG_TRUNC), 5);
		EXPECT_STREQ(hear(pair.far, 0), "");
		EXPECT_STREQ(hear(pair.far, 0), "third");
		set_int(pair.near, SOL_SOCKET, SO_SNDBUF, 65536);
		EXPECT_ERRNO(send(pair.near, large, sizeof large, 0), EMSGSIZE);
		close(pair.far);
		EXPECT_ERRNO(send(pair.near, "x", 1, MSG_NOSIGNAL), types[i] == SOCK_DGRAM ? ECONNREFUSED : EPIPE);
		EXPECT_ERRNO(send(pair.near, "x", 1, MSG_NOSIGNAL), types[i] == SOCK_DGRAM ? ENOTCONN : EPIPE);
		EXPECT_STREQ(hear(pair.near, MSG_DONTWAIT), types[i] == SOCK_DGRAM ? "EAGAIN" : "");
	}
}

TEST(unix_datagrams_name_their_sender_and_obey_connect)
{
	int server = bound_socket(SOCK_DGRAM, at_path("server")), client = bound_socket(SOCK_DGRAM, at_path("client"));
	int stranger = socket(AF_UNIX, SOCK_DGRAM, 0);
	struct receipt receipt;
	send_text_to(client, "named", at_path("server"));
	send_text_to(stranger, "unnamed", at_path("server"));
	EXPECT_EQ(receive_into(&receipt, server, 0, 0), 5);
	EXPECT(same_address(receipt.source, at_path("client")));
	EXPECT_EQ(receive_into(&receipt, server, 0, 0), 7);
	EXPECT_EQ(receipt.source.size, 0);
	EXPECT_EQ(connect_to(server, at_path("client")), 0);
	EXPECT_ERRNO(send_text_to(stranger, "x", at_path("server")), EPERM);
	EXPECT_EQ(connect_to(server, (struct address){.size = sizeof(sa_family_t)}), 0);
	EXPECT_EQ(send_text_to(stranger, "x", at_path("server")), 1);
}

TEST(unix_full_datagram_receiver_holds_its_senders_back)
{
	int server = bound_socket(SOCK_DGRAM, at_path("server")),
	    client = connected_socket(SOCK_DGRAM, at_path("server"));
	set_int(client, SOL_SOCKET, SO_SNDBUF, 4 << 20);
	int count = 0;
	while (send(client, "x", 1, MSG_DONTWAIT) == 1)
		ASSERT(++count < 100000);
	EXPECT_EQ(errno, EAGAIN);
	EXPECT_EQ(events_now(client), 0);
	pid_t waiter = fork();
	if (!waiter)
		_exit(poll(&(struct pollfd){client, POLLOUT}, 1, TIMEOUT_MS) != 1);
	drain_socket(server, count);
	EXPECT_EQ(test_wait(waiter), 0);
}

TEST(unix_peek_offset_moves_through_the_stream)
{
	struct pair pair = unix_pair(SOCK_STREAM);
	char two[2];
	say(pair.near, "abc");
	say(pair.near, "def");
	ASSERT_EQ(set_int(pair.far, SOL_SOCKET, SO_PEEK_OFF, 2), 0);
	EXPECT_EQ(recv(pair.far, two, 2, MSG_PEEK), 2);
	EXPECT_EQ(recv(pair.far, two, 1, 0), 1);
	EXPECT_EQ(get_int(pair.far, SOL_SOCKET, SO_PEEK_OFF), 3);
	EXPECT_STREQ(hear(pair.far, MSG_PEEK), "ef");
}

TEST(unix_passed_descriptor_ends_a_read_and_shares_its_file)
{
	struct pair pair = unix_pair(SOCK_STREAM), passed = unix_pair(SOCK_STREAM);
	struct receipt receipt;
	say(pair.near, "a");
	EXPECT_EQ(pass(pair.near, "b", passed.near), 1);
	say(pair.near, "c");
	close(passed.near);
	receive_into(&receipt, pair.far, sizeof receipt.control, MSG_PEEK);
	EXPECT_EQ(close(passed_in(&receipt)), 0);
	receive_into(&receipt, pair.far, sizeof receipt.control, MSG_CMSG_CLOEXEC);
	EXPECT_STREQ(receipt.text, "ab");
	EXPECT_EQ(fcntl(passed_in(&receipt), F_GETFD), FD_CLOEXEC);
	say(passed_in(&receipt), "through");
	EXPECT_STREQ(hear(passed.far, 0), "through");
}

TEST(unix_passed_descriptors_that_do_not_fit_are_closed)
{
	struct pair pair = unix_pair(SOCK_DGRAM), kept = unix_pair(SOCK_STREAM), lost = unix_pair(SOCK_STREAM);
	struct receipt receipt;
	send_with_control(pair.near, "x", SOL_SOCKET, SCM_RIGHTS, (int[]){kept.near, lost.near}, 2 * sizeof(int));
	close(kept.near);
	close(lost.near);
	receive_into(&receipt, pair.far, CMSG_LEN(sizeof(int)), 0);
	EXPECT_EQ(receipt.header.msg_flags, MSG_CTRUNC);
	EXPECT_STREQ(hear(lost.far, 0), "");
	EXPECT_STREQ(hear(kept.far, MSG_DONTWAIT), "EAGAIN");
	pass(pair.near, "y", passed_in(&receipt));
	close(passed_in(&receipt));
	EXPECT_STREQ(hear(pair.far, 0), "y");
	EXPECT_STREQ(hear(kept.far, 0), "");
}

TEST(unix_bad_control_messages_send_nothing)
{
	struct pair pair = unix_pair(SOCK_STREAM);
	int many[254] = {0};
	EXPECT_ERRNO(pass(pair.near, "x", 999), EBADF);
	EXPECT_ERRNO(send_with_control(pair.near, "x", SOL_SOCKET, SCM_RIGHTS, many, sizeof many), EINVAL);
	EXPECT_ERRNO(send_with_control(pair.near, "x", SOL_SOCKET, 99, many, 4), EINVAL);
	const size_t lengths[] = {0, 15, 17, SIZE_MAX};
	for (int i = 0; i < 4; i++) {
		struct cmsghdr item = {lengths[i], SOL_SOCKET, SCM_RIGHTS};
		struct iovec vector = {"x", 1};
		EXPECT_ERRNO(sendmsg(pair.near, &(struct msghdr){NULL, 0, &vector, 1, &item, sizeof item}, 0), EINVAL);
	}
	EXPECT_STREQ(hear(pair.far, MSG_DONTWAIT), "EAGAIN");
}

/* Closing a unix socket is what starts Linux's collector. */
static bool hangs_up_after_collection(int fd, int rounds)
{
	for (int i = 0; i < rounds; i++) {
		close(socket(AF_UNIX, SOCK_DGRAM, 0));
		if (poll(&(struct pollfd){fd, 0}, 1, 10) == 1)
			return true;
	}
	return false;
}

TEST(unix_cycle_in_flight_is_collected_once_nothing_reaches_it)
{
	struct pair ring = unix_pair(SOCK_STREAM), holder = unix_pair(SOCK_STREAM);
	int witness[2];
	ASSERT_EQ(pipe(witness), 0);
	pass(ring.near, "w", witness[1]);
	pass(ring.near, "r", ring.far);
	pass(holder.near, "h", ring.far);
	close(witness[1]);
	close(ring.near);
	close(ring.far);
	EXPECT(!hangs_up_after_collection(witness[0], 5));
	int again = take_passed(holder.far);
	EXPECT_EQ(ask(again, FIONREAD), 2);
	close(again);
	EXPECT(hangs_up_after_collection(witness[0], TIMEOUT_MS / 10));
}

TEST(unix_cycle_through_an_unaccepted_connection_is_collected)
{
	int listener = listening_socket(SOCK_STREAM, at_path("door"), 1);
	int client = connected_socket(SOCK_STREAM, at_path("door"));
	pass(client, "x", listener);
	close(listener);
	EXPECT(hangs_up_after_collection(client, TIMEOUT_MS / 10));
}

TEST(unix_long_chain_in_flight_is_freed)
{
	struct pair witness = unix_pair(SOCK_STREAM);
	int head = witness.far;
	for (int i = 0; i < 5000; i++) {
		struct pair link = unix_pair(SOCK_STREAM);
		if (pass(link.near, "x", head) != 1) {
			ASSERT_EQ(errno, ETOOMANYREFS);
			break;
		}
		close(link.near);
		close(head);
		head = link.far;
	}
	close(head);
	EXPECT(hangs_up_after_collection(witness.near, TIMEOUT_MS / 10));
}

TEST(unix_credentials_name_the_peer_and_each_writer)
{
	int listener = listening_socket(SOCK_STREAM, at_path("door"), 1);
	int client = connected_socket(SOCK_STREAM, at_path("door")), served = accept(listener, NULL, NULL);
	struct ucred peer;
	ASSERT_EQ(getsockopt(served, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}), 0);
	EXPECT(peer.pid == getpid() && peer.uid == geteuid() && peer.gid == getegid());

	set_int(served, SOL_SOCKET, SO_PASSCRED, 1);
	pid_t child = fork();
	if (!child)
		_exit(write(client, "child", 5) != 5);
	EXPECT_EQ(test_wait(child), 0);
	say(client, "parent");
	const pid_t writers[] = {child, getpid()};
	for (int i = 0; i < 2; i++) {
		struct receipt receipt;
		EXPECT_EQ(receive_into(&receipt, served, sizeof receipt.control, 0), 5 + i);
		const struct ucred *writer = control_data(&receipt, SOL_SOCKET, SCM_CREDENTIALS, sizeof *writer);
		EXPECT_EQ(writer->pid, writers[i]);
	}
}

TEST(unix_unprivileged_user_cannot_pose_as_root_or_pass_a_closed_door)
{
	int listener = listening_socket(SOCK_STREAM, at_path("door"), 1);
	ASSERT(listener >= 0 && chmod("door", 0555) == 0 && chmod(".", 0755) == 0);
	if (!geteuid())
		ASSERT_EQ(setuid(65534), 0);
	struct pair pair = unix_pair(SOCK_DGRAM);
	struct ucred claim = {getpid(), 0, getgid()};
	EXPECT_ERRNO(send_with_control(pair.near, "x", SOL_SOCKET, SCM_CREDENTIALS, &claim, sizeof claim), EPERM);
	claim.uid = getuid();
	EXPECT_EQ(send_with_control(pair.near, "x", SOL_SOCKET, SCM_CREDENTIALS, &claim, sizeof claim), 1);
	EXPECT_ERRNO(connect_to(socket(AF_UNIX, SOCK_STREAM, 0), at_path("door")), EACCES);
}
