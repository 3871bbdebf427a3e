#include "host/archive/log.h"

#include <inttypes.h>

enum { MAX_LINES = 100 };

void copy_log_add(struct copy_log *log, const char *path, int error, const char *format, ...)
{
	struct problem said = {0};
	va_list arguments;
	va_start(arguments, format);
	problem_set_list(&said, format, arguments);
	va_end(arguments);
	if (error && !log->failures++) {
		log->problem = said;
		log->error = error;
	}
	log->note(log, path, error, said.line);
}

void copy_log_tell(struct copy_log *log, const char *path, int error, const char *line)
{
	if ((!error || log->failures > 1) && log->told++ < MAX_LINES)
		tell_user("%s", line);
}

bool copy_log_finish(struct copy_log *log)
{
	if (log->told > MAX_LINES)
		tell_user("%" PRIu64 " more were not copied", log->told - MAX_LINES);
	if (log->failures > 1) {
		struct problem first = log->problem;
		log->problem = (struct problem){0};
		problem_set(&log->problem, "%s (and %" PRIu64 " more failed)", first.line, log->failures - 1);
	}
	return !log->failures;
}
