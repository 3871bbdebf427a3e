#include "host/cmd/serve/state/commands.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/base/json.h"
#include "host/cmd/serve/http/http.h"

/* While only its children hold a command's output, so often it is asked whether that should go on. */
#define ORPHAN_CHECK_MS 100

void hosted_command_release(struct hosted_command **pointer)
{
	struct hosted_command *command = *pointer;
	if (!command)
		return;
	pthread_mutex_lock(&command->sandbox->lock);
	bool is_last = --command->references == 0;
	command->sandbox->command_count -= is_last;
	pthread_mutex_unlock(&command->sandbox->lock);
	if (!is_last)
		return;
	for (unsigned i = 0; i < command->listener_count; i++)
		close(command->listeners[i]);
	glovebox_process_close(command->process);
	json_decref(command->description);
	share_adjust(command->sandbox->tenant, SHARE_COMMANDS, -1);
	share_adjust(command->sandbox->tenant, SHARE_BUFFERS, -(int64_t)command->charged_bytes);
	free(command);
}

static int add_listener(struct hosted_command *command)
{
	int ends[2];
	if (command->listener_count == MAX_LISTENERS)
		return -EAGAIN;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	command->listeners[command->listener_count++] = ends[1];
	return ends[0];
}

int hosted_command_listen(struct hosted_command *command)
{
	pthread_mutex_lock(&command->sandbox->lock);
	for (unsigned i = 0; !command->is_telling && i < command->listener_count;) {
		if (poll(&(struct pollfd){command->listeners[i]}, 1, 0) == 1) {
			close(command->listeners[i]);
			command->listeners[i] = command->listeners[--command->listener_count];
		} else {
			i++;
		}
	}
	int listener = list_empty(&command->link) ? -ENOENT : add_listener(command);
	pthread_mutex_unlock(&command->sandbox->lock);
	return listener;
}

static void tell_listeners(struct hosted_command *command, const void *news, size_t size)
{
	pthread_mutex_t *lock = &command->sandbox->lock;
	pthread_mutex_lock(lock);
	command->is_telling = true;
	for (unsigned i = 0; i < command->listener_count;) {
		int listener = command->listeners[i];
		pthread_mutex_unlock(lock);
		bool is_there = TEMP_FAILURE_RETRY(send(listener, news, size, MSG_NOSIGNAL)) >= 0;
		pthread_mutex_lock(lock);
		if (is_there) {
			i++;
		} else {
			close(listener);
			command->listeners[i] = command->listeners[--command->listener_count];
		}
	}
	command->is_telling = false;
	pthread_mutex_unlock(lock);
}

/* Returns whether the stream goes on. */
static bool pass_output(struct hosted_command *command, int stream)
{
	char news[1 + MAX_OUTPUT_PIECE];
	news[0] = (char)(command->has_terminal ? NEWS_TERMINAL : stream);
	ssize_t count = glovebox_process_read(command->process, stream, news + 1, MAX_OUTPUT_PIECE, 0, NULL);
	if (count > 0)
		tell_listeners(command, news, 1 + count);
	return count > 0 || count == -EAGAIN;
}

static bool is_given_up(const struct hosted_command *command)
{
	return command->was_killed || (command->deadline_ms && monotonic_ms() >= command->deadline_ms);
}

static void pass_all_output(struct hosted_command *command)
{
	struct pollfd fds[] = {{glovebox_process_end_fd(command->process), POLLIN},
			       {glovebox_process_stream_fd(command->process, STDOUT_FILENO), POLLIN},
			       {glovebox_process_stream_fd(command->process, STDERR_FILENO), POLLIN}};
	int64_t end_ms = INT64_MAX;
	while ((fds[STDOUT_FILENO].fd >= 0 || fds[STDERR_FILENO].fd >= 0) && monotonic_ms() < end_ms) {
		int ready = poll(fds, ARRAY_SIZE(fds), fds[0].fd < 0 ? ORPHAN_CHECK_MS : -1);
		if (fds[0].fd < 0 && end_ms == INT64_MAX && is_given_up(command))
			end_ms = monotonic_ms() + ORPHAN_CHECK_MS;
		if (ready > 0 && fds[0].revents)
			fds[0].fd = -1;
		for (int stream = STDOUT_FILENO; ready > 0 && stream <= STDERR_FILENO; stream++)
			if (fds[stream].revents && !pass_output(command, stream))
				fds[stream].fd = -1;
	}
}

static void unlist(struct hosted_command *command)
{
	pthread_mutex_lock(&command->sandbox->lock);
	list_remove(&command->link);
	pthread_mutex_unlock(&command->sandbox->lock);
}

