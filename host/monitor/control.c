/* The monitor's side of the control socket. */
#include <sys/socket.h>
#include <sys/wait.h>

#include "host/descriptor.h"
#include "host/monitor/internal.h"
#include "lib/log.h"

#define MAX_UNSUPPORTED 256
#define MAX_UNANSWERED 64

/* A sentry that has hung up is not an error here: its last words or its exit status tell why. */
bool control_tell(struct monitor *monitor, const struct outgoing *message)
{
	if (!monitor->control.active)
		return false;
	int error = message_send(monitor->control.fd, message);
	if (error && error != -EPIPE && error != -ECONNRESET) {
		monitor_abort(monitor, "cannot reach the sentry: %s", strerror(-error));
		return false;
	}
	return true;
}

bool control_ask(struct monitor *monitor, struct outgoing *request)
{
	request->id = ++monitor->asked;
	return control_tell(monitor, request);
}

bool control_await(struct monitor *monitor)
{
	while (monitor->answered != monitor->asked)
		if (!monitor_turn(monitor))
			return false;
	return !monitor->refused;
}

int control_ask_transfer(struct monitor *monitor, enum control_type type, const char *guest_folder)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0) {
		monitor_fail(monitor, "cannot make a socket pair: %m");
		return -1;
	}
	struct outgoing request = {
		.type = type, .tail = guest_folder, .tail_size = strlen(guest_folder), .fds = &ends[1], .fd_count = 1};
	if (!control_ask(monitor, &request))
		close_fd(&ends[0]);
	close_fd(&ends[1]);
	return ends[0];
}

int monitor_open_channel(struct monitor *monitor, enum channel_kind kind, const void *settings, size_t size)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return -errno;
	struct control_channel body = {.kind = kind};
	struct outgoing message = {.type = CONTROL_CHANNEL,
				   .body = &body,
				   .body_size = sizeof body,
				   .tail = settings,
				   .tail_size = size,
				   .fds = &ends[1],
				   .fd_count = 1};
	if (!control_tell(monitor, &message))
		close_fd(&ends[0]);
	close_fd(&ends[1]);
	return ends[0] >= 0 ? ends[0] : -EPIPE;
}

void monitor_signal(struct monitor *monitor, const struct guest_process *process, int signal, bool whole_group)
{
	if (process->exited || monitor->winding_down || monitor->asked - monitor->answered > MAX_UNANSWERED)
		return;
	struct control_signal body = {process->id, signal, whole_group};
	(void)!control_ask(monitor,
			   &(struct outgoing){.type = CONTROL_SIGNAL, .body = &body, .body_size = sizeof body});
}

static bool take_answer(struct monitor *monitor, uint32_t id, bool refused)
{
	if (monitor->answered == monitor->asked || id != monitor->answered + 1)
		return false;
	monitor->answered = id;
	monitor->refused = refused;
	return true;
}

static bool take_failure(struct monitor *monitor, struct message *message)
{
	struct control_failed body;
	char line[CONTROL_MAX_BYTES];
	cursor_copy(&message->rest, &body, sizeof body);
	if (!message_take_text(message, line, sizeof line) || body.exit_code < EXIT_GLOVEBOX_FAILED ||
	    body.exit_code > EXIT_NOT_FOUND)
		return false;
	/* A transfer that we broke off ourselves is no news. */
	bool awaited = !monitor->winding_down || message->header.id == monitor->asked;
	if (awaited && !monitor->outcome.problem.exit_code) {
		monitor_fail(monitor, "%s", line);
		monitor->outcome.problem.exit_code = (int)body.exit_code;
	}
	return message->header.id == 0 || take_answer(monitor, message->header.id, true);
}

static bool take_exit(struct monitor *monitor, struct message *message)
{
	struct control_exited end;
	cursor_copy(&message->rest, &end, sizeof end);
	if (end.wait_status > 0xffff || !(WIFEXITED(end.wait_status) || WIFSIGNALED(end.wait_status)))
		return false;
	list_for_each (spawned, &monitor->processes, struct spawned, link) {
		if (spawned->process.id == message->header.id && !spawned->process.exited) {
			spawned->process.exited = true;
			spawned->process.end = end;
			return true;
		}
	}
	return false;
}

static bool take_unsupported(struct monitor *monitor, struct message *message)
{
	char name[256];
	struct cursor text = cursor_take(&message->rest, message->rest.left);
	printable(name, sizeof name, (const char *)text.at, text.left);
	if (json_array_size(monitor->outcome.unsupported) < MAX_UNSUPPORTED)
		json_array_append_new(monitor->outcome.unsupported, json_string(name));
	return true;
}

static bool take_message(struct monitor *monitor, struct message *message)
{
	switch (message->header.type) {
	case CONTROL_DONE:
		return take_answer(monitor, message->header.id, false);
	case CONTROL_FAILED:
		return take_failure(monitor, message);
	case CONTROL_EXITED:
		return take_exit(monitor, message);
	case CONTROL_USED:
		cursor_copy(&message->rest, &monitor->outcome.used, sizeof monitor->outcome.used);
		return true;
	case CONTROL_UNSUPPORTED:
		return take_unsupported(monitor, message);
	default:
		return false;
	}
}

/* One message a turn, so that a flood cannot hold up the deadline. */
void control_ready(struct event_watch *watch, uint32_t epoll_events)
{
	struct monitor *monitor = container_of(watch, struct monitor, control);
	struct message message;
	int error = message_receive(watch->fd, &message, 0);
	if (error == -EPIPE)
		events_unwatch(monitor->events, watch);
	else if (error != -EAGAIN &&
		 (error || !take_message(monitor, &message) || message.rest.bad || message.rest.left))
		monitor_abort(monitor, "the sentry broke the control protocol; are both programs from one build?");
}
