#include "host/base/problem.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "host/base/mask.h"
#include "lib/log.h"
#include "lib/utf8.h"

#define TIMEOUT_MS 1000

/* Controls, line separators, and the marks that reorder text on a screen. */
static bool is_steering(uint32_t point)
{
	return point < 0x20 || (point >= 0x7f && point < 0xa0) || (point >= 0x2028 && point <= 0x202e) ||
	       (point >= 0x2066 && point <= 0x2069);
}

size_t printable(char *to, size_t capacity, const char *text, size_t size)
{
	size_t used = 0;
	for (size_t at = 0; at < size && capacity - used > 4;) {
		uint32_t point;
		size_t length = utf8_decode(text + at, size - at, &point);
		if (length && !is_steering(point)) {
			memcpy(to + used, text + at, length);
			used += length;
			at += length;
		} else {
			used += snprintf(to + used, capacity - used, "\\x%02x", (uint8_t)text[at++]);
		}
	}
	to[used] = '\0';
	mask_apply(to, used);
	return used;
}

__attribute__((format(printf, 3, 0))) static size_t format_line(char *to, size_t capacity, const char *format,
								va_list arguments)
{
	static const char gap[] = "...";
	char raw[2 * PATH_MAX];
	if (vsnprintf(raw, sizeof raw, format, arguments) < 0)
		raw[0] = '\0';
	/* A long name loses its middle, so that the cause after it still shows. */
	size_t size = strlen(raw), half = capacity / 3;
	if (size > 2 * half + sizeof gap) {
		memcpy(raw + half, gap, sizeof gap - 1);
		memmove(raw + half + sizeof gap - 1, raw + size - half, half + 1);
	}
	return printable(to, capacity, raw, strlen(raw));
}

void problem_set_list(struct problem *problem, const char *format, va_list arguments)
{
	if (problem->exit_code)
		return;
	format_line(problem->line, sizeof problem->line, format, arguments);
	problem->exit_code = EXIT_GLOVEBOX_FAILED;
}

bool problem_set_error(struct problem *problem, int error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	if (!problem->exit_code)
		problem->error = error;
	problem_set_list(problem, format, arguments);
	va_end(arguments);
	return false;
}

bool problem_set(struct problem *problem, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	problem_set_list(problem, format, arguments);
	va_end(arguments);
	return false;
}

static int copies[2] = {-1, -1};

int tell_user_keep_copies(void)
{
	return copies[0] >= 0 || pipe2(copies, O_NONBLOCK | O_CLOEXEC) == 0 ? copies[0] : -1;
}

void tell_user_copy(const char *line, size_t size)
{
	if (copies[1] >= 0)
		(void)!write(copies[1], line, size);
}

void tell_user(const char *format, ...)
{
	char line[PIPE_BUF] = MESSAGE_PREFIX;
	size_t size = strlen(line);
	va_list arguments;
	va_start(arguments, format);
	size += format_line(line + size, sizeof line - size, format, arguments);
	va_end(arguments);
	line[size++] = '\n';
	tell_user_copy(line, size);

	/* A reader that has stalled once is not waited for again. */
	static _Atomic int timeout = TIMEOUT_MS;
	if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, timeout) != 1 ||
	    write(STDERR_FILENO, line, size) < 0)
		timeout = 0;
}
