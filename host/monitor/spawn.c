/* Starts a guest process and connects its standard streams. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "host/descriptor.h"
#include "host/monitor/internal.h"

struct start_request {
	struct control_start body;
	int fds[CONTROL_MAX_FDS];
	unsigned fd_count;
};

static uint32_t append_strings(struct text *all, const char *const *strings)
{
	uint32_t count = 0;
	for (; strings[count]; count++)
		text_append(all, strings[count], strlen(strings[count]) + 1);
	return count;
}

static bool add_strings(struct monitor *monitor, const struct process_config *config, struct start_request *request)
{
	AUTO_TEXT struct text all = {0};
	text_append(&all, config->workdir, strlen(config->workdir) + 1);
	request->body.argument_count = append_strings(&all, config->arguments);
	request->body.variable_count = append_strings(&all, config->environment);
	if (all.failed || all.size > START_MAX_STRING_BYTES)
		return monitor_fail(monitor, "the arguments and environment are too large; pass big values with --in");
	request->body.string_bytes = all.size;
	int fd = request->fds[request->fd_count++] = memfd_create("strings", MFD_CLOEXEC);
	return (fd >= 0 && write_all(fd, all.bytes, all.size)) ||
	       monitor_fail(monitor, "cannot pass the command on: %m");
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
	for (int number = 0; number < 3; number++) {
		request->body.streams[number] = kind_of_stream(config, number);
		if (request->body.streams[number] != STREAM_RELAYED)
			continue;
		int sentry_end = -1;
		if (number == 0)
			spawned->input = input_create(monitor->events, config->streams[0], &sentry_end);
		else
			spawned->outputs[number - 1] = output_create(monitor->events, config->streams[number],
								     OUTPUT_GUEST, &monitor->budget, &sentry_end);
		if (sentry_end < 0)
			return monitor_fail(monitor, "cannot relay stream %d: %m", number);
		request->fds[request->fd_count++] = sentry_end;
	}
	return true;
}

static bool ask_start(struct monitor *monitor, const struct process_config *config, struct spawned *spawned)
{
	struct start_request request = {.body = {.uid = config->user.uid, .gid = config->user.gid}};
	bool ok = add_strings(monitor, config, &request) && add_streams(monitor, config, spawned, &request);
	struct outgoing message = {.type = CONTROL_START,
				   .body = &request.body,
				   .body_size = sizeof request.body,
				   .fds = request.fds,
				   .fd_count = request.fd_count};
	if (config->terminal_streams)
		request.fds[message.fd_count++] = config->terminal_channel;
	ok = ok && control_ask(monitor, &message);
	spawned->process.id = message.id;
	for (unsigned i = 0; i < request.fd_count; i++)
		close_fd(&request.fds[i]);
	return ok;
}

struct guest_process *monitor_spawn(struct monitor *monitor, const struct process_config *config)
{
	struct spawned *spawned = calloc(1, sizeof *spawned);
	if (!spawned) {
		monitor_fail(monitor, "out of memory");
		return NULL;
	}
	list_append(&monitor->processes, &spawned->link);
	return ask_start(monitor, config, spawned) && control_await(monitor) ? &spawned->process : NULL;
}

bool monitor_wait(struct monitor *monitor, const struct guest_process *process)
{
	while (!process->exited && monitor_turn(monitor))
		continue;
	return process->exited;
}
