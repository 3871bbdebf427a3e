/* Sending, receiving and readiness on TCP sockets. */
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#include "net/inet/tcp.h"

/* Moves one step at most. */
static ssize_t transfer_some(struct connection *connection, typeof(connection->ops->send) transfer, struct iter *data,
			     int flags)
{
	size_t beyond = data->left - MIN(data->left, ITER_STEP_BYTES);
	data->left -= beyond;
	ssize_t result = transfer(connection, data, beyond ? flags & ~MSG_OOB : flags);
	data->left += beyond;
	return result;
}

/* Linux too ignores other levels, descriptors and credentials here. */
static int check_control(const struct control *control)
{
	struct cursor rest = cursor_over(control->bytes, control->size);
	struct control_item item;
	int more;
	while ((more = control_next(&rest, &item)) > 0)
		if (item.level == SOL_SOCKET && item.type != SCM_RIGHTS && item.type != SCM_CREDENTIALS)
			return control_refuse(&item);
	return more;
}

ssize_t tcp_socket_send(struct socket *socket, struct socket_message *message)
{
	struct tcp_socket *self = tcp_of(socket);
	if (message->flags & MSG_FASTOPEN) {
		note_unsupported("TCP fast open");
		return -EOPNOTSUPP;
	}
	if (message->control.size && check_control(&message->control))
		return -EINVAL;
	struct timeout timeout = timeout_to_send(socket, message->flags & MSG_DONTWAIT);
	ssize_t sent = 0, result;
	do {
		if (self->state == STATE_SYN_SENT) {
			result = -EAGAIN;
		} else if (socket->error || socket->shut & SHUT_WRITES || !self->connection) {
			result = socket->error && !sent ? socket_take_error(socket) : -EPIPE;
		} else if (!message->data.left) {
			return 0;
		} else {
			result = transfer_some(self->connection, self->connection->ops->send, &message->data,
					       message->flags & (MSG_MORE | MSG_OOB));
			sent += MAX(result, 0);
			if (result > 0 && !message->data.left)
				break;
		}
		if (result == -EAGAIN)
			result = socket_wait(&socket->readiness, POLLOUT, &timeout);
		else if (result > 0 && !message_goes_on(message, sent, result))
			break;
	} while (result >= 0);
	self->bytes_sent += sent;
	return sent ? sent : result;
}

static ssize_t receive_urgent(struct tcp_socket *self, struct socket_message *message)
{
	struct connection *connection = self->connection;
	if (!connection || !connection->ops->receive_urgent || self->inet.socket.options.urgent_inline)
		return -EINVAL;
	uint8_t byte;
	int error = connection->ops->receive_urgent(connection, &byte, message->flags & MSG_PEEK);
	if (error)
		return error;
	message->result_flags |= MSG_OOB;
	return message_put_datagram(message, &byte, sizeof byte);
}

/* What a receive that found nothing returns, or -EAGAIN if more may come. */
static int end_of_stream(struct tcp_socket *self)
{
	struct socket *socket = &self->inet.socket;
	if (self->peer_finished)
		return 0;
	if (socket->error)
		return socket_take_error(socket);
	if (socket->shut & SHUT_READS)
		return 0;
	return self->state == STATE_CLOSE || socket->listening ? -ENOTCONN : -EAGAIN;
}

static bool more_may_come(const struct tcp_socket *self)
{
	return self->connection && !(self->inet.socket.shut & SHUT_READS);
}

/* A peek cannot gather its bytes piece by piece, so it waits until all are there. */
static int await_peekable(struct tcp_socket *self, size_t wanted, struct timeout *timeout)
{
	for (;;) {
		struct connection_status status = tcp_socket_status(self, true);
		if (status.readable >= wanted || status.is_full || status.urgent || !more_may_come(self))
			return 0;
		int error = socket_wait(&self->inet.socket.readiness, POLLIN, timeout);
		if (error)
			return status.readable ? 0 : error;
	}
}

