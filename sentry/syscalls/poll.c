/* poll, ppoll, select and pselect6. */
#include "fs/vfs/poll.h"

#include <string.h>
#include <sys/personality.h>

#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"
#include "sentry/time/time.h"

#define FEW_ENTRIES 64
#define WORD_BITS 64

/* Writes back the time that is left. Without it a restart would wait the whole time again, so none happens. */
static long report_time_left(struct task *t, long result, ktime_t deadline, gaddr_t timeout,
			     int (*store)(struct task *t, gaddr_t to, ktime_t time))
{
	if (!timeout.va || deadline == DO_NOT_WAIT)
		return result;
	bool stored = !(t->personality & STICKY_TIMEOUTS) && store(t, timeout, time_until(deadline)) == 0;
	return !stored && result == -ERESTARTNOHAND ? -EINTR : result;
}

static int store_results(struct task *t, gaddr_t list, const struct pollfd *entries, size_t count)
{
	/* Only revents is written: another thread may be changing the rest. */
	for (size_t i = 0; i < count; i++) {
		gaddr_t field = gaddr_add(list, i * sizeof *entries + offsetof(struct pollfd, revents));
		if (copy_out(t->mm, field, &entries[i].revents, sizeof entries[i].revents))
			return -EFAULT;
	}
	return 0;
}

static long poll_list(struct task *t, gaddr_t list, unsigned count, ktime_t deadline)
{
	if (count > task_rlimit(t, RLIMIT_NOFILE) || count > FD_CEILING)
		return -EINVAL;
	struct pollfd few[FEW_ENTRIES];
	AUTO_FREE struct pollfd *many = count > FEW_ENTRIES ? heap_alloc_raw(count * sizeof *many) : NULL;
	if (count > FEW_ENTRIES && !many)
		return -ENOMEM;
	struct pollfd *entries = many ? many : few;
	if (count && copy_in(t->mm, entries, list, count * sizeof *entries))
		return -EFAULT;
	int ready = poll_descriptors(t->fds, entries, count, POLLERR | POLLHUP, deadline);
	return store_results(t, list, entries, count) ? -EFAULT : ready;
}

static long resume_poll(struct task *t, const struct restart_block *block)
{
	long result = poll_list(t, gaddr(block->args[0]), block->args[1], block->deadline);
	return result == -ERESTARTNOHAND ? signal_restart_with(t, block) : result;
}

SYSCALL(poll, gaddr_t, list, unsigned, count, int, milliseconds)
{
	ktime_t deadline = poll_deadline(milliseconds < 0 ? NO_DEADLINE : milliseconds * NS_PER_MS);
	FIBER_LOCAL(struct restart_block, block);
	*block = (struct restart_block){resume_poll, deadline, {list.va, count}};
	return resume_poll(t, block);
}

static int start_masked_wait(struct task *t, ktime_t *deadline, gaddr_t timeout, gaddr_t mask, size_t mask_size)
{
	ktime_t duration = NO_DEADLINE;
	int error = timeout.va ? timespec_in(t, &duration, timeout) : 0;
	*deadline = poll_deadline(duration);
	return error ? error : signal_push_mask(t, mask, mask_size);
}

SYSCALL(ppoll, gaddr_t, list, unsigned, count, gaddr_t, timeout, gaddr_t, mask, size_t, mask_size)
{
	ktime_t deadline;
	int error = start_masked_wait(t, &deadline, timeout, mask, mask_size);
	if (error)
		return error;
	long result = signal_pop_mask(t, poll_list(t, list, count, deadline));
	return report_time_left(t, result, deadline, timeout, timespec_out);
}

/* What makes a descriptor ready in the sets to read, to write and for exceptions. The first bit marks the set. */
static const struct {
	short mark, events;
} select_sets[] = {
	{POLLIN, POLL_READABLE | POLLRDBAND | POLLHUP | POLLERR},
	{POLLOUT, POLL_WRITABLE | POLLWRBAND | POLLERR},
	{POLLPRI, POLLPRI},
};
#define SET_COUNT ARRAY_SIZE(select_sets)

/* The three sets, one after another. */
struct selection {
	uint64_t *bits;
	size_t words; /* in each */
};

static uint64_t in_any_set(const struct selection *sets, size_t word)
{
	return sets->bits[word] | sets->bits[sets->words + word] | sets->bits[2 * sets->words + word];
}

