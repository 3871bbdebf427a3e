/* What all sockets do alike: argument checks, SOL_SOCKET options, timeouts and batches. */
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "tests/guest/sockets.h"

#define WILD ((void *)8)

TEST(socket_creation_checks_family_type_and_protocol)
{
	int ends[2];
	EXPECT_ERRNO(socket(AF_UNSPEC, SOCK_STREAM, 0), EAFNOSUPPORT);
	EXPECT_ERRNO(socket(-1, SOCK_STREAM, 0), EAFNOSUPPORT);
	EXPECT_ERRNO(socket(AF_INET, 75, 0), EINVAL);
	EXPECT_ERRNO(socket(AF_INET, 15, 0), EINVAL);
	EXPECT_ERRNO(socket(AF_INET, SOCK_RDM, 0), ESOCKTNOSUPPORT);
	EXPECT_ERRNO(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
	EXPECT_ERRNO(socket(AF_INET, SOCK_DGRAM, IPPROTO_TCP), EPROTONOSUPPORT);
	EXPECT_ERRNO(socket(AF_UNIX, SOCK_STREAM, 5), EPROTONOSUPPORT);
	EXPECT_ERRNO(socket(AF_NETLINK, SOCK_STREAM, 0), ESOCKTNOSUPPORT);
	EXPECT_ERRNO(socketpair(AF_INET, SOCK_STREAM, 0, ends), EOPNOTSUPP);
	EXPECT_ERRNO(syscall(SYS_socketpair, (long)AF_UNIX, (long)SOCK_STREAM, 0L, WILD), EFAULT);
}

TEST(socket_is_a_file_of_its_own_kind)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct stat status;
	ASSERT_EQ(fstat(fd, &status), 0);
	EXPECT_EQ(status.st_mode, S_IFSOCK | 0777);
	EXPECT_EQ(fcntl(fd, F_GETFL), O_RDWR | O_NONBLOCK);
	EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
	EXPECT_ERRNO(lseek(fd, 0, SEEK_SET), ESPIPE);
	EXPECT_EQ(get_int(fd, SOL_SOCKET, SO_DOMAIN), AF_INET);
	EXPECT_EQ(get_int(fd, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
	EXPECT_EQ(get_int(fd, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
}

TEST(socket_calls_refuse_bad_descriptors_and_pointers)
{
	int file = open(".", O_RDONLY), fd = socket(AF_INET, SOCK_STREAM, 0);
	struct address address = ip_at("127.0.0.1", 0);
	socklen_t negative = -1;
	EXPECT_ERRNO(listen(-1, 1), EBADF);
	EXPECT_ERRNO(listen(file, 1), ENOTSOCK);
	EXPECT_ERRNO(accept(open(".", O_PATH), NULL, NULL), EBADF);
	EXPECT_ERRNO(accept4(fd, NULL, NULL, 1), EINVAL);
	EXPECT_ERRNO(syscall(SYS_bind, (long)fd, WILD, 16L), EFAULT);
	EXPECT_ERRNO(syscall(SYS_bind, (long)fd, &address, 129L), EINVAL);
	EXPECT_ERRNO(bind(fd, &address.any, 3), EINVAL);
	EXPECT_ERRNO(getsockname(fd, &address.any, &negative), EINVAL);
	EXPECT_ERRNO(syscall(SYS_getsockname, (long)fd, &address, WILD), EFAULT);
	EXPECT_ERRNO(syscall(SYS_sendmsg, (long)fd, WILD, 0L), EFAULT);
	EXPECT_ERRNO(sendmsg(fd, &(struct msghdr){.msg_iovlen = 1025}, 0), EMSGSIZE);
	EXPECT_ERRNO(shutdown(fd, 3), EINVAL);
}

TEST(socket_keeps_its_data_when_the_buffer_is_wild)
{
	struct pair pairs[] = {tcp_pair(), unix_pair(SOCK_STREAM)};
	for (int i = 0; i < 2; i++) {
		EXPECT_ERRNO(syscall(SYS_sendto, (long)pairs[i].near, WILD, 4L, 0L, NULL, 0L), EFAULT);
		say(pairs[i].near, "kept");
		EXPECT_ERRNO(syscall(SYS_recvfrom, (long)pairs[i].far, WILD, 4L, 0L, NULL, NULL), EFAULT);
		EXPECT_STREQ(hear(pairs[i].far, 0), "kept");
	}
}

TEST(socket_name_is_cut_to_fit_and_tells_its_whole_size)
{
	int fd = bound_socket(SOCK_DGRAM, ip_at("127.0.0.1", 0));
	struct address address = {.size = 4};
	EXPECT_EQ(getsockname(fd, &address.any, &address.size), 0);
	EXPECT_EQ(address.size, sizeof address.v4);
	EXPECT(address.v4.sin_port != 0);
	EXPECT_EQ(address.v4.sin_addr.s_addr, 0);
}

TEST(socket_options_are_read_back_as_linux_keeps_them)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	const int flags[] = {SO_REUSEADDR, SO_REUSEPORT, SO_KEEPALIVE, SO_BROADCAST, SO_OOBINLINE, SO_TIMESTAMP};
	for (size_t i = 0; i < sizeof flags / sizeof flags[0]; i++) {
		EXPECT_EQ(get_int(fd, SOL_SOCKET, flags[i]), 0);
		EXPECT_EQ(set_int(fd, SOL_SOCKET, flags[i], 7), 0);
		EXPECT_EQ(get_int(fd, SOL_SOCKET, flags[i]), 1);
	}
	set_int(fd, SOL_SOCKET, SO_SNDBUF, 50000);
	EXPECT_EQ(get_int(fd, SOL_SOCKET, SO_SNDBUF), 100000);
	set_int(fd, SOL_SOCKET, SO_RCVBUF, 1);
	EXPECT_EQ(get_int(fd, SOL_SOCKET, SO_RCVBUF), 2304);
	struct linger linger = {5, 9};
	EXPECT_EQ(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger), 0);
	EXPECT_EQ(getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof linger}), 0);
	EXPECT(linger.l_onoff == 1 && linger.l_linger == 9);
}

