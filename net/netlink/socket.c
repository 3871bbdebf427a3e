/*
 * NETLINK_ROUTE sockets. They speak only to the kernel, which answers at once. The network never changes, so
 * a member of a group has nothing to hear.
 *
 * NETLINK_SOCK_DIAG answers as a Linux without its modules does, which sends `ss` to /proc/net.
 */
#include "lib/tree.h"
#include "net/netlink/netlink.h"
#include "net/netlink/route.h"
#include "net/socket/datagram.h"
#include "net/socket/options.h"

/* Every reader offers at least this much for one part of a dump. */
#define DUMP_PART_BYTES 3776
#define LAST_GROUP 64
#define FIRST_SPARE_PORT 0x80000000U

struct netlink_socket {
	struct socket socket;
	struct tree_node by_port; /* its key is 0 until the socket is bound */
	uint64_t groups;
	struct datagram_queue received;
	int wants_packet_info, hides_overruns, short_errors, extended_errors, strict;
};

/* Each protocol numbers its own. */
static struct tree ports_by_protocol[NETLINK_SOCK_DIAG + 1];

static struct netlink_socket *netlink_of(struct socket *socket)
{
	return container_of(socket, struct netlink_socket, socket);
}

static struct tree *ports_of(const struct netlink_socket *self)
{
	return &ports_by_protocol[self->socket.protocol];
}

static void deliver(struct netlink_socket *self, const void *bytes, size_t size)
{
	if (datagram_append(&self->received, &self->socket, bytes, size)) {
		socket_wake(&self->socket, POLL_READABLE);
	} else if (!self->hides_overruns) {
		self->socket.error = ENOBUFS;
		socket_wake(&self->socket, POLLERR);
	}
}

int netlink_check_file(struct file *file)
{
	const struct socket *socket = socket_of_file(file);
	if (!socket)
		return -ENOTSOCK;
	return socket->family == AF_NETLINK ? 0 : -EINVAL;
}

void netlink_deliver(struct file *file, const void *bytes, size_t size)
{
	deliver(netlink_of(socket_of_file(file)), bytes, size);
}

static void bind_if_needed(struct netlink_socket *self)
{
	static uint32_t turn;
	if (self->by_port.key)
		return;
	uint32_t port = caller_pid();
	while (!port || tree_find(ports_of(self), port))
		port = FIRST_SPARE_PORT | turn++;
	tree_insert(ports_of(self), &self->by_port, port);
}

static int parse_address(const struct socket_address *address, struct sockaddr_nl *parsed)
{
	memcpy(parsed, address->bytes, sizeof *parsed);
	return address->size < sizeof *parsed || address->family != AF_NETLINK ? -EINVAL : 0;
}

static void write_address(struct socket_address *address, uint32_t port, uint32_t groups)
{
	struct sockaddr_nl written = {.nl_family = AF_NETLINK, .nl_pid = port, .nl_groups = groups};
	memcpy(address->bytes, &written, sizeof written);
	address->size = sizeof written;
}

static int netlink_bind(struct socket *socket, const struct socket_address *address)
{
	struct netlink_socket *self = netlink_of(socket);
	struct sockaddr_nl wanted;
	if (parse_address(address, &wanted) || (self->by_port.key && self->by_port.key != wanted.nl_pid))
		return -EINVAL;
	if (!self->by_port.key && wanted.nl_pid) {
		if (tree_find(ports_of(self), wanted.nl_pid))
			return -EADDRINUSE;
		tree_insert(ports_of(self), &self->by_port, wanted.nl_pid);
	}
	bind_if_needed(self);
	self->groups = (self->groups & ~(uint64_t)UINT32_MAX) | wanted.nl_groups;
	return 0;
}

static int check_destination(const struct socket_address *address)
{
	struct sockaddr_nl destination;
	if (parse_address(address, &destination))
		return -EINVAL;
	if (!destination.nl_pid && !destination.nl_groups)
		return 0;
	note_unsupported("netlink messages between processes");
	return -EPERM;
}

static int netlink_connect(struct socket *socket, const struct socket_address *address, bool nonblocking)
{
	if (address->size >= sizeof address->family && address->family == AF_UNSPEC)
		return 0;
	int error = check_destination(address);
	if (!error)
		bind_if_needed(netlink_of(socket));
	return error;
}

