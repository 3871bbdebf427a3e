/*
 * internal: what libglovebox's files share.
 *
 * Functions that take an error follow glovebox.h. The library also runs in other people's programs: it uses no global
 * state and never prints.
 * Trust: the keeper is believed. The sentry, with which requests talk directly, is not.
 */
#pragma once
#include "host/client/client.h"

/* support.c */

int library_ended(struct glovebox_error *error);

/* These copy between a struct of ours and the caller's, which may be of an older or a newer version. */
MUST_CHECK int take_struct(void *ours, size_t size, const void *theirs, struct glovebox_error *error);
MUST_CHECK int give_struct(void *theirs, const void *ours, size_t size, struct glovebox_error *error);

/* Returns 0 once fd is ready or broken, or -EAGAIN at the deadline. */
MUST_CHECK int await_fd(int fd, short events, ktime_t deadline, struct glovebox_error *error);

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

/* program.c */
MUST_CHECK int find_program(char path[PATH_MAX], struct glovebox_error *error);
/* Starts a keeper that inherits connection. */
MUST_CHECK int start_keeper(const char *program, int connection, bool keeps_stderr, struct glovebox_error *error);

/* request.c */

/* The client's side of one request. */
struct request {
	int stream;
	const char *verb;    /* for messages: "cannot VERB PATH" */
	char path[PATH_MAX]; /* absolute, or what else the request is about */
	library_waiter *wait;
};

struct request_order {
	enum request_type kind;
	const char *verb, *user, *path, *second_path;
	uint32_t number;
	const char *subject; /* for messages, in place of the path of a request that is not about a file */
};

/* These two send it: the first as it is, and the second with a request_file. Close it afterwards, also on failure. */
MUST_CHECK int request_send(struct request *request, struct glovebox *sandbox, const struct outgoing *message,
			    struct glovebox_error *error);
MUST_CHECK int request_begin(struct request *request, struct glovebox *sandbox, const struct request_order *order,
			     struct glovebox_error *error);
/* Reads the head of the next reply, and returns the size of what follows. */
MUST_CHECK ssize_t request_next(struct request *request, struct glovebox_error *error);
/* Reads a whole reply into a buffer, and returns its size. */
MUST_CHECK ssize_t request_take(struct request *request, void *bytes, size_t capacity, struct glovebox_error *error);
/* Reads a reply that has exactly this size. */
MUST_CHECK int request_expect(struct request *request, void *bytes, size_t size, struct glovebox_error *error);
/* Reads at least one bare byte, and returns the count. */
MUST_CHECK ssize_t request_receive(struct request *request, void *bytes, size_t size, struct glovebox_error *error);
/* Writes bare bytes. If the sentry has stopped reading, its reply tells why. */
MUST_CHECK int request_write(struct request *request, const void *bytes, size_t size, struct glovebox_error *error);
int request_garbled(struct glovebox_error *error);
void request_close(struct request *request);
#define AUTO_REQUEST __attribute__((cleanup(request_close)))

/* Copies a string out of a reply. If it has no end or does not fit, the cursor turns bad. */
void take_string(struct cursor *reply, char *text, size_t capacity);

/* files.c */
/* Reads a reply_entry, or returns 1 for the empty reply. An entry without a name gets that of the request's path. */
MUST_CHECK int request_take_entry(struct request *request, struct glovebox_entry *entry, struct glovebox_error *error);
/* The last component, without final slashes; "." for "/" and "..", which name no entry. */
void last_name(const char *path, char name[NAME_MAX + 1]);
