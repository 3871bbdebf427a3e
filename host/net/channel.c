/* The socket to the sentry: checks its requests, and holds the answers that do not fit yet. */
#include <stdlib.h>
#include <sys/socket.h>

#include "host/base/descriptor.h"
#include "host/net/network.h"

/* An honest sentry leaves at most one answer unread for each dial and each close, and one accepted connection. */
#define MAX_OUTBOX (NETWORK_MAX_DIALS + NETWORK_MAX_STREAMS + 2)
#define REQUESTS_PER_TURN 64
#define MAX_LEFTOVER_REQUESTS 4096

struct queued_answer {
	struct list link;
	struct network_message message;
	int fd;
};

/* Returns 0 or a negative errno. */
static int transmit(struct network *network, const struct network_message *message, struct cursor payload, int fd)
{
	/* Copied by field, so that no padding carries the monitor's memory out. */
	struct network_message clean;
	memset(&clean, 0, sizeof clean);
	clean.type = message->type;
	clean.slot = message->slot;
	clean.stream = message->stream;
	clean.error = message->error;
	clean.local = message->local;
	clean.remote = message->remote;
	struct iovec parts[] = {{&clean, sizeof clean}, {(void *)payload.at, payload.left}};
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof fd)];
	} rights = {.bytes = {0}};
	rights.header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
	memcpy(rights.bytes + CMSG_LEN(0), &fd, sizeof fd);
	struct msghdr packet = {.msg_iov = parts,
				.msg_iovlen = ARRAY_SIZE(parts),
				.msg_control = &rights,
				.msg_controllen = fd < 0 ? 0 : sizeof rights};
	return sendmsg(network->channel.fd, &packet, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

static void discard(struct network *network, struct queued_answer *queued)
{
	close_fd(&queued->fd);
	list_remove(&queued->link);
	network->outbox_count--;
	free(queued);
}

void channel_close(struct network *network)
{
	list_for_each (queued, &network->outbox, struct queued_answer, link)
		discard(network, queued);
	if (network->channel.fd >= 0)
		events_unwatch(network->events, &network->channel);
	close_fd(&network->channel.fd);
}

static void give_up(struct network *network, const char *why)
{
	channel_close(network);
	monitor_abort(network->monitor, "the sandbox's network failed: %s", why);
}

static void watch_channel(struct network *network)
{
	int result = events_watch(network->events, &network->channel, EPOLLIN | (network->outbox_count ? EPOLLOUT : 0));
	if (result < 0)
		give_up(network, strerror(-result));
}

/* Returns false while the channel is full. The sentry hears of a stream even if its descriptor cannot be passed. */
static bool deliver(struct network *network, const struct network_message *message, int fd)
{
	int result = transmit(network, message, (struct cursor){0}, fd);
	if (result < 0 && result != -EAGAIN && fd >= 0 && message->stream) {
		struct network_message failure = *message;
		failure.error = ENOBUFS;
		result = transmit(network, &failure, (struct cursor){0}, -1);
	}
	return result != -EAGAIN;
}

void channel_send(struct network *network, const struct network_message *message, int fd)
{
	if (network->channel.fd < 0 || (!network->outbox_count && deliver(network, message, fd))) {
		close_fd(&fd);
		return;
	}
	struct queued_answer *queued = network->outbox_count < MAX_OUTBOX ? malloc(sizeof *queued) : NULL;
	if (!queued) {
		close_fd(&fd);
		give_up(network, "the sentry does not read its answers");
		return;
	}
	*queued = (struct queued_answer){.message = *message, .fd = fd};
	list_append(&network->outbox, &queued->link);
	if (++network->outbox_count == 1)
		watch_channel(network);
}

void channel_offer(struct network *network, const struct network_message *message, const void *payload, size_t size)
{
	if (network->channel.fd >= 0 && !network->outbox_count)
		transmit(network, message, cursor_over(payload, size), -1);
}

static void flush_outbox(struct network *network)
{
	list_for_each (queued, &network->outbox, struct queued_answer, link) {
		if (!deliver(network, &queued->message, queued->fd))
			return;
		discard(network, queued);
	}
	watch_channel(network);
}

/* Returns false for a request that no honest sentry makes. */
static bool serve(struct network *network, const struct network_message *request, struct cursor payload)
{
	struct endpoint resolver = RESOLVER_ENDPOINT;
	struct grant unused;
	if (request->slot >= NETWORK_MAX_DIALS || (payload.left && request->type != NETWORK_DATAGRAM))
		return false;
	switch (request->type) {
	case NETWORK_DIAL:
		if (network->dials[request->slot])
			return false;
		dial_start(network, request);
		return true;
	case NETWORK_CANCEL:
		dial_cancel(network, request->slot);
		return true;
	case NETWORK_CLOSE:
	case NETWORK_RESET:
	case NETWORK_SET_TIMEOUTS:
		return stream_serve(network, request);
	case NETWORK_UNREACHABLE:
		return network->settings.mode != NETWORK_ISOLATED ||
		       !gate_admit(network, "ip", &request->remote, &unused);
	case NETWORK_UNACKNOWLEDGED:
		network->lost_at_end = request->buffer;
		return true;
	case NETWORK_RELEASE:
		relay_release(network, request->local.port);
		return true;
	case NETWORK_DATAGRAM:
		if (endpoint_equal(&request->remote, &resolver))
			resolver_query(network, &request->local, payload);
		else
			relay_send(network, request, payload);
		return true;
	default:
		return false;
	}
}

void channel_serve(struct network *network, const struct network_message *request, struct cursor payload)
{
	if (network->channel.fd >= 0 && !serve(network, request, payload))
		give_up(network, "the sentry sent a malformed request");
}

/* With no room for control data, the host closes any descriptor that the sentry sends. */
static void serve_requests(struct network *network, int most)
{
	for (; most && network->channel.fd >= 0; most--) {
		struct network_message request;
		struct iovec parts[] = {{&request, sizeof request}, {network->payload, sizeof network->payload}};
		struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
		ssize_t size = recvmsg(network->channel.fd, &packet, MSG_DONTWAIT);
		if (size < 0 && errno == EAGAIN)
			return;
		if (size < 0 && errno == ECONNRESET) /* The sentry left answers unread; what it sent is still queued. */
			continue;
		if (size <= 0)
			channel_close(network);
		else if (size < sizeof request || (packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC)))
			give_up(network, "the sentry sent a malformed request");
		else
			channel_serve(network, &request, cursor_over(network->payload, size - sizeof request));
	}
}

static void channel_ready(struct event_watch *watch, uint32_t events)
{
	struct network *network = container_of(watch, struct network, channel);
	if (events & EPOLLOUT)
		flush_outbox(network);
	serve_requests(network, REQUESTS_PER_TURN);
}

void channel_drain(struct network *network)
{
	serve_requests(network, MAX_LEFTOVER_REQUESTS);
	channel_close(network);
}

bool channel_start(struct network *network, struct problem *problem)
{
	int result =
		monitor_open_channel(network->monitor, CHANNEL_NETWORK, &network->settings, sizeof network->settings);
	if (result >= 0) {
		network->channel = (struct event_watch){.fd = result, .ready = channel_ready};
		result = events_watch(network->events, &network->channel, EPOLLIN);
	}
	return result >= 0 || problem_set(problem, "cannot set up the sandbox's network: %s", strerror(-result));
}
