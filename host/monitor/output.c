#include "host/monitor/output.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/problem.h"
#include "host/terminal/screen_filter.h"

#define BUFFER_BYTES 65536
#define WIDE_PIPE_BYTES (512 << 10)
#define THREAD_STACK_BYTES (256 << 10)

struct output {
	struct events *events;
	struct output_budget *budget;
	enum output_kind kind;
	int source, destination;
	struct event_watch first_byte, finished;
	pthread_t thread;
	bool has_thread, is_filtered;
	struct screen_filter filter;
	int error; /* the thread's result */

	char buffer[BUFFER_BYTES], shown[SCREEN_FILTER_ROOM(PIPE_BUF)];
	char line[PIPE_BUF]; /* the part of a log line that has come so far */
	size_t line_size;
};

static bool deliver(struct output *output, const char *bytes, size_t size)
{
	if (!output->is_filtered)
		return write_all(output->destination, bytes, size);
	for (size_t at = 0; at < size; at += PIPE_BUF) {
		size_t count =
			screen_filter_apply(&output->filter, bytes + at, MIN(size - at, PIPE_BUF), output->shown);
		if (!write_all(output->destination, output->shown, count))
			return false;
	}
	return true;
}

static int pass_on(struct output *output, const char *bytes, size_t size)
{
	struct output_budget *budget = output->budget;
	uint64_t before = (budget->used[output->kind] += size) - size;
	size_t allowed = before < budget->limit ? MIN(size, budget->limit - before) : 0;
	if (!deliver(output, bytes, allowed))
		return errno;
	return allowed < size ? OUTPUT_OVER_BUDGET : 0;
}

static void pass_on_line(struct output *output)
{
	char shown[sizeof MESSAGE_PREFIX + 4 * sizeof output->line + 1] = MESSAGE_PREFIX;
	size_t size = strlen(shown);
	size += printable(shown + size, sizeof shown - size, output->line, output->line_size);
	shown[size++] = '\n';
	output->line_size = 0;
	tell_user_copy(shown, size);
	(void)pass_on(output, shown, size);
}

static void pass_on_log(struct output *output, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (output->buffer[i] != '\n')
			output->line[output->line_size++] = output->buffer[i];
		if (output->buffer[i] == '\n' || output->line_size == sizeof output->line)
			pass_on_line(output);
	}
}

static void *copy_all(void *argument)
{
	struct output *output = argument;
	ssize_t size;
	bool widened = false;
	while (!output->error && (size = TEMP_FAILURE_RETRY(read(output->source, output->buffer, BUFFER_BYTES))) > 0) {
		/* Pipe space is rationed per user, so only a stream that keeps its pipe full asks for more. */
		if (size == BUFFER_BYTES && !widened) {
			widened = true;
			fcntl(output->source, F_SETPIPE_SZ, WIDE_PIPE_BYTES);
		}
		if (output->kind == OUTPUT_LOG)
			pass_on_log(output, size);
		else
			output->error = pass_on(output, output->buffer, size);
	}
	if (output->line_size)
		pass_on_line(output);
	eventfd_write(output->finished.fd, 1);
	return NULL;
}

static void close_output(struct output *output)
{
	events_unwatch(output->events, &output->first_byte);
	events_unwatch(output->events, &output->finished);
	if (output->has_thread)
		pthread_join(output->thread, NULL);
	output->has_thread = false;
	close_fd(&output->source);
	close_fd(&output->finished.fd);
}

static void thread_finished(struct event_watch *watch, uint32_t epoll_events)
{
	struct output *output = container_of(watch, struct output, finished);
	close_output(output);
	output->budget->ended(output->budget, output->error);
}

/* The thread takes no signals, so a write to a closed pipe is only an error. */
static int start_thread(struct output *output)
{
	output->is_filtered =
		output->kind == OUTPUT_GUEST && !output->budget->is_unfiltered && isatty(output->destination);
	output->filter.is_eight_bit = output->is_filtered && screen_is_eight_bit();
	output->finished.fd = eventfd(0, EFD_CLOEXEC);
	if (output->finished.fd < 0 || events_watch(output->events, &output->finished, EPOLLIN) < 0)
		return errno;
	int error = events_start_thread(&output->thread, THREAD_STACK_BYTES, copy_all, output);
	output->has_thread = !error;
	return error;
}

static void first_byte_came(struct event_watch *watch, uint32_t epoll_events)
{
	struct output *output = container_of(watch, struct output, first_byte);
	events_unwatch(output->events, watch);
	int error = epoll_events & EPOLLIN ? start_thread(output) : 0;
	if (output->has_thread)
		return;
	close_output(output);
	output->budget->ended(output->budget, error);
}

struct output *output_create(struct events *events, int destination, enum output_kind kind,
			     struct output_budget *budget, int *sentry_end)
{
	int ends[2];
	struct output *output = malloc(sizeof *output);
	if (!output || pipe2(ends, O_CLOEXEC) < 0) {
		free(output);
		return NULL;
	}
	memset(output, 0, offsetof(struct output, buffer));
	output->line_size = 0;
	output->events = events;
	output->budget = budget;
	output->kind = kind;
	output->source = ends[0];
	output->destination = destination;
	output->first_byte = (struct event_watch){.fd = ends[0], .ready = first_byte_came};
	output->finished = (struct event_watch){.fd = -1, .ready = thread_finished};
	/* The log blocks, so that a crash trace is never cut short. */
	if ((kind == OUTPUT_GUEST && fcntl(ends[1], F_SETFL, O_NONBLOCK) < 0) ||
	    events_watch(events, &output->first_byte, EPOLLIN) < 0) {
		close_fd(&ends[1]);
		output_destroy(output);
		return NULL;
	}
	*sentry_end = ends[1];
	return output;
}

bool output_is_open(const struct output *output)
{
	return output && output->source >= 0;
}

void output_destroy(struct output *output)
{
	if (!output)
		return;
	if (output->has_thread)
		pthread_cancel(output->thread);
	close_output(output);
	free(output);
}
