/*
 * internal: what libglovebox's files share, and what our own front ends may use beyond its public calls.
 *
 * Functions that take an error follow glovebox.h. The library also runs in other people's programs: it uses no global
 * state and never prints.
 * Trust: the keeper is believed. The sentry, with which errands talk directly, is not.
 */
#pragma once
#include <limits.h>
#include <pthread.h>

#include "control/errand.h"
#include "control/keeper.h"
#include "host/base/problem.h"
#include "lib/message.h"
#include "lib/util.h"

/* A socket on which ENDED is the last message. */
struct ending_news {
	int socket;
	pthread_mutex_t lock;
	bool has_come;
	struct keeper_ended ended;
	int report; /* its descriptor, or -1 */
	bool hides_failure;
};

/* Returns 0 once fd is ready or broken. Otherwise it fails the call that waits. */
typedef int library_waiter(int fd, short events, struct glovebox_error *error);

struct glovebox {
	struct ending_news door;
	int keeper;  /* its pidfd */
	pid_t owner; /* the process whose closing of the handle destroys the sandbox, or 0 */
	struct keeper_welcome welcome;
	char workdir[PATH_MAX];
	library_waiter *wait; /* a front end may set it, to give up on requests that the sandbox does not answer */
	bool hides_failure;   /* likewise: its commands' ends do not say how it failed, which may name host paths */
};

/* For front ends. */

/* program is the glovebox program. flags may hold KEEPER_LOG_AT_START. */
struct glovebox *library_create(const char *program, const char *const *options, uint64_t flags,
				struct glovebox_error *error);
/* Opens the keeper that listens in a folder, which is borrowed. Removes the socket of one that has died. */
struct glovebox *library_open_at(int folder, const char *name, struct glovebox_error *error);
/* Sends a request, with at most 4 descriptors, and waits for an answer of this size. */
int library_call(struct glovebox *sandbox, const struct outgoing *request, void *answer, size_t size,
		 struct glovebox_error *error);
/* The same, but returns the request's socket, on which more may follow. */
int library_converse(struct glovebox *sandbox, const struct outgoing *request, void *answer, size_t size,
		     struct glovebox_error *error);
/* glovebox_spawn, with the streams in terminal_streams on a borrowed channel of control/console.h. */
struct glovebox_process *library_spawn(struct glovebox *sandbox, const struct glovebox_command *command,
				       unsigned terminal_streams, int channel, struct glovebox_error *error);

/* support.c */

/* These fill in the error, which may be NULL, and return -code. The second takes errno, so %m works in both. */
__attribute__((format(printf, 3, 4))) int library_fail(struct glovebox_error *error, int code, const char *format, ...);
__attribute__((format(printf, 2, 3))) int library_fail_errno(struct glovebox_error *error, const char *format, ...);
int library_ended(struct glovebox_error *error);

/* These copy between a struct of ours and the caller's, which may be of an older or a newer version. */
MUST_CHECK int take_struct(void *ours, size_t size, const void *theirs, struct glovebox_error *error);
MUST_CHECK int give_struct(void *theirs, const void *ours, size_t size, struct glovebox_error *error);

/* The moment at which a wait_ms is over. */
ktime_t deadline_after_ms(int wait_ms);
/* Returns 0 once fd is ready or broken, or -EAGAIN at the deadline. */
MUST_CHECK int await_fd(int fd, short events, ktime_t deadline, struct glovebox_error *error);
bool has_passed(ktime_t deadline);

/* Returns a file in memory that holds the strings of each list in turn. A list ends with NULL, or is NULL. */
MUST_CHECK int store_strings(const char *const *const *lists, size_t count, struct glovebox_error *error);
/* Returns what a file holds, followed by a NUL, or NULL with errno set. */
char *load_file(int fd, size_t *size);
/* Makes a guest path absolute. */
MUST_CHECK int resolve_path(const struct glovebox *sandbox, const char *path, char whole[PATH_MAX],
			    struct glovebox_error *error);

void news_open(struct ending_news *news, int socket);
/* Returns 0 once `ended` is set, and gives `end` unless it is NULL. */
MUST_CHECK int news_await(struct ending_news *news, int wait_ms, struct glovebox_end *end,
			  struct glovebox_error *error);
void news_close(struct ending_news *news);

/* sandbox.c */
/* Sends a request, and returns our end of the socket that goes with it. */
MUST_CHECK int library_send(struct glovebox *sandbox, const struct outgoing *request, int socket_type,
			    struct glovebox_error *error);

/* program.c */
MUST_CHECK int find_program(char path[PATH_MAX], struct glovebox_error *error);
/* Starts a keeper that inherits door. */
MUST_CHECK int start_keeper(const char *program, int door, bool keeps_stderr, struct glovebox_error *error);

/* errand.c */

/* The asker's side of one errand. */
struct errand {
	int stream;
	const char *verb;    /* for messages: "cannot VERB PATH" */
	char path[PATH_MAX]; /* absolute, or what else the errand is about */
	library_waiter *wait;
};

struct errand_order {
	enum errand_kind kind;
	const char *verb, *user, *path, *second_path;
	uint32_t number;
};

/* Close the errand afterwards, also on failure. */
MUST_CHECK int errand_begin(struct errand *errand, struct glovebox *sandbox, const struct errand_order *order,
			    struct glovebox_error *error);
/* Reads the head of the next reply, and returns the size of what follows. */
MUST_CHECK ssize_t errand_next(struct errand *errand, struct glovebox_error *error);
/* Reads a whole reply into a buffer, and returns its size. */
MUST_CHECK ssize_t errand_take(struct errand *errand, void *bytes, size_t capacity, struct glovebox_error *error);
/* Reads a reply that has exactly this size. */
MUST_CHECK int errand_expect(struct errand *errand, void *bytes, size_t size, struct glovebox_error *error);
/* Reads at least one bare byte, and returns the count. */
MUST_CHECK ssize_t errand_read(struct errand *errand, void *bytes, size_t size, struct glovebox_error *error);
/* Writes bare bytes. If the sentry has stopped reading, its reply tells why. */
MUST_CHECK int errand_write(struct errand *errand, const void *bytes, size_t size, struct glovebox_error *error);
int errand_garbled(struct glovebox_error *error);
void errand_close(struct errand *errand);
#define AUTO_ERRAND __attribute__((cleanup(errand_close)))

/* Copies a string out of a reply. If it has no end or does not fit, the cursor turns bad. */
void take_string(struct cursor *reply, char *text, size_t capacity);

/* files.c */
/* Reads an errand_entry, or returns 1 for the empty reply. An entry without a name gets that of the errand's path. */
MUST_CHECK int errand_take_entry(struct errand *errand, struct glovebox_entry *entry, struct glovebox_error *error);
/* The last component, without final slashes; "." for "/" and "..", which name no entry. */
void last_name(const char *path, char name[NAME_MAX + 1]);
