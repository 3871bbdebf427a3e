/* lib/'s invariants end here outside the sentry, which spares glovebox the sentry's unwinder. */
#include <unistd.h>

#include "host/base/problem.h"
#include "lib/log.h"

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
