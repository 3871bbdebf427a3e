/* The life of a TCP socket: listening, connecting, shutting down and closing, and the transports' calls up. */
#include "net/inet/tcp.h"

#include "runtime/clock.h"

/* No transport announces acknowledgements, so a lingering close looks this often. */
#define LINGER_INTERVAL (5 * NS_PER_MS)

struct waitq inet_backlog_room = WAITQ_INIT(inet_backlog_room);

struct connection_status tcp_socket_status(const struct tcp_socket *self, bool exact)
{
	struct connection_status status = {0};
	if (self->connection)
		self->connection->ops->status(self->connection, exact, &status);
	return status;
}

static void attach(struct tcp_socket *self, struct connection *connection)
{
	self->connection = connection;
	connection->socket = &self->inet.socket;
}

static void detach(struct tcp_socket *self, bool reset)
{
	struct connection *connection = self->connection;
	if (!connection)
		return;
	self->connection = NULL;
	self->state = STATE_CLOSE;
	connection->socket = NULL;
	connection->ops->close(connection, reset);
}

static void become_established(struct tcp_socket *self)
{
	struct socket *socket = &self->inet.socket;
	self->state = STATE_ESTABLISHED;
	if (!socket->options.send_buffer_is_set)
		socket->options.send_buffer = TCP_GROWN_SEND_BUFFER;
	socket_wake(socket, POLL_WRITABLE);
}

static void become_closed(struct tcp_socket *self)
{
	self->state = STATE_CLOSE;
	self->inet.socket.shut = SHUT_BOTH;
	socket_wake(&self->inet.socket, SOCKET_ALL_EVENTS);
}

static void queue_for_accept(struct tcp_socket *listener, struct tcp_socket *served)
{
	list_append(&listener->unaccepted, &served->in_listener);
	listener->unaccepted_count++;
	socket_wake(&listener->inet.socket, POLL_READABLE);
}

/* Returns the listener. */
static struct tcp_socket *leave_deferred(struct tcp_socket *served)
{
	struct tcp_socket *listener = served->deferring_listener;
	served->deferring_listener = NULL;
	timer_cancel(&served->deferral);
	list_remove(&served->in_listener);
	listener->deferred_count--;
	return listener;
}

static void discard_unaccepted(struct tcp_socket *served)
{
	detach(served, true);
	socket_close(&served->inet.socket);
}

static void end_deferral(struct timer *timer)
{
	struct tcp_socket *served = container_of(timer, struct tcp_socket, deferral),
			  *listener = leave_deferred(served);
	if (served->has_failed)
		discard_unaccepted(served);
	else
		queue_for_accept(listener, served);
}

static void note_arrival(struct tcp_socket *self)
{
	const struct socket_options *options = &self->inet.socket.options;
	if (options->timestamp_us || options->timestamp_ns)
		self->last_arrival = clock_realtime();
	if (self->deferring_listener)
		queue_for_accept(leave_deferred(self), self);
}

void connection_established(struct connection *connection)
{
	if (connection->socket && tcp_of(connection->socket)->state == STATE_SYN_SENT)
		become_established(tcp_of(connection->socket));
}

void connection_ready(struct connection *connection, uint32_t events)
{
	if (!connection->socket)
		return;
	if (events & POLLIN)
		note_arrival(tcp_of(connection->socket));
	if (events & POLLPRI)
		socket_signal_urgent(connection->socket);
	socket_wake(connection->socket,
		    events | (events & POLLIN ? POLL_READABLE : 0) | (events & POLLOUT ? POLL_WRITABLE : 0));
}

void connection_peer_finished(struct connection *connection)
{
	struct socket *socket = connection->socket;
	if (!socket)
		return;
	struct tcp_socket *self = tcp_of(socket);
	if (self->state != STATE_ESTABLISHED && self->state != STATE_FIN_WAIT2)
		return;
	self->peer_finished = true;
	if (self->deferring_listener)
		note_arrival(self);
	if (self->state == STATE_FIN_WAIT2) {
		become_closed(self);
		return;
	}
	self->state = STATE_CLOSE_WAIT;
	socket->shut |= SHUT_READS;
	socket_wake(socket, POLL_READABLE | POLL_WRITABLE | POLLRDHUP);
}

