/* A proxy process at work: it carries the guest's streams or terminal, passes signals on, and ends as the guest did. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "host/base/descriptor.h"
#include "host/container/internal.h"
#include "host/monitor/input.h"
#include "host/monitor/output.h"
#include "host/terminal/console.h"

/* How long the end of a killed process waits for a reader of its output. */
#define KILLED_DRAIN_TIME NS_PER_SEC
/* SIGSTOP cannot be caught, so it comes as the value of this signal. */
#define CARRIER_SIGNAL SIGRTMAX

struct relay {
	struct events *events;
	struct event_watch connection, owner, signals, screen; /* the last is active until all has been shown */
	struct input *input;
	struct output *outputs[2];
	struct output_budget budget;
	struct event_alarm deadline;
	int console, own_fds;
	bool has_ended, is_out_of_time, has_private_root;
	int status;
};

static void follow_size(const struct relay *relay)
{
	struct winsize size;
	if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0 && (size.ws_col || size.ws_row))
		console_resize(relay->console, size.ws_col, size.ws_row);
}

/* If the keys merely end, as a pipe's do, the terminal stays. If the user's hangs up, so does the guest's. */
static void *carry_keys(void *argument)
{
	const struct relay *relay = argument;
	char keys[CONSOLE_MAX_BODY];
	bool is_terminal = isatty(STDIN_FILENO);
	for (;;) {
		poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, -1);
		ssize_t size = read(STDIN_FILENO, keys, sizeof keys);
		if (size < 0 && (errno == EAGAIN || errno == EINTR))
			continue;
		if (size <= 0 && is_terminal)
			shutdown(relay->console, SHUT_RDWR);
		if (size <= 0 || console_send(relay->console, CONSOLE_BYTES, keys, size, 0) < 0)
			return NULL;
	}
}

static void *carry_screen(void *argument)
{
	const struct relay *relay = argument;
	char bytes[CONSOLE_MAX_BODY];
	for (ssize_t size; (size = console_receive(relay->console, bytes, NULL)) && (size > 0 || errno == EAGAIN);)
		if (size > 0)
			(void)!write_all(STDOUT_FILENO, bytes, size);
	eventfd_write(relay->screen.fd, 1);
	return NULL;
}

static void screen_ended(struct event_watch *watch, uint32_t epoll_events)
{
	events_unwatch(container_of(watch, struct relay, screen)->events, watch);
}

static bool start_terminal(struct relay *relay)
{
	pthread_t keys, screen;
	follow_size(relay);
	relay->screen = (struct event_watch){eventfd(0, EFD_CLOEXEC), screen_ended};
	return relay->screen.fd >= 0 && !(errno = -events_watch(relay->events, &relay->screen, EPOLLIN)) &&
	       !(errno = pthread_create(&keys, NULL, carry_keys, relay)) &&
	       !(errno = pthread_create(&screen, NULL, carry_screen, relay));
}

/* The sentry writes a pipe itself, through a description of its own. Then children can go on writing after we end. */
static bool open_output(struct relay *relay, int stream, const struct stat *status, int *sentry_end)
{
	char name[32];
	snprintf(name, sizeof name, "%d", stream);
	*sentry_end = S_ISFIFO(status->st_mode) ? openat(relay->own_fds, name, O_WRONLY | O_NONBLOCK | O_CLOEXEC) : -1;
	return *sentry_end >= 0 || (relay->outputs[stream - 1] = output_create(relay->events, stream, OUTPUT_GUEST,
									       &relay->budget, sentry_end));
}

static bool start_streams(struct relay *relay, struct request_spawn *spawn, int fds[3])
{
	struct stat output, errors;
	if (fstat(STDOUT_FILENO, &output) < 0 || fstat(STDERR_FILENO, &errors) < 0)
		return false;
	if (output.st_dev == errors.st_dev && output.st_ino == errors.st_ino)
		spawn->streams[2] = STREAM_MERGED;
	return (relay->input = input_create(relay->events, STDIN_FILENO, &fds[0])) &&
	       open_output(relay, STDOUT_FILENO, &output, &fds[1]) &&
	       (spawn->streams[2] == STREAM_MERGED || open_output(relay, STDERR_FILENO, &errors, &fds[2]));
}

bool container_signal_process(const struct container_process *process, int signal, struct problem *problem)
{
	int result = signal == SIGSTOP ? sigqueue(process->pid, CARRIER_SIGNAL, (union sigval){SIGSTOP})
				       : kill(process->pid, signal);
	return result == 0 || problem_set(problem, "cannot send the signal: %m");
}

