#include "sentry/syscalls/structures.h"

#include <string.h>

#include "sentry/mm/mm.h"
#include "sentry/time/time.h"

int extensible_in(struct task *t, void *to, size_t known_size, gaddr_t from, size_t size)
{
	uint8_t bytes[PAGE_BYTES];
	if (size > sizeof bytes)
		return -E2BIG;
	if (copy_in(t->mm, bytes, from, size))
		return -EFAULT;
	for (size_t i = known_size; i < size; i++)
		if (bytes[i])
			return -E2BIG;
	memset(to, 0, known_size);
	memcpy(to, bytes, MIN(size, known_size));
	return 0;
}

int usage_out(struct task *t, gaddr_t to, const struct usage *usage)
{
	struct rusage result = {
		.ru_utime = timeval_from_ktime(usage->user_time),
		.ru_stime = timeval_from_ktime(usage->system_time),
		.ru_maxrss = (long)(usage->peak_resident_bytes >> 10),
		.ru_minflt = (long)usage->faults,
		.ru_nvcsw = (long)usage->switches,
	};
	return copy_out(t->mm, to, &result, sizeof result);
}