static void fail(struct tcp_socket *self, int error)
{
	self->inet.socket.error = error == ECONNRESET && self->state == STATE_CLOSE_WAIT ? EPIPE : error;
	self->has_failed = true;
	if (self->deferring_listener) /* Nobody is to hear of it, but a call from the transport may not close it. */
		timer_arm(&self->deferral, deadline_after(1), end_deferral);
	become_closed(self);
}

void connection_failed(struct connection *connection, int error)
{
	if (connection->socket && tcp_of(connection->socket)->state != STATE_CLOSE)
		fail(tcp_of(connection->socket), error);
}

bool connection_is_read(const struct connection *connection)
{
	return connection->socket && connection->socket->shut != SHUT_BOTH;
}

static int find_listener(const struct endpoint *local, const struct endpoint *remote, int interface_index,
			 struct tcp_socket **listener)
{
	struct inet_socket *found = port_choose(IPPROTO_TCP, local, remote, interface_index);
	if (!found)
		return -ECONNREFUSED;
	*listener = tcp_of(&found->socket);
	return (*listener)->unaccepted_count > (*listener)->backlog ? -EAGAIN : 0;
}

int inet_probe_listener(const struct endpoint *local, const struct endpoint *remote, int interface_index,
			struct connection_options *options)
{
	struct tcp_socket *listener;
	int error = find_listener(local, remote, interface_index, &listener);
	if (!error && options)
		*options = tcp_socket_connection_options(listener, &remote->ip);
	return error;
}

int inet_offer_connection(struct connection *connection, int interface_index)
{
	struct tcp_socket *listener;
	struct socket *socket;
	int error = find_listener(&connection->local, &connection->remote, interface_index, &listener);
	if (!error)
		error = tcp_socket_create(listener->inet.socket.family, &socket);
	if (error)
		return error;
	struct tcp_socket *served = tcp_of(socket);
	socket->uid = listener->inet.socket.uid;
	socket->options = listener->inet.socket.options;
	if (ip_is_v6_link_local(&connection->remote.ip))
		socket->options.bound_interface = interface_index;
	served->options = listener->options;
	served->inet.options = listener->inet.options;
	served->inet.local = connection->local;
	served->inet.remote = connection->remote;
	port_share(&served->inet, &listener->inet);
	attach(served, connection);
	become_established(served);
	tcp_socket_configure(socket);
	served->options.defer_accept = 0;
	if (!listener->options.defer_accept || listener->deferred_count > listener->backlog ||
	    tcp_socket_status(served, false).readable) {
		queue_for_accept(listener, served);
		return 0;
	}
	served->deferring_listener = listener;
	list_append(&listener->deferred, &served->in_listener);
	listener->deferred_count++;
	timer_arm(&served->deferral, deadline_after(listener->options.defer_accept * NS_PER_SEC), end_deferral);
	return 0;
}

static int tcp_listen(struct socket *socket, unsigned backlog)
{
	struct tcp_socket *self = tcp_of(socket);
	if (self->connection || self->connect_is_unreported)
		return -EINVAL;
	if (!socket->listening) {
		int error = self->inet.port ? 0 : port_bind(&self->inet, 0);
		if (error || port_is_contested(&self->inet))
			return error ? error : -EADDRINUSE;
		port_set_receiving(&self->inet, true);
		socket->listening = true;
		socket->shut = 0;
		self->state = STATE_LISTEN;
	}
	self->backlog = backlog;
	waitq_wake(&inet_backlog_room, WAKE_ANY);
	return 0;
}

static struct tcp_socket *take_unaccepted(struct tcp_socket *listener)
{
	struct tcp_socket *served = list_first(&listener->unaccepted, struct tcp_socket, in_listener);
	if (served) {
		list_remove(&served->in_listener);
		listener->unaccepted_count--;
	}
	return served;
}

static int tcp_accept(struct socket *socket, struct socket **accepted, struct socket_address *peer)
{
	struct tcp_socket *self = tcp_of(socket);
	if (!socket->listening)
		return -EINVAL;
	struct tcp_socket *served = take_unaccepted(self);
	if (!served)
		return -EAGAIN;
	*accepted = &served->inet.socket;
	*peer = inet_address(&served->inet, &served->inet.remote, 0);
	if (self->unaccepted_count == self->backlog)
		waitq_wake(&inet_backlog_room, WAKE_ANY);
	return 0;
}

