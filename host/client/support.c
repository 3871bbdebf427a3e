/* Errors, structs that grow, waiting, and strings in files. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/client/internal.h"
#include "lib/log.h"

#define MAX_STRUCT_BYTES 65536

const char *glovebox_version(void)
{
	return GLOVEBOX_VERSION;
}

__attribute__((format(printf, 3, 0))) static int fill_error(struct glovebox_error *error, int code, const char *format,
							    va_list arguments)
{
	struct problem problem = {0};
	if (error) {
		problem_set_list(&problem, format, arguments);
		*error = (struct glovebox_error){code, problem.exit_code};
		memcpy(error->message, problem.line, sizeof error->message);
	}
	return -code;
}

int library_fail(struct glovebox_error *error, int code, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	int result = fill_error(error, code, format, arguments);
	va_end(arguments);
	return result;
}

int library_fail_errno(struct glovebox_error *error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	int result = fill_error(error, errno > 0 ? errno : EIO, format, arguments);
	va_end(arguments);
	return result;
}

int library_ended(struct glovebox_error *error)
{
	return library_fail(error, ESHUTDOWN, "the sandbox has ended");
}

static int check_size(const void *theirs, size_t *size, struct glovebox_error *error)
{
	*size = theirs ? *(const size_t *)theirs : 0;
	if (*size > sizeof(size_t) && *size <= MAX_STRUCT_BYTES)
		return 0;
	return library_fail(error, EINVAL, "a struct is missing or has no size; set its size member to its sizeof");
}

int take_struct(void *ours, size_t size, const void *theirs, struct glovebox_error *error)
{
	size_t their_size;
	memset(ours, 0, size);
	if (check_size(theirs, &their_size, error) < 0)
		return -EINVAL;
	for (size_t at = size; at < their_size; at++)
		if (((const char *)theirs)[at])
			return library_fail(error, ENOTSUP,
					    "a struct uses a member that libglovebox " GLOVEBOX_VERSION
					    " does not know; upgrade it");
	memcpy(ours, theirs, MIN(size, their_size));
	return 0;
}

int give_struct(void *theirs, const void *ours, size_t size, struct glovebox_error *error)
{
	size_t their_size;
	if (check_size(theirs, &their_size, error) < 0)
		return -EINVAL;
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, MIN(size, their_size));
	*(size_t *)theirs = their_size;
	return 0;
}

static ktime_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NS_PER_SEC + time.tv_nsec;
}

ktime_t deadline_after_ms(int wait_ms)
{
	return wait_ms < 0 ? NO_DEADLINE : now() + wait_ms * NS_PER_MS;
}

bool has_passed(ktime_t deadline)
{
	return now() >= deadline;
}

int await_fd(int fd, short events, ktime_t deadline, struct glovebox_error *error)
{
	for (;;) {
		ktime_t left = deadline - now();
		struct timespec wait = {MAX(left, 0) / NS_PER_SEC, MAX(left, 0) % NS_PER_SEC};
		int ready = ppoll(&(struct pollfd){fd, events}, 1, deadline == NO_DEADLINE ? NULL : &wait, NULL);
		if (ready >= 0)
			return ready ? 0 : library_fail(error, EAGAIN, "nothing happened in time");
		if (errno != EINTR)
			return library_fail_errno(error, "cannot wait: %m");
	}
}

int store_strings(const char *const *const *lists, size_t count, struct glovebox_error *error)
{
	char *bytes = NULL;
	size_t size = 0;
	FILE *all = open_memstream(&bytes, &size);
	bool ok = all;
	for (size_t i = 0; i < count; i++)
		for (const char *const *string = lists[i]; ok && string && *string; string++)
			ok = fwrite(*string, strlen(*string) + 1, 1, all) == 1;
	ok = all && fclose(all) == 0 && ok;
	int fd = ok ? memfd_create("strings", MFD_CLOEXEC) : -1;
	if (fd >= 0 && !write_all(fd, bytes, size))
		close_fd(&fd);
	int result = fd < 0 ? library_fail_errno(error, "cannot pass the words on: %m") : fd;
	free(bytes);
	return result;
}

char *load_file(int fd, size_t *size)
{
	struct stat status;
	char *bytes = fstat(fd, &status) == 0 ? malloc(status.st_size + 1) : NULL;
	if (!bytes)
		return NULL;
	*size = 0;
	for (ssize_t count; (count = TEMP_FAILURE_RETRY(pread(fd, bytes + *size, status.st_size - *size, *size))) > 0;)
		*size += count;
	bytes[*size] = '\0';
	return bytes;
}

int resolve_path(const struct glovebox *sandbox, const char *path, char whole[PATH_MAX], struct glovebox_error *error)
{
	if (!path || !path[0])
		return library_fail(error, EINVAL, "a path in the sandbox is empty");
	const char *start = path[0] == '/' ? "" : sandbox->workdir;
	bool needs_slash = start[0] && start[strlen(start) - 1] != '/';
	if (snprintf(whole, PATH_MAX, "%s%s%s", start, needs_slash ? "/" : "", path) < PATH_MAX)
		return 0;
	return library_fail(error, ENAMETOOLONG, "%s: the path is too long", path);
}

void news_open(struct ending_news *news, int socket)
{
	*news = (struct ending_news){socket, PTHREAD_MUTEX_INITIALIZER, .report = -1};
}

static void read_news(struct ending_news *news)
{
	struct message message;
	news->has_come = true;
	news->ended = (struct keeper_ended){
		{sizeof news->ended.end, EXIT_GLOVEBOX_FAILED, 0, "failed", "the sandbox's keeper was killed"}, true};
	struct {
		struct reply head;
		struct keeper_ended ended;
	} reply;
	if (news->is_of_process) {
		if (recv(news->socket, &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply)
			return;
		news->ended = reply.ended;
	} else {
		if (message_receive(news->socket, &message, 1) < 0)
			return;
		if (message.header.type == KEEPER_ENDED && message.rest.left == sizeof news->ended)
			cursor_copy(&message.rest, &news->ended, sizeof news->ended);
		news->report = message_take_fd(&message);
	}
	if (news->hides_failure && news->ended.lost_something)
		snprintf(news->ended.end.message, sizeof news->ended.end.message, "the sandbox failed");
}

int news_await(struct ending_news *news, int wait_ms, struct glovebox_end *end, struct glovebox_error *error)
{
	pthread_mutex_lock(&news->lock);
	bool has_come = news->has_come;
	pthread_mutex_unlock(&news->lock);
	int result = has_come ? 0 : await_fd(news->socket, POLLIN, deadline_after_ms(wait_ms), error);
	if (result < 0)
		return result;
	pthread_mutex_lock(&news->lock);
	if (!news->has_come)
		read_news(news);
	pthread_mutex_unlock(&news->lock);
	return end ? give_struct(end, &news->ended.end, sizeof news->ended.end, error) : 0;
}

void news_close(struct ending_news *news)
{
	close_fd(&news->socket);
	close_fd(&news->report);
}
