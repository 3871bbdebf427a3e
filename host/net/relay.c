/*
 * Relays the guest's UDP. Each pair of a guest port and a destination has a connected host socket, which the sentry
 * never sees, so only that destination can answer. The flow that was used least recently makes way for a new one.
 */
#include <stdlib.h>
#include <time.h>

#include <linux/errqueue.h>

#include "host/base/descriptor.h"
#include "host/net/network.h"

#define MAX_FLOWS 256
#define DATAGRAMS_PER_TURN 32
/* An ICMP error quotes no more. */
#define MAX_QUOTED_BYTES 1280

struct flow {
	struct list link;
	struct event_watch watch;
	struct network *network;
	struct endpoint local, remote; /* as the guest sees them */
	struct grant grant;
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

/* Passes on the errors of earlier datagrams, each with what was quoted of it. Returns whether there were any. */
static bool pass_errors_on(struct flow *flow)
{
	int count = 0;
	for (; count < DATAGRAMS_PER_TURN; count++) {
		uint8_t quoted[MAX_QUOTED_BYTES];
		struct {
			struct cmsghdr header;
			struct sock_extended_err error;
			struct sockaddr_in6 offender;
		} report = {0};
		struct iovec part = {quoted, sizeof quoted};
		struct msghdr packet = {
			.msg_iov = &part, .msg_iovlen = 1, .msg_control = &report, .msg_controllen = sizeof report};
		ssize_t size = recvmsg(flow->watch.fd, &packet, MSG_ERRQUEUE);
		if (size < 0 || !report.error.ee_errno)
			break;
		struct network_message message = {.type = NETWORK_UNDELIVERABLE,
						  .error = (int)report.error.ee_errno,
						  .local = flow->local,
						  .remote = flow->remote};
		channel_offer(flow->network, &message, quoted, size);
	}
	return count;
}

static void flow_ready(struct event_watch *watch, uint32_t events)
{
	struct flow *flow = container_of(watch, struct flow, watch);
	struct network *network = flow->network;
	struct network_message message = {.type = NETWORK_DATAGRAM, .local = flow->local, .remote = flow->remote};
	note_use(flow);
	if (events & EPOLLERR)
		pass_errors_on(flow);
	for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
		ssize_t size = recv(watch->fd, network->payload, sizeof network->payload, 0);
		if (size < 0) /* An error is queued too, and comes next time. */
			return;
		channel_offer(network, &message, network->payload, size);
	}
}

/* Returns NULL with errno set. */
static struct flow *start_flow(struct network *network, const struct network_message *message)
{
	struct grant grant;
	if (!gate_admit(network, "udp", &message->remote, &grant)) {
		errno = EACCES;
		return NULL;
	}
	if (network->flow_count == MAX_FLOWS)
		end_flow(list_first(&network->flows, struct flow, link));
	struct flow *flow = malloc(sizeof *flow);
	if (!flow)
		return NULL;
	bool is_v4 = grant.address.any.sa_family == AF_INET;
	int on = 1, fd = socket(grant.address.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd >= 0)
		setsockopt(fd, is_v4 ? SOL_IP : SOL_IPV6, is_v4 ? IP_RECVERR : IPV6_RECVERR, &on, sizeof on);
	*flow = (struct flow){.watch = {fd, flow_ready}, .network = network, message->local, message->remote, grant};
	list_append(&network->flows, &flow->link);
	network->flow_count++;
	if (fd >= 0 && !connect(fd, &grant.address.any, grant.address.size) &&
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
	return NULL;
}

void relay_send(struct network *network, const struct network_message *message, struct cursor payload)
{
	struct flow *flow = find_flow(network, message);
	if (!flow && renewal_hold(network, message, payload))
		return;
	if (!flow)
		flow = start_flow(network, message);
	int error = flow && send(flow->watch.fd, payload.at, payload.left, 0) >= 0 ? 0 : errno;
	/* The error of an earlier datagram fails a send too. */
	if (flow && error && error != EMSGSIZE && pass_errors_on(flow))
		error = send(flow->watch.fd, payload.at, payload.left, 0) >= 0 ? 0 : errno;
	if (!error || error == EAGAIN || error == ENOBUFS)
		return;
	struct network_message failure = {
		.type = NETWORK_UNDELIVERABLE, .error = error, .local = message->local, .remote = message->remote};
	channel_offer(network, &failure, payload.at, MIN(payload.left, MAX_QUOTED_BYTES));
}

void relay_release(struct network *network, uint16_t port)
{
	list_for_each (flow, &network->flows, struct flow, link)
		if (flow->local.port == port)
			end_flow(flow);
}

void relay_apply_policy(struct network *network)
{
	list_for_each (flow, &network->flows, struct flow, link)
		if (!gate_still_admits(network, "udp", &flow->grant))
			end_flow(flow);
}

void relay_free(struct network *network)
{
	list_for_each (flow, &network->flows, struct flow, link)
		end_flow(flow);
}
