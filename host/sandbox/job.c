#include "host/sandbox/job.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/text_file.h"

/* Where a script's copy goes when /work is the user's own folder. */
#define SPARE_FOLDER "/run/glovebox"
#define BLANKS " \t"

struct language {
	const char *name, *interpreter;
	const char *endings[3];
};

static const struct language languages[] = {
	{"python", "python3", {".py"}},
	{"node", "node", {".js", ".mjs", ".cjs"}},
	{"bash", "bash", {".sh"}},
};

static const struct language *language_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(languages); i++)
		if (strcasecmp(name, languages[i].name) == 0 || strcmp(name, languages[i].interpreter) == 0)
			return &languages[i];
	return NULL;
}

static const struct language *language_of_file(const char *name)
{
	const char *ending = strrchr(name, '.');
	for (size_t i = 0; ending && i < ARRAY_SIZE(languages); i++)
		for (size_t n = 0; n < ARRAY_SIZE(languages[i].endings) && languages[i].endings[n]; n++)
			if (strcasecmp(ending, languages[i].endings[n]) == 0)
				return &languages[i];
	return NULL;
}

static bool script_starts_with(const struct job *job, const char *mark)
{
	return job->script.size && strncmp(job->script.bytes, mark, strlen(mark)) == 0;
}

static bool same_file(const char *a, const char *b)
{
	struct stat first, second;
	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

static const struct shared_tree *mount_on_work(const struct run_options *options)
{
	for (size_t i = 0; i < options->sandbox.mount_count; i++)
		if (strcmp(options->sandbox.mounts[i].guest, WORK_FOLDER) == 0)
			return &options->sandbox.mounts[i];
	return NULL;
}

static bool read_script(struct job *job, const struct run_options *options, struct problem *problem)
{
	const char *path = options->script;
	bool from_input = strcmp(path, "-") == 0;
	AUTO_CLOSE int fd = from_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd >= 0 && read_all(fd, &job->script, options->sandbox.disk_bytes))
		return true;
	if (errno == EFBIG)
		return problem_set(problem, "%s does not fit in the sandbox; raise --memory or --disk", path);
	if (errno != ENOENT && errno != ENOTDIR) {
		problem_set(problem, "cannot read the script %s: %m", path);
		problem->exit_code = EXIT_CANNOT_RUN;
		return false;
	}
	problem_set(problem,
		    "%s: no such script on the host; for a program in the sandbox, write: glovebox run -- %s%s", path,
		    path, options->arguments[0] ? " ..." : "");
	problem->exit_code = EXIT_NOT_FOUND;
	return false;
}

/* The words of a #! line, as Linux splits it: the interpreter, and the rest as one argument. */
static bool add_named_interpreter(struct job *job, struct problem *problem)
{
	const char *name = job->script.bytes + 2 + strspn(job->script.bytes + 2, BLANKS);
	size_t length = strcspn(name, BLANKS "\n");
	const char *argument = name + length + strspn(name + length, BLANKS);
	size_t size = strcspn(argument, "\n");
	while (size && strchr(BLANKS, argument[size - 1]))
		size--;
	return words_add(&job->command, problem, "%.*s", (int)length, name) &&
	       (!size || words_add(&job->command, problem, "%.*s", (int)size, argument));
}

/* The script's place below /work, if that is a mount which holds it. Else NULL. */
static const char *place_in_mount(const struct run_options *options, char script[PATH_MAX])
{
	char folder[PATH_MAX];
	const struct shared_tree *mount = mount_on_work(options);
	if (!mount || !realpath(mount->host, folder) || !realpath(options->script, script))
		return NULL;
	size_t length = strlen(folder);
	return strncmp(script, folder, length) == 0 && script[length] == '/' ? script + length + 1 : NULL;
}

static bool choose_language(const struct job *job, const struct run_options *options, const struct language **language,
			    struct problem *problem)
{
	if (options->language)
		*language = language_named(options->language);
	else if (script_starts_with(job, ELFMAG) || script_starts_with(job, "#!"))
		return true;
	else
		*language = language_of_file(basename(options->script));
	if (*language)
		return true;
	problem_set(problem,
		    "%s has no #! line and does not end in .py, .js, .mjs, .cjs or .sh; add one, or give --lang",
		    options->script);
	problem->exit_code = EXIT_CANNOT_RUN;
	return false;
}

