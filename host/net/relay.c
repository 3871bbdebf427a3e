/*
 * Relays the guest's UDP. Each pair of a guest port and a destination has a connected host socket, which the sentry
 * never sees, so only that destination can answer. The flow that was used least recently makes way for a new one.
 */
#include <stdlib.h>

#include "host/descriptor.h"
#include "host/net/network.h"

#define MAX_FLOWS 256
#define DATAGRAMS_PER_TURN 32

struct flow {
	struct list link;
	struct event_watch watch;
	struct network *network;
	struct endpoint local, remote; /* as the guest sees them */
};

static void end_flow(struct flow *flow)
{
	events_unwatch(flow->network->events, &flow->watch);
	close_fd(&flow->watch.fd);
	list_remove(&flow->link);
	flow->network->flow_count--;
	free(flow);
}

static void note_use(struct flow *flow)
{
	list_remove(&flow->link);
	list_append(&flow->network->flows, &flow->link);
}

static void flow_ready(struct event_watch *watch, uint32_t events)
{
	struct flow *flow = container_of(watch, struct flow, watch);
	struct network *network = flow->network;
	note_use(flow);
	for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
		ssize_t size = recv(watch->fd, network->payload, sizeof network->payload, 0);
		if (size < 0 && errno == EAGAIN)
			return;
		struct network_message message = {.type = size < 0 ? NETWORK_UNDELIVERABLE : NETWORK_DATAGRAM,
						  .error = size < 0 ? errno : 0,
						  .local = flow->local,
						  .remote = flow->remote};
		channel_offer(network, &message, network->payload, MAX(size, 0));
	}
}

/* Returns NULL with errno set. */
static struct flow *start_flow(struct network *network, const struct network_message *message)
{
	struct host_address address;
	if (!gate_admit(network, "udp", &message->remote, &address)) {
		errno = EACCES;
		return NULL;
	}
	if (network->flow_count == MAX_FLOWS)
		end_flow(list_first(&network->flows, struct flow, link));
	struct flow *flow = malloc(sizeof *flow);
	if (!flow)
		return NULL;
	int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	*flow = (struct flow){.watch = {fd, flow_ready}, .network = network, message->local, message->remote};
	list_append(&network->flows, &flow->link);
	network->flow_count++;
	if (fd >= 0 && !connect(fd, &address.any, address.size) &&
	    !events_watch(network->events, &flow->watch, EPOLLIN))
		return flow;
	int error = errno;
	end_flow(flow);
	errno = error;
	return NULL;
}

static struct flow *find_flow(struct network *network, const struct network_message *message)
{
	for (struct list *link = network->flows.prev; link != &network->flows; link = link->prev) {
		struct flow *flow = container_of(link, struct flow, link);
		if (endpoint_equal(&flow->local, &message->local) && endpoint_equal(&flow->remote, &message->remote)) {
			note_use(flow);
			return flow;
		}
	}
	return start_flow(network, message);
}

void relay_send(struct network *network, const struct network_message *message, struct cursor payload)
{
	struct flow *flow = find_flow(network, message);
	if (flow && (send(flow->watch.fd, payload.at, payload.left, 0) >= 0 || errno == EAGAIN))
		return;
	struct network_message failure = {
		.type = NETWORK_UNDELIVERABLE, .error = errno, .local = message->local, .remote = message->remote};
	channel_offer(network, &failure, NULL, 0);
}

void relay_release(struct network *network, uint16_t port)
{
	list_for_each (flow, &network->flows, struct flow, link)
		if (flow->local.port == port)
			end_flow(flow);
}

void relay_free(struct network *network)
{
	list_for_each (flow, &network->flows, struct flow, link)
		end_flow(flow);
}
