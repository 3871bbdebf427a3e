#include "fs/hostfs/syscall.h"

#include <linux/magic.h>
#include <unistd.h>

#include "runtime/clock.h"
#include "runtime/worker.h"

/* Longer than a busy host usually keeps us off its processors, which a worker would not help with. */
#define SLOW_CALL (30 * NS_PER_MS)
#define STILL_SLOW_CALL (5 * NS_PER_MS)
#define MIN_SLOW_SPELL (250 * NS_PER_MS)
#define MAX_SLOW_SPELL (10 * NS_PER_SEC)
enum { SPELL_PER_CALL = 20, MAX_SLOW_DEVICES = 64 };

static struct slow_device {
	dev_t device;
	ktime_t until;
} slow_devices[MAX_SLOW_DEVICES];
static size_t slow_count;

static struct slow_device *find_slow(dev_t device)
{
	for (size_t i = 0; i < slow_count; i++)
		if (slow_devices[i].device == device)
			return &slow_devices[i];
	return NULL;
}

bool host_device_is_slow(dev_t device)
{
	struct slow_device *slow = find_slow(device);
	if (likely(!slow) || slow->until > clock_monotonic())
		return slow;
	*slow = slow_devices[--slow_count];
	return false;
}

static void mark_slow(dev_t device, ktime_t until)
{
	struct slow_device *slow = find_slow(device);
	if (slow)
		slow->until = MAX(slow->until, until);
	else if (slow_count < MAX_SLOW_DEVICES)
		slow_devices[slow_count++] = (struct slow_device){device, until};
}

void host_device_identify(dev_t device, const struct statfs *filesystem)
{
	static const uint32_t remote[] = {NFS_SUPER_MAGIC,  FUSE_SUPER_MAGIC, V9FS_MAGIC,     CIFS_SUPER_MAGIC,
					  SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC, AFS_SUPER_MAGIC};
	for (size_t i = 0; i < ARRAY_SIZE(remote); i++)
		if ((uint32_t)filesystem->f_type == remote[i])
			mark_slow(device, NO_DEADLINE);
}

struct call {
	long number;
	const long *arguments;
	long result;
	ktime_t duration;
};

static void make_call(struct call *call)
{
	const long *a = call->arguments;
	call->result = host_result(syscall(call->number, a[0], a[1], a[2], a[3], a[4], a[5]));
}

/* The kernel's own clock is not for other threads. */
static void make_call_on_worker(void *argument)
{
	struct call *call = argument;
	struct timespec began, ended;
	clock_gettime(CLOCK_MONOTONIC, &began);
	make_call(call);
	clock_gettime(CLOCK_MONOTONIC, &ended);
	call->duration = (ended.tv_sec - began.tv_sec) * NS_PER_SEC + ended.tv_nsec - began.tv_nsec;
}

long host_syscall(struct host_node *near, enum host_wait wait, long number, const long arguments[6])
{
	struct call call = {number, arguments};
	dev_t device = near->device;
	bool is_slow = host_device_is_slow(device);
	struct host_file *kept = near->file ? host_file_get(near->file) : NULL;
	if (wait == HOST_WAIT_ALWAYS || (wait == HOST_WAIT_IF_SLOW && is_slow)) {
		worker_run(make_call_on_worker, &call);
	} else {
		ktime_t began = clock_monotonic();
		make_call(&call);
		call.duration = clock_monotonic() - began;
	}
	host_file_put(kept);
	if (unlikely(call.duration > (is_slow ? STILL_SLOW_CALL : SLOW_CALL)))
		mark_slow(device,
			  deadline_after(MIN(MAX(call.duration * SPELL_PER_CALL, MIN_SLOW_SPELL), MAX_SLOW_SPELL)));
	if (wait != HOST_WAIT_NEVER)
		fiber_yield_if_due();
	return call.result;
}
