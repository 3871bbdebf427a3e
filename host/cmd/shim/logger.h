/*
 * logger: where output goes when containerd names a URI rather than a FIFO.
 *
 * A binary:// program gets the output and the errors as descriptors 3 and 4, and closes descriptor 5 when it is ready.
 * Its arguments are the names and values of the URI's query.
 */
#pragma once
#include "host/base/problem.h"

#define FILE_SCHEME "file://"
#define BINARY_SCHEME "binary://"

/* Returns a descriptor that appends to the file, or -1. Makes its folders. */
MUST_CHECK int log_file_open(const char *uri, struct problem *problem);

/* Returns a pidfd for logger_end, and two pipes for the caller to close; or -1. */
MUST_CHECK int logger_start(const char *uri, const char *namespace, const char *id, int outputs[2],
			    struct problem *problem);
/* Once the pipes are closed. Blocks while the program writes what it has left. The caller reaps it. */
void logger_end(int *pidfd);
