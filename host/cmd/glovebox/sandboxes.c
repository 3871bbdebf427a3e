/* `glovebox create`, `ls` and `rm`. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "host/base/sibling.h"
#include "host/client/client.h"
#include "host/cmd/glovebox/commands.h"
#include "host/workspace/workspace.h"
#include "lib/log.h"

#define ROW "%-14s%-9s%-9s%-10s%s\n"

int report_error(const struct glovebox_error *error)
{
	tell_user("%s", error->message);
	return error->exit_code;
}

static int flush_output(void)
{
	if (fflush(stdout) == 0)
		return EXIT_SUCCESS;
	tell_user("cannot write to standard output: %m");
	return EXIT_GLOVEBOX_FAILED;
}

int command_create(char **words, unsigned closed_streams)
{
	char self[PATH_MAX];
	struct problem problem = {0};
	struct glovebox_error error;
	if (!own_path(self, &problem)) {
		tell_user("%s", problem.line);
		return EXIT_GLOVEBOX_FAILED;
	}
	struct glovebox *sandbox =
		library_create(self, (const char *const *)words, GLOVEBOX_NAMED | KEEPER_LOG_AT_START, &error);
	if (!sandbox)
		return report_error(&error);
	printf("%s\n", glovebox_id(sandbox));
	int exit_code = flush_output();
	if (exit_code) /* Nobody has learnt its id. */
		glovebox_destroy(sandbox, NULL, NULL);
	glovebox_close(sandbox);
	return exit_code;
}

static void tell_of_failed_save(void *id, const char *workspace, uint64_t bytes)
{
	struct save_failure failure;
	if (workspace_failure(workspace, &failure) && *failure.sandbox && strcmp(failure.sandbox, id) == 0)
		tell_user("sandbox %s has ended, and %s", failure.sandbox, failure.line);
}

static bool remove_sandbox(char *id)
{
	struct glovebox_error error;
	struct glovebox *sandbox = glovebox_open(id, &error);
	bool removed = sandbox && glovebox_destroy(sandbox, NULL, &error) == 0;
	if (!removed)
		report_error(&error);
	if (!sandbox)
		(void)!workspaces_list(WORKSPACES_FOLDER, tell_of_failed_save, id, &(struct problem){0});
	glovebox_close(sandbox);
	return removed;
}

int command_rm(char **words, unsigned closed_streams)
{
	bool removed_all = *words;
	if (!*words)
		tell_user("write: glovebox rm ID...; 'glovebox ls' shows the ids");
	for (; *words; words++)
		removed_all &= remove_sandbox(*words);
	return removed_all ? EXIT_SUCCESS : EXIT_GLOVEBOX_FAILED;
}

struct listed {
	const char *id;
	struct glovebox_info info;
};

static int compare_ages(const void *a, const void *b)
{
	int64_t first = ((const struct listed *)a)->info.created_ms,
		second = ((const struct listed *)b)->info.created_ms;
	return (first > second) - (first < second);
}

/* One that has just ended is no error. */
static bool look_up(const char *id, struct listed *listed, int *exit_code)
{
	struct glovebox_error error;
	*listed = (struct listed){id, {.size = sizeof listed->info}};
	struct glovebox *sandbox = glovebox_open(id, &error);
	bool found = sandbox && glovebox_info(sandbox, &listed->info, &error) == 0;
	glovebox_close(sandbox);
	if (!found && error.code != ENOENT && error.code != ESHUTDOWN)
		*exit_code = report_error(&error);
	return found;
}

struct cell {
	char text[32];
};

static struct cell duration(int64_t milliseconds)
{
	static const struct {
		int64_t seconds;
		char letter;
	} units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
	int64_t seconds = MAX(milliseconds, 0) / 1000;
	size_t unit = 0;
	while (unit + 1 < ARRAY_SIZE(units) && seconds < 2 * units[unit].seconds)
		unit++;
	struct cell cell;
	snprintf(cell.text, sizeof cell.text, "%ld%c", seconds / units[unit].seconds, units[unit].letter);
	return cell;
}

static void print_table(const struct listed *all, size_t count)
{
	int64_t now = time(NULL) * 1000;
	if (count || isatty(STDOUT_FILENO))
		printf(ROW, "ID", "AGE", "TIMEOUT", "COMMANDS", "MEMORY LIMIT");
	for (const struct listed *listed = all; listed < all + count; listed++) {
		const struct glovebox_info *info = &listed->info;
		struct cell commands, memory, age = duration(now - info->created_ms), left = {"none"};
		if (info->deadline_ms)
			left = duration(info->deadline_ms - now);
		snprintf(commands.text, sizeof commands.text, "%u", info->commands);
		snprintf(memory.text, sizeof memory.text, "%luM", info->memory_limit >> 20);
		printf(ROW, listed->id, age.text, left.text, commands.text, memory.text);
	}
}

static json_t *timestamp(int64_t milliseconds)
{
	char text[32];
	struct tm parts;
	if (!milliseconds || !gmtime_r(&(time_t){milliseconds / 1000}, &parts))
		return json_null();
	strftime(text, sizeof text, "%FT%TZ", &parts);
	return json_string(text);
}

static void print_json(const struct listed *all, size_t count)
{
	json_t *list = json_array();
	for (const struct listed *listed = all; listed < all + count; listed++) {
		const struct glovebox_info *info = &listed->info;
		json_array_append_new(list, json_pack("{s:s,s:o,s:o,s:i,s:I,s:I,s:s,s:i}", "id", listed->id, "created",
						      timestamp(info->created_ms), "deadline",
						      timestamp(info->deadline_ms), "commands", (int)info->commands,
						      "memory_limit_bytes", (json_int_t)info->memory_limit,
						      "disk_limit_bytes", (json_int_t)info->disk_limit, "platform",
						      info->platform, "keeper_pid", info->keeper));
	}
	json_dumpf(list, stdout, JSON_INDENT(2));
	putchar('\n');
	json_decref(list);
}

static int print_list(char **ids, bool as_json)
{
	size_t id_count = 0, count = 0;
	while (ids[id_count])
		id_count++;
	struct listed *all = calloc(id_count + 1, sizeof *all);
	if (!all) {
		tell_user("out of memory");
		return EXIT_GLOVEBOX_FAILED;
	}
	int exit_code = EXIT_SUCCESS;
	for (size_t i = 0; i < id_count; i++)
		count += look_up(ids[i], &all[count], &exit_code);
	qsort(all, count, sizeof *all, compare_ages);
	(as_json ? print_json : print_table)(all, count);
	free(all);
	return flush_output() ?: exit_code;
}

int command_ls(char **words, unsigned closed_streams)
{
	bool as_json = words[0] && strcmp(words[0], "--json") == 0;
	if (words[as_json]) {
		tell_user("unexpected %s; write: glovebox ls [--json]", words[as_json]);
		return EXIT_GLOVEBOX_FAILED;
	}
	struct glovebox_error error;
	char **ids = glovebox_list(&error);
	if (!ids)
		return report_error(&error);
	int exit_code = print_list(ids, as_json);
	free(ids);
	return exit_code;
}
