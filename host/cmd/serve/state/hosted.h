/*
 * hosted: the sandboxes that the service has made.
 *
 * Ownership: a function that returns one gives a reference. The handle stays valid, though the sandbox may have ended,
 *            until the last is released.
 * Threads:   any. Each sandbox has one of its own, which samples its usage and sees it end.
 *            Hold `lock` only briefly, and never across a call that waits for the sandbox or the client.
 */
#pragma once
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

#include "glovebox/glovebox.h"
#include "host/base/events.h"
#include "host/base/words.h"
#include "host/cmd/serve/state/shares.h"
#include "lib/list.h"

#define HOSTED_ID_SIZE 25
/* An id may open the guest's ports, so the log shows no more of it. */
#define LOGGED_ID_LENGTH 8
#define TOKEN_SIZE 65
#define MAX_SAMPLES 120
/* For a request that is kept as long as its sandbox. */
#define MAX_ORDER_BYTES (256 * 1024UL)
/* Of each kind, so that a sandbox that stalls cannot hold every connection. */
#define MAX_REQUESTS_PER_SANDBOX 256
/* The highest version of E2B's agent whose features are all here: the next added metadata on files. */
#define AGENT_VERSION "0.5.7"

struct sample {
	int64_t at_ms;
	uint64_t cpu_ns, memory_bytes, disk_bytes;
};

/* Its events wait in the sandbox. It is off the list while a request uses it. */
struct watcher {
	struct list link;
	struct glovebox_watch *watch;
	char id[HOSTED_ID_SIZE];
};

struct hosted {
	/* These never change once it is published. */
	struct glovebox *handle;
	const struct tenant *tenant;
	char id[HOSTED_ID_SIZE], token[TOKEN_SIZE], traffic_token[TOKEN_SIZE];
	struct glovebox_user user; /* the default one */
	json_t *order;		   /* the body of the request that made it */
	const char *template_name; /* in order, or static */
	char *idempotency_key;
	struct words volumes; /* the ids of those that it has mounted */
	bool has_public_ports;
	uint64_t serial;
	int64_t started_ms; /* since 1970 */

	atomic_uint requests, visits; /* in progress: for the service, and for the guest's ports */
	atomic_uint context_count;
	_Atomic int64_t end_ms;
	pthread_mutex_t change_lock; /* held across a change of the timeout or the network */

	pthread_mutex_t lock; /* for the members below */
	json_t *network, *internet_access;
	struct list commands, watchers;
	unsigned command_count, watcher_count;
	struct sample samples[MAX_SAMPLES]; /* a ring */
	size_t sample_count;
	/* For interpreter_routes. The function is called after the sandbox's end, with no request left. */
	void *interpreter;
	void (*free_interpreter)(void *interpreter);

	/* hosted.c's own. */
	struct list link;
	unsigned references;
	bool is_listed;
	atomic_bool is_being_sampled;
	/* What the tenant is charged for it, under `lock` above. */
	bool is_counted;
	uint64_t memory_bytes, processes;
};

/* Starts a detached thread. */
MUST_CHECK bool start_thread(void *(*run)(void *argument), void *argument);

MUST_CHECK bool hosted_start(struct problem *problem);
/* Returns an unpublished one, or NULL without memory. It takes over one of the tenant's SHARE_SANDBOXES. */
struct hosted *hosted_create(const struct tenant *tenant);
/* Lets requests find it. The caller keeps its reference. */
MUST_CHECK bool hosted_publish(struct hosted *sandbox);
struct hosted *hosted_find(const char *id);
/* Returns the first that matches. The function runs under a lock that all requests need. */
struct hosted *hosted_search(bool (*matches)(const struct hosted *sandbox, void *context), void *context);
/* A tenant's sandboxes, oldest first, ending with NULL. Release each, and free the array. */
struct hosted **hosted_list(const struct tenant *tenant);
void hosted_hold(struct hosted *sandbox);
/* Accepts a pointer to NULL. */
void hosted_release(struct hosted **sandbox);
#define AUTO_HOSTED __attribute__((cleanup(hosted_release)))

/* Returns once it is gone. Fails if a volume's changes were lost. */
int hosted_destroy(struct hosted *sandbox, struct glovebox_error *error);
/* It ends this long from now, unless only_lengthen is set and that is sooner than before. */
int hosted_set_lifetime(struct hosted *sandbox, uint64_t seconds, bool only_lengthen, struct glovebox_error *error);
/* Measures its volumes, and lets them grow by what their tenant has left. Writes past that fail in the guest. */
int hosted_share_disk(struct hosted *sandbox, struct glovebox_error *error);
/* Does nothing while another is being taken, so that a stalled sandbox holds up only one caller. */
void hosted_take_sample(struct hosted *sandbox);
/* Frees one that is off the list, and gives its place back. */
void hosted_close_watcher(struct hosted *sandbox, struct watcher *watcher);

struct hosted_totals {
	uint64_t running, created, failed, memory_bytes;
};

/* NULL stands for all tenants together. */
struct hosted_totals hosted_totals(const struct tenant *tenant);
/* Refuses new sandboxes, and begins to destroy all others. */
void hosted_shut_down(void);
/* Returns how many sandboxes could not save their volumes since the service began. */
uint64_t hosted_await_none(void);
