#include "host/cmd/shim/daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/cmd/shim/tasks.h"

/* How long a shim with no task waits: for containerd to connect, and then for it to take the last events. */
#define IDLE_TIMEOUT (10 * NS_PER_SEC)

struct daemon {
	struct shim shim;
	const char *socket_path;
	struct event_watch listener, children;
	struct event_alarm idleness;
	bool is_idle, has_given_up;
};

static void admit(struct event_watch *watch, uint32_t epoll_events)
{
	int connection = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (connection >= 0)
		ttrpc_serve(&container_of(watch, struct daemon, listener)->shim.server, connection);
}

static void child_ended(struct event_watch *watch, uint32_t epoll_events)
{
	struct signalfd_siginfo info;
	if (read(watch->fd, &info, sizeof info) > 0)
		shim_reap(&container_of(watch, struct daemon, children)->shim);
}

/* At once, so that the next container with this id gets a shim of its own. */
static void stop_listening(struct shim *shim)
{
	struct daemon *daemon = container_of(shim, struct daemon, shim);
	if (daemon->listener.fd < 0)
		return;
	unlink(daemon->socket_path);
	events_unwatch(shim->server.events, &daemon->listener);
	close_fd(&daemon->listener.fd);
}

static void give_up(struct event_alarm *alarm)
{
	container_of(alarm, struct daemon, idleness)->has_given_up = true;
}

static bool has_work(struct daemon *daemon)
{
	struct shim *shim = &daemon->shim;
	bool is_listening = daemon->listener.fd >= 0;
	bool is_idle = list_empty(&shim->tasks) && (!is_listening || list_empty(&shim->server.connections));
	if (!is_idle)
		events_cancel_alarm(&daemon->idleness);
	else if (!daemon->is_idle)
		events_set_alarm(shim->server.events, &daemon->idleness, events_now() + IDLE_TIMEOUT);
	daemon->is_idle = is_idle;
	daemon->has_given_up &= is_idle;
	return !is_idle || (!daemon->has_given_up && (is_listening || !publisher_is_idle(shim->publisher)));
}

/* containerd reads the output of `start` to its end. The log is open for reading too, to outlast a restart. */
static bool detach(void)
{
	AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	AUTO_CLOSE int log = open("log", O_RDWR | O_APPEND | O_NONBLOCK | O_CLOEXEC);
	return setsid() >= 0 && dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0 &&
	       dup2(log < 0 ? null : log, STDERR_FILENO) >= 0 && chdir("/") == 0 &&
	       prctl(PR_SET_CHILD_SUBREAPER, 1L, 0L, 0L, 0L) == 0;
}

static int take_signals(void)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	int fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	sigaddset(&set, SIGPIPE);
	sigprocmask(SIG_SETMASK, &set, NULL);
	signal(SIGCHLD, SIG_DFL);
	return fd;
}

int shim_run_daemon(const struct shim_setting *setting)
{
	struct events *events = events_create();
	struct daemon daemon = {
		.shim = {.server = {events, SHIM_SERVICE, shim_methods, LIST_INIT(daemon.shim.server.connections)},
			 .publisher = publisher_create(events, setting->events_path, setting->namespace),
			 .namespace = setting->namespace,
			 .runtime = setting->runtime,
			 .tasks = LIST_INIT(daemon.shim.tasks),
			 .shut_down = stop_listening},
		.socket_path = setting->socket_path,
		.listener = {setting->listener, admit},
		.children = {take_signals(), child_ended},
		.idleness.ring = give_up,
	};
	if (!events || !daemon.shim.publisher || events_watch(events, &daemon.listener, EPOLLIN) < 0 ||
	    events_watch(events, &daemon.children, EPOLLIN) < 0 || !detach()) {
		tell_user("cannot start the shim: %m");
		unlink(setting->socket_path);
		return EXIT_FAILURE;
	}
	while (has_work(&daemon))
		events_run_once(events);
	stop_listening(&daemon.shim);
	shim_reap(&daemon.shim);
	publisher_destroy(daemon.shim.publisher);
	return EXIT_SUCCESS;
}
