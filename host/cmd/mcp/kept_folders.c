/* The options are only skimmed here: parsing them a second time would read a pipe given to --env-file twice. */
#include "host/cmd/mcp/kept_folders.h"

#include <string.h>

#include "host/sandbox/options.h"

static const char *value_of(char **word, const char *option)
{
	size_t length = strlen(option);
	if (strncmp(*word, option, length) != 0)
		return NULL;
	return (*word)[length] == '=' ? *word + length + 1 : (*word)[length] ? NULL : word[1];
}

/* For SOURCE[:/GUEST]:rw. Adds nothing for one that is read-only. */
static bool add_if_writable(struct words *folders, const char *value, struct problem *problem)
{
	const char *mode = value ? strrchr(value, ':') : NULL;
	if (!mode || strcmp(mode, ":rw") != 0)
		return true;
	const char *colon = memrchr(value, ':', mode - value);
	return colon ? words_add(folders, problem, "%.*s", (int)(mode - colon - 1), colon + 1)
		     : words_add(folders, problem, "/workspace");
}

bool kept_folders_find(struct kept_folders *kept, char **given, struct problem *problem)
{
	bool ok = true;
	for (char **word = given; ok && *word; word++)
		ok = add_if_writable(&kept->folders, value_of(word, "--workspace"), problem);
	bool moves = kept->folders.count;
	for (char **word = given; ok && *word; word++)
		ok = value_of(word, "--out") ? words_add(&kept->folders, problem, "/out")
					     : add_if_writable(&kept->folders, value_of(word, "--mount"), problem);
	for (size_t i = 0; i < kept->folders.count; i++)
		moves &= strcmp(kept->folders.all[i], WORK_FOLDER) != 0;
	if (ok && moves)
		ok = words_add(&kept->options, problem, "--workdir=%s", kept->folders.all[0]);
	for (char **word = given; ok && *word; word++)
		ok = words_add(&kept->options, problem, "%s", *word);
	return ok;
}

void kept_folders_free(struct kept_folders *kept)
{
	words_free(&kept->options);
	words_free(&kept->folders);
}
