#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "control/protocol.h"
#include "host/base/descriptor.h"
#include "host/confine/landlock.h"
#include "host/confine/steps.h"
#include "host/confine/supervisor.h"
#include "lib/log.h"
#include "lib/message.h"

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

/* Outside a user namespace, a limit on processes would count all of the user's. */
static bool set_limits(const struct launch *launch, struct problem *problem)
{
	rlim_t tasks = (rlim_t)launch->config->max_tasks * HOST_TASKS_PER_TASK + SPARE_HOST_TASKS;
	if (set_limit(RLIMIT_CORE, 0) && set_limit(RLIMIT_MEMLOCK, 0) && set_limit(RLIMIT_NOFILE, MAX_DESCRIPTORS) &&
	    (!launch->has_namespaces || set_limit(RLIMIT_NPROC, tasks)))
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
	if (!set_limits(child->launch, problem) ||
	    !identity_drop_rights(child->launch->spare_id, child->capabilities, problem))
		return false;
	if (prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) < 0)
		return problem_set(problem, "cannot tie the sentry to the monitor: %m");
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
		return problem_set(problem, "cannot set no_new_privs: %m");
	return (landlock_allow(child->ruleset, child->program, false, LANDLOCK_RUN) &&
		landlock_enforce(child->ruleset)) ||
	       problem_set(problem, "cannot apply Landlock: %m");
}

/* Waits for the monitor's word that the ids are mapped, or the seccomp supervisor is ready. */
static int prepare_files(void *argument)
{
	struct child *child = argument;
	char mapped;
	if (read(child->status, &mapped, 1) != 1)
		return EXIT_FAILURE;
	child->ruleset = -1;
	bool ok = (child->launch->config->is_pod || landlock_begin(&child->ruleset) ||
		   problem_set(&child->problem, "cannot start a Landlock ruleset: %m")) &&
		  grants_send(child->launch, child->ruleset, &child->problem);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

/*
 * A network namespace and the files take about as long as each other, so a helper prepares the files meanwhile.
 * It borrows our errno and heap: until it has ended, we make only calls that succeed.
 */
static bool isolate(struct child *child, struct problem *problem)
{
	static char stack[HELPER_STACK_BYTES] __attribute__((aligned(16)));
	pid_t helper = clone(prepare_files, stack + sizeof stack, CLONE_VM | CLONE_FS | CLONE_FILES | SIGCHLD, child);
	if (helper < 0)
		return problem_set(problem, "cannot start the sentry: %m");
	int status = -1, error = unshare(LATER_NAMESPACES) < 0 ? errno : 0;
	identity_drop_known_bounds(child->capabilities);
	waitpid(helper, &status, 0);
	if (error)
		return problem_set(
			problem,
			"cannot make network, ipc and uts namespaces: %s; see the sysctls user.max_*_namespaces",
			strerror(error));
	return status == 0 || problem_set(problem, "cannot prepare the sandbox's files");
}

/* Tells the monitor whether this kind of confinement works here, as an errno, before anything is sent to the sentry. */
static bool try_the_host(const struct child *child)
{
	bool has_namespaces = child->launch->has_namespaces;
	int result = has_namespaces ? mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) : supervisor_refer_calls();
	struct outgoing verdict = {.id = result < 0 ? errno : 0, .fds = &result};
	verdict.fd_count = !has_namespaces && result >= 0;
	return message_send(child->status, &verdict) == 0 && result >= 0;
}

/* Returns 0 or the errno. */
static int await_verdict(const struct launch *launch, int *listener)
{
	struct message verdict;
	int error = -message_receive(launch->status, &verdict, !launch->has_namespaces);
	if (listener)
		*listener = error ? -1 : message_take_fd(&verdict);
	return error ?: (int)verdict.header.id;
}

/* Returns only on failure. */
static void become_sentry(struct child *child, struct problem *problem)
{
	if (prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) < 0 || !leave_the_monitor(problem) ||
	    !(child->launch->has_namespaces ? isolate(child, problem) : prepare_files(child) == EXIT_SUCCESS) ||
	    !give_up_rights(child, problem) || !arrange_descriptors(child, problem))
		return;
	/* A monitor that died before the prctl has hung up. */
	if (recv(child->status, &(char){0}, 1, MSG_DONTWAIT) == 0)
		return;
	char *arguments[] = {"glovebox-sentry", NULL}, *environment[] = {NULL};
	execveat(child->program, "", arguments, environment, AT_EMPTY_PATH);
	problem_set(problem, "cannot run %s: %m", child->launch->config->sentry_path);
}

/* Returns false with errno set. */
static bool start_child(struct launch *launch, int program)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return false;
	launch->status = ends[0];
	AUTO_CLOSE int child_end = ends[1];
	struct child child = {launch, program, child_end, identity_capabilities(launch->config)};
	long flags = (launch->has_namespaces ? FIRST_NAMESPACES : 0) | CLONE_PIDFD | SIGCHLD;
	int pidfd = -1;
	launch->pid = (pid_t)syscall(SYS_clone, flags, NULL, &pidfd, NULL, 0L);
	if (launch->pid == 0) {
		close(launch->status);
		if (try_the_host(&child)) {
			become_sentry(&child, &child.problem);
			send(child.status, &child.problem, sizeof child.problem, MSG_NOSIGNAL);
		}
		_exit(EXIT_GLOVEBOX_FAILED);
	}
	launch->pidfd = launch->pid > 0 ? pidfd : -1;
	return launch->pid > 0;
}

