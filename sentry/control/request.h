/*
 * request: one request of control/request.h while the sentry serves it, and the handlers.
 *
 * Trust:     a request is checked like any other input. The guest changes files meanwhile, and may never stop, so long
 *            loops end when the request is cancelled.
 * Ownership: a request holds its container, and its message holds the descriptors that no handler took.
 * Sleeping:  all may sleep.
 */
#pragma once
#include "control/request.h"
#include "fs/vfs/vfs.h"
#include "sentry/control/accounts.h"
#include "sentry/control/container.h"
#include "sentry/control/host_stream.h"

/* Begins the name of a file that a write has not finished. Watches leave these out. */
#define UPLOAD_DRAFT_PREFIX ".glovebox-upload-"

struct request {
	struct message message;	     /* `rest` is the body, and the connection has been taken */
	struct host_stream stream;   /* the connection */
	struct container *container; /* NULL until REQUEST_CREATE has made it */
	struct list link;	     /* linked while requests_cancel would cancel it */
	bool has_replied;
	enum reply_cause cause;
	char line[1024]; /* says more about a failure than its errno, if it is set */

	/* From a request_file. The paths lie in the message. */
	uint32_t number;
	char *path, *second_path;
	struct accounts accounts;
	struct account user;
};

/* Takes a message that has come on the control socket, and its descriptors. It mostly returns before it is served. */
void request_accept(struct message *message);
/* Cancels the requests about a container, or all for container 0, and waits until they have ended or the deadline has
 * passed. */
void requests_cancel(const struct container *container, ktime_t deadline);

/* Returns 0, or the negative errno for the last reply. After 0, a handler that sent no reply gets an empty one. */
typedef int request_handler(struct request *request);
/* sandbox.c */
request_handler serve_ping, serve_stop, serve_report, serve_usage, serve_find_user;
/* process.c */
request_handler serve_spawn;
/* pod.c */
request_handler serve_create, serve_mount, serve_sysctl, serve_seccomp, serve_link, serve_start, serve_kill,
	serve_pause_or_resume, serve_update, serve_stats, serve_processes, serve_memory_kills;
/* files/ */
request_handler serve_stat, serve_list, serve_make_directory, serve_rename, serve_remove, serve_read, serve_write,
	serve_watch, serve_put, serve_copy_in, serve_get, serve_copy_out, serve_save;
/* connect.c */
request_handler serve_connect;

/* Sets the line for the user, and returns error. */
__attribute__((format(printf, 3, 4))) int refuse(struct request *request, int error, const char *format, ...);
int refuse_malformed(struct request *request);

/* These four return 0 or a negative errno. The first copies the message's body, and the second reads the connection. */
MUST_CHECK int request_take_body(struct request *request, void *body, size_t size);
MUST_CHECK int request_read(struct request *request, void *bytes, size_t size);
MUST_CHECK int request_reply(struct request *request, const void *bytes, size_t size);
MUST_CHECK int request_reply_with_strings(struct request *request, const void *body, size_t size,
					  const char *const *strings, size_t count);
/* For long loops: lets others run, and returns whether the request is still wanted. */
MUST_CHECK bool request_goes_on(struct request *request);
/* Sleeps until the queue is woken or the connection has changed. */
void request_await(struct request *request, struct waitq *queue);
/* For a request that has something to say when its container ends: from now on only its client can cancel it. */
void request_outlast(struct request *request);

/* files/names.c */
/* Reads the next name of an open directory but "." and "..". Returns 1, 0 at the end, or a negative errno. */
MUST_CHECK int next_name(struct file *directory, char name[NAME_MAX + 1]);
/* Makes the directories that lead to a path, as mkdir -p does. Returns 0 or a negative errno. */
MUST_CHECK int make_parents(char *path);

/* files/write.c. Returns 0 or a negative errno. */
MUST_CHECK int write_whole(struct file *file, const char *bytes, size_t size, int64_t offset);
