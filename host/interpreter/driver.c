#include "host/interpreter/driver.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#include "host/base/descriptor.h"
#include "host/client/client.h"
#include "host/interpreter/scanner.h"

/* The signal is repeated, because one can be lost on a child that is just starting. */
#define INTERRUPT_EVERY_MS 1000
#define STOP_WITHIN_MS 5000
#define BEGIN_WITHIN_MS 15000 /* a driver may still be loading */
#define MAX_BACKLOG_BYTES (64 << 10)
#define MAX_BACKLOG_EVENTS 1024
#define BACKLOG_CUT "glovebox: some of what was printed between cells is left out\n"

enum { OUTPUT, ERRORS, STREAMS };

struct driver {
	struct glovebox *sandbox;
	struct glovebox_process *process;
	char token[TOKEN_LENGTH + 1];
	struct scanner scanners[STREAMS];
	bool is_at_end[STREAMS];
	json_int_t cells;

	struct audience *audience; /* NULL between cells */
	bool must_interrupt;

	pthread_t listener;
	bool is_listening;
	int stop_listening;
	json_t *backlog;
	size_t backlog_bytes;
	bool is_backlog_cut;
};

/* One cell's progress. */
struct run {
	char *request;
	size_t request_size, sent;
	bool is_unattended; /* the audience waits no longer */
	bool is_signalled;
	ktime_t next_interrupt, give_up_at;
};

bool make_token(char *token)
{
	uint64_t bits;
	if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
		return false;
	snprintf(token, TOKEN_LENGTH + 1, "%016" PRIx64, bits);
	return true;
}

void driver_add_notice(struct driver *driver, const char *line)
{
	json_array_append_new(driver->backlog, json_pack("{ss ss}", "type", "stderr", "text", line));
}

static void keep_for_next_cell(struct driver *driver, json_t *event)
{
	size_t size = json_string_length(json_object_get(event, "text"));
	if (driver->is_backlog_cut)
		return;
	driver->backlog_bytes += size;
	json_array_append(driver->backlog, event);
	if (driver->backlog_bytes > MAX_BACKLOG_BYTES || json_array_size(driver->backlog) > MAX_BACKLOG_EVENTS) {
		driver->is_backlog_cut = true;
		driver_add_notice(driver, BACKLOG_CUT);
	}
}

static void deliver(json_t *event, void *argument)
{
	struct driver *driver = argument;
	if (!driver->audience)
		keep_for_next_cell(driver, event);
	else if (event && !driver->audience->hear(driver->audience, event))
		driver->must_interrupt = true;
}

static bool may_hold(size_t size, void *argument)
{
	struct audience *audience = ((struct driver *)argument)->audience;
	return !audience || !audience->may_hold || audience->may_hold(audience, size);
}

static struct pollfd watch_stream(const struct driver *driver, int stream)
{
	bool is_over = driver->is_at_end[stream] || (driver->audience && driver->scanners[stream].has_ended);
	return (struct pollfd){is_over ? -1 : glovebox_process_stream_fd(driver->process, 1 + stream), POLLIN};
}

static void read_streams(struct driver *driver, const struct pollfd *fds)
{
	char bytes[SCANNER_CAPACITY / 2];
	for (int stream = 0; stream < STREAMS; stream++) {
		if (!fds[stream].revents)
			continue;
		ssize_t count = glovebox_process_read(driver->process, 1 + stream, bytes, sizeof bytes, 0, NULL);
		if (count > 0) {
			scanner_feed(&driver->scanners[stream], bytes, count);
		} else if (count != -EAGAIN) {
			driver->is_at_end[stream] = true;
			scanner_flush(&driver->scanners[stream]);
		}
	}
}

static void *listen_between_cells(void *argument)
{
	struct driver *driver = argument;
	for (;;) {
		struct pollfd fds[] = {
			watch_stream(driver, OUTPUT), watch_stream(driver, ERRORS), {driver->stop_listening, POLLIN}};
		if ((poll(fds, ARRAY_SIZE(fds), -1) < 0 && errno != EINTR) || fds[STREAMS].revents)
			return NULL;
		read_streams(driver, fds);
	}
}