/* Moves its connections to orphans. */
static void stop_listening(struct tcp_socket *self, struct list *orphans)
{
	self->inet.socket.listening = false;
	port_set_receiving(&self->inet, false);
	list_splice(orphans, &self->unaccepted);
	self->unaccepted_count = 0;
	list_for_each (served, &self->deferred, struct tcp_socket, in_listener) {
		leave_deferred(served);
		list_append(orphans, &served->in_listener);
	}
	waitq_wake(&inet_backlog_room, WAKE_ANY);
}

/* Yields, so it comes after all else. */
static void discard_orphans(struct list *orphans)
{
	for (struct tcp_socket *served; (served = list_first(orphans, struct tcp_socket, in_listener));) {
		list_remove(&served->in_listener);
		discard_unaccepted(served);
		fiber_yield_if_due();
	}
}

/* Makes the socket as good as new, but for its options and what bind chose. */
static void disconnect(struct tcp_socket *self)
{
	struct socket *socket = &self->inet.socket;
	struct list orphans = LIST_INIT(orphans);
	if (socket->listening)
		stop_listening(self, &orphans);
	else if (self->state != STATE_CLOSE)
		socket->error = ECONNRESET;
	detach(self, self->state != STATE_CLOSE);
	inet_forget_peer(&self->inet);
	self->state = STATE_CLOSE;
	self->connect_is_unreported = self->peer_finished = self->has_failed = false;
	socket->shut = 0;
	socket_wake(socket, SOCKET_ALL_EVENTS);
	discard_orphans(&orphans);
}

/* Picks the route and both endpoints. */
static int aim(struct inet_socket *inet, const struct socket_address *address, struct next_hop *hop)
{
	struct endpoint remote;
	int index, error = inet_parse_destination(inet, address, &remote, &index);
	if (error)
		return error;
	if (ip_is_multicast(&remote.ip) || ip_is_broadcast(&remote.ip))
		return -ENETUNREACH;
	error = inet_route(inet, &remote.ip, index, hop);
	if (error == -ENETUNREACH && inet_fallback.unreachable)
		inet_fallback.unreachable(&remote);
	if (!error && !inet->port)
		error = port_bind(inet, 0);
	if (error)
		return error == -EADDRINUSE ? -EADDRNOTAVAIL : error;
	inet->socket.options.bound_interface = index;
	inet->local.ip = hop->source;
	inet->remote = remote;
	return 0;
}

static int start_connecting(struct tcp_socket *self, const struct socket_address *address)
{
	struct inet_socket *inet = &self->inet;
	struct next_hop hop;
	int error = aim(inet, address, &hop);
	if (error)
		return error;
	struct connection *connection = NULL;
	struct connection_options options = tcp_socket_connection_options(self, &inet->remote.ip);
	error = -EADDRNOTAVAIL;
	if (!port_has_twin(inet))
		error = hop.interface->transport->connect(&hop, &inet->local, &inet->remote, &options, &connection);
	if (error && error != -EINPROGRESS && error != -ECONNREFUSED) {
		inet_forget_peer(inet);
		return error;
	}
	inet->socket.error = inet->socket.shut = 0;
	self->state = STATE_SYN_SENT;
	self->connect_is_unreported = true;
	/* A refusal comes from the peer, so a non-blocking caller hears of it later even if it is known now. */
	if (error == -ECONNREFUSED)
		fail(self, ECONNREFUSED);
	else
		attach(self, connection);
	if (!error)
		become_established(self);
	return 0;
}

static int await_connection(struct tcp_socket *self, bool nonblocking, int unfinished)
{
	struct socket *socket = &self->inet.socket;
	struct timeout timeout = timeout_to_send(socket, nonblocking);
	while (self->state == STATE_SYN_SENT) {
		int error = socket_wait(&socket->readiness, POLLOUT, &timeout);
		if (error)
			return error == -EAGAIN ? unfinished : error;
	}
	self->connect_is_unreported = false;
	if (self->state != STATE_CLOSE)
		return 0;
	int error = socket->error ? socket_take_error(socket) : -ECONNABORTED;
	disconnect(self);
	return error;
}

