/* Starting guest processes, and talking to them. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/client/internal.h"
#include "host/terminal/console.h"

#define ALL_STREAMS 7
#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80
/* A new size waits behind keys that the guest has not read. */
#define RESIZE_MS 1000

struct glovebox_process {
	struct ending_news keeper;
	uint32_t pid;
	int pipes[3], terminal;
};

/* A SPAWN in the making. It owns the descriptors in `made`. */
struct order {
	struct keeper_spawn body;
	int fds[CONTROL_MAX_FDS], made[CONTROL_MAX_FDS];
	unsigned fd_count, made_count;
};

static void hand_over(struct order *order, int fd)
{
	order->fds[order->fd_count++] = order->made[order->made_count++] = fd;
}

static int add_strings(struct order *order, struct glovebox *sandbox, const struct glovebox_command *command,
		       struct glovebox_error *error)
{
	char workdir[PATH_MAX];
	struct glovebox_user user = {.size = sizeof user};
	if (!command->arguments || !command->arguments[0])
		return library_fail(error, EINVAL, "the command has no arguments; the first names its program");
	int result = resolve_path(sandbox, command->workdir ?: sandbox->workdir, workdir, error);
	if (!result && command->user)
		result = glovebox_find_user(sandbox, command->user, &user, error);
	const char *const *lists[] = {(const char *[]){workdir, user.home, NULL}, command->arguments,
				      command->environment};
	int strings = result ?: store_strings(lists, ARRAY_SIZE(lists), error);
	if (strings < 0)
		return strings;
	hand_over(order, strings);
	while (command->arguments[order->body.argument_count])
		order->body.argument_count++;
	order->body.names_user = command->user != NULL;
	order->body.uid = user.uid;
	order->body.gid = user.gid;
	return 0;
}

/* Input is a socket, so that writing to it need not raise SIGPIPE. */
static int add_pipe(struct order *order, struct glovebox_process *process, int number, struct glovebox_error *error)
{
	int ends[2];
	if ((number ? pipe2(ends, O_CLOEXEC) : socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) < 0)
		return library_fail_errno(error, "cannot make a pipe: %m");
	fcntl(ends[0], F_SETFL, O_NONBLOCK);
	process->pipes[number] = ends[0];
	hand_over(order, ends[1]);
	order->body.streams[number] = KEEPER_STREAM_PIPE;
	return 0;
}

static int add_stream(struct order *order, struct glovebox_process *process, int number, struct glovebox_stream stream,
		      struct glovebox_error *error)
{
	if (stream.kind == GLOVEBOX_PIPE)
		return add_pipe(order, process, number, error);
	if (stream.kind == GLOVEBOX_NOTHING)
		return 0;
	if (stream.kind != GLOVEBOX_FD)
		return library_fail(error, EINVAL, "stream %d of the command is of no known kind", number);
	order->fds[order->fd_count++] = stream.fd;
	order->body.streams[number] = KEEPER_STREAM_FD;
	return 0;
}

/* Returns the sentry's end. */
static int open_terminal(struct order *order, struct glovebox_process *process, const struct glovebox_command *command,
			 struct glovebox_error *error)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return library_fail_errno(error, "cannot make a terminal: %m");
	process->terminal = ends[0];
	order->made[order->made_count++] = ends[1];
	return glovebox_process_resize(process, command->rows ?: DEFAULT_ROWS, command->columns ?: DEFAULT_COLUMNS,
				       error)
		       ?: ends[1];
}

static int add_streams(struct order *order, struct glovebox_process *process, const struct glovebox_command *command,
		       unsigned terminal_streams, int channel, struct glovebox_error *error)
{
	if (command->flags & GLOVEBOX_TERMINAL) {
		terminal_streams = ALL_STREAMS;
		channel = open_terminal(order, process, command, error);
		if (channel < 0)
			return channel;
	}
	int result = 0;
	for (int number = 0; !result && number < 3; number++) {
		if (terminal_streams >> number & 1)
			order->body.streams[number] = KEEPER_STREAM_TERMINAL;
		else
			result = add_stream(order, process, number, command->streams[number], error);
	}
	if (terminal_streams)
		order->fds[order->fd_count++] = channel;
	return result;
}

/* Before we open any, which might get the number of one that is closed. */
static int check_descriptors(const struct glovebox_command *command, struct glovebox_error *error)
{
	for (int number = 0; number < 3; number++)
		if (command->streams[number].kind == GLOVEBOX_FD && fcntl(command->streams[number].fd, F_GETFD) < 0)
			return library_fail_errno(error, "stream %d of the command: %m", number);
	return 0;
}

struct glovebox_process *library_spawn(struct glovebox *sandbox, const struct glovebox_command *command,
				       unsigned terminal_streams, int channel, struct glovebox_error *error)
{
	struct glovebox_process *process = malloc(sizeof *process);
	if (!process) {
		library_fail(error, ENOMEM, "out of memory");
		return NULL;
	}
	*process = (struct glovebox_process){.pipes = {-1, -1, -1}, .terminal = -1};
	struct order order = {{command->flags, command->timeout_ms, command->max_output}};
	int result = check_descriptors(command, error) ?: add_strings(&order, sandbox, command, error);
	result = result ?: add_streams(&order, process, command, terminal_streams, channel, error);
	struct outgoing message = {KEEPER_SPAWN, 0, &order.body, NULL, sizeof order.body, 0, order.fds, order.fd_count};
	struct request request = {-1, "start", "the command"};
	result = result ?: request_send(&request, sandbox, &message, error);
	result = result ?: request_expect(&request, &process->pid, sizeof process->pid, error);
	while (order.made_count)
		close_fd(&order.made[--order.made_count]);
	news_open(&process->keeper, request.stream);
	process->keeper.is_of_process = true;
	process->keeper.hides_failure = sandbox->hides_failure;
	if (result >= 0)
		return process;
	glovebox_process_close(process);
	return NULL;
}

