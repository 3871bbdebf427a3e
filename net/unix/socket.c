/* The life of a unix socket: connecting, accepting, shutting down and closing. */
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "net/unix/unix.h"

static void set_peer_credentials(struct socket *socket, struct cred *cred, pid_t pid)
{
	cred_get(cred);
	cred_put(socket->peer_cred);
	socket->peer_cred = cred;
	socket->peer_pid = pid;
}

static void join(struct unix_socket *first, struct unix_socket *second)
{
	first->peer = unix_get(second);
	second->peer = unix_get(first);
}

void unix_join_pair(struct socket *first, struct socket *second)
{
	join(unix_of(first), unix_of(second));
	set_peer_credentials(first, caller_cred(), caller_pid());
	set_peer_credentials(second, caller_cred(), caller_pid());
}

static int unix_listen(struct socket *socket, unsigned backlog)
{
	struct unix_socket *self = unix_of(socket);
	if (!self->name.size || self->peer)
		return -EINVAL;
	self->backlog = backlog;
	socket->listening = true;
	set_peer_credentials(socket, caller_cred(), caller_pid());
	waitq_wake(&self->room, POLLOUT);
	return 0;
}

static int enter_backlog(struct unix_socket *self, struct unix_socket *listener)
{
	if (self->peer)
		return -EISCONN;
	if (self->socket.listening)
		return -EINVAL;
	struct socket *socket;
	int error = unix_create(self->socket.type, 0, &socket);
	if (error)
		return error;
	struct unix_socket *served = unix_of(socket);
	served->name = listener->name;
	socket->options.pass_credentials = listener->socket.options.pass_credentials;
	set_peer_credentials(socket, caller_cred(), caller_pid());
	set_peer_credentials(&self->socket, listener->socket.peer_cred, listener->socket.peer_pid);
	join(self, served);
	list_append(&listener->unaccepted, &served->in_listener);
	served->listener = listener;
	listener->unaccepted_count++;
	socket_wake(&listener->socket, POLL_READABLE);
	return 0;
}

static int connect_to_listener(struct socket *socket, const struct socket_address *address, bool nonblocking)
{
	struct unix_socket *self = unix_of(socket);
	struct timeout timeout = timeout_to_send(socket, nonblocking);
	int error = unix_name_for_credentials(self);
	while (!error) {
		AUTO_UNIX struct unix_socket *listener = NULL;
		error = unix_find(address, socket->type, &listener);
		if (error)
			return error;
		if (!listener->socket.listening || listener->socket.shut & SHUT_READS)
			return -ECONNREFUSED;
		if (listener->unaccepted_count <= listener->backlog)
			return enter_backlog(self, listener);
		error = socket_wait(&listener->room, POLLOUT, &timeout);
	}
	return error;
}

static struct unix_socket *take_unaccepted(struct unix_socket *listener)
{
	struct unix_socket *served = list_first(&listener->unaccepted, struct unix_socket, in_listener);
	if (served) {
		list_remove(&served->in_listener);
		served->listener = NULL;
		listener->unaccepted_count--;
		waitq_wake(&listener->room, POLLOUT);
	}
	return served;
}

static int unix_accept(struct socket *socket, struct socket **accepted, struct socket_address *peer)
{
	if (!socket->listening)
		return -EINVAL;
	struct unix_socket *served = take_unaccepted(unix_of(socket));
	if (!served)
		return -EAGAIN;
	*accepted = &served->socket;
	unix_address(served->peer, peer);
	return 0;
}

static void on_peer_room(struct waiter *waiter, uint32_t events)
{
	socket_wake(&container_of(waiter, struct unix_socket, peer_room)->socket, SOCKET_WRITABLE);
}

void unix_redirect(struct unix_socket *self, struct unix_socket *peer)
{
	AUTO_UNIX struct unix_socket *former = self->peer;
	waitq_remove(&self->peer_room);
	self->peer = peer ? unix_get(peer) : NULL;
	if (peer)
		waitq_add(&peer->room, &self->peer_room);
	socket_wake(&self->socket, SOCKET_WRITABLE);
	if (!former || former == peer || !self->message_count)
		return;
	/* What the former peer sent is lost, so tell it. */
	if (former->peer == self) {
		former->socket.error = ECONNRESET;
		socket_wake(&former->socket, POLLERR);
	}
	unix_discard_messages(self);
}

static int connect_datagrams(struct socket *socket, const struct socket_address *address, bool nonblocking)
{
	struct unix_socket *self = unix_of(socket);
	AUTO_UNIX struct unix_socket *peer = NULL;
	if (address->size < sizeof address->family)
		return -EINVAL;
	if (address->family != AF_UNSPEC) {
		int error = unix_name_for_credentials(self);
		if (!error)
			error = unix_find(address, socket->type, &peer);
		if (error)
			return error;
		if (!unix_hears(peer, self))
			return -EPERM;
	}
	unix_redirect(self, peer);
	return 0;
}