TEST(socket_options_refuse_what_linux_refuses)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0), value = 1;
	socklen_t size = sizeof value;
	EXPECT_ERRNO(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &value, 1), EINVAL);
	EXPECT_ERRNO(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, NULL, size), EFAULT);
	EXPECT_ERRNO(set_int(fd, SOL_SOCKET, SO_TYPE, 1), ENOPROTOOPT);
	EXPECT_ERRNO(set_int(fd, SOL_SOCKET, -1, 1), ENOPROTOOPT);
	EXPECT_ERRNO(set_int(fd, -1, 1, 1), ENOPROTOOPT);
	EXPECT_ERRNO(getsockopt(fd, -1, 1, &value, &size), EOPNOTSUPP);
	EXPECT_ERRNO(getsockopt(fd, IPPROTO_IP, -1, &value, &size), ENOPROTOOPT);
	EXPECT_ERRNO(getsockopt(fd, SOL_SOCKET, SO_TYPE, &value, &(socklen_t){-1}), EINVAL);
	EXPECT_ERRNO(set_int(fd, IPPROTO_IP, IP_TTL, 256), EINVAL);
	EXPECT_ERRNO(set_int(unix_pair(SOCK_STREAM).near, IPPROTO_TCP, 1, 1), EOPNOTSUPP);
	EXPECT_ERRNO(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000000}, sizeof(struct timeval)),
		     EDOM);
	EXPECT_ERRNO(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "absent", 7), ENODEV);
}

static void set_timeout(int fd, int name, long microseconds)
{
	struct timeval time = {microseconds / 1000000, microseconds % 1000000};
	ASSERT_EQ(setsockopt(fd, SOL_SOCKET, name, &time, sizeof time), 0);
}

TEST(socket_timeouts_end_a_wait_with_eagain)
{
	struct pair pair = unix_pair(SOCK_STREAM);
	int listener = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 1);
	set_timeout(pair.near, SO_RCVTIMEO, 10000);
	set_timeout(pair.near, SO_SNDTIMEO, 10000);
	set_timeout(listener, SO_RCVTIMEO, 10000);
	EXPECT_STREQ(hear(pair.near, 0), "EAGAIN");
	fill_socket(pair.near);
	EXPECT_ERRNO(write(pair.near, "x", 1), EAGAIN);
	EXPECT_ERRNO(accept(listener, NULL, NULL), EAGAIN);
}

static int wake_through = -1;

static void on_alarm(int signal)
{
	if (wake_through >= 0)
		send(wake_through, "late", 4, MSG_DONTWAIT);
	wake_through = -1;
}

TEST(socket_wait_restarts_unless_it_has_a_timeout)
{
	struct pair pair = unix_pair(SOCK_STREAM);
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
	wake_through = pair.far;
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
	EXPECT_STREQ(hear(pair.near, 0), "late");
	set_timeout(pair.near, SO_RCVTIMEO, TIMEOUT_MS * 1000L);
	EXPECT_STREQ(hear(pair.near, 0), "EINTR");
}