static void stop_listening(struct driver *driver)
{
	if (!driver->is_listening)
		return;
	eventfd_t count;
	eventfd_write(driver->stop_listening, 1);
	pthread_join(driver->listener, NULL);
	eventfd_read(driver->stop_listening, &count);
	driver->is_listening = false;
}

static bool spawn(struct driver *driver, const struct language *language, const char *workdir,
		  struct glovebox_error *error)
{
	char token[64];
	snprintf(token, sizeof token, "GLOVEBOX_TOKEN=%s", driver->token);
	struct glovebox_command command = {
		.size = sizeof command,
		.arguments = language->arguments,
		.environment = (const char *[]){language->source, token, NULL},
		.workdir = workdir,
		.streams = {{GLOVEBOX_PIPE}, {GLOVEBOX_PIPE}, {GLOVEBOX_PIPE}},
	};
	driver->process = glovebox_spawn(driver->sandbox, &command, error);
	/* A program or folder that is missing must not pass for an unknown context. */
	if (!driver->process && error && error->code == ENOENT)
		error->code = EINVAL;
	return driver->process;
}

struct driver *driver_start(struct glovebox *sandbox, const struct language *language, const char *workdir,
			    struct glovebox_error *error)
{
	struct driver *driver = calloc(1, sizeof *driver);
	if (!driver) {
		library_fail(error, ENOMEM, "out of memory");
		return NULL;
	}
	for (int stream = 0; stream < STREAMS; stream++) {
		struct scanner *scanner = &driver->scanners[stream];
		scanner->type = stream == OUTPUT ? "stdout" : "stderr";
		scanner->token = driver->token;
		scanner->emit = deliver;
		scanner->may_hold = may_hold;
		scanner->ignores_records = true;
		scanner->argument = driver;
	}
	driver->sandbox = sandbox;
	driver->backlog = json_array();
	driver->stop_listening = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (driver->stop_listening < 0 || !make_token(driver->token))
		library_fail_errno(error, "cannot start a context: %m");
	else if (spawn(driver, language, workdir, error))
		return driver;
	driver_free(driver);
	return NULL;
}

void driver_free(struct driver *driver)
{
	if (!driver)
		return;
	stop_listening(driver);
	glovebox_process_close(driver->process);
	for (int stream = 0; stream < STREAMS; stream++)
		scanner_free(&driver->scanners[stream]);
	json_decref(driver->backlog);
	close_fd(&driver->stop_listening);
	free(driver);
}

bool driver_has_ended(struct driver *driver, char *how, size_t capacity)
{
	struct glovebox_end end = {.size = sizeof end};
	struct glovebox_error error;
	int result = glovebox_process_wait(driver->process, 0, &end, &error);
	if (result == -EAGAIN)
		return false;
	if (result < 0 || end.message[0])
		snprintf(how, capacity, "%s", result < 0 ? error.message : end.message);
	else if (end.signal)
		snprintf(how, capacity, "killed by signal %d", end.signal);
	else
		snprintf(how, capacity, "exited with status %d", end.exit_code);
	return true;
}

static bool compose_request(struct run *run, const struct cell *cell, json_int_t number)
{
	FILE *to = open_memstream(&run->request, &run->request_size);
	if (!to)
		return false;
	fprintf(to, "%" JSON_INTEGER_FORMAT "%c", number, '\0');
	for (void *at = json_object_iter(cell->variables); at; at = json_object_iter_next(cell->variables, at))
		fprintf(to, "%s=%s%c", json_object_iter_key(at), json_string_value(json_object_iter_value(at)), '\0');
	fprintf(to, "%c%s%c", '\0', cell->code, '\0');
	bool is_whole = !ferror(to);
	return fclose(to) == 0 && is_whole;
}

static void send_request(struct driver *driver, struct run *run)
{
	size_t left = run->request_size - run->sent;
	ssize_t count = glovebox_process_write(driver->process, run->request + run->sent, left, 0, NULL);
	if (count != -EAGAIN)
		run->sent += count < 0 ? left : count;
}

