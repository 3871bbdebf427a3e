/*
 * mqueue: POSIX message queues. They have names of their own, in no filesystem.
 *
 * Ownership: a queue lasts while it has its name or an open file.
 * Sleeping:  sending and receiving, and whatever drops a file, as unlinking and mqueue_notify may.
 */
#pragma once
#include <mqueue.h>

#include "abi/signal.h"
#include "fs/vfs/file.h"
#include "runtime/deadline.h"

struct task;

#define MQUEUE_PRIORITIES 32768

/* wanted may be NULL. These two return 0 or a negative errno. */
MUST_CHECK int mqueue_open(struct task *t, const char *name, int flags, uint32_t mode, const struct mq_attr *wanted,
			   struct file **file);
MUST_CHECK int mqueue_unlink(struct task *t, const char *name);

/* The calls below take only such files. */
bool file_is_mqueue(const struct file *file);
MUST_CHECK int mqueue_send(struct task *t, struct file *file, gaddr_t text, size_t size, unsigned priority,
			   struct deadline deadline);
/* Returns the message's size or a negative errno. */
MUST_CHECK ssize_t mqueue_receive(struct task *t, struct file *file, gaddr_t text, size_t capacity, unsigned *priority,
				  struct deadline deadline);
struct mq_attr mqueue_attributes(const struct file *file);
/* Asks to be told when the empty queue gets a message, or with NULL stops asking. fd is the descriptor of file. */
MUST_CHECK int mqueue_notify(struct task *t, int fd, struct file *file, const struct abi_sigevent *event);
