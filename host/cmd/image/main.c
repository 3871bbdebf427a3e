/* glovebox-image: `glovebox image`. A program of its own, because libarchive is slow to load. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "host/base/command_line.h"
#include "host/base/descriptor.h"
#include "host/base/state.h"
#include "host/base/words.h"
#include "host/image/image.h"
#include "host/image/import.h"
#include "lib/log.h"
#include "lib/util.h"

#define PULL_SCHEME "docker://"

static bool read_source(struct import *import, int source)
{
	struct stat status;
	bool is_folder = fstat(source, &status) == 0 && S_ISDIR(status.st_mode);
	if (is_folder && import_is_layout(import, source))
		return import_layout(import, source);
	if (!(is_folder ? import_folder(import, source) : import_tar(import, source, NULL)))
		return false;
	if (!import->draft.names)
		return draft_fail(&import->draft, "it holds no files");
	return is_folder || !import_is_layout(import, -1) || import_layout(import, -1);
}

static bool import_as(const char *name, int source, const char *label, struct problem *problem)
{
	struct image_version version;
	if (!store_begin(&version, problem))
		return false;
	struct import import = {.name = name, .progress.label = "importing"};
	bool stored = draft_init(&import.draft, version.folder, label, problem) && read_source(&import, source) &&
		      draft_write(&import.draft) && store_commit(&version, name, problem);
	progress_clear(&import.progress);
	draft_free(&import.draft);
	store_release(&version);
	return stored;
}

static bool command_import(char **words, struct problem *problem)
{
	if (!store_check_name(words[0], problem))
		return false;
	bool is_input = strcmp(words[1], "-") == 0;
	if (is_input && isatty(STDIN_FILENO))
		return problem_set(problem, "standard input is a terminal; pipe a tar in, or name a file");
	AUTO_CLOSE int source = is_input ? dup(STDIN_FILENO) : open(words[1], O_RDONLY | O_NOCTTY | O_CLOEXEC);
	if (source < 0)
		return problem_set(problem, "%s: %m", words[1]);
	store_sweep();
	return import_as(words[0], source, is_input ? "standard input" : words[1], problem);
}

static bool command_pull(char **words, struct problem *problem)
{
	const char *reference = skip_prefix(words[0], PULL_SCHEME);
	struct image_version download;
	if (!store_check_name(reference, problem) || !store_begin(&download, problem))
		return false;
	store_sweep();
	bool pulled = pull_layout(reference, download.folder, problem) &&
		      import_as(reference, download.folder, reference, problem);
	store_release(&download);
	return pulled;
}

/* printf pads by bytes, of which an accented letter has several. */
static int extra_bytes(const char *name)
{
	int count = 0;
	for (; *name; name++)
		count += (*name & 0xc0) == 0x80;
	return count;
}

static void widen(const char *name, void *width)
{
	*(int *)width = MAX(*(int *)width, (int)strlen(name) - extra_bytes(name));
}

static void print_image(const char *name, void *width)
{
	struct image image;
	struct problem problem = {0};
	int padded = *(int *)width + extra_bytes(name);
	if (image_acquire(&image, name, &problem) && image.has_index) {
		const struct image_header *header = &image.index.header;
		char date[32] = "";
		struct tm local;
		if (localtime_r(&header->created, &local))
			(void)strftime(date, sizeof date, "%Y-%m-%d %H:%M", &local);
		printf("%-*s  %9.1fM  %7u  %s\n", padded, name, (double)header->content_bytes / (1 << 20),
		       header->inode_count, date);
	} else {
		printf("%-*s  (%s)\n", padded, name, problem.line);
	}
	image_release(&image);
}

static bool command_list(char **words, struct problem *problem)
{
	int width = (int)strlen("NAME");
	if (!store_list(widen, &width, problem))
		return false;
	printf("%-*s  %10s  %7s  %s\n", width, "NAME", "SIZE", "FILES", "CREATED");
	return store_list(print_image, &width, problem);
}

static bool command_remove(char **words, struct problem *problem)
{
	bool removed = true;
	for (; *words; words++)
		removed &= store_remove(*words, problem);
	return removed;
}

static const struct action actions[] = {
	{"import", " NAME SOURCE", 2, 2, command_import,
	 "from a folder, a tar, 'docker save' or an OCI layout; - is standard input"},
	{"pull", " REF", 1, 1, command_pull, "from a registry, through skopeo; REF becomes the name"},
	{"ls", "", 0, 0, command_list, "list the images"},
	{"rm", " NAME...", 1, SIZE_MAX, command_remove, "remove images; sandboxes that run keep theirs"},
	{0},
};

static bool obey(char **words, struct problem *problem)
{
	static const struct action_table table = {
		"image", actions, "Keeps root filesystems for 'glovebox run --image NAME'.\n\nUsage:", 21,
		"'glovebox image' needs import, pull, ls or rm"};
	const struct action *action = action_choose(&table, words, problem);
	if (!action)
		return !problem->exit_code;
	bool done = action->run(words + 1, problem);
	store_sweep();
	return done;
}

int main(int argc, char **argv)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != fd)
			return EXIT_GLOVEBOX_FAILED;
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	struct problem problem = {0};
	if (state_anchor(&problem) && obey(argv + (argc > 0), &problem) &&
	    (fflush(stdout) == 0 || problem_set(&problem, "cannot write to standard output: %m")))
		return EXIT_SUCCESS;
	tell_user("%s", problem.line);
	return EXIT_GLOVEBOX_FAILED;
}
