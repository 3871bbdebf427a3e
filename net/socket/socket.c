/* What every socket does alike: creation, dispatch to its kind, and waiting. */
#include <signal.h>

#include "net/socket/family.h"
#include "runtime/clock.h"

struct net_sysctls net_sysctls = {
	.max_backlog = 4096,
	.max_receive_buffer = 4 << 20,
	.max_send_buffer = 4 << 20,
	.ephemeral_ports = {32768, 60999},
	.first_unprivileged_port = 1024,
	.keep_idle_s = 7200,
	.keep_interval_s = 75,
	.keep_count = 9,
};

#define LAST_SOCKET_TYPE SOCK_PACKET

struct list all_sockets = LIST_INIT(all_sockets);
uint64_t socket_last_cookie;

void socket_init(struct socket *socket, const struct socket_ops *ops, int family, int type, int protocol)
{
	socket->ops = ops;
	socket->family = family;
	socket->type = type;
	socket->protocol = protocol;
	socket->uid = caller_cred()->fsuid;
	socket->cookie = ++socket_last_cookie;
	socket->options = (struct socket_options){
		.incoming_cpu = -1,
		.send_buffer = SOCKET_DEFAULT_BUFFER,
		.receive_buffer = SOCKET_DEFAULT_BUFFER,
		.receive_low_water = 1,
		.peek_offset = -1,
		.send_timeout = NO_DEADLINE,
		.receive_timeout = NO_DEADLINE,
	};
	waitq_init(&socket->readiness);
	list_append(&all_sockets, &socket->in_all);
}

int socket_create(int family, int type, int protocol, struct socket **socket)
{
	if (family < 0 || family >= AF_MAX)
		return -EAFNOSUPPORT;
	if (type < 0 || type > LAST_SOCKET_TYPE)
		return -EINVAL;
	switch (family) {
	case AF_UNIX:
		return unix_create(type, protocol, socket);
	case AF_INET:
	case AF_INET6:
		return inet_create(family, type, protocol, socket);
	case AF_NETLINK:
		return netlink_create(type, protocol, socket);
	default:
		if (family != AF_UNSPEC)
			note_unsupported("socket family %d", family);
		return -EAFNOSUPPORT;
	}
}

int socket_create_pair(int family, int type, int protocol, struct socket *pair[2])
{
	int error = socket_create(family, type, protocol, &pair[0]);
	if (error)
		return error;
	error = family == AF_UNIX ? unix_create(type, protocol, &pair[1]) : -EOPNOTSUPP;
	if (error)
		socket_close(pair[0]);
	else
		unix_join_pair(pair[0], pair[1]);
	return error;
}

void socket_close(struct socket *socket)
{
	list_remove(&socket->in_all);
	cred_put(socket->peer_cred);
	socket->peer_cred = NULL;
	socket->file = NULL;
	socket->ops->close(socket);
}

int socket_family(const struct socket *socket)
{
	return socket->family;
}

int socket_bind(struct socket *socket, const struct socket_address *address)
{
	return socket->ops->bind(socket, address);
}

int socket_listen(struct socket *socket, int backlog)
{
	if (!socket->ops->listen)
		return -EOPNOTSUPP;
	return socket->ops->listen(socket, MIN((unsigned)backlog, net_sysctls.max_backlog));
}

int socket_connect(struct socket *socket, const struct socket_address *address, bool nonblocking)
{
	return socket->ops->connect(socket, address, nonblocking);
}

int socket_accept(struct socket *socket, bool nonblocking, struct socket **accepted, struct socket_address *peer)
{
	if (!socket->ops->accept)
		return -EOPNOTSUPP;
	struct socket_address ignored;
	struct timeout timeout = timeout_to_receive(socket, nonblocking);
	for (;;) {
		int error = socket->ops->accept(socket, accepted, peer ? peer : &ignored);
		if (error != -EAGAIN)
			return error;
		if (socket->shut & SHUT_READS && !nonblocking)
			return -EINVAL;
		error = socket_wait(&socket->readiness, POLLIN, &timeout);
		if (error)
			return error;
	}
}

