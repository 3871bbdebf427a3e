/* `glovebox cp`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "host/archive/log.h"
#include "host/base/problem.h"
#include "host/base/progress.h"
#include "host/cmd/glovebox/commands.h"
#include "lib/log.h"

#define USAGE "write: glovebox cp FILE ID:PATH, or: glovebox cp ID:PATH FILE"

struct copying {
	struct progress progress;
	struct copy_log log;
};

/* A slash before the colon marks a host path, as in ./a:b. */
static const char *guest_path_in(const char *word)
{
	size_t length = strcspn(word, ":/");
	return length && word[length] == ':' ? word + length + 1 : NULL;
}

static void show_progress(uint64_t bytes, void *argument)
{
	progress_show(&((struct copying *)argument)->progress, bytes);
}

static void tell(int code, const char *message, void *argument)
{
	struct copying *copying = argument;
	progress_clear(&copying->progress);
	copying->log.failures += code != 0;
	copy_log_tell(&copying->log, "", code, message);
}

static int copy_with(struct glovebox *sandbox, const char *host_path, const char *guest_path, bool is_inward)
{
	char label[256];
	snprintf(label, sizeof label, "copying %s", is_inward ? host_path : guest_path);
	struct copying copying = {{label}};
	struct stat status;
	if (is_inward && stat(host_path, &status) == 0 && S_ISREG(status.st_mode))
		copying.progress.total = status.st_size;
	struct glovebox_copy copy = {sizeof copy,	 host_path,	      guest_path, .progress = show_progress,
				     .not_copied = tell, .argument = &copying};
	struct glovebox_error error;
	int result = (is_inward ? glovebox_put : glovebox_get)(sandbox, &copy, &error);
	progress_clear(&copying.progress);
	(void)!copy_log_finish(&copying.log); /* The library's error says the same. */
	return result < 0 ? report_error(&error) : EXIT_SUCCESS;
}

int command_cp(char **words, unsigned closed_streams)
{
	if (!words[0] || !words[1] || words[2]) {
		tell_user(USAGE);
		return EXIT_GLOVEBOX_FAILED;
	}
	const char *from = guest_path_in(words[0]), *to = guest_path_in(words[1]);
	if (!from == !to) {
		tell_user(from ? "only one side can be in a sandbox; write a host name that has a colon as ./NAME"
			       : "one side must be in a sandbox; " USAGE);
		return EXIT_GLOVEBOX_FAILED;
	}
	bool is_inward = !from;
	char *id = words[is_inward];
	const char *guest_path = from ?: to;
	*strchrnul(id, ':') = '\0';
	struct glovebox_error error;
	struct glovebox *sandbox = glovebox_open(id, &error);
	if (!sandbox)
		return report_error(&error);
	int exit_code = copy_with(sandbox, words[!is_inward], guest_path[0] ? guest_path : ".", is_inward);
	glovebox_close(sandbox);
	return exit_code;
}
