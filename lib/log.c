#include "lib/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* One write of at most PIPE_BUF, so that lines never interleave. */
void log_line(const char *format, ...)
{
	char line[4096];
	va_list arguments;
	va_start(arguments, format);
	int wanted = vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);
	size_t size = MIN((size_t)MAX(wanted, 0), sizeof line - 1);
	line[size++] = '\n';
	while (write(STDERR_FILENO, line, size) < 0 && errno == EINTR)
		continue;
}
