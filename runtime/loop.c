#include "runtime/loop.h"

#include <limits.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime/clock.h"
#include "runtime/fiber.h"
#include "runtime/timer.h"

/* While the loop does not sleep, it looks at host descriptors this often. */
#define HOST_POLL_INTERVAL (100 * NS_PER_US)
enum { EVENTS_AT_ONCE = 64 };

static int epoll_fd = -1;
static bool stopping;
static const struct loop_source *source;
static struct epoll_event events[EVENTS_AT_ONCE];
static int event_count, expected_answers;

int loop_init(void)
{
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	return epoll_fd < 0 ? -errno : 0;
}

void loop_stop(void)
{
	stopping = true;
}

void loop_set_source(const struct loop_source *new_source)
{
	source = new_source;
}

void loop_expect_answers(int more)
{
	expected_answers += more;
}

int loop_watch(struct watch *watch)
{
	struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, .data.ptr = watch};
	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) < 0 ? -errno : 0;
}

int loop_watch_input(struct watch *watch)
{
	struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = watch};
	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) < 0 ? -errno : 0;
}

void loop_unwatch(struct watch *watch)
{
	epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	for (int i = 0; i < event_count; i++)
		if (events[i].data.ptr == watch)
			events[i].data.ptr = NULL;
}

static int wait_for_events(ktime_t duration)
{
	static bool lacks_pwait2;
	if (!lacks_pwait2) {
		struct timespec timeout = {duration / NS_PER_SEC, duration % NS_PER_SEC};
		long count = syscall(SYS_epoll_pwait2, epoll_fd, events, EVENTS_AT_ONCE,
				     duration == NO_DEADLINE ? NULL : &timeout, NULL, 0);
		lacks_pwait2 = count < 0 && errno == ENOSYS;
		if (!lacks_pwait2)
			return (int)count;
	}
	ktime_t milliseconds = duration / NS_PER_MS + (duration % NS_PER_MS != 0);
	return epoll_wait(epoll_fd, events, EVENTS_AT_ONCE,
			  duration == NO_DEADLINE ? -1 : (int)MIN(milliseconds, INT_MAX));
}

static void dispatch_events(int count)
{
	event_count = count;
	for (int i = 0; i < count; i++) {
		struct watch *watch = events[i].data.ptr;
		if (watch)
			watch->ready(watch, events[i].events);
	}
	event_count = 0;
}

static void set_asleep(bool asleep)
{
	if (source && source->set_asleep)
		source->set_asleep(asleep);
}

static void sleep_until_work(void)
{
	set_asleep(true);
	bool again = source && source->poll();
	ktime_t now = clock_monotonic(), deadline = timers_fire(now);
	int count = 0;
	if (!again && !fibers_are_runnable() && !stopping)
		count = wait_for_events(deadline == NO_DEADLINE ? NO_DEADLINE : MAX(deadline, now) - now);
	set_asleep(false);
	dispatch_events(count);
}

void loop_run(void)
{
	ktime_t idle_since = 0, host_polled_at = 0;
	while (!stopping) {
		bool busy = source && source->poll();
		busy |= fibers_run();
		ktime_t now = clock_monotonic();
		timers_fire(now);
		if (now - host_polled_at > HOST_POLL_INTERVAL || (expected_answers && !busy)) {
			host_polled_at = now;
			dispatch_events(wait_for_events(0));
		}
		if (busy || fibers_are_runnable()) {
			idle_since = now;
		} else if (!source || !source->spin || !source->spin(now - idle_since)) {
			sleep_until_work();
			host_polled_at = clock_monotonic();
		}
	}
	stopping = false;
}
