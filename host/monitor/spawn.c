/* Starts a guest process and connects its standard streams. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "host/base/descriptor.h"
#include "host/monitor/internal.h"

struct start_request {
	struct control_start body;
	int fds[CONTROL_MAX_FDS];
	unsigned fd_count;
	struct denial *denial;
};

/* Takes errno as the cause. Returns false. */
__attribute__((format(printf, 2, 3))) static bool deny(struct denial *denial, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	denial->error = errno;
	problem_set_list(&denial->problem, format, arguments);
	va_end(arguments);
	return false;
}

static uint32_t append_strings(struct text *all, const char *const *strings)
{
	uint32_t count = 0;
	for (; strings[count]; count++)
		text_append(all, strings[count], strlen(strings[count]) + 1);
	return count;
}

static bool add_strings(const struct process_config *config, struct start_request *request)
{
	AUTO_TEXT struct text all = {0};
	text_append(&all, config->workdir, strlen(config->workdir) + 1);
	request->body.argument_count = append_strings(&all, config->arguments);
	request->body.variable_count = append_strings(&all, config->environment);
	if (all.failed || all.size > START_MAX_STRING_BYTES) {
		errno = E2BIG;
		return deny(request->denial, "the arguments and environment are too large; pass big values with --in");
	}
	request->body.string_bytes = all.size;
	int fd = request->fds[request->fd_count++] = memfd_create("strings", MFD_CLOEXEC);
	return (fd >= 0 && write_all(fd, all.bytes, all.size)) ||
	       deny(request->denial, "cannot pass the command on: %m");
}

static bool same_file(int a, int b)
{
	struct stat first, second;
	return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

/* Output and errors that go to one place share one pipe, which is what keeps them in order. */
static enum stream_kind kind_of_stream(const struct process_config *config, int number)
{
	if (config->terminal_streams >> number & 1)
		return STREAM_TERMINAL;
	if (config->streams[number] < 0)
		return STREAM_CLOSED;
	return number == 2 && same_file(config->streams[1], config->streams[2]) ? STREAM_MERGED : STREAM_RELAYED;
}

static bool add_streams(struct monitor *monitor, const struct process_config *config, struct spawned *spawned,
			struct start_request *request)
{
	struct output_budget *budget = spawned->listener ? &spawned->budget : &monitor->budget;
	for (int number = 0; number < 3; number++) {
		request->body.streams[number] = kind_of_stream(config, number);
		if (request->body.streams[number] != STREAM_RELAYED)
			continue;
		int sentry_end = -1;
		if (number == 0)
			spawned->input = input_create(monitor->events, config->streams[0], &sentry_end);
		else
			spawned->outputs[number - 1] = output_create(monitor->events, config->streams[number],
								     OUTPUT_GUEST, budget, &sentry_end);
		if (sentry_end < 0)
			return deny(request->denial, "cannot relay stream %d: %m", number);
		request->fds[request->fd_count++] = sentry_end;
	}
	return true;
}

static bool ask_start(struct monitor *monitor, const struct process_config *config, struct spawned *spawned,
		      struct denial *denial)
{
	struct start_request request = {
		.body = {.uid = config->user.uid, .gid = config->user.gid, .flags = config->flags},
		.denial = denial,
	};
	bool ok = add_strings(config, &request) && add_streams(monitor, config, spawned, &request);
	struct outgoing message = {.type = CONTROL_START,
				   .body = &request.body,
				   .body_size = sizeof request.body,
				   .fds = request.fds,
				   .fd_count = request.fd_count};
	if (config->terminal_streams)
		request.fds[message.fd_count++] = config->terminal_channel;
	int error = ok ? monitor_ask(monitor, &message, spawned->listener ? &spawned->start : NULL) : 0;
	spawned->process.id = message.id;
	for (unsigned i = 0; i < request.fd_count; i++)
		close_fd(&request.fds[i]);
	errno = -error;
	return error ? deny(denial, "cannot start the command: %m") : ok;
}

static struct spawned *add_spawned(struct monitor *monitor, struct denial *denial)
{
	struct spawned *spawned = calloc(1, sizeof *spawned);
	if (!spawned) {
		deny(denial, "out of memory");
		return NULL;
	}
	list_init(&spawned->start.link);
	list_append(&monitor->processes, &spawned->link);
	return spawned;
}

struct guest_process *monitor_spawn(struct monitor *monitor, const struct process_config *config)
{
	struct denial denial = {0};
	struct spawned *spawned = add_spawned(monitor, &denial);
	if (spawned && ask_start(monitor, config, spawned, &denial))
		return control_await(monitor) ? &spawned->process : NULL;
	if (denial.error != ESHUTDOWN) /* Then the outcome has the cause. */
		monitor_fail(monitor, "%s", denial.problem.line);
	return NULL;
}

static void start_answered(struct question *question, const struct denial *denial)
{
	struct process_listener *listener = container_of(question, struct spawned, start)->listener;
	listener->started = !denial;
	if (denial)
		listener->denial = *denial;
	listener->changed(listener);
}

static void own_output_ended(struct output_budget *budget, int error)
{
	struct process_listener *listener = container_of(budget, struct spawned, budget)->listener;
	if (!listener->output_error && error != EPIPE && error != ECONNRESET)
		listener->output_error = error;
	listener->changed(listener);
}

struct guest_process *monitor_launch(struct monitor *monitor, const struct process_config *config,
				     struct process_listener *listener)
{
	struct spawned *spawned = add_spawned(monitor, &listener->denial);
	if (!spawned)
		return NULL;
	spawned->listener = listener;
	spawned->start.answered = start_answered;
	spawned->start.result = &spawned->process.pid;
	spawned->start.result_size = sizeof spawned->process.pid;
	spawned->budget.limit = listener->max_output_bytes ?: UINT64_MAX;
	spawned->budget.ended = own_output_ended;
	spawned->ends_streams = config->flags & START_ENDS_STREAMS;
	if (ask_start(monitor, config, spawned, &listener->denial))
		return &spawned->process;
	monitor_forget(&spawned->process);
	return NULL;
}

void spawned_exited(struct spawned *spawned)
{
	spawned->process.exited = true;
	if (spawned->ends_streams) {
		input_settle(spawned->input);
		input_destroy(spawned->input);
		spawned->input = NULL;
	}
	if (spawned->listener)
		spawned->listener->changed(spawned->listener);
}

bool monitor_uses_stream(const struct guest_process *process, int number)
{
	const struct spawned *spawned = container_of(process, struct spawned, process);
	return number ? output_is_open(spawned->outputs[number - 1]) : input_is_open(spawned->input);
}

void monitor_forget(struct guest_process *process)
{
	struct spawned *spawned = container_of(process, struct spawned, process);
	list_remove(&spawned->link);
	list_remove(&spawned->start.link);
	input_destroy(spawned->input);
	output_destroy(spawned->outputs[0]);
	output_destroy(spawned->outputs[1]);
	free(spawned);
}

bool monitor_wait(struct monitor *monitor, const struct guest_process *process)
{
	while (!process->exited && monitor_turn(monitor))
		continue;
	return process->exited;
}
