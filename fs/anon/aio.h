/*
 * aio: the contexts of Linux's asynchronous I/O. Reads and writes finish as they are submitted, as buffered ones do
 * on Linux; only a poll stays in progress.
 *
 * Ownership: a context is a file of one blank page. The guest's mapping of it keeps it, and its address names it.
 *            Libraries find no ring of events there, and so ask by system call.
 * Sleeping:  aio_collect, which can be interrupted, and whatever drops a file.
 */
#pragma once
#include <linux/aio_abi.h>

#include "fs/vfs/file.h"

#define AIO_MAX_REQUESTS 65536 /* in all contexts together: fs.aio-max-nr */

struct aio_request;

/* Returns 0, -EAGAIN or -ENOMEM. */
MUST_CHECK int aio_create(const struct mm *user, unsigned capacity, struct file **context);
/* Whether file is a context that user made and has not ended. */
bool aio_belongs_to(const struct file *file, const struct mm *user);
/* Cancels every request and wakes those who wait. */
void aio_end(struct file *context);

/* Takes a place for a request. doorbell is an eventfd or NULL. Returns NULL if there is no place. */
MUST_CHECK struct aio_request *aio_begin(struct file *context, uint64_t iocb, uint64_t data, struct file *doorbell);
/* Each request that was begun goes to one of these two. */
void aio_finish(struct aio_request *request, int64_t result);
void aio_finish_when_ready(struct aio_request *request, struct file *file, uint32_t events);

/* Finishes a poll at once. Returns whether iocb was one in progress. */
bool aio_cancel(struct file *context, uint64_t iocb);
/* Fills to with at least `least` events, unless cut short. Returns their count, -EINVAL, -EFAULT or -EINTR. */
MUST_CHECK long aio_collect(struct file *context, struct iter *to, long least, ktime_t deadline);