int socket_shutdown(struct socket *socket, int how)
{
	if (!socket->ops->shutdown)
		return -EOPNOTSUPP;
	if (how < SHUT_RD || how > SHUT_RDWR)
		return -EINVAL;
	return socket->ops->shutdown(socket, (enum socket_shut)(how + 1));
}

int socket_name(struct socket *socket, bool of_peer, struct socket_address *address)
{
	return socket->ops->name(socket, of_peer, address);
}

ssize_t socket_send(struct socket *socket, struct socket_message *message)
{
	ssize_t sent = socket->ops->send(socket, message);
	if (sent == -EPIPE && socket->type == SOCK_STREAM && socket->file && !(message->flags & MSG_NOSIGNAL))
		caller_raise(SIGPIPE);
	return sent;
}

ssize_t socket_receive(struct socket *socket, struct socket_message *message)
{
	if (message->address)
		message->address->size = 0;
	ssize_t received = socket->ops->receive(socket, message);
	if (message->control.truncated)
		message->result_flags |= MSG_CTRUNC;
	return received;
}

void socket_set_error(struct socket *socket, int error)
{
	socket->error = error;
	socket_wake(socket, POLLERR);
}

uint32_t socket_poll(struct socket *socket)
{
	return socket->ops->poll(socket);
}

int socket_wait(struct waitq *queue, uint32_t events, struct timeout *timeout)
{
	if (timeout->wakes_seen != timeout->socket->wakes) {
		timeout->wakes_seen = timeout->socket->wakes;
		return 0;
	}
	if (!timeout->duration)
		return -EAGAIN;
	bool is_timed = timeout->duration != NO_DEADLINE;
	if (!timeout->deadline)
		timeout->deadline = is_timed ? deadline_after(timeout->duration) : NO_DEADLINE;
	int error = waitq_sleep(queue, events | POLLERR | POLLHUP, timeout->deadline);
	timeout->wakes_seen = timeout->socket->wakes;
	if (error == -ETIMEDOUT)
		return -EAGAIN;
	/* A restart would start the timeout afresh. */
	return error && is_timed ? -EINTR : error;
}

int message_get(struct socket_message *message, void *to, size_t size)
{
	return !size || iter_get(&message->data, to, size) == (ssize_t)size ? 0 : -EFAULT;
}

ssize_t message_put_datagram(struct socket_message *message, const void *bytes, size_t size)
{
	size_t fits = MIN(size, message->data.left);
	if (iter_put_record(&message->data, bytes, fits))
		return -EFAULT;
	if (fits < size)
		message->result_flags |= MSG_TRUNC;
	return (ssize_t)(message->flags & MSG_TRUNC ? size : fits);
}

void message_put_timestamp(struct socket_message *message, const struct socket *socket, ktime_t arrival)
{
	if (!socket->options.timestamp_us && !socket->options.timestamp_ns)
		return;
	if (!arrival)
		arrival = clock_realtime();
	int64_t time[2] = {arrival / NS_PER_SEC, arrival % NS_PER_SEC};
	if (socket->options.timestamp_us)
		time[1] /= NS_PER_US;
	control_put(&message->control, SOL_SOCKET, socket->options.timestamp_us ? SCM_TIMESTAMP : SCM_TIMESTAMPNS, time,
		    sizeof time);
}

struct socket_address socket_address_of(int family, const struct endpoint *endpoint)
{
	struct socket_address address = {.bytes = {0}};
	if (family == AF_INET) {
		address.v4.sin_port = htons(endpoint->port);
		address.v4.sin_addr.s_addr = htonl(ip_to_v4(&endpoint->ip));
		address.size = sizeof address.v4;
	} else {
		address.v6.sin6_port = htons(endpoint->port);
		memcpy(&address.v6.sin6_addr, &endpoint->ip, sizeof endpoint->ip);
		address.size = sizeof address.v6;
	}
	address.family = family;
	return address;
}

struct endpoint socket_address_endpoint(const struct socket_address *address)
{
	if (address->family != AF_INET6)
		return (struct endpoint){ip_from_v4(ntohl(address->v4.sin_addr.s_addr)), ntohs(address->v4.sin_port)};
	struct endpoint endpoint = {.port = ntohs(address->v6.sin6_port)};
	memcpy(&endpoint.ip, &address->v6.sin6_addr, sizeof endpoint.ip);
	return endpoint;
}
