/* Makes the guest's TCP connections. The sentry gets a socket only once it is connected. */
#include <netinet/tcp.h>
#include <stdlib.h>

#include "host/descriptor.h"
#include "host/net/network.h"

#define KEEP_ALIVE_IDLE_S 60
/* TCP stalls unless several segments fit the buffers, and loopback's would fill them. */
#define MAX_SEGMENT 8960

struct dial {
	struct event_watch watch;
	struct network *network;
	uint16_t slot;
};

/* Fixed buffers are what lets the sentry charge for the socket. */
void prepare_stream(int fd, uint32_t buffer)
{
	int on = 1, idle = KEEP_ALIVE_IDLE_S, segment = MAX_SEGMENT;
	int size = (int)MIN(MAX(buffer, NETWORK_MIN_BUFFER), NETWORK_MAX_BUFFER);
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
	setsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &segment, sizeof segment);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

static void answer(struct network *network, uint16_t slot, int error, int fd)
{
	if (error)
		close_fd(&fd);
	channel_send(network, &(struct network_message){.type = NETWORK_DIALLED, .slot = slot, .error = error}, fd);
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
	answer(network, slot, error, end_dial(dial));
}

/* Returns 0 or a positive errno. */
static int await_connection(struct network *network, uint16_t slot, int fd)
{
	struct dial *dial = malloc(sizeof *dial);
	if (!dial)
		return ENOBUFS;
	*dial = (struct dial){.watch = {.fd = fd, .ready = dial_ready}, .network = network, .slot = slot};
	if (events_watch(network->events, &dial->watch, EPOLLOUT) < 0) {
		free(dial);
		return ENOBUFS;
	}
	network->dials[slot] = dial;
	return 0;
}

void dial_start(struct network *network, const struct network_message *request)
{
	struct host_address address;
	if (!gate_admit(network, "tcp", &request->remote, &address)) {
		answer(network, request->slot, EACCES, -1);
		return;
	}
	int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0) {
		answer(network, request->slot, errno == EAFNOSUPPORT ? ENETUNREACH : ENOBUFS, -1);
		return;
	}
	prepare_stream(fd, request->buffer);
	bool started = !connect(fd, &address.any, address.size) || errno == EINPROGRESS;
	int error = started ? await_connection(network, request->slot, fd) : errno;
	if (error)
		answer(network, request->slot, error, fd);
}

void dial_cancel(struct network *network, uint16_t slot)
{
	if (network->dials[slot])
		answer(network, slot, ECANCELED, end_dial(network->dials[slot]));
}

void dials_free(struct network *network)
{
	for (uint16_t slot = 0; slot < NETWORK_MAX_DIALS; slot++)
		dial_cancel(network, slot);
}