static int list_selection(struct task *t, const struct selection *sets, struct pollfd *entries)
{
	for (size_t word = 0; word < sets->words; word++) {
		for (uint64_t left = in_any_set(sets, word); left; left &= left - 1, entries++) {
			int bit = __builtin_ctzl(left);
			*entries = (struct pollfd){.fd = (int)word * WORD_BITS + bit};
			if (!fdtable_peek(t->fds, entries->fd))
				return -EBADF;
			for (size_t set = 0; set < SET_COUNT; set++) {
				if (sets->bits[set * sets->words + word] >> bit & 1)
					entries->events = (short)(entries->events | select_sets[set].events);
			}
		}
	}
	return 0;
}

/* Leaves only what is ready in the sets, and counts it. */
static long keep_ready(struct selection *sets, const struct pollfd *entries, size_t count)
{
	long ready = 0;
	memset(sets->bits, 0, SET_COUNT * sets->words * sizeof *sets->bits);
	for (const struct pollfd *entry = entries; entry < entries + count; entry++) {
		for (size_t set = 0; entry->revents && set < SET_COUNT; set++) {
			if (!(entry->events & select_sets[set].mark) ||
			    !(entry->revents & (select_sets[set].events | POLLNVAL)))
				continue;
			sets->bits[set * sets->words + entry->fd / WORD_BITS] |= 1UL << entry->fd % WORD_BITS;
			ready++;
		}
	}
	return ready;
}

static long poll_selection(struct task *t, struct selection *sets, ktime_t deadline)
{
	size_t count = 0;
	for (size_t word = 0; word < sets->words; word++)
		count += __builtin_popcountl(in_any_set(sets, word));
	struct pollfd few[FEW_ENTRIES];
	AUTO_FREE struct pollfd *many = count > FEW_ENTRIES ? heap_alloc_raw(count * sizeof *many) : NULL;
	if (count > FEW_ENTRIES && !many)
		return -ENOMEM;
	struct pollfd *entries = many ? many : few;
	int result = list_selection(t, sets, entries);
	if (result == 0)
		result = poll_descriptors(t->fds, entries, count, 0, deadline);
	return result < 0 ? result : keep_ready(sets, entries, count);
}

static long select_from(struct task *t, int end, const gaddr_t addresses[SET_COUNT], ktime_t deadline)
{
	if (end < 0)
		return -EINVAL;
	end = MIN(end, fdtable_capacity(t->fds));
	size_t words = align_up(end, WORD_BITS) / WORD_BITS, bytes = words * sizeof(uint64_t);
	AUTO_FREE uint64_t *bits = heap_alloc(SET_COUNT * bytes + 1);
	if (!bits)
		return -ENOMEM;
	for (size_t set = 0; words && set < SET_COUNT; set++) {
		if (addresses[set].va && copy_in(t->mm, bits + set * words, addresses[set], bytes))
			return -EFAULT;
		bits[set * words + words - 1] &= UINT64_MAX >> (words * WORD_BITS - end);
	}
	long ready = poll_selection(t, &(struct selection){bits, words}, deadline);
	for (size_t set = 0; ready >= 0 && words && set < SET_COUNT; set++) {
		if (addresses[set].va && copy_out(t->mm, addresses[set], bits + set * words, bytes))
			return -EFAULT;
	}
	return ready;
}

SYSCALL(select, int, end, gaddr_t, to_read, gaddr_t, to_write, gaddr_t, exceptions, gaddr_t, timeout)
{
	ktime_t duration = NO_DEADLINE;
	if (timeout.va) {
		struct timeval given;
		if (copy_in(t->mm, &given, timeout, sizeof given))
			return -EFAULT;
		/* Unlike other calls, select takes whole seconds in the microseconds. */
		const long per_second = NS_PER_SEC / NS_PER_US;
		struct timeval carried = {ktime_add(given.tv_sec, given.tv_usec / per_second),
					  given.tv_usec % per_second};
		if (given.tv_sec < 0 || given.tv_usec < 0 || ktime_from_timeval(&carried, &duration))
			return -EINVAL;
	}
	ktime_t deadline = poll_deadline(duration);
	long result = select_from(t, end, (gaddr_t[]){to_read, to_write, exceptions}, deadline);
	return report_time_left(t, result, deadline, timeout, timeval_out);
}

SYSCALL(pselect6, int, end, gaddr_t, to_read, gaddr_t, to_write, gaddr_t, exceptions, gaddr_t, timeout, gaddr_t,
	mask_and_size)
{
	struct gvec mask = {0};
	if (mask_and_size.va && copy_in(t->mm, &mask, mask_and_size, sizeof mask))
		return -EFAULT;
	ktime_t deadline;
	int error = start_masked_wait(t, &deadline, timeout, gaddr(mask.base), mask.size);
	if (error)
		return error;
	long result = signal_pop_mask(t, select_from(t, end, (gaddr_t[]){to_read, to_write, exceptions}, deadline));
	return report_time_left(t, result, deadline, timeout, timespec_out);
}
