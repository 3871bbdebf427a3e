/*
 * dial: the sentry's own connections to the guest's loopback address, as files.
 *
 * Sleeping: only closing the file.
 */
#pragma once
#include "fs/vfs/file.h"

/* Starts to connect. The file polls as writable, or with an error, once that is settled. 0 or a negative errno. */
MUST_CHECK int dial_begin(int family, uint16_t port, struct file **connection);
/* How it was settled: 0 or a negative errno. */
MUST_CHECK int dial_result(struct file *connection);
void dial_end_sending(struct file *connection);