/* Returns false once it is time to give up. */
static bool interrupt(struct driver *driver, struct run *run)
{
	bool has_begun = driver->scanners[OUTPUT].has_begun;
	if (!run->give_up_at || (has_begun && !run->is_signalled))
		run->give_up_at = deadline_after_ms(has_begun ? STOP_WITHIN_MS : BEGIN_WITHIN_MS);
	if (has_begun && has_passed(run->next_interrupt)) {
		glovebox_process_signal(driver->process, SIGINT, true, NULL);
		run->is_signalled = true;
		run->next_interrupt = deadline_after_ms(INTERRUPT_EVERY_MS);
	}
	return !has_passed(run->give_up_at);
}

static void await_news(struct driver *driver, struct run *run, struct pollfd *fds, size_t count)
{
	int wait_ms = driver->must_interrupt ? INTERRUPT_EVERY_MS / 4 : -1;
	if (run->is_unattended)
		poll(fds, count, wait_ms);
	else if (driver->audience->wait(driver->audience, fds, count, wait_ms) < 0)
		run->is_unattended = driver->must_interrupt = true;
}

static enum cell_outcome follow(struct driver *driver, struct run *run, int retire_fd)
{
	enum { INPUT = STREAMS, END, RETIRE };
	while (!driver->scanners[OUTPUT].has_ended || !driver->scanners[ERRORS].has_ended) {
		if (driver->must_interrupt && !interrupt(driver, run))
			return CELL_UNSTOPPABLE;
		struct pollfd fds[] = {
			watch_stream(driver, OUTPUT),
			watch_stream(driver, ERRORS),
			{run->sent < run->request_size ? glovebox_process_stream_fd(driver->process, 0) : -1, POLLOUT},
			{-1, POLLIN},
			{retire_fd, POLLIN},
		};
		/* Its last words come before its end. */
		if (fds[OUTPUT].fd < 0 && fds[ERRORS].fd < 0)
			fds[END].fd = glovebox_process_end_fd(driver->process);
		await_news(driver, run, fds, ARRAY_SIZE(fds));
		if (fds[RETIRE].revents)
			return CELL_RETIRED;
		if (fds[END].revents)
			return CELL_ENDED_DRIVER;
		if (fds[INPUT].revents)
			send_request(driver, run);
		read_streams(driver, fds);
	}
	return CELL_FINISHED;
}

static void begin_cell(struct driver *driver, struct audience *audience)
{
	stop_listening(driver);
	driver->audience = audience;
	driver->must_interrupt = false;
	driver->scanners[OUTPUT].ignores_records = false;
	for (int stream = 0; stream < STREAMS; stream++)
		driver->scanners[stream].has_begun = driver->scanners[stream].has_ended = false;
	json_auto_t *count = json_pack("{ss sI}", "type", "number_of_executions", "execution_count", driver->cells);
	deliver(count, driver);
	for (size_t i = 0; i < json_array_size(driver->backlog); i++)
		deliver(json_array_get(driver->backlog, i), driver);
	json_array_clear(driver->backlog);
	driver->backlog_bytes = 0;
	driver->is_backlog_cut = false;
}

/* Only a running cell has a record, so an idle context cannot make us hold one. */
static void end_cell(struct driver *driver)
{
	driver->audience = NULL;
	driver->scanners[OUTPUT].ignores_records = true;
	scanner_free(&driver->scanners[OUTPUT]);
}

enum cell_outcome driver_run(struct driver *driver, const struct cell *cell, struct audience *audience, int retire_fd)
{
	struct run run = {0};
	enum cell_outcome outcome = CELL_NO_MEMORY;
	if (compose_request(&run, cell, ++driver->cells)) {
		begin_cell(driver, audience);
		outcome = follow(driver, &run, retire_fd);
		end_cell(driver);
	}
	free(run.request);
	/* An answer from the sandbox shows that no signal is still on its way, to strike the next cell. */
	if (outcome == CELL_FINISHED && run.is_signalled)
		glovebox_usage(driver->sandbox, &(struct glovebox_usage){.size = sizeof(struct glovebox_usage)}, NULL);
	if (outcome == CELL_FINISHED)
		driver->is_listening = pthread_create(&driver->listener, NULL, listen_between_cells, driver) == 0;
	return outcome;
}
