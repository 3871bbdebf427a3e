/* What lib/ asks of a program outside the sentry: memory, and a way to end on a broken invariant. */
#include <stdlib.h>
#include <unistd.h>

#include "host/base/problem.h"
#include "lib/heap.h"
#include "lib/log.h"

void *heap_alloc_raw(size_t size)
{
	return malloc(MAX(size, 1));
}

void *heap_resize(void *block, size_t size)
{
	return realloc(block, MAX(size, 1));
}

void heap_free(void *block)
{
	free(block);
}

void panic(const char *format, ...)
{
	struct problem bug = {0};
	va_list arguments;
	va_start(arguments, format);
	problem_set_list(&bug, format, arguments);
	va_end(arguments);
	tell_user("%s; this is a bug in glovebox", bug.line);
	_exit(EXIT_GLOVEBOX_FAILED);
}
