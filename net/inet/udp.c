/* The life of a UDP or ping socket. */
#include "net/inet/udp.h"

#include <linux/sockios.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>

#include "net/inet/tcp.h"
#include "net/socket/options.h"

int udp_route(const struct inet_socket *inet, const struct ip_address *ip, int index, struct next_hop *hop)
{
	int error = inet_route(inet, ip, index, hop);
	return !error && ip_is_broadcast(ip) && !inet->socket.options.broadcast ? -EACCES : error;
}

int udp_bind_if_needed(struct inet_socket *inet)
{
	int error = inet->port ? 0 : port_bind(inet, 0);
	return error == -EADDRINUSE ? -EAGAIN : error;
}

static int udp_connect(struct socket *socket, const struct socket_address *address, bool nonblocking)
{
	struct udp_socket *self = udp_of(socket);
	struct inet_socket *inet = &self->inet;
	if (address->size < sizeof address->family)
		return -EINVAL;
	if (address->family == AF_UNSPEC) {
		inet_forget_peer(inet);
		if (!inet->port)
			inet->local.port = 0;
		socket->options.bound_interface = 0;
		return 0;
	}
	struct endpoint remote;
	struct next_hop hop;
	int index, error = udp_bind_if_needed(inet);
	if (!error)
		error = inet_parse_destination(inet, address, &remote, &index);
	if (!error)
		error = udp_route(inet, &remote.ip, index, &hop);
	if (error)
		return error;
	if (ip_is_any(&inet->local.ip))
		inet->local.ip = hop.source;
	inet->remote = remote;
	socket->options.bound_interface = index;
	return 0;
}

static int udp_name(struct socket *socket, bool of_peer, struct socket_address *address)
{
	const struct inet_socket *inet = inet_of(socket);
	if (of_peer && !inet->remote.port)
		return -ENOTCONN;
	*address = inet_address(inet, of_peer ? &inet->remote : &inet->local, 0);
	return 0;
}

static uint32_t udp_poll(struct socket *socket)
{
	const struct udp_socket *self = udp_of(socket);
	return socket_state_events(socket) | SOCKET_WRITABLE | (datagram_first(&self->received) ? POLL_READABLE : 0) |
	       (datagram_first(&self->errors) ? POLLERR : 0);
}

static int udp_shutdown(struct socket *socket, enum socket_shut how)
{
	socket->shut |= how;
	socket_wake(socket, SOCKET_ALL_EVENTS);
	return udp_is_connected(inet_of(socket)) ? 0 : -ENOTCONN;
}

static long udp_measure(struct socket *socket, unsigned request)
{
	const struct udp_socket *self = udp_of(socket);
	const struct datagram *first = datagram_first(&self->received);
	if (request == SIOCINQ)
		return first ? (long)first->size : 0;
	if (request == SIOCOUTQ)
		return self->corked ? (long)self->corked->size : 0;
	return -ENOTTY;
}

static int udp_set_option(struct socket *socket, int level, int name, struct option_value value)
{
	struct udp_socket *self = udp_of(socket);
	if (level != SOL_UDP)
		return inet_set_option(socket, level, name, value);
	int number;
	if (option_read_int(value, &number))
		return -EINVAL;
	if (name != UDP_CORK)
		return -ENOPROTOOPT;
	self->cork = number != 0;
	return !self->cork && self->corked ? udp_transmit(self) : 0;
}

static int udp_get_option(struct socket *socket, int level, int name, struct option_value *value)
{
	if (level != SOL_UDP)
		return inet_get_option(socket, level, name, value);
	return name == UDP_CORK ? option_write_int(value, udp_of(socket)->cork) : -ENOPROTOOPT;
}

static void udp_close(struct socket *socket)
{
	struct udp_socket *self = udp_of(socket);
	inet_release(&self->inet);
	datagram_queue_clear(&self->received);
	datagram_queue_clear(&self->errors);
	heap_free(self->corked);
	heap_free(self);
}

static const struct socket_ops udp_ops = {
	.bind = inet_bind,
	.connect = udp_connect,
	.name = udp_name,
	.send = udp_socket_send,
	.receive = udp_socket_receive,
	.poll = udp_poll,
	.close = udp_close,
	.shutdown = udp_shutdown,
	.measure = udp_measure,
	.set_option = udp_set_option,
	.get_option = udp_get_option,
};

int udp_socket_create(int family, int protocol, struct socket **socket)
{
	struct udp_socket *self = heap_alloc(sizeof *self);
	if (!self)
		return -ENOMEM;
	inet_init(&self->inet, &udp_ops, family, SOCK_DGRAM, protocol);
	datagram_queue_init(&self->received);
	datagram_queue_init(&self->errors);
	*socket = &self->inet.socket;
	return 0;
}

struct inet_summary udp_socket_summary(struct socket *socket)
{
	const struct udp_socket *self = udp_of(socket);
	return (struct inet_summary){.state = udp_is_connected(&self->inet) ? STATE_ESTABLISHED : STATE_CLOSE,
				     .unread = self->received.cost,
				     .drops = self->received.drops};
}
