/* The socket by which a named sandbox is found. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/keeper_address.h"
#include "host/sandbox/keeper_internal.h"

#define RETRY_TIME (100 * NS_PER_MS)

static void client_connected(struct event_watch *watch, uint32_t epoll_events)
{
	struct keeper *keeper = container_of(watch, struct keeper, listener.socket);
	int connection = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (connection >= 0 && peer_is_us(connection)) {
		keeper_admit(keeper, connection);
	} else if (connection >= 0) {
		close_fd(&connection);
	} else if (errno != EAGAIN) { /* Out of descriptors, the socket would stay ready for ever. */
		events_unwatch(keeper->events, watch);
		events_set_alarm(keeper->events, &keeper->listener.retry, events_now() + RETRY_TIME);
	}
}

static void listen_again(struct event_alarm *alarm)
{
	struct keeper *keeper = container_of(alarm, struct keeper, listener.retry);
	if (events_watch(keeper->events, &keeper->listener.socket, EPOLLIN) < 0)
		events_set_alarm(keeper->events, alarm, events_now() + RETRY_TIME);
}

/* Without its socket, nobody could ever reach or remove the sandbox. */
static void name_was_removed(struct event_watch *watch, uint32_t epoll_events)
{
	struct keeper *keeper = container_of(watch, struct keeper, listener.removals);
	struct signalfd_siginfo signal;
	if (read(watch->fd, &signal, sizeof signal) > 0 &&
	    faccessat(keeper->listener.folder, keeper->listener.name, F_OK, 0) < 0 && errno == ENOENT)
		keeper_wind_down(keeper);
}

/* F_NOTIFY, because a user may have only a few inotify files. A host without it goes without this. */
static bool watch_removals(struct keeper *keeper)
{
	struct listener *listener = &keeper->listener;
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	listener->removals = (struct event_watch){signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), name_was_removed};
	fcntl(listener->folder, F_NOTIFY, DN_DELETE | DN_MULTISHOT);
	return listener->removals.fd >= 0 && events_watch(keeper->events, &listener->removals, EPOLLIN) == 0;
}

/* The name appears only once the socket listens, so a name that refuses connections is always a dead keeper's. */
static bool bind_and_rename(struct listener *listener, const char *name)
{
	char draft[NAME_MAX + 1];
	struct sockaddr_un address;
	snprintf(draft, sizeof draft, DRAFT_PREFIX "%s", name);
	unlinkat(listener->folder, draft, 0);
	if (!address_in_folder(listener->folder, draft, &address) ||
	    bind(listener->socket.fd, (struct sockaddr *)&address, sizeof address) < 0)
		return false;
	if (listen(listener->socket.fd, SOMAXCONN) == 0 && fchmodat(listener->folder, draft, 0600, 0) == 0 &&
	    renameat(listener->folder, draft, listener->folder, name) == 0)
		return snprintf(listener->name, sizeof listener->name, "%s", name) > 0;
	int error = errno;
	unlinkat(listener->folder, draft, 0);
	errno = error;
	return false;
}

static bool publish(struct listener *listener, const char *name)
{
	TEMP_FAILURE_RETRY(flock(listener->folder, LOCK_SH));
	bool published = bind_and_rename(listener, name);
	int error = errno;
	flock(listener->folder, LOCK_UN);
	errno = error;
	return published;
}

bool keeper_listen(struct keeper *keeper, int folder, const char *name, struct problem *problem)
{
	struct listener *listener = &keeper->listener;
	listener->retry.ring = listen_again;
	listener->folder = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	listener->socket = (struct event_watch){socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
						client_connected};
	return (listener->folder >= 0 && listener->socket.fd >= 0 && watch_removals(keeper) &&
		events_watch(keeper->events, &listener->socket, EPOLLIN) == 0 && publish(listener, name)) ||
	       problem_set(problem, "cannot make the sandbox's socket: %m");
}

void listener_close(struct keeper *keeper)
{
	struct listener *listener = &keeper->listener;
	events_cancel_alarm(&listener->retry);
	events_unwatch(keeper->events, &listener->socket);
	events_unwatch(keeper->events, &listener->removals);
	if (listener->name[0])
		unlinkat(listener->folder, listener->name, 0);
	listener->name[0] = '\0';
	close_fd(&listener->socket.fd);
	close_fd(&listener->removals.fd);
	close_fd(&listener->folder);
}
