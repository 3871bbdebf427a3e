/*
 * transport: what carries an INET socket's traffic once a route has picked an interface.
 *
 * The socket layer owns ports, options, blocking, pending errors and readiness, so that all transports behave
 * alike. A transport owns the bytes in flight, bounds them and charges them.
 *
 * Sleeping: nothing here sleeps, in either direction, so transports may call up from the event loop.
 * A call up never calls down again, but for `configure` and `status`, and may be made from inside a call down.
 */
#pragma once
#include "kernel/iter.h"
#include "net/interface/interface.h"
#include "runtime/wait.h"

struct connection;
struct socket;
struct tcp_info;

/* The socket options that reach a transport. */
struct connection_options {
	uint32_t send_buffer, receive_buffer;
	uint32_t keep_idle_s, keep_interval_s, keep_count;
	uint32_t user_timeout_ms, max_segment; /* 0: not set */
	uint32_t syn_count;
	uint8_t hop_limit, traffic_class;
	bool receive_buffer_is_set; /* if not, a transport may let the buffer grow */
	bool no_delay, cork, keep_alive, urgent_inline;
};

/* What a connection holds now. */
struct connection_status {
	size_t readable;       /* bytes that receive would give */
	size_t unacknowledged; /* bytes that the peer does not have yet */
	size_t in_flight;      /* those of them that were sent */
	bool writable;	       /* there is room worth waking a writer for */
	bool is_full;	       /* no more can arrive until some is read */
	bool urgent;	       /* an urgent byte is waiting */
	bool at_mark;	       /* the next byte is where the urgent byte was sent */
};

struct connection_ops {
	/* flags: MSG_MORE, MSG_OOB. Returns the count, which may be short, -EAGAIN, -ENOMEM or -EFAULT. */
	ssize_t (*send)(struct connection *connection, struct iter *from, int flags);
	/*
	 * flags: MSG_PEEK, MSG_TRUNC (discard rather than copy, but advance `to`). Returns the count, -EFAULT, or
	 * -EAGAIN when nothing is buffered, even after the peer has finished or failed.
	 */
	ssize_t (*receive)(struct connection *connection, struct iter *to, int flags);
	/* *status is zeroed. poll calls this, so keep it cheap: unless exact, any count above 0 may be given as 1. */
	void (*status)(struct connection *connection, bool exact, struct connection_status *status);
	/* Ends our stream after what was sent. */
	void (*finish)(struct connection *connection);
	/*
	 * The socket is gone; connection->socket is NULL. With reset, drop everything and reset the peer. Otherwise
	 * deliver what was sent, then finish. The transport frees the connection when it is done with it.
	 */
	void (*close)(struct connection *connection, bool reset);

	/* The rest may be NULL. */
	/* Takes the urgent byte. Returns 0, or -EINVAL when there is none. */
	int (*receive_urgent)(struct connection *connection, uint8_t *byte, bool peek);
	/* Called after each change, and when a listener takes the connection. */
	void (*configure)(struct connection *connection, const struct connection_options *options);
	/* Improves on *info (<linux/tcp.h>), which holds the state and what the socket layer counts. */
	void (*describe)(struct connection *connection, struct tcp_info *info);
};

/* One end of a TCP connection. A transport embeds it in its own state. */
struct connection {
	const struct connection_ops *ops;
	struct endpoint local, remote;
	struct socket *socket; /* set by the socket layer */
};

/* Calls up. All do nothing once the socket is gone. */
void connection_established(struct connection *connection);
/* POLLIN, POLLOUT or POLLPRI may hold now. Call it for every arrival, and when room follows a short send. */
void connection_ready(struct connection *connection, uint32_t events);
/* The peer has finished: nothing will come beyond what receive can give now. */
void connection_peer_finished(struct connection *connection);
/* Whether anybody will read what arrives. If not, Linux answers with a reset. */
bool connection_is_read(const struct connection *connection);
/* Ends both directions. error is positive: ECONNREFUSED, ECONNRESET, ETIMEDOUT, EHOSTUNREACH and so on. */
void connection_failed(struct connection *connection, int error);

/*
 * Whether a connection to local would be taken: 0, -ECONNREFUSED, or -EAGAIN while the backlog is full.
 * Fills *options from the listener, unless it is NULL.
 */
MUST_CHECK int inet_probe_listener(const struct endpoint *local, const struct endpoint *remote, int interface_index,
				   struct connection_options *options);
/* Queues an established connection for accept. Fails as inet_probe_listener does, or with -ENOMEM. */
MUST_CHECK int inet_offer_connection(struct connection *connection, int interface_index);
/* Woken whenever a backlog that was full gains room or its listener closes. */
extern struct waitq inet_backlog_room;

/* A UDP payload, or a whole ICMP echo message whose identifier serves as the port of our side. */
struct datagram_header {
	int protocol; /* IPPROTO_UDP, IPPROTO_ICMP or IPPROTO_ICMPV6 */
	struct endpoint source, destination;
	int interface_index;
	uint8_t hop_limit, traffic_class;
	bool dont_fragment;
};

/* Copies a datagram to the sockets bound for it. Returns 0, -ECONNREFUSED if none is, or -ENOBUFS if dropped. */
int inet_deliver_datagram(const struct datagram_header *header, const void *bytes, size_t size);
/*
 * Tells the sender of a datagram why it failed. error is positive, such as ECONNREFUSED. As on Linux, a socket
 * that is not connected hears only if it asked to; EACCES, which is a refusal by policy, reaches it regardless.
 * bytes is the datagram, or as much as was quoted of it.
 */
void inet_deliver_error(const struct datagram_header *sent, int error, const void *bytes, size_t size);

struct transport {
	/*
	 * Starts a connection and stores it in *connection, with ops, local and remote set. The socket is attached
	 * on return: the result is 0 if it is established already, or -EINPROGRESS if connection_established or
	 * connection_failed will follow. Any other negative errno leaves no connection.
	 */
	int (*connect)(const struct next_hop *hop, const struct endpoint *local, const struct endpoint *remote,
		       const struct connection_options *options, struct connection **connection);
	/* bytes is sentry memory. The ICMP checksum is the transport's to fill. Returns 0 or a negative errno. */
	int (*send_datagram)(const struct next_hop *hop, const struct datagram_header *header, const void *bytes,
			     size_t size);
	/* May be NULL. A datagram socket gave up its port, so what the transport keeps for that port can go. */
	void (*port_released)(struct interface *interface, int protocol, uint16_t port);
};

/* Hears of traffic that has nowhere to go. Either member may be NULL. */
struct inet_fallback {
	/* A loopback UDP datagram that no socket is bound for. Returns whether it took it. */
	bool (*unclaimed_datagram)(const struct datagram_header *header, const void *bytes, size_t size);
	/* A TCP connect, or the sending of a datagram, found no route. */
	void (*unreachable)(const struct endpoint *remote);
};

extern struct inet_fallback inet_fallback;
void inet_set_fallback(const struct inet_fallback *fallback);