static int netlink_name(struct socket *socket, bool of_peer, struct socket_address *address)
{
	const struct netlink_socket *self = netlink_of(socket);
	write_address(address, of_peer ? 0 : self->by_port.key, of_peer ? 0 : self->groups);
	return 0;
}

/* Gathers the messages that answer one request into datagrams. */
struct answer {
	struct netlink_sink sink;
	struct netlink_socket *asker;
	struct nlmsghdr request;
	size_t size;
	uint8_t *bytes; /* DUMP_PART_BYTES of them */
};

static void flush(struct answer *answer)
{
	if (answer->size)
		deliver(answer->asker, answer->bytes, answer->size);
	answer->size = 0;
}

static void add_message(struct netlink_sink *sink, struct netlink_message *message)
{
	struct answer *answer = container_of(sink, struct answer, sink);
	struct nlmsghdr *header = &message->header;
	header->nlmsg_seq = answer->request.nlmsg_seq;
	header->nlmsg_pid = answer->asker->by_port.key;
	if (sink->is_dump && header->nlmsg_type != NLMSG_ERROR)
		header->nlmsg_flags |= NLM_F_MULTI;
	if (header->nlmsg_len > DUMP_PART_BYTES - answer->size)
		flush(answer);
	memcpy(answer->bytes + answer->size, message, header->nlmsg_len);
	answer->size += header->nlmsg_len;
}

/* Ends a dump, or reports on a request. A failed request is quoted whole if it fits. */
static void conclude(struct answer *answer, uint16_t type, int error, struct cursor body)
{
	struct nlmsgerr report = {error, answer->request};
	struct netlink_message message = {.header = {.nlmsg_len = NLMSG_LENGTH(sizeof error), .nlmsg_type = type}};
	memcpy(message.body, &report, sizeof report);
	if (type == NLMSG_ERROR) {
		bool quotes = error && !answer->asker->short_errors && body.left <= sizeof message.body - sizeof report;
		size_t quoted = quotes ? body.left : 0;
		cursor_copy(&body, message.body + sizeof report, quoted);
		message.header.nlmsg_len = NLMSG_SPACE(sizeof report + quoted);
		message.header.nlmsg_flags = quotes ? 0 : NLM_F_CAPPED;
	}
	add_message(&answer->sink, &message);
	flush(answer);
}

static void serve_request(struct netlink_socket *self, const struct nlmsghdr *request, struct cursor body)
{
	uint8_t bytes[DUMP_PART_BYTES];
	FIBER_LOCAL(struct answer, answer);
	*answer = (struct answer){.sink.add = add_message, .asker = self, .request = *request, .bytes = bytes};
	int error = 0;
	if (request->nlmsg_flags & NLM_F_REQUEST && request->nlmsg_type >= NLMSG_MIN_TYPE && body.left) {
		answer->sink.is_dump = request->nlmsg_flags & NLM_F_DUMP;
		error = -ENOENT;
		if (self->socket.protocol == NETLINK_ROUTE)
			error = netlink_route_answer(request->nlmsg_type, body, &answer->sink);
		else
			note_unsupported("netlink socket diagnostics");
		flush(answer);
	}
	if (!error && answer->sink.is_dump)
		conclude(answer, NLMSG_DONE, 0, body);
	else if (error || request->nlmsg_flags & NLM_F_ACK)
		conclude(answer, NLMSG_ERROR, error, body);
}

static ssize_t netlink_send(struct socket *socket, struct socket_message *message)
{
	size_t size = message->data.left;
	if (message->flags & MSG_OOB)
		return -EOPNOTSUPP;
	if (!size)
		return -ENODATA;
	int error = message->address && message->address->size ? check_destination(message->address) : 0;
	if (error)
		return error;
	if (size > (size_t)socket->options.send_buffer)
		return -EMSGSIZE;
	AUTO_FREE void *bytes = heap_alloc_raw(size);
	error = bytes ? message_get(message, bytes, size) : -ENOBUFS;
	if (error)
		return error;
	bind_if_needed(netlink_of(socket));
	for (struct cursor rest = cursor_over(bytes, size);; fiber_yield_if_due()) {
		struct nlmsghdr request;
		cursor_copy(&rest, &request, sizeof request);
		struct cursor body = cursor_take(&rest, request.nlmsg_len - sizeof request);
		if (body.bad)
			return (ssize_t)size;
		serve_request(netlink_of(socket), &request, body);
		cursor_take(&rest, NLMSG_ALIGN(body.left) - body.left);
	}
}

