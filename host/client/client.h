/*
 * client: what our own front ends may use of libglovebox beyond its public calls.
 *
 * Functions that take an error follow glovebox.h.
 */
#pragma once
#include <limits.h>
#include <pthread.h>

#include "control/keeper.h"
#include "host/base/problem.h"
#include "lib/message.h"
#include "lib/util.h"

/* A connection on which a keeper_ended comes last: as KEEPER_ENDED, or for a process as a reply. */
struct ending_news {
	int socket;
	pthread_mutex_t lock;
	bool has_come;
	struct keeper_ended ended;
	int report; /* its descriptor, or -1 */
	bool is_of_process, hides_failure;
};

/* Returns 0 once fd is ready or broken. Otherwise it fails the call that waits. */
typedef int library_waiter(int fd, short events, struct glovebox_error *error);

struct glovebox {
	struct ending_news connection;
	int keeper;  /* its pidfd */
	pid_t owner; /* the process whose closing of the handle destroys the sandbox, or 0 */
	struct keeper_welcome welcome;
	char workdir[PATH_MAX];
	library_waiter *wait; /* a front end may set it, to give up on requests that the sandbox does not answer */
	bool hides_failure;   /* likewise: its commands' ends do not say how it failed, which may name host paths */
};

/* program is the glovebox program. flags may hold KEEPER_LOG_AT_START. */
struct glovebox *library_create(const char *program, const char *const *options, uint64_t flags,
				struct glovebox_error *error);
/* Opens the keeper that listens in a folder, which is borrowed. Removes the socket of one that has died. */
struct glovebox *library_open_at(int folder, const char *name, struct glovebox_error *error);
/* Sends a request, with at most 4 descriptors, and waits for an answer of this size. */
int library_call(struct glovebox *sandbox, const struct outgoing *message, void *answer, size_t size,
		 struct glovebox_error *error);
/* glovebox_spawn, with the streams in terminal_streams on a borrowed channel of control/console.h. */
struct glovebox_process *library_spawn(struct glovebox *sandbox, const struct glovebox_command *command,
				       unsigned terminal_streams, int channel, struct glovebox_error *error);

/* These fill in the error, which may be NULL, and return -code. The second takes errno, so %m works in both. */
__attribute__((format(printf, 3, 4))) int library_fail(struct glovebox_error *error, int code, const char *format, ...);
__attribute__((format(printf, 2, 3))) int library_fail_errno(struct glovebox_error *error, const char *format, ...);

/* The moment at which a wait_ms is over. */
ktime_t deadline_after_ms(int wait_ms);
bool has_passed(ktime_t deadline);