static void discard_child(struct launch *launch)
{
	if (launch->pidfd >= 0) {
		kill(launch->pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(launch->pid, NULL, 0));
	}
	close_fd(&launch->pidfd);
	close_fd(&launch->status);
}

static bool has_default_world(const struct sandbox_config *config)
{
	return !config->is_pod && !config->root;
}

/* Root's sentry needs root's identity only for the trees that root grants. */
static uint32_t choose_spare_id(const struct sandbox_config *config, int program)
{
	const mode_t public = S_IROTH | S_IXOTH;
	struct stat status;
	bool can_run = fstat(program, &status) == 0 && (status.st_mode & public) == public;
	return has_default_world(config) && !config->mount_count && can_run ? identity_find_spare() : 0;
}

/* Sets the refusal if the host does not offer them, and the problem for any other failure. */
static bool start_in_namespaces(struct launch *launch, int program, struct problem *refusal, struct problem *problem)
{
	launch->has_namespaces = true;
	if (has_default_world(launch->config) && !launch->spare_id && geteuid() == 0 &&
	    !public_trees_open(launch, problem))
		return false;
	if (!start_child(launch, program)) {
		if (errno == EAGAIN || errno == ENOMEM || errno == EMFILE || errno == ENFILE)
			return problem_set(problem, "cannot start the sentry: %m");
		return problem_set(refusal, "cannot make namespaces: %m");
	}
	int map_error = identity_map(launch) ? 0 : errno;
	errno = await_verdict(launch, NULL);
	if (errno == EPIPE)
		return problem_set(problem, "the sentry was killed as it started");
	if (errno)
		return problem_set(refusal, "cannot change mounts: %m");
	/* A passing failure must not cost the sandbox a layer. */
	return !map_error || problem_set(map_error == EPERM || map_error == EACCES ? refusal : problem,
					 "cannot map user ids in /proc: %s", strerror(map_error));
}

static bool start_with_supervisor(struct launch *launch, int program, const char *refusal, struct problem *problem)
{
	launch->has_namespaces = false;
	launch->enforces_public_root = launch->spare_id;
	if (launch->config->is_pod)
		return problem_set(problem, "containers need user namespaces (%s): " HOW_TO_GET_NAMESPACES, refusal);
	if (!landlock_is_offered())
		return problem_set(problem,
				   "this host offers neither user namespaces (%s) nor Landlock; it needs one. "
				   "For namespaces, " HOW_TO_GET_NAMESPACES ". For Landlock, " HOW_TO_GET_LANDLOCK,
				   refusal);
	if (!start_child(launch, program))
		return problem_set(problem, "cannot start the sentry: %m");
	int listener;
	errno = await_verdict(launch, &listener);
	if (errno == EPIPE)
		return problem_set(problem, "the sentry was killed as it started");
	if (errno)
		return problem_set(problem,
				   "this host offers neither user namespaces (%s) nor seccomp notifications (%m). "
				   "For namespaces, " HOW_TO_GET_NAMESPACES,
				   refusal);
	return supervisor_start(launch, listener, problem);
}

bool launch_sentry(struct launch *launch, struct problem *problem)
{
	const struct sandbox_config *config = launch->config;
	launch->pidfd = launch->status = -1;
	launch->supervisor = NULL;
	AUTO_CLOSE int program = open(config->sentry_path, O_PATH | O_CLOEXEC);
	if (program < 0)
		return problem_set(problem, "cannot find %s (%m); it belongs beside glovebox", config->sentry_path);
	struct problem refusal = {0};
	launch->spare_id = choose_spare_id(config, program);
	launch->enforces_public_root = launch->spare_id;
	bool started = start_in_namespaces(launch, program, &refusal, problem);
	public_trees_close(launch);
	if (!started && !problem->exit_code) {
		discard_child(launch);
		started = start_with_supervisor(launch, program, refusal.line, problem);
	}
	return started &&
	       (send(launch->status, "", 1, MSG_NOSIGNAL) == 1 || problem_set(problem, "cannot start the sentry: %m"));
}

size_t launch_layers(bool has_namespaces, bool enforces_public_root, const char *layers[static MAX_LAYERS])
{
	static const char *const always[] = {"capabilities", "no-new-privs", "rlimits", "seccomp"};
	size_t count = 0;
	if (has_namespaces) {
		layers[count++] = "namespaces";
		layers[count++] = "empty-root";
	}
	for (size_t i = 0; i < ARRAY_SIZE(always); i++)
		layers[count++] = always[i];
	if (landlock_is_offered())
		layers[count++] = "landlock";
	if (enforces_public_root)
		layers[count++] = "public-root";
	return count;
}
