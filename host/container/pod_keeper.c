/* Starts the keeper of a pod, which is that of host/sandbox/keeper.h with the settings of a pod. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "host/base/descriptor.h"
#include "host/base/sibling.h"
#include "host/container/internal.h"
#include "host/sandbox/keeper.h"

#define DEFAULT_PLATFORM "trap"
#define CONNECTION_FD 3
#define FOLDER_FD 4
#define MAX_POD_TASKS 16384
#define MAX_LOG_BYTES (1 << 20)

static void serve(struct monitor *monitor, struct sandbox_config *config)
{
	struct problem problem = {0};
	struct keeper *keeper = keeper_create(&(struct keeper_config){monitor, config, .id = "", .workdir = ""});
	if (!keeper) {
		monitor_fail(monitor, "cannot start the pod: %m");
		return;
	}
	if (monitor_start(monitor) && keeper_listen(keeper, FOLDER_FD, POD_SOCKET, &problem) &&
	    keeper_admit(keeper, CONNECTION_FD))
		keeper_pass_on(keeper);
	if (problem.exit_code)
		monitor_fail(monitor, "%s", problem.line);
	keeper_destroy(keeper, NULL);
}

static void keep(const char *platform, struct problem *problem)
{
	char sentry[PATH_MAX];
	uint64_t memory = sysconf(_SC_PHYS_PAGES) * PAGE_BYTES;
	struct sandbox_config config = {.sentry_path = sentry,
					.platform = platform ?: DEFAULT_PLATFORM,
					.memory_bytes = memory,
					.disk_bytes = memory,
					.max_output_bytes = MAX_LOG_BYTES,
					.max_tasks = MAX_POD_TASKS,
					.is_pod = true};
	if (!sibling_path("glovebox-sentry", sentry, problem))
		return;
	struct monitor *monitor = monitor_create(&config);
	if (!monitor) {
		problem_set(problem, "cannot start the pod: %m");
		return;
	}
	serve(monitor, &config);
	monitor_stop(monitor);
	*problem = monitor_finish(monitor)->problem;
	if (problem->exit_code)
		tell_user("%s", problem->line);
	monitor_destroy(monitor);
}

static bool leave_the_launcher(int folder, int connection, struct problem *problem)
{
	struct rlimit limit; /* The keeper holds a connection for each proxy process. */
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
	sigset_t none;
	sigemptyset(&none);
	prctl(PR_SET_NAME, "glovebox-pod", 0L, 0L, 0L);
	folder = fcntl(folder, F_DUPFD_CLOEXEC, FOLDER_FD + 1);
	int null = open("/dev/null", O_RDWR), log = openat(folder, POD_LOG, O_WRONLY | O_CREAT | O_APPEND, 0600);
	return (dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 &&
		dup3(connection, CONNECTION_FD, O_CLOEXEC) >= 0 && dup3(folder, FOLDER_FD, O_CLOEXEC) >= 0 &&
		close_range(FOLDER_FD + 1, ~0U, 0) == 0 && setsid() >= 0 && signal(SIGPIPE, SIG_IGN) != SIG_ERR &&
		sigprocmask(SIG_SETMASK, &none, NULL) == 0) ||
	       problem_set(problem, "cannot start the pod's keeper: %m");
}

/* The first connection is made before the keeper, so no pod ever waits for one. */
bool pod_keeper_start(const char *platform, int folder, struct pod_keeper *keeper, struct client *client,
		      struct problem *problem)
{
	int ends[2];
	keeper->last_words = mmap(NULL, sizeof *problem, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (keeper->last_words == MAP_FAILED || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return problem_set(problem, "cannot make the pod's socket: %m");
	client->socket = ends[0];
	AUTO_CLOSE int connection = ends[1];
	pid_t pid = fork();
	if (pid == 0) {
		if (leave_the_launcher(folder, connection, keeper->last_words))
			keep(platform, keeper->last_words);
		_exit(keeper->last_words->exit_code);
	}
	keeper->pid = MAX(pid, 0);
	keeper->pidfd = pid < 0 ? -1 : (int)syscall(SYS_pidfd_open, (long)pid, 0L);
	return keeper->pidfd >= 0 || problem_set(problem, "cannot start the pod's keeper: %m");
}

void pod_keeper_explain(const struct pod_keeper *keeper, struct problem *problem)
{
	becomes_readable(keeper->pidfd, -1);
	*problem = (struct problem){0};
	problem_set(problem, "%s",
		    keeper->last_words->exit_code ? keeper->last_words->line : "the pod ended as it started");
}
