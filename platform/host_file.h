/*
 * host_file: a host descriptor that guests map straight from the host's page cache.
 *
 * Ownership: counted. An address space holds a reference until its host mapping is made, so the descriptor's
 *            number cannot come to mean another file meanwhile. The last reference closes it.
 * Sleeping:  never.
 */
#pragma once
#include "kernel/types.h"

struct host_file;

/* Takes fd over on success. writable says that it is open for writing too. NULL without memory. */
MUST_CHECK struct host_file *host_file_adopt(int fd, bool writable);
struct host_file *host_file_get(struct host_file *file);
void host_file_put(struct host_file *file); /* accepts NULL */
int host_file_fd(const struct host_file *file);
bool host_file_is_writable(const struct host_file *file);

/*
 * Returns the sentry's own view of the page at offset, or NULL. Valid for the next hundred calls.
 * If the host has truncated the file, the page reads as zeros.
 */
void *host_file_page(struct host_file *file, uint64_t offset);