struct glovebox_process *glovebox_spawn(struct glovebox *sandbox, const struct glovebox_command *given,
					struct glovebox_error *error)
{
	struct glovebox_command command;
	return take_struct(&command, sizeof command, given, error) < 0 ? NULL
								       : library_spawn(sandbox, &command, 0, -1, error);
}

pid_t glovebox_process_pid(const struct glovebox_process *process)
{
	return (pid_t)process->pid;
}

int glovebox_process_signal(struct glovebox_process *process, int signal, int whole_group, struct glovebox_error *error)
{
	if (signal < 1 || signal >= NSIG)
		return library_fail(error, EINVAL, "there is no signal %d", signal);
	struct request_signal body = {signal, whole_group != 0};
	if (TEMP_FAILURE_RETRY(send(process->keeper.socket, &body, sizeof body, MSG_NOSIGNAL)) >= 0 || errno == EPIPE ||
	    errno == ECONNRESET)
		return 0;
	return library_fail_errno(error, "cannot send the signal: %m");
}

int glovebox_process_stream_fd(const struct glovebox_process *process, int stream)
{
	if (stream < 0 || stream > 2)
		return -1;
	return process->terminal >= 0 && stream < 2 ? process->terminal : process->pipes[stream];
}

/* After a failed try: waits until another makes sense. */
static int await_retry(int fd, short events, ktime_t deadline, struct glovebox_error *error)
{
	if (errno == EPIPE || errno == ECONNRESET)
		return library_fail(error, EPIPE, "the process takes no more input");
	if (errno != EAGAIN && errno != EINTR)
		return library_fail_errno(error, "cannot reach the process: %m");
	if (has_passed(deadline))
		return library_fail(error, EAGAIN, "nothing happened in time");
	return await_fd(fd, events, deadline, error);
}

ssize_t glovebox_process_read(struct glovebox_process *process, int stream, void *bytes, size_t size, int wait_ms,
			      struct glovebox_error *error)
{
	int fd = stream ? glovebox_process_stream_fd(process, stream) : -1, result = 0;
	if (fd < 0)
		return library_fail(error, EBADF, "stream %d of the process is no pipe to read", stream);
	if (size < (fd == process->terminal ? CONSOLE_MAX_BODY : 1))
		return library_fail(error, EINVAL, "the buffer is too small; a terminal needs %d bytes",
				    CONSOLE_MAX_BODY);
	for (ktime_t deadline = deadline_after_ms(wait_ms); !result;
	     result = await_retry(fd, POLLIN, deadline, error)) {
		ssize_t count = fd == process->terminal ? console_receive(fd, bytes, NULL) : read(fd, bytes, size);
		if (count >= 0)
			return count;
	}
	return result;
}

ssize_t glovebox_process_write(struct glovebox_process *process, const void *bytes, size_t size, int wait_ms,
			       struct glovebox_error *error)
{
	int fd = glovebox_process_stream_fd(process, 0), result = 0;
	if (fd < 0)
		return library_fail(error, EBADF, "the input of the process is no pipe");
	for (ktime_t deadline = deadline_after_ms(wait_ms); size && !result;
	     result = await_retry(fd, POLLOUT, deadline, error)) {
		ssize_t count = fd == process->terminal ? console_send(fd, CONSOLE_BYTES, bytes, size, 0)
							: send(fd, bytes, size, MSG_NOSIGNAL);
		if (count >= 0)
			return count;
	}
	return result;
}

int glovebox_process_close_input(struct glovebox_process *process, struct glovebox_error *error)
{
	if (process->pipes[0] < 0)
		return library_fail(error, EBADF, "the input of the process is no pipe; on a terminal, write Ctrl-D");
	shutdown(process->pipes[0], SHUT_WR);
	return 0;
}

int glovebox_process_resize(struct glovebox_process *process, uint16_t rows, uint16_t columns,
			    struct glovebox_error *error)
{
	if (process->terminal < 0)
		return library_fail(error, ENOTTY, "the process has no terminal");
	int result = 0;
	for (ktime_t deadline = deadline_after_ms(RESIZE_MS);
	     !result && !console_resize(process->terminal, columns, rows);)
		result = await_retry(process->terminal, POLLOUT, deadline, error);
	return result;
}

int glovebox_process_end_fd(const struct glovebox_process *process)
{
	return process->keeper.socket;
}

int glovebox_process_wait(struct glovebox_process *process, int wait_ms, struct glovebox_end *end,
			  struct glovebox_error *error)
{
	return news_await(&process->keeper, wait_ms, end, error);
}

void glovebox_process_close(struct glovebox_process *process)
{
	if (!process)
		return;
	news_close(&process->keeper);
	close_fd(&process->terminal);
	for (int number = 0; number < 3; number++)
		close_fd(&process->pipes[number]);
	free(process);
}
