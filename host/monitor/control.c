/* The monitor's side of the control socket. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "host/base/descriptor.h"
#include "host/monitor/internal.h"
#include "lib/log.h"

#define MAX_UNSUPPORTED 256
#define MAX_ERRNO 4095
/* Signals have room beyond other requests, so that a busy sandbox's processes can still be killed. */
#define MAX_UNANSWERED 1024
#define MAX_UNANSWERED_SIGNALS 4096

/* A message that waits for room in the socket. */
struct letter {
	struct list link;
	struct outgoing message;
	int fds[CONTROL_MAX_FDS];
	char bytes[];
};

static void free_letter(struct letter *letter)
{
	list_remove(&letter->link);
	for (unsigned i = 0; i < letter->message.fd_count; i++)
		close_fd(&letter->fds[i]);
	free(letter);
}

static int keep_for_later(struct monitor *monitor, const struct outgoing *message)
{
	size_t size = message->body_size + message->tail_size;
	if (size > CONTROL_MAX_BYTES || message->fd_count > CONTROL_MAX_FDS)
		return -EMSGSIZE;
	struct letter *letter = malloc(sizeof *letter + size);
	if (!letter)
		return -ENOMEM;
	letter->message =
		(struct outgoing){message->type, message->id, letter->bytes, .body_size = size, .fds = letter->fds};
	if (message->body_size)
		memcpy(letter->bytes, message->body, message->body_size);
	if (message->tail_size)
		memcpy(letter->bytes + message->body_size, message->tail, message->tail_size);
	list_append(&monitor->outbox, &letter->link);
	int error = events_watch(monitor->events, &monitor->control, EPOLLIN | EPOLLOUT);
	for (unsigned i = 0; !error && i < message->fd_count; i++) {
		letter->fds[letter->message.fd_count++] = fcntl(message->fds[i], F_DUPFD_CLOEXEC, 0);
		error = letter->fds[i] < 0 ? -errno : 0;
	}
	if (error)
		free_letter(letter);
	return error;
}

/* A sentry that has hung up is not an error here: its last words or its exit status tell why. */
static int send_now(struct monitor *monitor, const struct outgoing *message)
{
	int error = message_send(monitor->control.fd, message);
	return error == -EPIPE || error == -ECONNRESET ? 0 : error;
}

static int post(struct monitor *monitor, const struct outgoing *message)
{
	int error = list_empty(&monitor->outbox) ? send_now(monitor, message) : -EAGAIN;
	return error == -EAGAIN ? keep_for_later(monitor, message) : error;
}

static void send_outbox(struct monitor *monitor)
{
	int error = 0;
	list_for_each (letter, &monitor->outbox, struct letter, link) {
		if ((error = send_now(monitor, &letter->message)))
			break;
		free_letter(letter);
	}
	error = error ?: events_watch(monitor->events, &monitor->control, EPOLLIN);
	if (error && error != -EAGAIN)
		monitor_abort(monitor, "cannot reach the sentry: %s", strerror(-error));
}

void control_discard(struct monitor *monitor)
{
	list_for_each (letter, &monitor->outbox, struct letter, link)
		free_letter(letter);
}

bool control_tell(struct monitor *monitor, const struct outgoing *message)
{
	if (!monitor->control.active)
		return false;
	int error = post(monitor, message);
	if (error)
		monitor_abort(monitor, "cannot reach the sentry: %s", strerror(-error));
	return !error;
}

int monitor_ask(struct monitor *monitor, struct outgoing *request, struct question *question)
{
	if (!monitor->control.active || monitor->winding_down || monitor->outcome.ending != ENDING_NONE)
		return -ESHUTDOWN;
	if (monitor->asked - monitor->answered > MAX_UNANSWERED)
		return -EBUSY;
	request->id = monitor->asked + 1;
	int error = post(monitor, request);
	if (error)
		return error;
	monitor->asked++;
	if (question) {
		question->id = request->id;
		list_append(&monitor->questions, &question->link);
	}
	return 0;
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
	if (process->exited || monitor->winding_down || monitor->asked - monitor->answered > MAX_UNANSWERED_SIGNALS)
		return;
	struct control_signal body = {process->id, signal, whole_group};
	(void)!control_ask(monitor,
			   &(struct outgoing){.type = CONTROL_SIGNAL, .body = &body, .body_size = sizeof body});
}

/* The question that an answer with this id is for, if it has one. */
static struct question *question_due(struct monitor *monitor, uint32_t id)
{
	struct question *question = list_first(&monitor->questions, struct question, link);
	return question && question->id == id ? question : NULL;
}

static bool is_due(const struct monitor *monitor, uint32_t id)
{
	return monitor->answered != monitor->asked && id == monitor->answered + 1;
}

static bool take_answer(struct monitor *monitor, uint32_t id, const struct denial *denial)
{
	if (!is_due(monitor, id))
		return false;
	monitor->answered = id;
	monitor->refused = denial;
	struct question *question = question_due(monitor, id);
	if (question) {
		list_remove(&question->link);
		question->answered(question, denial);
	}
	return true;
}

static bool take_result(struct monitor *monitor, struct message *message)
{
	struct question *question = question_due(monitor, message->header.id);
	if (question)
		cursor_copy(&message->rest, question->result, question->result_size);
	else
		cursor_take(&message->rest, message->rest.left);
	return is_due(monitor, message->header.id);
}

static bool take_failure(struct monitor *monitor, struct message *message)
{
	struct control_failed body;
	char line[CONTROL_MAX_BYTES];
	uint32_t id = message->header.id;
	cursor_copy(&message->rest, &body, sizeof body);
	if (!message_take_text(message, line, sizeof line) || body.exit_code < EXIT_GLOVEBOX_FAILED ||
	    body.exit_code > EXIT_NOT_FOUND || body.error > MAX_ERRNO)
		return false;
	struct denial denial = {body.error ? (int)body.error : EIO};
	problem_set(&denial.problem, "%s", line);
	denial.problem.exit_code = (int)body.exit_code;
	/* A transfer that we broke off ourselves is no news. */
	bool awaited = !question_due(monitor, id) && (!monitor->winding_down || id == monitor->asked);
	if (awaited && !monitor->outcome.problem.exit_code) {
		monitor->outcome.problem = denial.problem;
		monitor_end(monitor, ENDING_FAILURE);
	}
	return id == 0 || take_answer(monitor, id, &denial);
}

static bool take_exit(struct monitor *monitor, struct message *message)
{
	struct control_exited end;
	cursor_copy(&message->rest, &end, sizeof end);
	if (end.wait_status > 0xffff || !(WIFEXITED(end.wait_status) || WIFSIGNALED(end.wait_status)))
		return false;
	list_for_each (spawned, &monitor->processes, struct spawned, link) {
		if (spawned->process.id == message->header.id && !spawned->process.exited) {
			spawned->process.end = end;
			spawned_exited(spawned);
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
		return take_answer(monitor, message->header.id, NULL);
	case CONTROL_RESULT:
		return take_result(monitor, message);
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
	if (epoll_events & EPOLLOUT)
		send_outbox(monitor);
	if (!watch->active)
		return;
	struct message message;
	int error = message_receive(watch->fd, &message, 0);
	if (error == -EPIPE)
		events_unwatch(monitor->events, watch);
	else if (error != -EAGAIN &&
		 (error || !take_message(monitor, &message) || message.rest.bad || message.rest.left))
		monitor_abort(monitor, "the sentry broke the control protocol; are both programs from one build?");
}
