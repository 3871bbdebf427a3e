/* log: what a copy could not do. A failure with one file spares the rest, and fails the copy once it is over. */
#pragma once
#include "host/base/problem.h"

#define NOT_COPIED_KIND "it is not a file, folder or link"

struct copy_log {
	/* Hears of each entry that is not copied. error is 0 if a rule left it out, which is no failure. */
	void (*note)(struct copy_log *log, const char *path, int error, const char *line);
	struct problem problem; /* the first failure */
	int error;		/* and its errno */
	uint64_t failures, told;
};

/* error is a positive errno or 0. The line is made printable; the path is as it came. */
__attribute__((format(printf, 4, 5))) void copy_log_add(struct copy_log *log, const char *path, int error,
							const char *format, ...);
/* A `note` that tells the user, up to a limit. It holds the first failure back for the caller's last line. */
void copy_log_tell(struct copy_log *log, const char *path, int error, const char *line);
/* Returns whether nothing failed. Otherwise the problem now also says how many more did. */
MUST_CHECK bool copy_log_finish(struct copy_log *log);