static bool plan_script(struct job *job, const struct run_options *options, struct problem *problem)
{
	bool from_input = strcmp(options->script, "-") == 0;
	if (options->language && !language_named(options->language))
		return problem_set(problem, "--lang %s: no such language; use python, node or bash", options->language);
	if (from_input && !options->language)
		return problem_set(problem, "code on standard input needs --lang python, node or bash");
	if (!read_script(job, options, problem))
		return false;
	bool needs_copy = script_starts_with(job, ELFMAG) || text_file_clean(&job->script) || from_input;
	if (job->script.failed)
		return problem_set(problem, "out of memory");
	const struct language *language = NULL;
	if (!choose_language(job, options, &language, problem) ||
	    (language && !words_add(&job->command, problem, "%s", language->interpreter)))
		return false;

	char real_path[PATH_MAX];
	const char *shared = needs_copy ? NULL : place_in_mount(options, real_path);
	if (shared) /* It runs beside the files it imports, and may lack its run bit. */
		return (language || add_named_interpreter(job, problem)) &&
		       words_add(&job->command, problem, WORK_FOLDER "/%s", shared);
	const char *ending = from_input && language ? language->endings[0] : "";
	if (!words_add(&job->names, problem, "%s%s", from_input ? "stdin" : basename(options->script), ending))
		return false;
	job->items[job->item_count++] =
		(struct put_item){words_last(&job->names), NULL, job->script.bytes, job->script.size};
	return words_add(&job->command, problem, "%s/%s", job->folder, words_last(&job->names));
}

/* The last component as typed, or for "." and ".." the folder's own name. */
static bool add_input_name(struct job *job, const char *path, struct problem *problem)
{
	char real_path[PATH_MAX];
	size_t end = strlen(path);
	while (end && path[end - 1] == '/')
		end--;
	const char *slash = memrchr(path, '/', end), *name = slash ? slash + 1 : path;
	size_t length = path + end - name;
	if (length > 2 || strncmp(name, "..", length) != 0)
		return words_add(&job->names, problem, "%.*s", (int)length, name);
	if (!realpath(path, real_path) || !*basename(real_path))
		return problem_set(problem, "--in %s: it has no name to be copied under; use --mount", path);
	return words_add(&job->names, problem, "%s", basename(real_path));
}

static bool plan_input(struct job *job, const struct run_options *options, const char *path, struct problem *problem)
{
	struct stat status;
	if (stat(path, &status) < 0)
		return problem_set(problem, "--in %s: %m", path);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		return problem_set(problem, "--in %s: not a plain file or a folder; pass a stream on standard input",
				   path);
	if (mount_on_work(options))
		return problem_set(
			problem, "--in %s: " WORK_FOLDER " is a --mount, so it takes no copies; mount this too", path);
	if (!add_input_name(job, path, problem))
		return false;
	const char *name = words_last(&job->names);
	for (size_t i = 0; i < job->item_count; i++) {
		const char *other = job->items[i].host_path ? job->items[i].host_path : options->script;
		if (strcmp(job->items[i].name, name) == 0)
			return same_file(path, other) ||
			       problem_set(problem,
					   "--in %s: %s would be " WORK_FOLDER "/%s too; rename one, or use --mount",
					   path, other, name);
	}
	job->items[job->item_count++] = (struct put_item){name, path};
	return true;
}

bool job_plan(struct job *job, const struct run_options *options, struct problem *problem)
{
	job->folder = mount_on_work(options) ? SPARE_FOLDER : WORK_FOLDER;
	job->items = calloc(options->inputs.count + 1, sizeof *job->items);
	if (!job->items)
		return problem_set(problem, "out of memory");
	bool ok = !options->script || plan_script(job, options, problem);
	for (char **argument = options->arguments; ok && *argument; argument++)
		ok = words_add(&job->command, problem, "%s", *argument);
	for (size_t i = 0; ok && i < options->inputs.count; i++)
		ok = plan_input(job, options, options->inputs.all[i], problem);
	return ok;
}

void job_free(struct job *job)
{
	words_free(&job->command);
	words_free(&job->names);
	text_free(&job->script);
	free(job->items);
}
