#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "control/protocol.h"
#include "host/confine/landlock.h"
#include "host/confine/steps.h"
#include "host/descriptor.h"
#include "lib/log.h"

#define FIRST_NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID)
#define LATER_NAMESPACES (CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNET)
#define HELPER_STACK_BYTES (128 << 10)
#define MAX_DESCRIPTORS 16384
/* A guest process costs the host a stub, its mapping thread and a thread for the guest; some are kept spare. */
#define HOST_TASKS_PER_TASK 4
#define SPARE_HOST_TASKS 128

struct child {
	const struct launch *launch;
	int program, status;
	uint64_t capabilities;
	int ruleset;
	struct problem problem;
};

uint32_t launch_descriptor_limit(void)
{
	struct rlimit limit;
	return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? MIN(limit.rlim_max, MAX_DESCRIPTORS) : MAX_DESCRIPTORS;
}

/* A hard limit that is lower already stays. */
static bool set_limit(int resource, rlim_t value)
{
	struct rlimit limit;
	if (getrlimit(resource, &limit) < 0)
		return false;
	limit.rlim_cur = limit.rlim_max = MIN(value, limit.rlim_max);
	return setrlimit(resource, &limit) == 0;
}

static bool set_limits(const struct sandbox_config *config, struct problem *problem)
{
	if (set_limit(RLIMIT_CORE, 0) && set_limit(RLIMIT_MEMLOCK, 0) && set_limit(RLIMIT_NOFILE, MAX_DESCRIPTORS) &&
	    set_limit(RLIMIT_NPROC, (rlim_t)config->max_tasks * HOST_TASKS_PER_TASK + SPARE_HOST_TASKS))
		return true;
	return problem_set(problem, "cannot limit the sentry's resources: %m");
}

static bool move_clear(int *fd)
{
	if (*fd <= SENTRY_CONTROL_FD)
		*fd = fcntl(*fd, F_DUPFD_CLOEXEC, SENTRY_CONTROL_FD + 1);
	return *fd >= 0;
}

/* The sentry inherits nothing but its log and the control socket. The log also keeps 0 and 1 occupied. */
static bool arrange_descriptors(struct child *child, struct problem *problem)
{
	int log = child->launch->log, control = child->launch->sentry_end;
	bool ok = move_clear(&log) && move_clear(&control) && move_clear(&child->program) && move_clear(&child->status);
	for (int fd = 0; ok && fd <= SENTRY_CONTROL_FD; fd++)
		ok = dup2(fd == SENTRY_CONTROL_FD ? control : log, fd) == fd;
	return (ok && close_range(SENTRY_CONTROL_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0) ||
	       problem_set(problem, "cannot arrange the sentry's descriptors: %m");
}

static bool leave_the_monitor(struct problem *problem)
{
	sigset_t none;
	sigemptyset(&none);
	umask(0);
	return (setsid() >= 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0) ||
	       problem_set(problem, "cannot give the sentry its own session: %m");
}

static bool give_up_rights(const struct child *child, struct problem *problem)
{
	if (!set_limits(child->launch->config, problem) || !identity_drop_capabilities(child->capabilities, problem))
		return false;
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
		return problem_set(problem, "cannot set no_new_privs: %m");
	return (landlock_allow(child->ruleset, child->program, false, LANDLOCK_RUN) &&
		landlock_enforce(child->ruleset)) ||
	       problem_set(problem, "cannot apply Landlock: %m");
}

/* Waits for the monitor's word that the ids are mapped. */
static int prepare_files(void *argument)
{
	struct child *child = argument;
	char mapped;
	if (read(child->status, &mapped, 1) != 1)
		return EXIT_FAILURE;
	bool ok = (landlock_begin(&child->ruleset) ||
		   problem_set(&child->problem, "cannot start a Landlock ruleset: %m")) &&
		  grants_send(child->launch, child->ruleset, &child->problem);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

/*
 * A network namespace and the files take about as long as each other, so a helper prepares the files meanwhile.
 * It borrows our errno and heap: until it has ended, we make only these two calls.
 */
static bool isolate(struct child *child, struct problem *problem)
{
	static char stack[HELPER_STACK_BYTES] __attribute__((aligned(16)));
	pid_t helper = clone(prepare_files, stack + sizeof stack, CLONE_VM | CLONE_FS | CLONE_FILES | SIGCHLD, child);
	if (helper < 0)
		return problem_set(problem, "cannot start the sentry: %m");
	int status = -1, error = unshare(LATER_NAMESPACES) < 0 ? errno : 0;
	waitpid(helper, &status, 0);
	if (error)
		return problem_set(
			problem,
			"cannot make network, ipc and uts namespaces: %s; see the sysctls user.max_*_namespaces",
			strerror(error));
	return status == 0 || problem_set(problem, "cannot prepare the sandbox's files");
}

/* Returns only on failure. */
static void become_sentry(struct child *child, struct problem *problem)
{
	if (prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) < 0 || !leave_the_monitor(problem) ||
	    !isolate(child, problem) || !give_up_rights(child, problem) || !arrange_descriptors(child, problem))
		return;
	/* A monitor that died before the prctl has hung up. */
	if (recv(child->status, &(char){0}, 1, MSG_DONTWAIT) == 0)
		return;
	char *arguments[] = {"glovebox-sentry", NULL}, *environment[] = {NULL};
	execveat(child->program, "", arguments, environment, AT_EMPTY_PATH);
	problem_set(problem, "cannot run %s: %m", child->launch->config->sentry_path);
}

bool launch_sentry(struct launch *launch, struct problem *problem)
{
	const struct sandbox_config *config = launch->config;
	launch->pidfd = launch->status = -1;
	AUTO_CLOSE int program = open(config->sentry_path, O_PATH | O_CLOEXEC);
	if (program < 0)
		return problem_set(problem, "cannot find %s (%m); it belongs beside glovebox", config->sentry_path);
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return problem_set(problem, "cannot make a socket pair: %m");
	launch->status = ends[0];
	AUTO_CLOSE int child_end = ends[1];
	struct child child = {launch, program, child_end, identity_capabilities(config)};

	pid_t pid = (pid_t)syscall(SYS_clone, (long)(FIRST_NAMESPACES | CLONE_PIDFD | SIGCHLD), NULL, &launch->pidfd,
				   NULL, 0L);
	if (pid == 0) {
		close(launch->status);
		become_sentry(&child, &child.problem);
		send(child.status, &child.problem, sizeof child.problem, MSG_NOSIGNAL);
		_exit(EXIT_GLOVEBOX_FAILED);
	}
	launch->pid = pid;
	if (pid < 0 && (errno == EAGAIN || errno == ENOMEM || errno == EMFILE))
		return problem_set(problem, "cannot start the sentry: %m");
	if (pid < 0)
		return problem_set(problem, "cannot make namespaces (%m). " NEEDS_USER_NAMESPACES);
	return identity_map(launch->pidfd, config, problem) &&
	       (send(launch->status, "", 1, MSG_NOSIGNAL) == 1 || problem_set(problem, "cannot start the sentry: %m"));
}
