/*
 * timerfd: a timer whose expirations are read from a file.
 *
 * Sleeping: reads may, and can be interrupted. The functions here never do.
 */
#pragma once
#include <time.h>

#include "fs/vfs/file.h"

struct timerfd_setting {
	ktime_t deadline; /* NO_DEADLINE while disarmed */
	ktime_t interval;
	int flags; /* TFD_TIMER_* */
};

/* Of flags, O_NONBLOCK counts. NULL without memory. */
MUST_CHECK struct file *timerfd_file_create(clockid_t clock, int flags);
bool file_is_timerfd(const struct file *file);

/* These take only timer files. */
clockid_t timerfd_clock(const struct file *file);
struct timerfd_setting timerfd_get(struct file *file);
/* Also forgets the expirations so far. Returns 0, or -ECANCELED for a step that nobody read of; it is set anyway. */
int timerfd_set(struct file *file, struct timerfd_setting setting);
