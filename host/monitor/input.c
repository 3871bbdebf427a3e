#include "host/monitor/input.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/request.h"
#include "host/base/descriptor.h"

enum source_kind { SOURCE_FILE, SOURCE_PIPE, SOURCE_SOCKET, SOURCE_DEVICE };

struct input {
	struct events *events;
	enum source_kind kind;
	struct event_watch source; /* active while we wait for a chunk */
	struct event_watch sentry;
	int scratch[2]; /* a pipe through which to see into another */
	size_t offered; /* bytes sent and not yet answered */
	char chunk[INPUT_CHUNK_BYTES];
};

static enum source_kind kind_of_source(int fd)
{
	struct stat status;
	int type = 0;
	if (fstat(fd, &status) < 0)
		return SOURCE_DEVICE;
	if (S_ISFIFO(status.st_mode))
		return SOURCE_PIPE;
	if (S_ISSOCK(status.st_mode) && getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0)
		return type == SOCK_STREAM ? SOURCE_SOCKET : SOURCE_DEVICE;
	return S_ISREG(status.st_mode) && lseek(fd, 0, SEEK_CUR) >= 0 ? SOURCE_FILE : SOURCE_DEVICE;
}

static ssize_t empty_scratch(struct input *input, ssize_t size)
{
	return size > 0 ? read(input->scratch[0], input->chunk, size) : size;
}

/* Returns as a read that does not block would. */
static ssize_t peek(struct input *input)
{
	int fd = input->source.fd;
	switch (input->kind) {
	case SOURCE_FILE:
		return pread(fd, input->chunk, sizeof input->chunk, lseek(fd, 0, SEEK_CUR));
	case SOURCE_PIPE:
		return empty_scratch(input, tee(fd, input->scratch[1], sizeof input->chunk, SPLICE_F_NONBLOCK));
	case SOURCE_SOCKET:
		return recv(fd, input->chunk, sizeof input->chunk, MSG_PEEK | MSG_DONTWAIT);
	default:
		if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1)
			return read(fd, input->chunk, sizeof input->chunk);
		errno = EAGAIN;
		return -1;
	}
}

/* Comes up short only if another program reads the same input meanwhile. */
static void consume(struct input *input, size_t size)
{
	int fd = input->source.fd;
	if (input->kind == SOURCE_FILE)
		lseek(fd, (off_t)size, SEEK_CUR);
	else if (input->kind == SOURCE_PIPE)
		empty_scratch(input, splice(fd, NULL, input->scratch[1], NULL, size, SPLICE_F_NONBLOCK));
	else if (input->kind == SOURCE_SOCKET)
		recv(fd, input->chunk, size, MSG_DONTWAIT);
}

static void hang_up(struct input *input)
{
	events_unwatch(input->events, &input->source);
	events_unwatch(input->events, &input->sentry);
	close_fd(&input->sentry.fd);
}

static void offer(struct input *input)
{
	ssize_t size = peek(input);
	if (size < 0 && (errno == EAGAIN || errno == EINTR) &&
	    events_watch(input->events, &input->source, EPOLLIN) == 0)
		return;
	events_unwatch(input->events, &input->source);
	if (size > 0 && send(input->sentry.fd, input->chunk, size, MSG_NOSIGNAL) == size)
		input->offered = size;
	else
		hang_up(input);
}

/* Returns whether the guest has read the whole chunk. */
static bool take_answer(struct input *input)
{
	uint32_t size;
	size_t offered = input->offered;
	input->offered = 0;
	if (recv(input->sentry.fd, &size, sizeof size, 0) != sizeof size || !size || size > offered)
		return false;
	consume(input, size);
	return size == offered;
}

static void source_ready(struct event_watch *watch, uint32_t epoll_events)
{
	offer(container_of(watch, struct input, source));
}

static void sentry_ready(struct event_watch *watch, uint32_t epoll_events)
{
	struct input *input = container_of(watch, struct input, sentry);
	if (take_answer(input))
		offer(input);
	else
		hang_up(input);
}

struct input *input_create(struct events *events, int source, int *sentry_end)
{
	int ends[2];
	struct input *input = malloc(sizeof *input);
	if (!input || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0) {
		free(input);
		return NULL;
	}
	memset(input, 0, offsetof(struct input, chunk));
	input->events = events;
	input->kind = kind_of_source(source);
	input->source = (struct event_watch){.fd = source, .ready = source_ready};
	input->sentry = (struct event_watch){.fd = ends[0], .ready = sentry_ready};
	input->scratch[0] = input->scratch[1] = -1;
	if ((input->kind == SOURCE_PIPE && pipe2(input->scratch, O_CLOEXEC) < 0) ||
	    events_watch(events, &input->sentry, EPOLLIN) < 0) {
		close_fd(&ends[1]);
		input_destroy(input);
		return NULL;
	}
	offer(input);
	*sentry_end = ends[1];
	return input;
}

bool input_is_open(const struct input *input)
{
	return input && input->sentry.fd >= 0;
}

void input_settle(struct input *input)
{
	if (input && input->offered)
		take_answer(input);
}

void input_destroy(struct input *input)
{
	if (!input)
		return;
	hang_up(input);
	close_fd(&input->scratch[0]);
	close_fd(&input->scratch[1]);
	free(input);
}
