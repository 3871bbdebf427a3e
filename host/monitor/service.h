/*
 * service: a part of the monitor with a counterpart in the sentry, such as the network.
 *
 * A front end makes one, gives it its options and adds it to the sandbox's configuration.
 * Trust:     what comes over a channel may come from a sentry that was taken over.
 * Ownership: the monitor owns its services from monitor_start on, even if that fails.
 */
#pragma once
#include <jansson.h>

#include "control/protocol.h"
#include "host/base/events.h"
#include "host/base/problem.h"

struct monitor;
struct service;

/* Any member but destroy may be NULL. */
struct service_ops {
	/* The sentry is being set up: open a channel, add watches. */
	bool (*start)(struct service *service, struct monitor *monitor, struct problem *problem);
	/* The sentry is about to be told to stop. */
	void (*stop)(struct service *service);
	/* The sentry is gone: pass on what it left in the channel. */
	void (*finish)(struct service *service);
	/* After finish, the event loop runs while this holds, but not past the timeout or an interrupt. */
	bool (*is_delivering)(struct service *service);
	/*
	 * Called after that wait, however it ended. Needed with is_delivering. Describes any loss in the sandbox's
	 * life, and returns false if its end caused one.
	 */
	bool (*stop_delivering)(struct service *service, struct problem *loss);
	/* Sets its keys in the report, after finish. */
	void (*report)(struct service *service, json_t *report);
	void (*destroy)(struct service *service);
};

struct service {
	const struct service_ops *ops;
	uint32_t configure_flags; /* CONFIGURE_* bits that its counterpart needs */
};

struct events *monitor_events(struct monitor *monitor);
/*
 * For start: makes a SOCK_SEQPACKET pair and sends one end, with the settings, to the sentry's handler for kind.
 * Returns the other end, or a negative errno. Both ends are non-blocking. lib/message.h works on them.
 */
MUST_CHECK int monitor_open_channel(struct monitor *monitor, enum channel_kind kind, const void *settings, size_t size);
/* Ends the sandbox with status 125, as when the sentry breaks a protocol. Safe in a callback. */
__attribute__((format(printf, 2, 3))) void monitor_abort(struct monitor *monitor, const char *format, ...);
