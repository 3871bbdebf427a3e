#include "fs/anon/timerfd.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>

#include "fs/vfs/special.h"
#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/deadline.h"
#include "runtime/timer.h"

#define TIMERFD_SET_TICKS _IOW('T', 0, uint64_t)
/* A smaller change of the wall clock may be an error of our own measurement. */
#define MIN_CLOCK_STEP NS_PER_MS

struct timerfd {
	struct timer timer;
	struct timerfd_setting setting;
	clockid_t clock;
	uint64_t ticks;
	ktime_t wall_offset; /* what clock_realtime_offset was when the deadline was worked out */
	bool is_cancelled;
	struct waitq readiness;
};

static bool follows_wall_clock(const struct timerfd *timer)
{
	return timer->setting.flags & TFD_TIMER_ABSTIME &&
	       (timer->clock == CLOCK_REALTIME || timer->clock == CLOCK_REALTIME_ALARM);
}

static bool cancels_on_step(const struct timerfd *timer)
{
	return follows_wall_clock(timer) && timer->setting.flags & TFD_TIMER_CANCEL_ON_SET;
}

static void follow_step(struct timerfd *timer)
{
	ktime_t step = clock_realtime_offset() - timer->wall_offset;
	if (!follows_wall_clock(timer) || labs(step) < MIN_CLOCK_STEP)
		return;
	timer->wall_offset += step;
	ktime_t moved = ktime_add(timer->setting.deadline, -step);
	if (timer->setting.deadline != NO_DEADLINE)
		timer->setting.deadline = MIN(moved, NO_DEADLINE - 1);
	if (cancels_on_step(timer)) {
		timer->is_cancelled = true;
		timer->ticks++;
		waitq_wake(&timer->readiness, POLLIN);
	}
}

/* Counts the expirations up to now, and moves the deadline past them. */
static void catch_up(struct timerfd *timer)
{
	struct timerfd_setting *setting = &timer->setting;
	ktime_t now = clock_monotonic();
	follow_step(timer);
	if (now < setting->deadline)
		return;
	uint64_t late = (uint64_t)now - (uint64_t)setting->deadline, interval = setting->interval;
	timer->ticks += 1 + (interval ? late / interval : 0);
	setting->deadline = interval ? ktime_add(now, (ktime_t)(interval - late % interval)) : NO_DEADLINE;
	/* A repeating timer rests until it is read, so a tiny interval costs nothing. */
	timer_cancel(&timer->timer);
	waitq_wake(&timer->readiness, POLLIN);
}

static void arm(struct timerfd *timer);

static void expire(struct timer *fired)
{
	struct timerfd *timer = container_of(fired, struct timerfd, timer);
	catch_up(timer);
	if (!timer->ticks)
		arm(timer);
}

static void arm(struct timerfd *timer)
{
	ktime_t deadline = MAX(timer->setting.deadline, 0);
	bool must_look = deadline == NO_DEADLINE ? cancels_on_step(timer) : follows_wall_clock(timer);
	ktime_t look = must_look ? wall_clock_next_look() : NO_DEADLINE;
	timer_arm(&timer->timer, MIN(deadline, look), expire);
}

static ssize_t timerfd_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct timerfd *timer = file->state;
	if (to->left < sizeof timer->ticks)
		return -EINVAL;
	for (catch_up(timer); !timer->ticks; catch_up(timer)) {
		int error = io_flags & IO_NONBLOCK ? -EAGAIN : file_wait(file, POLLIN, NO_DEADLINE);
		if (error)
			return error;
	}
	uint64_t ticks = timer->ticks;
	bool was_cancelled = timer->is_cancelled;
	timer->ticks = 0;
	timer->is_cancelled = false;
	arm(timer);
	if (was_cancelled)
		return -ECANCELED;
	return iter_put_record(to, &ticks, sizeof ticks) ?: (ssize_t)sizeof ticks;
}

static uint32_t timerfd_poll(struct file *file)
{
	return ((struct timerfd *)file->state)->ticks ? POLLIN : 0;
}

static long timerfd_ioctl(struct file *file, unsigned request, gaddr_t argument)
{
	struct timerfd *timer = file->state;
	uint64_t ticks;
	if (request != TIMERFD_SET_TICKS)
		return -ENOTTY;
	if (caller_copy_in(&ticks, argument, sizeof ticks))
		return -EFAULT;
	if (!ticks)
		return -EINVAL;
	timer->ticks = ticks;
	waitq_wake(&timer->readiness, POLLIN);
	return 0;
}

static void timerfd_describe(struct file *file, struct text *text)
{
	const struct timerfd *timer = file->state;
	struct timerfd_setting setting = timerfd_get(file);
	ktime_t left = setting.deadline == NO_DEADLINE ? 0 : setting.deadline - clock_monotonic();
	left = MAX(left, 0);
	text_printf(text, "clockid: %d\nticks: %" PRIu64 "\nsettime flags: 0%o\n", timer->clock, timer->ticks,
		    setting.flags);
	text_printf(text, "it_value: (%ld, %ld)\nit_interval: (%ld, %ld)\n", left / NS_PER_SEC, left % NS_PER_SEC,
		    setting.interval / NS_PER_SEC, setting.interval % NS_PER_SEC);
}

static void timerfd_release(struct file *file)
{
	struct timerfd *timer = file->state;
	if (timer)
		timer_cancel(&timer->timer);
	heap_free(timer);
}

static const struct file_ops timerfd_ops = {
	.read = timerfd_read,
	.seek = file_seek_nowhere,
	.poll = timerfd_poll,
	.ioctl = timerfd_ioctl,
	.describe = timerfd_describe,
	.release = timerfd_release,
};

struct file *timerfd_file_create(clockid_t clock, int flags)
{
	struct file *file = pseudo_file_create(PSEUDO_ANON, "[timerfd]", O_RDWR | (flags & O_NONBLOCK), &timerfd_ops);
	struct timerfd *timer = file ? heap_alloc(sizeof *timer) : NULL;
	if (!timer) {
		file_put(file);
		return NULL;
	}
	timer->setting.deadline = NO_DEADLINE;
	timer->clock = clock;
	waitq_init(&timer->readiness);
	file->state = timer;
	file->readiness = &timer->readiness;
	return file;
}

bool file_is_timerfd(const struct file *file)
{
	return file->ops == &timerfd_ops;
}

clockid_t timerfd_clock(const struct file *file)
{
	return ((const struct timerfd *)file->state)->clock;
}

struct timerfd_setting timerfd_get(struct file *file)
{
	struct timerfd *timer = file->state;
	catch_up(timer);
	return timer->setting;
}

int timerfd_set(struct file *file, struct timerfd_setting setting)
{
	struct timerfd *timer = file->state;
	timer->setting = setting;
	timer->ticks = 0;
	timer->wall_offset = clock_realtime_offset();
	bool was_cancelled = timer->is_cancelled && cancels_on_step(timer) && setting.deadline != NO_DEADLINE;
	timer->is_cancelled = false;
	arm(timer);
	catch_up(timer);
	return was_cancelled ? -ECANCELED : 0;
}