static ssize_t receive_stream(struct tcp_socket *self, struct socket_message *message, size_t wanted,
			      struct timeout *timeout)
{
	ssize_t received = 0;
	for (;;) {
		struct connection *connection = self->connection;
		ssize_t result = -EAGAIN;
		int flags = message->flags & (MSG_PEEK | MSG_TRUNC);
		if (connection && message->data.left)
			result = flags & MSG_PEEK
					 ? connection->ops->receive(connection, &message->data, flags)
					 : transfer_some(connection, connection->ops->receive, &message->data, flags);
		else if (tcp_socket_status(self, false).readable)
			return received;
		if (result > 0) {
			received += result;
			bool goes_on = result == ITER_STEP_BYTES && message->data.left && !(flags & MSG_PEEK) &&
				       tcp_socket_status(self, false).readable;
			if (((size_t)received >= wanted && !goes_on) || tcp_socket_status(self, false).at_mark)
				return received;
			if (!message_goes_on(message, received, result))
				return received;
			continue;
		}
		if (received && ((size_t)received >= wanted || !more_may_come(self)))
			return received;
		if (result != -EAGAIN || (result = end_of_stream(self)) != -EAGAIN ||
		    (result = socket_wait(&self->inet.socket.readiness, POLLIN, timeout)))
			return received ? received : result;
	}
}

ssize_t tcp_socket_receive(struct socket *socket, struct socket_message *message)
{
	struct tcp_socket *self = tcp_of(socket);
	if (message->flags & MSG_ERRQUEUE)
		return -EAGAIN;
	if (socket->listening)
		return -ENOTCONN;
	if (message->flags & MSG_OOB)
		return receive_urgent(self, message);
	struct timeout timeout = timeout_to_receive(socket, message->flags & MSG_DONTWAIT);
	size_t wanted = message->data.left;
	if (!(message->flags & MSG_WAITALL))
		wanted = MIN(wanted, (size_t)socket->options.receive_low_water);
	bool peeks = message->flags & MSG_PEEK;
	ssize_t received = peeks && wanted > 1 ? await_peekable(self, wanted, &timeout) : 0;
	if (!received)
		received = receive_stream(self, message, peeks ? 1 : wanted, &timeout);
	if (received > 0 && !peeks)
		self->bytes_received += received;
	if (received > 0)
		message_put_timestamp(message, socket, self->last_arrival);
	if (received >= 0 && self->options.tells_unread) {
		/* The end of the stream counts as a byte, so that a reader goes on to find it. */
		size_t unread = MAX(tcp_socket_status(self, true).readable, self->peer_finished);
		control_put_int(&message->control, IPPROTO_TCP, TCP_CM_INQ, (int)unread);
	}
	return received;
}

uint32_t tcp_socket_poll(struct socket *socket)
{
	const struct tcp_socket *self = tcp_of(socket);
	if (socket->listening)
		return self->unaccepted_count ? POLL_READABLE : 0;
	uint32_t events = socket_state_events(socket);
	if (self->state == STATE_SYN_SENT)
		return events;
	if (self->state == STATE_CLOSE)
		events |= POLLHUP;
	/* A mark beyond half the buffer might never be reached. */
	size_t low_water = MIN(socket->options.receive_low_water, socket->options.receive_buffer / 2);
	struct connection_status status = tcp_socket_status(self, low_water > 1);
	if (status.readable >= low_water || status.is_full)
		events |= POLL_READABLE;
	if (status.writable || socket->shut & SHUT_WRITES || !self->connection)
		events |= POLL_WRITABLE;
	return status.urgent ? events | POLLPRI : events;
}

long tcp_socket_measure(struct socket *socket, unsigned request)
{
	struct connection_status status = tcp_socket_status(tcp_of(socket), true);
	if (request == SIOCATMARK)
		return status.at_mark;
	if (socket->listening)
		return -EINVAL;
	if (request == SIOCINQ)
		return (long)status.readable;
	return (long)(status.unacknowledged - (request == SIOCOUTQNSD ? status.in_flight : 0));
}
