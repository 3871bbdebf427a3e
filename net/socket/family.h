/*
 * family: what the kinds of socket share, and what each provides. Private to net/.
 *
 * Ownership: a kind embeds struct socket in its own state and frees that in close.
 * Sleeping:  socket_wait, message_goes_on, and the operations that net/socket/socket.h says may sleep.
 */
#pragma once
#include "kernel/caller.h"
#include "net/socket/socket.h"
#include "runtime/charge.h"

#define SOCKET_DEFAULT_BUFFER 212992
/* What a queued message counts for beyond its bytes, so that tiny ones fill a buffer too. */
#define MESSAGE_OVERHEAD 768

#define SOCKET_ALL_EVENTS (POLL_READABLE | POLL_WRITABLE | POLLERR | POLLHUP | POLLRDHUP)
#define SOCKET_WRITABLE (POLL_WRITABLE | POLLWRBAND)

/* The settings below /proc/sys/net that can change. A socket takes its defaults from these when it is made. */
struct net_sysctls {
	uint32_t max_backlog, max_receive_buffer, max_send_buffer;
	uint32_t ephemeral_ports[2], first_unprivileged_port, v6_only;
	uint32_t keep_idle_s, keep_interval_s, keep_count;
};

extern struct net_sysctls net_sysctls;

enum socket_shut {
	SHUT_READS = 1,
	SHUT_WRITES = 2,
	SHUT_BOTH = SHUT_READS | SHUT_WRITES,
};

/* Any member after close may be NULL: the call is then unsupported. */
struct socket_ops {
	int (*bind)(struct socket *socket, const struct socket_address *address);
	int (*connect)(struct socket *socket, const struct socket_address *address, bool nonblocking);
	int (*name)(struct socket *socket, bool of_peer, struct socket_address *address);
	ssize_t (*send)(struct socket *socket, struct socket_message *message);
	ssize_t (*receive)(struct socket *socket, struct socket_message *message);
	uint32_t (*poll)(struct socket *socket);
	void (*close)(struct socket *socket);

	int (*listen)(struct socket *socket, unsigned backlog);
	/* Returns -EAGAIN rather than sleep. */
	int (*accept)(struct socket *socket, struct socket **accepted, struct socket_address *peer);
	int (*shutdown)(struct socket *socket, enum socket_shut how);
	/* Answers SIOCINQ, SIOCOUTQ, SIOCOUTQNSD and SIOCATMARK, or returns -ENOTTY. */
	long (*measure)(struct socket *socket, unsigned request);
	/* For the levels other than SOL_SOCKET. */
	int (*set_option)(struct socket *socket, int level, int name, struct option_value value);
	int (*get_option)(struct socket *socket, int level, int name, struct option_value *value);
	/* Called after any option is set. */
	void (*options_changed)(struct socket *socket);
};

/* SOL_SOCKET. An accepted TCP socket starts with its listener's. */
struct socket_options {
	int debug, reuse_address, reuse_port, dont_route, broadcast, keep_alive, urgent_inline, no_check;
	int priority, mark, incoming_cpu, pass_credentials, timestamp_us, timestamp_ns;
	int send_buffer, receive_buffer, receive_low_water, peek_offset, bound_interface;
	bool send_buffer_is_set, receive_buffer_is_set;
	struct linger linger;
	ktime_t send_timeout, receive_timeout; /* NO_DEADLINE: none */
};

struct socket {
	const struct socket_ops *ops;
	int family, type, protocol;
	int error;    /* positive; the next call takes it */
	uint8_t shut; /* enum socket_shut */
	bool listening;
	bool may_linger; /* the guest is closing its last descriptor */
	struct waitq readiness;
	uint32_t wakes;	   /* counts the wakes of readiness */
	struct file *file; /* borrowed; NULL until it has one */
	uint32_t uid;	   /* its creator's */
	struct cred *peer_cred;
	pid_t peer_pid;
	uint64_t cookie;
	ktime_t last_arrival; /* on the wall clock, for SIOCGSTAMP; 0 before the first */
	struct socket_options options;
	struct list in_all;
};