static int tcp_connect(struct socket *socket, const struct socket_address *address, bool nonblocking)
{
	struct tcp_socket *self = tcp_of(socket);
	if (address->size < sizeof address->family)
		return -EINVAL;
	if (address->family == AF_UNSPEC) {
		disconnect(self);
		return 0;
	}
	if (self->connect_is_unreported)
		return await_connection(self, nonblocking, -EALREADY);
	if (self->connection || socket->listening)
		return -EISCONN;
	int error = start_connecting(self, address);
	if (error)
		return error;
	return nonblocking ? -EINPROGRESS : await_connection(self, false, -EINPROGRESS);
}

static int tcp_name(struct socket *socket, bool of_peer, struct socket_address *address)
{
	const struct tcp_socket *self = tcp_of(socket);
	if (of_peer && (self->state == STATE_CLOSE || self->state == STATE_SYN_SENT || socket->listening))
		return -ENOTCONN;
	*address = inet_address(&self->inet, of_peer ? &self->inet.remote : &self->inet.local, 0);
	return 0;
}

static void finish_sending(struct tcp_socket *self)
{
	if (self->state != STATE_ESTABLISHED && self->state != STATE_CLOSE_WAIT)
		return;
	self->state = self->state == STATE_ESTABLISHED ? STATE_FIN_WAIT2 : STATE_CLOSE;
	self->connection->ops->finish(self->connection);
}

static int tcp_shutdown(struct socket *socket, enum socket_shut how)
{
	struct tcp_socket *self = tcp_of(socket);
	if (socket->listening || self->state == STATE_SYN_SENT) {
		if (!socket->listening || how & SHUT_READS)
			disconnect(self);
		return 0;
	}
	int error = self->state == STATE_CLOSE ? -ENOTCONN : 0;
	socket->shut |= how;
	self->connect_is_unreported &= error != 0;
	if (how & SHUT_WRITES)
		finish_sending(self);
	socket_wake(socket, SOCKET_ALL_EVENTS);
	return error;
}

static void linger(struct tcp_socket *self, uint32_t seconds)
{
	ktime_t deadline = deadline_after(seconds * NS_PER_SEC);
	finish_sending(self);
	while (!self->has_failed && tcp_socket_status(self, true).unacknowledged && clock_monotonic() < deadline)
		if (fiber_sleep(deadline_after(LINGER_INTERVAL)) == -ERESTARTSYS)
			break;
}

static void tcp_close(struct socket *socket)
{
	struct tcp_socket *self = tcp_of(socket);
	const struct linger *setting = &socket->options.linger;
	struct list orphans = LIST_INIT(orphans);
	if (socket->listening)
		stop_listening(self, &orphans);
	/* Bytes that nobody read are lost, and the peer must know. */
	bool reset = self->state == STATE_SYN_SENT || (setting->l_onoff && !setting->l_linger) ||
		     tcp_socket_status(self, false).readable;
	if (!reset && setting->l_onoff && socket->may_linger)
		linger(self, setting->l_linger);
	detach(self, reset);
	inet_release(&self->inet);
	heap_free(self);
	discard_orphans(&orphans);
}

static const struct socket_ops tcp_ops = {
	.bind = inet_bind,
	.connect = tcp_connect,
	.name = tcp_name,
	.send = tcp_socket_send,
	.receive = tcp_socket_receive,
	.poll = tcp_socket_poll,
	.close = tcp_close,
	.listen = tcp_listen,
	.accept = tcp_accept,
	.shutdown = tcp_shutdown,
	.measure = tcp_socket_measure,
	.set_option = tcp_socket_set_option,
	.get_option = tcp_socket_get_option,
	.options_changed = tcp_socket_configure,
};

int tcp_socket_create(int family, struct socket **socket)
{
	struct tcp_socket *self = heap_alloc(sizeof *self);
	if (!self)
		return -ENOMEM;
	inet_init(&self->inet, &tcp_ops, family, SOCK_STREAM, IPPROTO_TCP);
	tcp_socket_options_init(self);
	self->state = STATE_CLOSE;
	list_init(&self->unaccepted);
	list_init(&self->deferred);
	*socket = &self->inet.socket;
	return 0;
}

struct inet_summary tcp_socket_summary(struct socket *socket)
{
	const struct tcp_socket *self = tcp_of(socket);
	struct connection_status status = tcp_socket_status(self, true);
	return (struct inet_summary){self->state, status.unacknowledged, status.readable + self->unaccepted_count};
}