static void *attend(void *argument)
{
	AUTO_HOSTED struct hosted *sandbox = ((struct hosted_command *)argument)->sandbox;
	AUTO_COMMAND struct hosted_command *command = argument;
	struct glovebox_end end = {.size = sizeof end, .reason = "failed"};
	char news[1 + sizeof end] = {NEWS_END};
	pass_all_output(command);
	glovebox_process_wait(command->process, -1, &end, NULL);
	unlist(command);
	memcpy(news + 1, &end, sizeof end);
	tell_listeners(command, news, sizeof news);
	return NULL;
}

static void *fail(struct glovebox_error *error, int code, const char *message)
{
	error->code = code;
	snprintf(error->message, sizeof error->message, "%s", message);
	return NULL;
}

static struct hosted_command *reserve(struct hosted *sandbox)
{
	if (!share_take(sandbox->tenant, SHARE_COMMANDS, 1))
		return NULL;
	pthread_mutex_lock(&sandbox->lock);
	struct hosted_command *command = sandbox->command_count < MAX_COMMANDS ? calloc(1, sizeof *command) : NULL;
	sandbox->command_count += command != NULL;
	pthread_mutex_unlock(&sandbox->lock);
	if (command) {
		command->sandbox = sandbox;
		command->references = 1;
	} else {
		share_adjust(sandbox->tenant, SHARE_COMMANDS, -1);
	}
	return command;
}

struct hosted_command *hosted_command_start(struct hosted *sandbox, const struct glovebox_command *order,
					    json_t *config, const char *tag, int *listener,
					    struct glovebox_error *error)
{
	AUTO_COMMAND struct hosted_command *command = reserve(sandbox);
	if (!command)
		return fail(error, EAGAIN, "the sandbox or its tenant runs as many commands as it may; end one first");
	uint64_t bytes = json_dumpb(config, NULL, 0, JSON_COMPACT) + strlen(tag ?: "");
	if (bytes > SMALL_JSON_BYTES && !share_take(sandbox->tenant, SHARE_BUFFERS, bytes))
		return fail(error, EAGAIN,
			    "your commands' arguments fill your share of the service's memory; end one first");
	command->charged_bytes = bytes > SMALL_JSON_BYTES ? bytes : 0;
	*listener = add_listener(command);
	if (*listener < 0)
		return fail(error, -*listener, "the service is out of descriptors");
	command->process = glovebox_spawn(sandbox->handle, order, error);
	if (!command->process)
		return NULL;
	command->has_terminal = order->flags & GLOVEBOX_TERMINAL;
	command->deadline_ms = order->timeout_ms ? monotonic_ms() + (int64_t)order->timeout_ms : 0;
	command->description =
		json_pack("{si s{ss* sO* sO* ss*} ss*}", "pid", glovebox_process_pid(command->process), "config", "cmd",
			  json_text_at(config, "cmd"), "args", json_object_get(config, "args"), "envs",
			  json_object_get(config, "envs"), "cwd", json_text_at(config, "cwd"), "tag", tag);
	hosted_hold(sandbox);
	pthread_mutex_lock(&sandbox->lock);
	bool is_attended = start_thread(attend, command);
	if (is_attended) {
		list_append(&sandbox->commands, &command->link);
		command->references += 2; /* the thread's and the caller's */
	}
	pthread_mutex_unlock(&sandbox->lock);
	if (is_attended)
		return command;
	hosted_release(&sandbox);
	return fail(error, EAGAIN, "the service cannot start another thread");
}

struct hosted_command *hosted_command_find(struct hosted *sandbox, uint64_t pid, const char *tag)
{
	struct hosted_command *found = NULL;
	pthread_mutex_lock(&sandbox->lock);
	list_for_each (command, &sandbox->commands, struct hosted_command, link) {
		const char *own_tag = json_text_at(command->description, "tag");
		if (tag ? own_tag && strcmp(own_tag, tag) == 0 : glovebox_process_pid(command->process) == pid)
			found = command;
	}
	if (found)
		found->references++;
	pthread_mutex_unlock(&sandbox->lock);
	return found;
}

json_t *hosted_command_list(struct hosted *sandbox)
{
	json_t *list = json_array();
	pthread_mutex_lock(&sandbox->lock);
	list_for_each (command, &sandbox->commands, struct hosted_command, link)
		json_array_append(list, command->description);
	pthread_mutex_unlock(&sandbox->lock);
	return list;
}

int hosted_command_signal(struct hosted_command *command, int signal, struct glovebox_error *error)
{
	if (signal == SIGKILL)
		command->was_killed = true;
	return glovebox_process_signal(command->process, signal, true, error);
}