static void signal_arrived(struct event_watch *watch, uint32_t epoll_events)
{
	struct relay *relay = container_of(watch, struct relay, signals);
	struct signalfd_siginfo info;
	if (read(watch->fd, &info, sizeof info) != sizeof info)
		return;
	bool is_stop = info.ssi_signo == CARRIER_SIGNAL && info.ssi_code == SI_QUEUE && info.ssi_int == SIGSTOP;
	struct request_signal body = {is_stop ? SIGSTOP : info.ssi_signo};
	if (info.ssi_signo == SIGWINCH && relay->screen.active && isatty(STDIN_FILENO))
		follow_size(relay);
	else if (info.ssi_code <= SI_USER && info.ssi_pid != getpid())
		send(relay->connection.fd, &body, sizeof body, MSG_NOSIGNAL);
}

static void time_ran_out(struct event_alarm *alarm)
{
	container_of(alarm, struct relay, deadline)->is_out_of_time = true;
}

static void sentry_asked(struct event_watch *watch, uint32_t epoll_events)
{
	struct relay *relay = container_of(watch, struct relay, owner);
	struct received_reply request;
	int error = reply_receive(watch->fd, &request);
	if (!error && relay->has_private_root)
		set_id_bits(&request);
	if (!error)
		send(watch->fd, "", 1, MSG_NOSIGNAL);
	else if (error != -EAGAIN)
		events_unwatch(relay->events, watch);
}

static void sentry_spoke(struct event_watch *watch, uint32_t epoll_events)
{
	struct relay *relay = container_of(watch, struct relay, connection);
	struct received_reply reply;
	int error = reply_receive(watch->fd, &reply);
	if (error == -EAGAIN)
		return;
	relay->has_ended = true;
	relay->status = error || reply.head.error ? -1 : (uint16_t)cursor_le32(&reply.rest);
	events_unwatch(relay->events, watch);
	if (relay->status < 0) {
		tell_user("the pod's kernel has ended: it was deleted, killed by the host, or crashed (see " POD_LOG
			  " in its state folder)");
		relay->status = SIGKILL;
	}
	if (relay->status == SIGKILL)
		events_set_alarm(relay->events, &relay->deadline, events_now() + KILLED_DRAIN_TIME);
}

static void output_ended(struct output_budget *budget, int error)
{
	if (error && error != EPIPE && error != ECONNRESET)
		tell_user("cannot write the container's output: %s", strerror(error));
}

struct relay *relay_create(int console, int own_fds, struct request_spawn *spawn, int fds[3], struct problem *problem)
{
	/* As with runc, the bytes are the engine's, which may log them or send them on to any kind of client. */
	static struct relay relay = {.connection.ready = sentry_spoke,
				     .signals.ready = signal_arrived,
				     .budget = {.limit = UINT64_MAX, .is_unfiltered = true, .ended = output_ended},
				     .deadline.ring = time_ran_out};
	sigset_t all;
	sigfillset(&all);
	relay.console = console;
	relay.own_fds = own_fds;
	relay.signals.fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
	if (relay.signals.fd >= 0 && (relay.events = events_create()) &&
	    !(errno = -events_watch(relay.events, &relay.signals, EPOLLIN)) &&
	    (console < 0 ? start_streams(&relay, spawn, fds) : start_terminal(&relay)))
		return &relay;
	problem_set(problem, "cannot connect the container's streams: %m");
	return NULL;
}

/* The first process of a pid namespace cannot die of its own signal. Engines report the two alike. */
__attribute__((noreturn)) static void end_like(int status)
{
	_exit(WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status));
}

static bool is_draining(const struct relay *relay)
{
	return relay->screen.active || output_is_open(relay->outputs[0]) || output_is_open(relay->outputs[1]);
}

static bool follow(struct relay *relay, struct event_watch *watch, int connection)
{
	watch->fd = connection;
	return fcntl(connection, F_SETFL, O_NONBLOCK) == 0 && events_watch(relay->events, watch, EPOLLIN) == 0;
}

void relay_run(struct relay *relay, int connection, int owner, bool has_private_root)
{
	relay->has_private_root = has_private_root;
	relay->owner.ready = sentry_asked;
	if (!follow(relay, &relay->connection, connection) || (owner && !follow(relay, &relay->owner, owner)))
		end_like(SIGKILL);
	while (!relay->has_ended || (is_draining(relay) && !relay->is_out_of_time))
		events_run_once(relay->events);
	input_settle(relay->input);
	end_like(relay->status);
}
