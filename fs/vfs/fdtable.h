/*
 * fdtable: maps guest descriptor numbers to open files.
 *
 * Trust:     any int may arrive as fd. It is never a host descriptor.
 * Ownership: counted, one reference per task that uses it. Each filled slot holds one reference to its file.
 *            The table is also the owner of POSIX record locks, which closing a descriptor drops.
 * Sleeping:  only when a descriptor is closed, so a slot is emptied before its file is released.
 */
#pragma once
#include "fs/vfs/file.h"

/* No descriptor is this high, whatever RLIMIT_NOFILE says: Linux's fs.nr_open. */
#define FD_CEILING (1 << 20)

struct fdtable;

/* These return NULL without memory. */
MUST_CHECK struct fdtable *fdtable_create(void);
MUST_CHECK struct fdtable *fdtable_copy(const struct fdtable *table);
struct fdtable *fdtable_get(struct fdtable *table);
/* The last reference closes every descriptor. Accepts NULL. */
void fdtable_put(struct fdtable *table);
/* If others use *table too, replaces it with a private copy. Returns 0 or -ENOMEM. */
MUST_CHECK int fdtable_unshare(struct fdtable **table);

/* Returns a new reference, which outlives a racing close; NULL if fd is not open. */
MUST_CHECK struct file *fdtable_file(const struct fdtable *table, int fd);
/* The same, borrowed until the fiber sleeps. */
struct file *fdtable_peek(const struct fdtable *table, int fd);
/* The lowest open descriptor that is at least from, or -1. */
int fdtable_next(const struct fdtable *table, int from);
/* How many slots there are now; every open descriptor is below it. */
int fdtable_capacity(const struct fdtable *table);

/* Returns the lowest free descriptor in [lowest, limit), -EMFILE or -ENOMEM. It is free until the fiber sleeps. */
MUST_CHECK int fdtable_find_free(struct fdtable *table, int lowest, uint64_t limit);
/* Puts file in that descriptor, with the same results. The caller keeps its reference. */
MUST_CHECK int fdtable_install(struct fdtable *table, struct file *file, int lowest, uint64_t limit, bool cloexec);
/* Puts file at fd, closing what was there. Returns fd, -EBADF or -ENOMEM. The caller keeps its reference. */
MUST_CHECK int fdtable_install_at(struct fdtable *table, struct file *file, int fd, bool cloexec);

/* Returns 0 or -EBADF. */
int fdtable_close(struct fdtable *table, int fd);
void fdtable_close_on_exec(struct fdtable *table);

/* fd must be open. */
bool fdtable_is_cloexec(const struct fdtable *table, int fd);
void fdtable_set_cloexec(struct fdtable *table, int fd, bool cloexec);