TEST(socket_batches_move_several_messages)
{
	struct pair pair = unix_pair(SOCK_DGRAM);
	char texts[3][8] = {"one", "three"};
	struct iovec vectors[3] = {{texts[0], 3}, {texts[1], 5}, {WILD, 1}};
	struct mmsghdr batch[3] = {0};
	for (int i = 0; i < 3; i++)
		batch[i].msg_hdr = (struct msghdr){.msg_iov = &vectors[i], .msg_iovlen = 1};
	EXPECT_EQ(sendmmsg(pair.near, batch, 3, 0), 2);
	EXPECT_EQ(batch[1].msg_len, 5);
	EXPECT_ERRNO(sendmmsg(pair.near, batch + 2, 1, 0), EFAULT);

	memset(texts, 0, sizeof texts);
	for (int i = 0; i < 3; i++)
		vectors[i] = (struct iovec){texts[i], 4};
	EXPECT_ERRNO(recvmmsg(pair.far, batch, 3, 0, &(struct timespec){-1, 0}), EINVAL);
	EXPECT_EQ(recvmmsg(pair.far, batch, 3, MSG_WAITFORONE, NULL), 2);
	EXPECT_STREQ(texts[0], "one");
	EXPECT_STREQ(texts[1], "thre");
	EXPECT_EQ(batch[1].msg_hdr.msg_flags, MSG_TRUNC);
	EXPECT_ERRNO(recvmmsg(pair.far, batch, 3, MSG_DONTWAIT, NULL), EAGAIN);
}

static int next_edge(int set, int timeout_ms)
{
	struct epoll_event event = {0};
	EXPECT(epoll_wait(set, &event, 1, timeout_ms) >= 0);
	return (int)event.events;
}

TEST(socket_stream_gives_an_edge_for_each_arrival_for_room_and_for_the_end)
{
	struct pair pairs[] = {tcp_pair(), unix_pair(SOCK_STREAM)};
	for (int i = 0; i < 2; i++) {
		int set = epoll_create1(0), near = pairs[i].near, far = pairs[i].far;
		epoll_ctl(set, EPOLL_CTL_ADD, near, &(struct epoll_event){EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET});
		EXPECT_EQ(next_edge(set, 0), EPOLLOUT);
		for (int arrival = 0; arrival < 2; arrival++) {
			say(far, "x");
			EXPECT_EQ(next_edge(set, TIMEOUT_MS), EPOLLIN | EPOLLOUT);
			EXPECT_EQ(next_edge(set, 0), 0);
		}
		drain_socket(near, 2);
		drain_socket(far, fill_socket(near));
		EXPECT_EQ(next_edge(set, TIMEOUT_MS), EPOLLOUT);
		shutdown(far, SHUT_WR);
		events_after(near, POLLRDHUP);
		EXPECT_EQ(next_edge(set, TIMEOUT_MS), EPOLLIN | EPOLLOUT | EPOLLRDHUP);
	}
}

TEST(socket_stream_carries_a_large_write_intact)
{
	enum { WORDS = 2 << 20 };
	static uint32_t words[WORDS];
	struct pair pairs[] = {tcp_pair(), unix_pair(SOCK_STREAM)};
	for (int i = 0; i < 2; i++) {
		pid_t writer = fork();
		if (!writer) {
			for (uint32_t j = 0; j < WORDS; j++)
				words[j] = j + i;
			_exit(write(pairs[i].near, words, sizeof words) != sizeof words);
		}
		EXPECT_EQ(recv(pairs[i].far, words, sizeof words, MSG_WAITALL), sizeof words);
		for (uint32_t j = 0; j < WORDS; j++)
			ASSERT_EQ(words[j], j + i);
		EXPECT_EQ(test_wait(writer), 0);
	}
}

TEST(socket_raises_sigio_for_its_owner)
{
	sigset_t io;
	sigemptyset(&io);
	sigaddset(&io, SIGIO);
	sigprocmask(SIG_BLOCK, &io, NULL);
	struct pair pair = unix_pair(SOCK_STREAM);
	EXPECT_EQ(ioctl(pair.near, FIOASYNC, &(int){1}), 0);
	EXPECT_EQ(fcntl(pair.near, F_SETOWN, getpid()), 0);
	say(pair.near, "out");
	hear(pair.far, 0);
	EXPECT_ERRNO(sigtimedwait(&io, NULL, &(struct timespec){0}), EAGAIN);
	say(pair.far, "in");
	EXPECT_EQ(sigtimedwait(&io, NULL, &(struct timespec){TIMEOUT_MS / 1000}), SIGIO);
}
