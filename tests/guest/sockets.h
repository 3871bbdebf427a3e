/* Helpers for the socket tests. All traffic stays on loopback, between sockets that the test made. */
#pragma once
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/support/harness.h"

#define TIMEOUT_MS 10000

struct address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
		struct sockaddr_un local;
	};
	socklen_t size;
};

struct pair {
	int near, far;
};

static inline struct address ip_at(const char *text, int port)
{
	struct address v4 = {.v4 = {AF_INET, htons(port)}, .size = sizeof v4.v4};
	struct address v6 = {.v6 = {AF_INET6, htons(port)}, .size = sizeof v6.v6};
	if (inet_pton(AF_INET, text, &v4.v4.sin_addr) == 1)
		return v4;
	ASSERT_EQ(inet_pton(AF_INET6, text, &v6.v6.sin6_addr), 1);
	return v6;
}

static inline int port_in(struct address address)
{
	return ntohs(address.v4.sin_port);
}

static inline bool same_address(struct address a, struct address b)
{
	return a.size == b.size && !memcmp(&a.any, &b.any, a.size);
}

static inline struct address name_of(int fd)
{
	struct address address = {.size = sizeof address.local};
	ASSERT_EQ(getsockname(fd, &address.any, &address.size), 0);
	return address;
}

static inline struct address peer_of(int fd)
{
	struct address address = {.size = sizeof address.local};
	ASSERT_EQ(getpeername(fd, &address.any, &address.size), 0);
	return address;
}

static inline int bind_to(int fd, struct address address)
{
	return bind(fd, &address.any, address.size);
}

static inline int connect_to(int fd, struct address address)
{
	return connect(fd, &address.any, address.size);
}

static inline ssize_t send_text_to(int fd, const char *text, struct address address)
{
	return sendto(fd, text, strlen(text), MSG_DONTWAIT, &address.any, address.size);
}

static inline int bound_socket(int type, struct address address)
{
	int fd = socket(address.any.sa_family, type, 0);
	if (address.any.sa_family == AF_INET6 && fd < 0)
		test_skip("no IPv6");
	int result = bind_to(fd, address);
	if (address.any.sa_family == AF_INET6 && result && errno == EADDRNOTAVAIL)
		test_skip("no IPv6 on loopback");
	ASSERT_EQ(result, 0);
	return fd;
}

static inline int listening_socket(int type, struct address address, int backlog)
{
	int fd = bound_socket(type, address);
	ASSERT_EQ(listen(fd, backlog), 0);
	return fd;
}

static inline int connected_socket(int type, struct address address)
{
	int fd = socket(address.any.sa_family, type, 0);
	ASSERT_EQ(connect_to(fd, address), 0);
	return fd;
}

static inline struct pair tcp_pair(void)
{
	int listener = listening_socket(SOCK_STREAM, ip_at("127.0.0.1", 0), 1);
	struct pair pair = {.near = connected_socket(SOCK_STREAM, name_of(listener))};
	pair.far = accept(listener, NULL, NULL);
	ASSERT(pair.far >= 0);
	close(listener);
	return pair;
}

static inline struct pair unix_pair(int type)
{
	int ends[2];
	ASSERT_EQ(socketpair(AF_UNIX, type, 0, ends), 0);
	return (struct pair){ends[0], ends[1]};
}

static inline int set_int(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof value);
}

static inline int get_int(int fd, int level, int name)
{
	int value = -99;
	socklen_t size = sizeof value;
	EXPECT_EQ(getsockopt(fd, level, name, &value, &size), 0);
	return value;
}

static inline int ask(int fd, unsigned long request)
{
	int value = -99;
	EXPECT_EQ(ioctl(fd, request, &value), 0);
	return value;
}

static inline int events_now(int fd)
{
	struct pollfd entry = {fd, POLLIN | POLLOUT | POLLPRI | POLLRDHUP};
	EXPECT(poll(&entry, 1, 0) >= 0);
	return entry.revents;
}

/* Waits for one of events, an error or a hang-up, and gives all that hold then. */
static inline int events_after(int fd, short events)
{
	EXPECT_EQ(poll(&(struct pollfd){fd, events}, 1, TIMEOUT_MS), 1);
	return events_now(fd);
}

static inline void say(int fd, const char *text)
{
	EXPECT_EQ(send(fd, text, strlen(text), 0), strlen(text));
}

/* One receive, as a string: empty at the end of the stream, or the errno's name. Valid until the next call. */
static inline const char *hear(int fd, int flags)
{
	static char text[256];
	ssize_t size = recv(fd, text, sizeof text - 1, flags);
	if (size < 0)
		return strerrorname_np(errno);
	text[size] = '\0';
	return text;
}

/* Sends until the socket would block, and gives the count. */
static inline size_t fill_socket(int fd)
{
	static const char block[4096];
	size_t total = 0;
	for (ssize_t sent; (sent = send(fd, block, sizeof block, MSG_DONTWAIT)) > 0; total += sent)
		ASSERT(total < 64 << 20);
	EXPECT_EQ(errno, EAGAIN);
	return total;
}

static inline void drain_socket(int fd, size_t size)
{
	static char block[65536];
	for (ssize_t got; size; size -= got)
		ASSERT((got = recv(fd, block, size < sizeof block ? size : sizeof block, 0)) > 0);
}

/* One message with room for all that can come with it. */
struct receipt {
	struct msghdr header;
	struct iovec vector;
	struct address source;
	char text[64];
	_Alignas(struct cmsghdr) char control[2048];
};

static inline ssize_t receive_into(struct receipt *receipt, int fd, size_t control_size, int flags)
{
	*receipt = (struct receipt){
		.header = {&receipt->source, sizeof receipt->source.local, &receipt->vector, 1, receipt->control,
			   control_size},
		.vector = {receipt->text, sizeof receipt->text - 1},
	};
	ssize_t size = recvmsg(fd, &receipt->header, flags);
	receipt->source.size = receipt->header.msg_namelen;
	return size;
}

/* The data of a control message that must be there, with this size. */
static inline const void *control_data(struct receipt *receipt, int level, int type, size_t size)
{
	struct cmsghdr *item = CMSG_FIRSTHDR(&receipt->header);
	while (item && (item->cmsg_level != level || item->cmsg_type != type))
		item = CMSG_NXTHDR(&receipt->header, item);
	ASSERT(item);
	ASSERT_EQ(item->cmsg_len, CMSG_LEN(size));
	return CMSG_DATA(item);
}

static inline ssize_t send_with_control(int fd, const char *text, int level, int type, const void *data, size_t size)
{
	_Alignas(struct cmsghdr) char control[2048] = {0};
	struct cmsghdr *item = (struct cmsghdr *)control;
	*item = (struct cmsghdr){CMSG_LEN(size), level, type};
	memcpy(CMSG_DATA(item), data, size);
	struct iovec vector = {(char *)text, strlen(text)};
	return sendmsg(fd, &(struct msghdr){NULL, 0, &vector, 1, control, CMSG_SPACE(size)}, 0);
}
