#include "host/cmd/shim/streams.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/words.h"
#include "host/cmd/shim/logger.h"

#define FIFO_SCHEME "fifo://"
#define FIFO_FLAGS (O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define LONGEST_READER_PAUSE_US 300000
/* How long the children of a deleted exec are still heard. */
#define OUTPUT_GRACE (2 * NS_PER_SEC)

void shim_streams_init(struct shim_streams *self, struct events *events, char *input, char *output, char *errors,
		       bool terminal)
{
	*self = (struct shim_streams){events, PB__STREAMS__INIT, -1, {-1, -1, -1}, .logger = -1};
	self->names.input = input;
	self->names.output = output;
	self->names.errors = errors;
	self->names.terminal = terminal;
}

/* A client that opened its end only after a quick process had ended would wait for a writer for ever. */
static int open_output_fifo(const char *path, int *held, struct problem *problem)
{
	int fd = open(path, O_WRONLY | FIFO_FLAGS);
	for (useconds_t pause = 500; fd < 0 && errno == ENXIO && pause < LONGEST_READER_PAUSE_US; pause *= 2) {
		usleep(pause);
		fd = open(path, O_WRONLY | FIFO_FLAGS);
	}
	*held = open(path, O_RDONLY | FIFO_FLAGS);
	if (fd < 0)
		fd = open(path, O_WRONLY | FIFO_FLAGS);
	if (fd < 0)
		problem_set(problem, "cannot open %s for the container's output: %m", path);
	return fd;
}

static bool open_output(struct shim_streams *self, int stream, const char *name, bool is_pumped, int *fd,
			struct problem *problem)
{
	if (!*name)
		return true;
	if (starts_with(name, FILE_SCHEME))
		*fd = log_file_open(name, problem);
	else if (*skip_prefix(name, FIFO_SCHEME) == '/')
		*fd = open_output_fifo(skip_prefix(name, FIFO_SCHEME), &self->held[stream], problem);
	else
		problem_set(problem, "cannot send output to %s: use a FIFO's path, file:// or binary://", name);
	if (*fd < 0 || !is_pumped)
		return *fd >= 0;
	int ends[2], destination = *fd;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return problem_set(problem, "cannot make a pipe: %m");
	*fd = ends[1];
	return pump_start(self->events, ends[0], destination, &self->pumps[stream]) ||
	       problem_set(problem, "cannot carry the output to %s: %m", name);
}

bool shim_streams_open(struct shim_streams *self, const char *namespace, const char *id, bool is_exec,
		       struct container_io *io, struct problem *problem)
{
	const Pb__Streams *names = &self->names;
	int *fds = io->streams, ends[2] = {-1, -1};
	*io = (struct container_io){{-1, -1, -1}};
	if (*names->input && pipe2(ends, O_CLOEXEC) < 0)
		return problem_set(problem, "cannot make a pipe: %m");
	fds[STDIN_FILENO] = ends[0];
	self->input_pipe = ends[1];
	if (starts_with(names->output, BINARY_SCHEME))
		return (self->logger = logger_start(names->output, namespace, id, fds + STDOUT_FILENO, problem)) >= 0;
	return open_output(self, STDOUT_FILENO, names->output, is_exec && !names->terminal, &fds[STDOUT_FILENO],
			   problem) &&
	       (names->terminal ||
		open_output(self, STDERR_FILENO, names->errors, is_exec, &fds[STDERR_FILENO], problem));
}

bool shim_streams_connect_input(struct shim_streams *self, struct problem *problem)
{
	if (self->input_pipe < 0)
		return true;
	const char *path = skip_prefix(self->names.input, FIFO_SCHEME);
	int from = open(path, O_RDONLY | FIFO_FLAGS), to = self->input_pipe;
	self->input_pipe = -1;
	if (from < 0) {
		/* A client that has detached takes its FIFOs with it. */
		close_fd(&to);
		return errno == ENOENT || problem_set(problem, "cannot open %s for the container's input: %m", path);
	}
	/* A FIFO shows no end until it has had a writer. */
	self->held[STDIN_FILENO] = open(path, O_WRONLY | FIFO_FLAGS);
	if (self->is_input_closed)
		close_fd(&self->held[STDIN_FILENO]);
	return pump_start(self->events, from, to, &self->pumps[STDIN_FILENO]) ||
	       problem_set(problem, "cannot take the container's input from %s: %m", path);
}

void shim_streams_close_input(struct shim_streams *self)
{
	self->is_input_closed = true;
	close_fd(&self->held[STDIN_FILENO]);
}

void shim_streams_close(struct shim_streams *self)
{
	close_fd(&self->input_pipe);
	pump_stop(self->pumps[STDIN_FILENO]);
	for (size_t i = 0; i < ARRAY_SIZE(self->held); i++) {
		close_fd(&self->held[i]);
		pump_wind_down(self->pumps[i], OUTPUT_GRACE);
	}
	logger_end(&self->logger);
}
