/* The guest's vDSO. It runs in the guest, with no libc, and asks the sentry whenever its page cannot answer. */
#include <stdbool.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

#include "abi/vdso.h"

#define NS_PER_SEC 1000000000L

extern const volatile struct vdso_clock clock_page __attribute__((visibility("hidden")));

long vdso_clock_gettime(clockid_t clock, struct timespec *time) __asm__("__vdso_clock_gettime");
long vdso_gettimeofday(struct timeval *time, void *zone) __asm__("__vdso_gettimeofday");
long vdso_time(time_t *seconds) __asm__("__vdso_time");

static long ask_sentry(long number, long first, long second)
{
	__asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "memory");
	return number;
}

static bool read_clock(bool wall, int64_t *ns)
{
	uint32_t sequence = clock_page.sequence;
	__builtin_ia32_lfence();
	uint64_t elapsed = __builtin_ia32_rdtsc() - clock_page.base_ticks;
	if (sequence & 1 || elapsed >= clock_page.span)
		return false;
	*ns = vdso_clock_at(&clock_page, elapsed) + (wall ? clock_page.realtime_offset : 0);
	return clock_page.sequence == sequence;
}

long vdso_clock_gettime(clockid_t clock, struct timespec *time)
{
	bool wall = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE;
	bool steady = clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE || clock == CLOCK_MONOTONIC_RAW ||
		      clock == CLOCK_BOOTTIME;
	int64_t ns;
	if (!(wall || steady) || !read_clock(wall, &ns))
		return ask_sentry(SYS_clock_gettime, clock, (long)time);
	*time = (struct timespec){ns / NS_PER_SEC, ns % NS_PER_SEC};
	return 0;
}

long vdso_gettimeofday(struct timeval *time, void *zone)
{
	int64_t ns;
	if (!time || zone || !read_clock(true, &ns))
		return ask_sentry(SYS_gettimeofday, (long)time, (long)zone);
	*time = (struct timeval){ns / NS_PER_SEC, ns % NS_PER_SEC / 1000};
	return 0;
}

long vdso_time(time_t *seconds)
{
	int64_t ns;
	if (!read_clock(true, &ns))
		return ask_sentry(SYS_time, (long)seconds, 0);
	if (seconds)
		*seconds = ns / NS_PER_SEC;
	return ns / NS_PER_SEC;
}