/* Every open socket, by in_all. An entry of the family AF_UNSPEC only keeps the place of a listing that yields. */
extern struct list all_sockets;
/* Cookies rise along that list. */
extern uint64_t socket_last_cookie;

/* socket is zeroed. */
void socket_init(struct socket *socket, const struct socket_ops *ops, int family, int type, int protocol);
/* 0 for a socket that has no file. */
uint64_t socket_inode_number(const struct socket *socket);
/* Sends SIGURG to the owner of the socket's file. */
void socket_signal_urgent(struct socket *socket);

static inline void socket_wake(struct socket *socket, uint32_t events)
{
	socket->wakes++;
	waitq_wake(&socket->readiness, events);
}

/* Returns the pending error, negated, and clears it. */
static inline int socket_take_error(struct socket *socket)
{
	int error = socket->error;
	socket->error = 0;
	return -error;
}

/* The POLL* bits that follow from the pending error and from shutdown. */
static inline uint32_t socket_state_events(const struct socket *socket)
{
	return (socket->error ? POLLERR : 0) | (socket->shut == SHUT_BOTH ? POLLHUP : 0) |
	       (socket->shut & SHUT_READS ? POLL_READABLE | POLLRDHUP : 0);
}

/* One call's waiting. Make it before the call first looks at the socket. The clock is read only when it sleeps. */
struct timeout {
	const struct socket *socket;
	uint32_t wakes_seen;
	ktime_t duration, deadline;
};

static inline struct timeout timeout_to_send(const struct socket *socket, bool nonblocking)
{
	return (struct timeout){socket, socket->wakes, nonblocking ? 0 : socket->options.send_timeout};
}

static inline struct timeout timeout_to_receive(const struct socket *socket, bool nonblocking)
{
	return (struct timeout){socket, socket->wakes, nonblocking ? 0 : socket->options.receive_timeout};
}

/*
 * Sleeps for one of events, an error or a hang-up. If the socket has changed since the call last began to look at it,
 * as when the attempt itself found a reset, this returns at once so that it looks again.
 * Returns 0, -EAGAIN, -EINTR or -ERESTARTSYS.
 */
MUST_CHECK int socket_wait(struct waitq *queue, uint32_t events, struct timeout *timeout);

/*
 * For a transfer that has just moved `moved` of its `total` bytes: lets others run at the end of each step. Threads
 * that share a socket therefore never mix smaller writes. Returns false if the caller was killed meanwhile.
 */
static inline bool message_goes_on(const struct socket_message *message, size_t total, size_t moved)
{
	return (total - moved) / ITER_STEP_BYTES == total / ITER_STEP_BYTES || iter_next_step(&message->data);
}

/* Copies exactly size bytes. Returns 0 or -EFAULT. */
MUST_CHECK int message_get(struct socket_message *message, void *to, size_t size);
/* Gives a receiver as much of a datagram as fits. Returns what the call should, or -EFAULT. */
MUST_CHECK ssize_t message_put_datagram(struct socket_message *message, const void *bytes, size_t size);
/* Adds the time of arrival, if the socket asks for it. 0 stands for now. */
void message_put_timestamp(struct socket_message *message, const struct socket *socket, ktime_t arrival);

/* Each returns as socket_create does. */
MUST_CHECK int unix_create(int type, int protocol, struct socket **socket);
MUST_CHECK int inet_create(int family, int type, int protocol, struct socket **socket);
MUST_CHECK int netlink_create(int type, int protocol, struct socket **socket);
void unix_join_pair(struct socket *first, struct socket *second);

/* Serves the SIOCGIF* requests. Returns -ENOTTY for others. */
long interface_ioctl(const struct socket *socket, unsigned request, gaddr_t argument);
