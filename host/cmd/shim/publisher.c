#include "host/cmd/shim/publisher.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "host/base/descriptor.h"
#include "host/base/problem.h"
#include "host/cmd/shim/address.h"
#include "host/cmd/shim/wire.h"
#include "ttrpc.pb-c.h"

#define LONG_QUEUE 64
#define SHORTEST_PAUSE (10 * NS_PER_MS)
#define LONGEST_PAUSE (500 * NS_PER_MS)

struct queued {
	struct list link;
	struct text forward;
	struct text victim; /* of an oom event: its body, which names the container */
};

struct publisher {
	struct events *events;
	const char *path, *namespace;
	struct list queue;
	size_t queued;
	struct event_watch socket;
	struct wire wire;
	uint32_t stream; /* of the last request */
	bool awaits_answer;
	struct event_alarm retry;
	ktime_t pause; /* 0 unless the last attempt failed */
};

Pb__Time shim_time_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	Pb__Time time = PB__TIME__INIT;
	time.seconds = now.tv_sec;
	time.nanoseconds = (int32_t)now.tv_nsec;
	return time;
}

bool publisher_is_idle(const struct publisher *self)
{
	return !self->queued;
}

static void drop_first(struct publisher *self)
{
	struct queued *first = list_first(&self->queue, struct queued, link);
	list_remove(&first->link);
	text_free(&first->forward);
	text_free(&first->victim);
	free(first);
	self->queued--;
}

static void disconnect(struct publisher *self)
{
	events_unwatch(self->events, &self->socket);
	close_fd(&self->socket.fd);
	wire_free(&self->wire);
	self->awaits_answer = false;
	if (!self->queued)
		return;
	self->pause = MIN(self->pause * 2 + SHORTEST_PAUSE, LONGEST_PAUSE);
	events_set_alarm(self->events, &self->retry, events_now() + self->pause);
}

static void advance(struct publisher *self)
{
	if (self->queued && self->socket.fd < 0) {
		self->socket.fd = shim_dial(self->path);
		self->stream = UINT32_MAX;
	}
	if (self->queued && !self->awaits_answer) {
		struct text *forward = &list_first(&self->queue, struct queued, link)->forward;
		Pb__Request request = PB__REQUEST__INIT;
		request.service = "containerd.services.events.ttrpc.v1.Events";
		request.method = "Forward";
		request.payload = (ProtobufCBinaryData){forward->size, (uint8_t *)forward->bytes};
		self->stream += 2;
		self->awaits_answer = true;
		wire_queue(&self->wire, self->stream, WIRE_REQUEST, &request.base);
	}
	if (self->socket.fd < 0 || !wire_send(&self->wire, self->socket.fd) ||
	    events_watch(self->events, &self->socket, EPOLLIN | (wire_has_unsent(&self->wire) ? EPOLLOUT : 0)) < 0)
		disconnect(self);
}

/* What containerd has refused once, it would refuse again. */
static void take_answer(struct publisher *self, struct cursor payload)
{
	AUTO_MESSAGE Pb__Response *response =
		wire_unpack(&pb__response__descriptor, (ProtobufCBinaryData){payload.left, (uint8_t *)payload.at});
	if (response && response->status && response->status->code)
		tell_user("containerd refused an event: %s", response->status->message);
	drop_first(self);
	self->awaits_answer = false;
	self->pause = 0;
}

static void socket_ready(struct event_watch *watch, uint32_t epoll_events)
{
	struct publisher *self = container_of(watch, struct publisher, socket);
	if (!wire_receive(&self->wire, watch->fd))
		return disconnect(self);
	for (struct wire_frame frame; wire_next(&self->wire, &frame);)
		if (self->awaits_answer && frame.type == WIRE_RESPONSE && frame.stream == self->stream)
			take_answer(self, frame.payload);
	advance(self);
}

static void try_again(struct event_alarm *alarm)
{
	advance(container_of(alarm, struct publisher, retry));
}

static bool is_waiting(struct publisher *self, ProtobufCBinaryData victim)
{
	list_for_each (queued, &self->queue, struct queued, link)
		if (queued->victim.size && queued->victim.size == victim.len &&
		    memcmp(queued->victim.bytes, victim.data, victim.len) == 0)
			return true;
	return false;
}

/* Every event but oom follows from a request of containerd's, so only those could grow the queue while it is away. */
void publish(struct publisher *self, const char *topic, const char *type, const ProtobufCMessage *event)
{
	char full_topic[32], full_type[48];
	snprintf(full_topic, sizeof full_topic, "/tasks/%s", topic);
	snprintf(full_type, sizeof full_type, "containerd.events.Task%s", type);
	AUTO_TEXT struct text storage = {0};
	Pb__Time now = shim_time_now();
	Pb__Any any = PB__ANY__INIT;
	any.type = full_type;
	any.value = wire_pack(event, &storage);
	bool is_oom = strcmp(topic, "oom") == 0;
	if (is_oom && self->queued >= LONG_QUEUE && is_waiting(self, any.value))
		return;
	struct queued *queued = calloc(1, sizeof *queued);
	if (!queued)
		return tell_user("no memory for the event %s", full_topic);
	if (is_oom)
		text_append(&queued->victim, any.value.data, any.value.len);
	Pb__Envelope envelope = PB__ENVELOPE__INIT;
	envelope.time = &now;
	envelope.space = (char *)self->namespace;
	envelope.topic = full_topic;
	envelope.event = &any;
	Pb__Forward forward = PB__FORWARD__INIT;
	forward.envelope = &envelope;
	wire_pack(&forward.base, &queued->forward);
	list_append(&self->queue, &queued->link);
	if (++self->queued == 1)
		advance(self);
}

void publisher_settle(struct publisher *self, ktime_t timeout)
{
	ktime_t deadline = events_now() + timeout;
	while (self->awaits_answer && (timeout = deadline - events_now()) > 0) {
		struct pollfd socket = {self->socket.fd, POLLIN | (wire_has_unsent(&self->wire) ? POLLOUT : 0)};
		if (poll(&socket, 1, (int)(timeout / NS_PER_MS) + 1) == 1)
			socket_ready(&self->socket, 0);
	}
}

struct publisher *publisher_create(struct events *events, const char *path, const char *namespace)
{
	struct publisher *self = malloc(sizeof *self);
	if (!self)
		return NULL;
	*self = (struct publisher){events, path, namespace, .socket = {-1, socket_ready}, .retry.ring = try_again};
	list_init(&self->queue);
	return self;
}

void publisher_destroy(struct publisher *self)
{
	while (self->queued)
		drop_first(self);
	disconnect(self);
	events_cancel_alarm(&self->retry);
	free(self);
}
