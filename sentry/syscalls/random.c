/* getrandom. The host's pool is seeded long before a sandbox starts, so it never has to wait. */
#include <linux/random.h>

#include "fs/dev/devices.h"
#include "lib/util.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"

SYSCALL(getrandom, gaddr_t, buffer, size_t, size, unsigned, flags)
{
	if ((flags & ~(GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE)) ||
	    ((flags & GRND_RANDOM) && (flags & GRND_INSECURE)))
		return -EINVAL;
	struct iter to;
	int error = import_buffer(t, &to, buffer, MIN(size, MAX_IO_BYTES));
	return error ? error : random_read(&to);
}
