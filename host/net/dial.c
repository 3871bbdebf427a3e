/* Makes the guest's TCP connections. The sentry gets a socket only once it is connected. */
#include <stdlib.h>

#include "host/base/descriptor.h"
#include "host/net/network.h"

struct dial {
	struct event_watch watch;
	struct network *network;
	uint16_t slot;
	struct grant grant;
};

static void refuse(struct network *network, uint16_t slot, int error, int fd)
{
	close_fd(&fd);
	channel_send(network, &(struct network_message){.type = NETWORK_DIALLED, .slot = slot, .error = error}, -1);
}

/* Returns its socket. */
static int end_dial(struct dial *dial)
{
	int fd = dial->watch.fd;
	events_unwatch(dial->network->events, &dial->watch);
	dial->network->dials[dial->slot] = NULL;
	free(dial);
	return fd;
}

static void dial_ready(struct event_watch *watch, uint32_t events)
{
	struct dial *dial = container_of(watch, struct dial, watch);
	struct network *network = dial->network;
	uint16_t slot = dial->slot;
	int error = 0;
	socklen_t size = sizeof error;
	if (getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0)
		error = errno;
	struct grant grant = dial->grant;
	struct network_message answer = {.type = NETWORK_DIALLED, .slot = slot};
	if (error)
		refuse(network, slot, error, end_dial(dial));
	else if (!stream_hand_over(network, answer, end_dial(dial), &grant))
		refuse(network, slot, ENOBUFS, -1);
}

/* Returns 0 or a positive errno. */
static int await_connection(struct network *network, uint16_t slot, int fd, const struct grant *grant)
{
	struct dial *dial = malloc(sizeof *dial);
	if (!dial)
		return ENOBUFS;
	*dial = (struct dial){
		.watch = {.fd = fd, .ready = dial_ready}, .network = network, .slot = slot, .grant = *grant};
	if (events_watch(network->events, &dial->watch, EPOLLOUT) < 0) {
		free(dial);
		return ENOBUFS;
	}
	network->dials[slot] = dial;
	return 0;
}

void dial_start(struct network *network, const struct network_message *request)
{
	struct grant grant;
	if (renewal_hold(network, request, (struct cursor){0}))
		return;
	if (!gate_admit(network, "tcp", &request->remote, &grant)) {
		refuse(network, request->slot, EACCES, -1);
		return;
	}
	int fd = socket(grant.address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0) {
		refuse(network, request->slot, errno == EAFNOSUPPORT ? ENETUNREACH : ENOBUFS, -1);
		return;
	}
	stream_prepare(fd, request->buffer);
	stream_set_timeouts(fd, &request->timeouts);
	bool started = !connect(fd, &grant.address.any, grant.address.size) || errno == EINPROGRESS;
	int error = started ? await_connection(network, request->slot, fd, &grant) : errno;
	if (error)
		refuse(network, request->slot, error, fd);
}

void dial_cancel(struct network *network, uint16_t slot)
{
	if (network->dials[slot])
		refuse(network, slot, ECANCELED, end_dial(network->dials[slot]));
}

void dials_apply_policy(struct network *network)
{
	for (uint16_t slot = 0; slot < NETWORK_MAX_DIALS; slot++)
		if (network->dials[slot] && !gate_still_admits(network, "tcp", &network->dials[slot]->grant))
			refuse(network, slot, EACCES, end_dial(network->dials[slot]));
}

void dials_free(struct network *network)
{
	for (uint16_t slot = 0; slot < NETWORK_MAX_DIALS; slot++)
		dial_cancel(network, slot);
}
