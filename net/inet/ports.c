/* Who holds which port, who may share one, and who gets what arrives at it. */
#include "net/inet/inet.h"
#include "runtime/hash.h"
#include "runtime/random.h"

/* Receivers are listed apart, so that finding a listener does not walk its accepted connections. */
struct port {
	struct hash_node node;
	int protocol;
	uint16_t number;
	struct list receivers, others;
};

static struct hash_table ports;

static struct port *find_port(int protocol, uint16_t number)
{
	for (struct hash_node *node = hash_first(&ports, hash_word(number, protocol)); node; node = hash_next(node)) {
		struct port *port = container_of(node, struct port, node);
		if (port->number == number && port->protocol == protocol)
			return port;
	}
	return NULL;
}

static struct port *create_port(int protocol, uint16_t number)
{
	struct port *port = heap_alloc(sizeof *port);
	if (!port)
		return NULL;
	port->protocol = protocol;
	port->number = number;
	list_init(&port->receivers);
	list_init(&port->others);
	hash_insert(&ports, &port->node, hash_word(number, protocol));
	return port;
}

/* Whether traffic for ip suits the address that the socket is bound to. */
static bool covers(const struct inet_socket *self, const struct ip_address *ip)
{
	const struct ip_address *own = &self->local.ip;
	if (!ip_is_any(own))
		return ip_equal(own, ip);
	return ip_is_v4(own) ? ip_is_v4(ip) : !ip_is_v4(ip) || !self->options.v6_only;
}

static bool conflicts(const struct inet_socket *self, const struct inet_socket *other)
{
	const struct socket_options *mine = &self->socket.options, *theirs = &other->socket.options;
	if (mine->bound_interface && theirs->bound_interface && mine->bound_interface != theirs->bound_interface)
		return false;
	if (mine->reuse_address && theirs->reuse_address && !other->socket.listening)
		return false;
	if (mine->reuse_port && theirs->reuse_port && self->socket.uid == other->socket.uid)
		return false;
	return covers(self, &other->local.ip) || covers(other, &self->local.ip);
}

static bool are_twins(const struct inet_socket *self, const struct inet_socket *other)
{
	return endpoint_equal(&self->remote, &other->remote) && ip_equal(&self->local.ip, &other->local.ip);
}

static bool any_other(const struct port *port, const struct inet_socket *self,
		      bool (*test)(const struct inet_socket *self, const struct inet_socket *other))
{
	const struct list *lists[] = {&port->receivers, &port->others};
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_for_each (other, lists[i], struct inet_socket, in_port)
			if (other != self && test(self, other))
				return true;
	return false;
}

bool port_is_contested(const struct inet_socket *self)
{
	return any_other(self->port, self, conflicts);
}

bool port_has_twin(const struct inet_socket *self)
{
	return any_other(self->port, self, are_twins);
}

/* Ports are given out in turn, so that one is not met again while a peer still remembers it. 0 if all are taken. */
static uint16_t free_ephemeral_port(int protocol)
{
	static uint32_t turn;
	uint32_t first = net_sysctls.ephemeral_ports[0], count = net_sysctls.ephemeral_ports[1] - first + 1;
	if (!turn)
		turn = random_u64() % count;
	for (uint32_t i = 0; i < count; i++) {
		uint16_t number = first + ++turn % count;
		if (!find_port(protocol, number))
			return number;
	}
	return 0;
}

static void join_port(struct inet_socket *self, struct port *port)
{
	self->port = port;
	self->local.port = port->number;
	port_set_receiving(self, self->socket.type == SOCK_DGRAM);
}

int port_bind(struct inet_socket *self, uint16_t number)
{
	int protocol = self->socket.protocol;
	struct port *port = number ? find_port(protocol, number) : NULL;
	if (!number)
		number = free_ephemeral_port(protocol);
	if (!number || (port && any_other(port, self, conflicts)))
		return -EADDRINUSE;
	if (!port && !(port = create_port(protocol, number)))
		return -ENOMEM;
	join_port(self, port);
	return 0;
}

void port_share(struct inet_socket *self, const struct inet_socket *listener)
{
	join_port(self, listener->port);
}

void port_set_receiving(struct inet_socket *self, bool receiving)
{
	list_remove(&self->in_port);
	list_prepend(receiving ? &self->port->receivers : &self->port->others, &self->in_port);
}

void port_release(struct inet_socket *self)
{
	struct port *port = self->port;
	if (!port)
		return;
	self->port = NULL;
	list_remove(&self->in_port);
	if (!list_empty(&port->receivers) || !list_empty(&port->others))
		return;
	hash_remove(&ports, &port->node);
	struct interface *interface;
	for (int index = 1; port->protocol != IPPROTO_TCP && (interface = interface_by_index(index)); index++)
		if (interface->transport->port_released)
			interface->transport->port_released(interface, port->protocol, port->number);
	heap_free(port);
}

struct list *port_receivers(int protocol, uint16_t number)
{
	struct port *port = find_port(protocol, number);
	return port ? &port->receivers : NULL;
}

int port_match(const struct inet_socket *self, const struct endpoint *local, const struct endpoint *remote,
	       int interface_index)
{
	int bound_interface = self->socket.options.bound_interface;
	bool is_connected = self->remote.port && self->socket.protocol == IPPROTO_UDP;
	if (!covers(self, &local->ip) || (is_connected && !endpoint_equal(&self->remote, remote)))
		return 0;
	if (bound_interface && bound_interface != interface_index &&
	    interface_owning(&local->ip) != interface_by_index(bound_interface))
		return 0;
	return 1 + (self->socket.family == AF_INET) + 2 * !!bound_interface + 4 * !ip_is_any(&self->local.ip) +
	       8 * is_connected;
}

struct inet_socket *port_choose(int protocol, const struct endpoint *local, const struct endpoint *remote,
				int interface_index)
{
	struct list *receivers = port_receivers(protocol, local->port);
	if (!receivers)
		return NULL;
	struct inet_socket *best = NULL;
	int best_match = 0;
	list_for_each (candidate, receivers, struct inet_socket, in_port) {
		int match = port_match(candidate, local, remote, interface_index);
		bool shares = match && match == best_match && candidate->socket.options.reuse_port;
		if (match > best_match || (shares && hash_bytes(remote, sizeof *remote, candidate->socket.cookie) >
							     hash_bytes(remote, sizeof *remote, best->socket.cookie))) {
			best = candidate;
			best_match = match;
		}
	}
	return best;
}
