/*
 * host_file: a host descriptor that guests map straight from the host's page cache.
 *
 * Ownership: counted. An address space holds a reference until its host mapping is made, so the descriptor's
 *            number cannot come to mean another file meanwhile. The last reference closes it.
 * Sleeping:  only where a comment says so.
 */
#pragma once
#include "kernel/types.h"

struct host_file;

/* Takes fd over on success. writable says that it is open for writing too. NULL without memory. */
MUST_CHECK struct host_file *host_file_adopt(int fd, bool writable);
struct host_file *host_file_get(struct host_file *file);
void host_file_put(struct host_file *file); /* accepts NULL */
/* The same, but sleeps while a worker closes it: the host may then flush or free a large file. */
void host_file_put_slowly(struct host_file *file);
int host_file_fd(const struct host_file *file);
bool host_file_is_writable(const struct host_file *file);
bool host_file_has_other_users(const struct host_file *file);
/*
 * MAP_SHARED, or MAP_PRIVATE for a file that bypasses the host's cache, as FUSE's direct_io does. The host refuses to
 * share such a file, so it serves only private mappings, which never write through it.
 */
int host_file_map_type(struct host_file *file);

/* Reads what the host has in memory. Returns the count, -EAGAIN for none, or -EOPNOTSUPP if it will not say. */
MUST_CHECK ssize_t host_file_read_cached(struct host_file *file, void *to, size_t size, int64_t offset);
/* Sleeps while a worker brings a range into the host's memory, unless both of its ends are there. */
void host_file_fetch(struct host_file *file, uint64_t offset, uint64_t size);
/* From now on a range counts as absent where the host will not say. */
void host_file_mark_slow(struct host_file *file);

/*
 * Returns the sentry's own view of the page at offset, or NULL. Valid for the next hundred calls.
 * If the host has truncated the file, the page reads as zeros.
 */
void *host_file_page(struct host_file *file, uint64_t offset);
/*
 * The same, but NULL where the host would give SIGBUS: past the file's end, or for a write that the disk
 * cannot take.
 */
void *host_file_touch_page(struct host_file *file, uint64_t offset, bool for_writing);
