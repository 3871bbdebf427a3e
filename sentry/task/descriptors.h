/*
 * descriptors: turns a task's descriptor numbers and buffer addresses into files and iterators.
 *
 * Trust:    every number and address here is the guest's.
 * Sleeping: never, except that dropping a file can.
 */
#pragma once
#include "fs/vfs/fdtable.h"

struct task;

#define MAX_IO_BYTES 0x7ffff000UL /* one call moves no more, as on Linux */
#define MAX_IO_VECTORS 1024

/* Returns a new reference, or NULL for -EBADF. fd_file refuses O_PATH descriptors; fd_file_or_path takes them. */
MUST_CHECK struct file *fd_file(struct task *t, int fd);
MUST_CHECK struct file *fd_file_or_path(struct task *t, int fd);

/*
 * Gives file the lowest free descriptor under RLIMIT_NOFILE. Of flags, only O_CLOEXEC counts.
 * Returns the descriptor, -EMFILE or -ENOMEM. The caller keeps its reference.
 */
MUST_CHECK int fd_install(struct task *t, struct file *file, int flags);
/* The same for two files, storing the descriptors as an int[2] at result. Returns 0, or fails leaving neither. */
MUST_CHECK int fd_install_pair(struct task *t, struct file *first, struct file *second, int flags, gaddr_t result);
/* Returns 0, -EMFILE or -ENOMEM: for calls such as open and accept, which must fail before they have an effect. */
MUST_CHECK int fd_check_room(struct task *t);

/* Points *it at one buffer, cut to MAX_IO_BYTES. Returns 0, or -EFAULT if it leaves the user half of memory. */
MUST_CHECK int import_buffer(struct task *t, struct iter *it, gaddr_t buffer, size_t size);

/*
 * The sentry's copy of a guest's iovec array. It must stay where it is while iter is in use:
 *
 *	GUEST_VECTOR(vector);
 *	int error = import_vector(t, &vector, address, count);
 *	... &vector.iter ...
 */
struct guest_vector {
	struct iter iter;
	struct gvec *allocated;
	struct gvec few[8];
};

void guest_vector_free(struct guest_vector *vector);
#define GUEST_VECTOR(name) \
	struct guest_vector name __attribute__((cleanup(guest_vector_free))); \
	(name).allocated = NULL

/* Returns 0, -EINVAL (too many buffers, or a negative size), -EFAULT or -ENOMEM. A vector may be filled again. */
MUST_CHECK int import_vector(struct task *t, struct guest_vector *vector, gaddr_t address, uint64_t count);
