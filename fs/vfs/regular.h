/*
 * regular: the rules for writing that all filesystems with real files share.
 *
 * Sleeping: never.
 */
#pragma once
#include "fs/vfs/inode.h"

/* Checks a size that a file is to grow to against RLIMIT_FSIZE. Returns 0, or raises SIGXFSZ and returns -EFBIG. */
MUST_CHECK int regular_may_grow(int64_t size);
/* Shortens a write at position to what the limits allow. Returns 0 or -EFBIG. */
MUST_CHECK int regular_limit_write(struct iter *from, int64_t position);
/* The mode after the caller has changed the contents: without setuid and setgid bits, unless it is privileged. */
uint32_t regular_mode_after_write(const struct inode *inode);
/* Updates the access time as a relatime mount does. */
void regular_note_access(struct file *file);