static int unix_socket_name(struct socket *socket, bool of_peer, struct socket_address *address)
{
	const struct unix_socket *named = of_peer ? unix_of(socket)->peer : unix_of(socket);
	if (!named)
		return -ENOTCONN;
	unix_address(named, address);
	return 0;
}

static void shut(struct unix_socket *self, unsigned how)
{
	self->socket.shut |= how;
	socket_wake(&self->socket, SOCKET_ALL_EVENTS);
	waitq_wake(&self->room, POLLOUT);
}

static int unix_shutdown(struct socket *socket, enum socket_shut how)
{
	struct unix_socket *self = unix_of(socket);
	shut(self, how);
	if (self->peer && socket->type != SOCK_DGRAM)
		shut(self->peer, (how & SHUT_READS ? SHUT_WRITES : 0) | (how & SHUT_WRITES ? SHUT_READS : 0));
	return 0;
}

static uint32_t unix_poll(struct socket *socket)
{
	const struct unix_socket *self = unix_of(socket);
	uint32_t events = socket_state_events(socket);
	if (self->message_count || self->unaccepted_count)
		events |= POLL_READABLE;
	if (socket->listening)
		return events;
	if (!self->peer && socket->type != SOCK_DGRAM)
		events |= POLLHUP;
	if (unix_is_writable(self) && !(self->peer && unix_is_full_for(self->peer, self)))
		events |= SOCKET_WRITABLE;
	return events;
}

static long unix_measure(struct socket *socket, unsigned request)
{
	struct unix_socket *self = unix_of(socket);
	if (request == SIOCOUTQ)
		return (long)self->unread_cost;
	if (request != SIOCINQ)
		return -ENOTTY;
	if (socket->listening)
		return -EINVAL;
	if (socket->type != SOCK_DGRAM)
		return (long)self->queued_bytes;
	const struct unix_message *first = list_first(&self->messages, struct unix_message, link);
	return first ? first->size : 0;
}

static void unix_close(struct socket *socket)
{
	struct unix_socket *self = unix_of(socket);
	struct unix_socket *peer = self->peer;
	self->closed = true;
	self->peer = NULL;
	socket->listening = false;
	shut(self, SHUT_BOTH);
	waitq_remove(&self->peer_room);
	if (peer && socket->type != SOCK_DGRAM) {
		if (self->message_count)
			peer->socket.error = ECONNRESET;
		shut(peer, SHUT_BOTH);
	}
	unix_put(peer);
	unix_unbind(self);
	for (struct unix_socket *served; (served = take_unaccepted(self));) {
		served->peer->socket.error = ECONNRESET;
		socket_close(&served->socket);
		fiber_yield_if_due();
	}
	unix_discard_messages(self);
	unix_put(self);
	unix_collect_soon();
}

#define UNIX_OPS \
	.bind = unix_bind, .name = unix_socket_name, .poll = unix_poll, .close = unix_close, \
	.shutdown = unix_shutdown, .measure = unix_measure

static const struct socket_ops stream_ops = {
	UNIX_OPS,
	.listen = unix_listen,
	.accept = unix_accept,
	.connect = connect_to_listener,
	.send = unix_send_stream,
	.receive = unix_receive_stream,
};

static const struct socket_ops seqpacket_ops = {
	UNIX_OPS,
	.listen = unix_listen,
	.accept = unix_accept,
	.connect = connect_to_listener,
	.send = unix_send_datagram,
	.receive = unix_receive_datagram,
};

static const struct socket_ops datagram_ops = {
	UNIX_OPS,
	.connect = connect_datagrams,
	.send = unix_send_datagram,
	.receive = unix_receive_datagram,
};

int unix_create(int type, int protocol, struct socket **socket)
{
	static const struct socket_ops *const ops_by_type[] = {
		[SOCK_STREAM] = &stream_ops,
		[SOCK_DGRAM] = &datagram_ops,
		[SOCK_SEQPACKET] = &seqpacket_ops,
	};
	if (protocol && protocol != PF_UNIX)
		return -EPROTONOSUPPORT;
	if (type == SOCK_RAW)
		type = SOCK_DGRAM;
	if ((size_t)type >= ARRAY_SIZE(ops_by_type) || !ops_by_type[type])
		return -ESOCKTNOSUPPORT;
	struct unix_socket *self = heap_alloc(sizeof *self);
	if (!self)
		return -ENOMEM;
	socket_init(&self->socket, ops_by_type[type], AF_UNIX, type, 0);
	self->refs = 1;
	self->peer_room = (struct waiter){.events = POLLOUT, .notify = on_peer_room};
	list_init(&self->peer_room.link);
	list_init(&self->messages);
	list_init(&self->unaccepted);
	list_init(&self->in_listener);
	list_init(&self->in_collector);
	waitq_init(&self->room);
	mutex_init(&self->bind_lock);
	*socket = &self->socket;
	return 0;
}