static ssize_t netlink_receive(struct socket *socket, struct socket_message *message)
{
	struct netlink_socket *self = netlink_of(socket);
	if (message->flags & MSG_OOB)
		return -EOPNOTSUPP;
	int arrived = datagram_wait(&self->received, socket, message->flags);
	if (arrived <= 0)
		return arrived;
	struct datagram *datagram = datagram_first(&self->received);
	ssize_t result = message_put_datagram(message, datagram->bytes, datagram->size);
	if (message->address)
		write_address(message->address, 0, 0);
	if (self->wants_packet_info)
		control_put_int(&message->control, SOL_NETLINK, NETLINK_PKTINFO, 0);
	if (socket->options.pass_credentials)
		control_put(&message->control, SOL_SOCKET, SCM_CREDENTIALS, &(struct ucred){0}, sizeof(struct ucred));
	if (!(message->flags & MSG_PEEK))
		datagram_remove(&self->received, datagram);
	return result;
}

static uint32_t netlink_poll(struct socket *socket)
{
	return socket_state_events(socket) | SOCKET_WRITABLE |
	       (datagram_first(&netlink_of(socket)->received) ? POLL_READABLE : 0);
}

#define FIELD(name) offsetof(struct netlink_socket, name)

static const struct int_option stored_options[] = {
	{NETLINK_PKTINFO, FIELD(wants_packet_info), OPTION_FLAG},
	{NETLINK_NO_ENOBUFS, FIELD(hides_overruns), OPTION_FLAG},
	{NETLINK_CAP_ACK, FIELD(short_errors), OPTION_FLAG},
	{NETLINK_EXT_ACK, FIELD(extended_errors), OPTION_FLAG},
	{NETLINK_GET_STRICT_CHK, FIELD(strict), OPTION_FLAG},
	{0},
};

static int netlink_set_option(struct socket *socket, int level, int name, struct option_value value)
{
	struct netlink_socket *self = netlink_of(socket);
	int number;
	if (level != SOL_NETLINK)
		return -ENOPROTOOPT;
	if (option_read_int(value, &number))
		number = 0;
	if (name != NETLINK_ADD_MEMBERSHIP && name != NETLINK_DROP_MEMBERSHIP)
		return int_option_set(stored_options, self, name, number);
	if (number < 1 || number > LAST_GROUP)
		return -EINVAL;
	uint64_t group = 1ULL << (number - 1);
	self->groups = name == NETLINK_ADD_MEMBERSHIP ? self->groups | group : self->groups & ~group;
	return 0;
}

static int netlink_get_option(struct socket *socket, int level, int name, struct option_value *value)
{
	return level == SOL_NETLINK ? int_option_get(stored_options, netlink_of(socket), name, value) : -ENOPROTOOPT;
}

static void netlink_close(struct socket *socket)
{
	struct netlink_socket *self = netlink_of(socket);
	if (self->by_port.key)
		tree_remove(ports_of(self), &self->by_port);
	datagram_queue_clear(&self->received);
	heap_free(self);
}

static const struct socket_ops netlink_ops = {
	.bind = netlink_bind,
	.connect = netlink_connect,
	.name = netlink_name,
	.send = netlink_send,
	.receive = netlink_receive,
	.poll = netlink_poll,
	.close = netlink_close,
	.set_option = netlink_set_option,
	.get_option = netlink_get_option,
};

int netlink_create(int type, int protocol, struct socket **socket)
{
	if (type != SOCK_RAW && type != SOCK_DGRAM)
		return -ESOCKTNOSUPPORT;
	if (protocol != NETLINK_ROUTE && protocol != NETLINK_SOCK_DIAG) {
		note_unsupported("netlink protocol %d", protocol);
		return -EPROTONOSUPPORT;
	}
	struct netlink_socket *self = heap_alloc(sizeof *self);
	if (!self)
		return -ENOMEM;
	socket_init(&self->socket, &netlink_ops, AF_NETLINK, type, protocol);
	datagram_queue_init(&self->received);
	*socket = &self->socket;
	return 0;
}
