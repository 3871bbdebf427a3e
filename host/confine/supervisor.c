#include "host/confine/supervisor.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "abi/fs.h"
#include "host/base/descriptor.h"
#include "host/confine/steps.h"
#include "host/confine/supervised_calls.h"
#include "lib/util.h"

struct warden {
	struct events *events;
	struct event_watch calls, death;
	int lifeline[2];
	struct bounds bounds;
};

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define GIVE(verdict) BPF_STMT(BPF_RET, verdict)
#define UNLESS_IT_IS(value, skipped) BPF_JUMP(BPF_JMP | BPF_JEQ, value, 0, skipped)
#define FOR_CALL(number, verdict) UNLESS_IT_IS(number, 1), GIVE(verdict)
#define FOR_CALL_UNLESS_ZERO(number, argument, verdict) \
	UNLESS_IT_IS(number, 4), LOAD(args[argument]), UNLESS_IT_IS(0, 1), GIVE(SECCOMP_RET_ALLOW), GIVE(verdict)

/* The sentry's and the stubs' allow-lists come on top. They refuse other architectures, and their refusals win. */
int warden_refer_calls(void)
{
	static struct sock_filter steps[] = {
		LOAD(nr),
		FOR_CALL(SYS_kill, SECCOMP_RET_USER_NOTIF),
		FOR_CALL_UNLESS_ZERO(SYS_tgkill, 2, SECCOMP_RET_USER_NOTIF), /* 0 only asks whether a thread exists */
		FOR_CALL(SYS_fchmod, SECCOMP_RET_USER_NOTIF),
		FOR_CALL(LINUX_SYS_FCHMODAT2, SECCOMP_RET_USER_NOTIF),
		FOR_CALL(SYS_utimensat, SECCOMP_RET_USER_NOTIF),
		FOR_CALL_UNLESS_ZERO(SYS_sched_setaffinity, 0, SECCOMP_RET_ERRNO | EPERM), /* only ever a hint */
		GIVE(SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {ARRAY_SIZE(steps), steps};
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
		return -1;
	return (int)syscall(SYS_seccomp, (long)SECCOMP_SET_MODE_FILTER, (long)SECCOMP_FILTER_FLAG_NEW_LISTENER,
			    &program);
}

/* Neither ioctl waits: a call that was withdrawn since it woke us is ENOENT. */
static void serve_call(struct event_watch *watch, uint32_t epoll_events)
{
	struct warden *warden = container_of(watch, struct warden, calls);
	struct seccomp_notif call = {0};
	if (!(epoll_events & EPOLLIN)) {
		events_unwatch(warden->events, watch);
	} else if (ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) {
		struct seccomp_notif_resp answer = {call.id, .error = referral_serve(&warden->bounds, &call.data)};
		ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
}

/*
 * When either end of this pipe closes, the host sends the other's signal. Only we hold them, so however we die, the
 * sandbox's process group gets SIGKILL.
 */
static bool tie_lifeline(struct warden *warden)
{
	bool ok = pipe2(warden->lifeline, O_CLOEXEC) == 0;
	for (int i = 0; ok && i < 2; i++)
		ok = fcntl(warden->lifeline[i], F_SETOWN, -warden->bounds.sentry) == 0 &&
		     fcntl(warden->lifeline[i], F_SETSIG, SIGKILL) == 0 &&
		     fcntl(warden->lifeline[i], F_SETFL, O_ASYNC) == 0;
	return ok;
}

static void end_sandbox(struct warden *warden)
{
	close_fd(&warden->lifeline[0]);
	close_fd(&warden->lifeline[1]);
	events_unwatch(warden->events, &warden->calls);
	events_unwatch(warden->events, &warden->death);
}

static void sentry_died(struct event_watch *watch, uint32_t epoll_events)
{
	end_sandbox(container_of(watch, struct warden, death));
}

static bool open_bounds(struct bounds *bounds, const struct launch *launch, struct problem *problem)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/%d", identity_number_in_proc(launch->pidfd));
	const struct sandbox_config *config = launch->config;
	for (const struct shared_tree *share = config->mounts; share < config->mounts + config->mount_count; share++) {
		if (share->writable && bounds->process < 0 && (bounds->process = open(path, O_PATH | O_CLOEXEC)) < 0)
			return problem_set(problem, "cannot find the sentry in /proc; is it mounted?");
		int tree = open(share->host, O_PATH | O_CLOEXEC);
		if (tree < 0)
			return problem_set(problem, "--mount %s: %m", share->host);
		bounds->mounts[bounds->mount_count].fd = tree;
		bounds->mounts[bounds->mount_count++].is_writable = share->writable;
	}
	return true;
}

bool warden_start(struct launch *launch, int listener, struct problem *problem)
{
	struct warden *warden = launch->warden = malloc(sizeof *warden);
	if (!warden) {
		close(listener);
		return problem_set(problem, "out of memory");
	}
	*warden = (struct warden){
		.events = launch->events,
		.calls = {listener, serve_call},
		.death = {fcntl(launch->pidfd, F_DUPFD_CLOEXEC, 0), sentry_died},
		.lifeline = {-1, -1},
		.bounds = {.sentry = launch->pid, .process = -1},
	};
	if (warden->death.fd < 0 || !tie_lifeline(warden) || prctl(PR_SET_CHILD_SUBREAPER, 1L, 0L, 0L, 0L) < 0 ||
	    events_watch(warden->events, &warden->calls, EPOLLIN) < 0 ||
	    events_watch(warden->events, &warden->death, EPOLLIN) < 0)
		return problem_set(problem, "cannot watch over the sentry: %m");
	return open_bounds(&warden->bounds, launch, problem);
}

bool warden_is_in_mount(const struct warden *warden, int file, bool must_be_writable)
{
	return referral_is_in_mount(&warden->bounds, file, must_be_writable);
}

void warden_finish(struct warden *warden)
{
	if (!warden)
		return;
	end_sandbox(warden);
	while (TEMP_FAILURE_RETRY(waitpid(-warden->bounds.sentry, NULL, __WALL)) > 0)
		continue;
	close_fd(&warden->calls.fd);
	close_fd(&warden->death.fd);
	close_fd(&warden->bounds.process);
	for (size_t i = 0; i < warden->bounds.mount_count; i++)
		close(warden->bounds.mounts[i].fd);
	free(warden);
}
