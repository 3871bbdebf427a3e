/* A pod's keeper: the monitor of its sentry, with one service, which hands each connection to the sentry. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "host/base/descriptor.h"
#include "host/container/internal.h"
#include "host/monitor/monitor.h"

#define DEFAULT_PLATFORM "trap"
#define LISTENER_FD 3
#define MAX_POD_TASKS 16384
#define MAX_LOG_BYTES (1 << 20)

struct door {
	struct service service;
	struct event_watch listener, channel;
	bool is_closed;
};

/* A connection that the sentry has no room for is dropped, and its client says so. */
static void admit(struct event_watch *listener, uint32_t epoll_events)
{
	struct door *door = container_of(listener, struct door, listener);
	AUTO_CLOSE int connection = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (connection >= 0)
		(void)!message_send(door->channel.fd,
				    &(struct outgoing){POD_CONNECTION, .fds = &connection, .fd_count = 1});
}

/* The sentry says nothing here: it only hangs up. */
static void channel_changed(struct event_watch *channel, uint32_t epoll_events)
{
	container_of(channel, struct door, channel)->is_closed = true;
}

static bool open_door(struct service *service, struct monitor *monitor, struct problem *problem)
{
	struct door *door = container_of(service, struct door, service);
	door->channel.fd = monitor_open_channel(monitor, CHANNEL_POD, NULL, 0);
	int error = MIN(door->channel.fd, 0) ?: events_watch(monitor_events(monitor), &door->channel, EPOLLIN);
	return !error || problem_set(problem, "cannot start the pod: %s", strerror(-error));
}

static void close_door(struct service *service)
{
	struct door *door = container_of(service, struct door, service);
	close_fd(&door->listener.fd);
	close_fd(&door->channel.fd);
}

static bool find_sentry(char path[PATH_MAX], struct problem *problem)
{
	static const char name[] = "/glovebox-sentry";
	ssize_t size = readlink("/proc/self/exe", path, PATH_MAX - sizeof name);
	char *slash = size > 0 ? memrchr(path, '/', size) : NULL;
	if (slash)
		memcpy(slash, name, sizeof name);
	return slash || problem_set(problem, "cannot find glovebox's own folder; is /proc mounted?");
}

static void serve(struct monitor *monitor, struct door *door)
{
	struct events *events = monitor_events(monitor);
	if (monitor_start(monitor) && events_watch(events, &door->listener, EPOLLIN) == 0)
		while (!door->is_closed && monitor_outcome(monitor)->ending == ENDING_NONE)
			events_run_once(events);
	events_unwatch(events, &door->listener);
	events_unwatch(events, &door->channel);
	close_door(&door->service);
	monitor_stop(monitor);
}

static void keep(const char *platform, struct problem *problem)
{
	static const struct service_ops ops = {.start = open_door, .destroy = close_door};
	struct door door = {{&ops}, {LISTENER_FD, admit}, {-1, channel_changed}};
	char sentry[PATH_MAX];
	uint64_t memory = sysconf(_SC_PHYS_PAGES) * PAGE_BYTES;
	struct sandbox_config config = {.sentry_path = sentry,
					.platform = platform ?: DEFAULT_PLATFORM,
					.memory_bytes = memory,
					.disk_bytes = memory,
					.max_output_bytes = MAX_LOG_BYTES,
					.max_tasks = MAX_POD_TASKS,
					.is_pod = true,
					.services = {&door.service},
					.service_count = 1};
	if (!find_sentry(sentry, problem))
		return;
	struct monitor *monitor = monitor_create(&config);
	if (!monitor) {
		problem_set(problem, "cannot start the pod: %m");
		return;
	}
	serve(monitor, &door);
	*problem = monitor_finish(monitor)->problem;
	if (problem->exit_code)
		tell_user("%s", problem->line);
	monitor_destroy(monitor);
}

static bool leave_the_launcher(int folder, int listener, struct problem *problem)
{
	sigset_t none;
	sigemptyset(&none);
	prctl(PR_SET_NAME, "glovebox-pod", 0L, 0L, 0L);
	int null = open("/dev/null", O_RDWR), log = openat(folder, POD_LOG, O_WRONLY | O_CREAT | O_APPEND, 0600);
	return (dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 &&
		dup3(listener, LISTENER_FD, O_CLOEXEC) >= 0 && close_range(LISTENER_FD + 1, ~0U, 0) == 0 &&
		setsid() >= 0 && signal(SIGPIPE, SIG_IGN) != SIG_ERR && sigprocmask(SIG_SETMASK, &none, NULL) == 0) ||
	       problem_set(problem, "cannot start the pod's keeper: %m");
}

/* The first connection is made before the keeper, so no pod ever waits for one. */
bool pod_keeper_start(const char *platform, int folder, struct pod_keeper *keeper, struct client *client,
		      struct problem *problem)
{
	struct sockaddr_un address = pod_address(folder);
	AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	keeper->last_words = mmap(NULL, sizeof *problem, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (keeper->last_words == MAP_FAILED || listener < 0 ||
	    bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || listen(listener, SOMAXCONN) < 0)
		return problem_set(problem, "cannot make the pod's socket: %m");
	if (!client_connect(client, folder, 0, problem))
		return false;
	pid_t pid = fork();
	if (pid == 0) {
		if (leave_the_launcher(folder, listener, keeper->last_words))
			keep(platform, keeper->last_words);
		_exit(keeper->last_words->exit_code);
	}
	keeper->pid = MAX(pid, 0);
	keeper->pidfd = pid < 0 ? -1 : (int)syscall(SYS_pidfd_open, (long)pid, 0L);
	return keeper->pidfd >= 0 || problem_set(problem, "cannot start the pod's keeper: %m");
}

void pod_keeper_explain(const struct pod_keeper *keeper, struct problem *problem)
{
	pidfd_await(keeper->pidfd, -1);
	*problem = (struct problem){0};
	problem_set(problem, "%s",
		    keeper->last_words->exit_code ? keeper->last_words->line : "the pod ended as it started");
}
