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

struct supervisor {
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
int supervisor_refer_calls(void)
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
	struct supervisor *supervisor = container_of(watch, struct supervisor, calls);
	struct seccomp_notif call = {0};
	if (!(epoll_events & EPOLLIN)) {
		events_unwatch(supervisor->events, watch);
	} else if (ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) {
		struct seccomp_notif_resp answer = {call.id,
						    .error = supervised_call_serve(&supervisor->bounds, &call.data)};
		ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
}

/*
 * When either end of this pipe closes, the host sends the other's signal. Only we hold them, so however we die, the
 * sandbox's process group gets SIGKILL.
 */
static bool tie_lifeline(struct supervisor *supervisor)
{
	bool ok = pipe2(supervisor->lifeline, O_CLOEXEC) == 0;
	for (int i = 0; ok && i < 2; i++)
		ok = fcntl(supervisor->lifeline[i], F_SETOWN, -supervisor->bounds.sentry) == 0 &&
		     fcntl(supervisor->lifeline[i], F_SETSIG, SIGKILL) == 0 &&
		     fcntl(supervisor->lifeline[i], F_SETFL, O_ASYNC) == 0;
	return ok;
}

static void end_sandbox(struct supervisor *supervisor)
{
	close_fd(&supervisor->lifeline[0]);
	close_fd(&supervisor->lifeline[1]);
	events_unwatch(supervisor->events, &supervisor->calls);
	events_unwatch(supervisor->events, &supervisor->death);
}

static void sentry_died(struct event_watch *watch, uint32_t epoll_events)
{
	end_sandbox(container_of(watch, struct supervisor, death));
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

bool supervisor_start(struct launch *launch, int listener, struct problem *problem)
{
	struct supervisor *supervisor = launch->supervisor = malloc(sizeof *supervisor);
	if (!supervisor) {
		close(listener);
		return problem_set(problem, "out of memory");
	}
	*supervisor = (struct supervisor){
		.events = launch->events,
		.calls = {listener, serve_call},
		.death = {fcntl(launch->pidfd, F_DUPFD_CLOEXEC, 0), sentry_died},
		.lifeline = {-1, -1},
		.bounds = {.sentry = launch->pid, .process = -1},
	};
	if (supervisor->death.fd < 0 || !tie_lifeline(supervisor) ||
	    prctl(PR_SET_CHILD_SUBREAPER, 1L, 0L, 0L, 0L) < 0 ||
	    events_watch(supervisor->events, &supervisor->calls, EPOLLIN) < 0 ||
	    events_watch(supervisor->events, &supervisor->death, EPOLLIN) < 0)
		return problem_set(problem, "cannot watch over the sentry: %m");
	return open_bounds(&supervisor->bounds, launch, problem);
}

bool supervisor_is_in_mount(const struct supervisor *supervisor, int file, bool must_be_writable)
{
	return supervised_call_is_in_mount(&supervisor->bounds, file, must_be_writable);
}

void supervisor_finish(struct supervisor *supervisor)
{
	if (!supervisor)
		return;
	end_sandbox(supervisor);
	while (TEMP_FAILURE_RETRY(waitpid(-supervisor->bounds.sentry, NULL, __WALL)) > 0)
		continue;
	close_fd(&supervisor->calls.fd);
	close_fd(&supervisor->death.fd);
	close_fd(&supervisor->bounds.process);
	for (size_t i = 0; i < supervisor->bounds.mount_count; i++)
		close(supervisor->bounds.mounts[i].fd);
	free(supervisor);
}
