#include "host/monitor/meter.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "lib/util.h"

#define MAX_STAT_BYTES 4096
/* In /proc/PID/stat, counted from the name. The children's system time comes next. */
#define CHILDREN_USER_TIME_FIELD 14

static bool proc_has_our_numbers(void)
{
	char self[16] = "";
	return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

bool meter_open(struct meter *meter, pid_t sentry, struct problem *problem)
{
	if (!proc_has_our_numbers())
		return problem_set(problem, "--cpus and --cpu-time need the /proc of this pid namespace; mount it");
	*meter = (struct meter){sentry, opendir("/proc")};
	return meter->processes || problem_set(problem, "cannot list /proc to measure processor time: %m");
}

static bool read_time_of_reaped(const struct meter *meter, ktime_t *time)
{
	char path[32];
	snprintf(path, sizeof path, "%d/stat", meter->sentry);
	AUTO_TEXT struct text line = {0};
	if (!read_file_at(dirfd(meter->processes), path, &line, MAX_STAT_BYTES))
		return false;
	char *at = line.size ? strrchr(line.bytes, ')') : NULL;
	for (int field = 0; at && field < CHILDREN_USER_TIME_FIELD; field++)
		at = strchr(at + 1, ' ');
	if (!at) {
		errno = EPROTO;
		return false;
	}
	ktime_t user = strtol(at, &at, 10), system = strtol(at, NULL, 10);
	*time = (user + system) * (NS_PER_SEC / sysconf(_SC_CLK_TCK));
	return true;
}

/* Of all its threads, ended or not. 0 once it is reaped. */
static ktime_t time_of_process(pid_t pid)
{
	clockid_t clock;
	struct timespec time;
	if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
		return 0;
	return time.tv_sec * NS_PER_SEC + time.tv_nsec;
}

/* Only a process that runs can make or reap another, so an idle sandbox needs no search through all of the host's. */
static bool is_still(const struct meter *meter)
{
	for (size_t i = 0; meter->is_settled && i < meter->found_count; i++)
		if (time_of_process(meter->found[i].pid) != meter->found[i].time)
			return false;
	return meter->is_settled;
}

static ktime_t time_of_living(struct meter *meter)
{
	ktime_t total = 0;
	size_t count = 0, unchanged = 0;
	rewinddir(meter->processes);
	for (const struct dirent *entry; (entry = readdir(meter->processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		if (pid <= 0 || getsid(pid) != meter->sentry)
			continue;
		ktime_t time = time_of_process(pid);
		if (count < METER_MAX_REMEMBERED) {
			unchanged += meter->found[count].pid == pid && meter->found[count].time == time;
			meter->found[count] = (struct metered){pid, time};
		}
		count++;
		total += time;
	}
	meter->is_settled = count && count == meter->found_count && count == unchanged;
	meter->found_count = count;
	return total;
}

/* The reaped come first, so a stub that is reaped meanwhile is missed this once, and never counted twice. */
bool meter_read(struct meter *meter)
{
	if (is_still(meter))
		return true;
	ktime_t total;
	if (!read_time_of_reaped(meter, &total))
		return false;
	total += time_of_living(meter);
	meter->total = MAX(meter->total, total);
	return true;
}

void meter_close(struct meter *meter)
{
	if (meter->processes)
		closedir(meter->processes);
	meter->processes = NULL;
}
