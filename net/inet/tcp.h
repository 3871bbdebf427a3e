/*
 * tcp: TCP sockets, over whichever transport carries their connection. Private to net/.
 *
 * Ownership: a socket holds its connection until it is closed or disconnected. A listener owns the sockets
 *            that wait to be accepted.
 * Sleeping:  connecting, sending and receiving, as net/socket/socket.h says.
 */
#pragma once
#include "net/inet/inet.h"
#include "runtime/timer.h"

#define TCP_CONGESTION_CONTROL "reno"
#define TCP_FIRST_SEND_BUFFER 16384
#define TCP_RECEIVE_BUFFER 131072
/* What the send buffer grows to on connecting, unless it was set. With the peer's receive buffer, 2 MiB. */
#define TCP_GROWN_SEND_BUFFER 1966080

/* Linux's numbers, which TCP_INFO and /proc/net show. */
enum tcp_socket_state {
	STATE_ESTABLISHED = 1,
	STATE_SYN_SENT = 2,
	STATE_FIN_WAIT2 = 5,
	STATE_CLOSE = 7,
	STATE_CLOSE_WAIT = 8,
	STATE_LISTEN = 10,
};

struct tcp_socket_options {
	int no_delay, cork, quick_ack, max_segment, keep_idle, keep_interval, keep_count, syn_count, user_timeout;
	int orphan_timeout, defer_accept, window_clamp, unsent_low_water, fast_open_backlog, tells_unread;
};

struct tcp_socket {
	struct inet_socket inet;
	enum tcp_socket_state state;
	struct connection *connection; /* it may outlast the state: what it received stays readable */
	bool connect_is_unreported;    /* connect has yet to return this attempt's result */
	bool peer_finished, has_failed;
	ktime_t last_arrival; /* on the wall clock; kept only while timestamps are wanted */
	uint64_t bytes_sent, bytes_received;
	struct tcp_socket_options options;

	struct list unaccepted, in_listener;
	unsigned unaccepted_count, backlog;

	/* With TCP_DEFER_ACCEPT, a connection is in its listener's `deferred` until its first bytes come. */
	struct list deferred;
	unsigned deferred_count;
	struct tcp_socket *deferring_listener;
	struct timer deferral;
};

static inline struct tcp_socket *tcp_of(struct socket *socket)
{
	return container_of(socket, struct tcp_socket, inet.socket);
}

/* All zeros without a connection. */
struct connection_status tcp_socket_status(const struct tcp_socket *self, bool exact);

/* tcp_transfer.c */
ssize_t tcp_socket_send(struct socket *socket, struct socket_message *message);
ssize_t tcp_socket_receive(struct socket *socket, struct socket_message *message);
uint32_t tcp_socket_poll(struct socket *socket);
long tcp_socket_measure(struct socket *socket, unsigned request);

/* tcp_options.c */
void tcp_socket_options_init(struct tcp_socket *self);
int tcp_socket_set_option(struct socket *socket, int level, int name, struct option_value value);
int tcp_socket_get_option(struct socket *socket, int level, int name, struct option_value *value);
/* peer picks the version of IP whose options count. */
struct connection_options tcp_socket_connection_options(const struct tcp_socket *self, const struct ip_address *peer);
/* Passes the options on to the connection, if there is one. */
void tcp_socket_configure(struct socket *socket);
