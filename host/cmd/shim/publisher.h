/*
 * publisher: sends events to containerd, one at a time and in order. They wait in a queue while it is away.
 *
 * An event whose answer was lost with the connection is sent again. None is dropped, except that a long queue takes no
 * second oom event for a container.
 */
#pragma once
#include "host/base/events.h"
#include "task.pb-c.h"

struct publisher;

/* Borrows the path of containerd's ttrpc socket, and the name of its namespace. */
MUST_CHECK struct publisher *publisher_create(struct events *events, const char *path, const char *namespace);
void publisher_destroy(struct publisher *publisher);

/* The topic follows "/tasks/", and the type "containerd.events.Task". */
void publish(struct publisher *publisher, const char *topic, const char *type, const ProtobufCMessage *event);
bool publisher_is_idle(const struct publisher *publisher);
/* Blocks until containerd has taken every event, or proves to be away, or the time has passed. */
void publisher_settle(struct publisher *publisher, ktime_t timeout);

Pb__Time shim_time_now(void);
