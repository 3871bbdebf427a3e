/* Installs one of the allow-lists that tools/sentry_filter.c compiled. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sentry/control/control.h"
#include "sentry_filters.h"

int filter_install(unsigned features)
{
	long result = syscall(SYS_seccomp, (long)SECCOMP_SET_MODE_FILTER, (long)SECCOMP_FILTER_FLAG_TSYNC,
			      &sentry_filters[features]);
	if (result > 0) /* A thread that cannot take it. */
		return -EBUSY;
	return result ? -errno : 0;
}
