/*
 * errands: the sentry's side of control/errand.h. Each runs on a fiber of its own, as the user that it names.
 *
 * Trust:    the guest changes the files meanwhile, and may never stop. Long loops end when the errand is called off.
 * Sleeping: all may sleep.
 */
#pragma once
#include "control/errand.h"
#include "fs/vfs/vfs.h"
#include "sentry/control/accounts.h"
#include "sentry/control/control.h"
#include "sentry/control/host_stream.h"

/* Begins the name of a file that a write has not finished. Watches leave these out. */
#define UPLOAD_DRAFT_PREFIX ".glovebox-upload-"

struct errand {
	const struct world *world;
	struct host_stream stream;
	struct list link;
	uint32_t number;
	char path[PATH_MAX], second_path[PATH_MAX];
	struct accounts accounts;
	struct account user;
	char line[1024]; /* says more about a failure than its errno, if it is set */
};

/* Each returns 0, or the negative errno for the last reply. */
typedef int errand_runner(struct errand *errand);
errand_runner run_stat, run_list, run_make_directory, run_rename, run_remove, run_read, run_write, run_watch, run_put,
	run_get, run_connect;

/* These three return 0 or a negative errno. */
MUST_CHECK int errand_read_exactly(struct host_stream *stream, void *bytes, size_t size);
MUST_CHECK int errand_reply(struct errand *errand, const void *bytes, size_t size);
MUST_CHECK int errand_reply_with_strings(struct errand *errand, const void *body, size_t size,
					 const char *const *strings, size_t count);
/* For long loops: lets others run, and returns whether the errand is still wanted. */
MUST_CHECK bool errand_goes_on(struct errand *errand);
/* Sleeps until the file or the errand's stream has changed. */
void errand_await(struct errand *errand, struct file *file);
/* Reads the next name of an open directory but "." and "..". Returns 1, 0 at the end, or a negative errno. */
MUST_CHECK int next_name(struct file *directory, char name[NAME_MAX + 1]);
/* Makes the directories that lead to a path, as mkdir -p does. Returns 0 or a negative errno. */
MUST_CHECK int make_parents(char *path);
