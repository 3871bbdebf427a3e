#include "host/workspace/secrets.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/state.h"
#include "host/workspace/sealed.h"

static bool is_variable_name(const char *name)
{
	size_t length = 0;
	while (isalnum((unsigned char)name[length]) || name[length] == '_')
		length++;
	return length && length <= NAME_MAX && !name[length] && !isdigit((unsigned char)name[0]);
}

bool secret_check_name(const char *name, struct problem *problem)
{
	if (strchr(name, '='))
		return problem_set(problem,
				   "give only a secret's name here; 'glovebox secret set NAME' reads its value "
				   "from standard input");
	return is_variable_name(name) ||
	       problem_set(problem, "'%s' cannot name a secret: use letters, digits and '_', and no digit first", name);
}

static int open_folder_for(const char *name, struct problem *problem)
{
	return secret_check_name(name, problem) ? state_open(STATE_DATA, SECRETS_FOLDER, problem) : -1;
}

static bool say_missing(const char *name, struct problem *problem)
{
	return problem_set(problem, "there is no secret '%s'; see 'glovebox secret ls' and 'glovebox secret set'",
			   name);
}

bool secret_set(const char *name, const char *value, size_t size, struct problem *problem)
{
	if (!size)
		return problem_set(problem, "the value for secret '%s' is empty; give it on standard input", name);
	if (size > MAX_SECRET_BYTES || memchr(value, 0, size))
		return problem_set(problem, "a secret is text of up to 64K; keep a file that is not in a workspace");
	AUTO_CLOSE int folder = open_folder_for(name, problem);
	struct sealed_file file = {folder < 0 ? NULL : key_load(true, problem), folder, name, "secret", name};
	if (!file.key)
		return false;
	int error = sealed_write(&file, value, size) ?: folder_sync_with_parents(folder);
	return !error || problem_set(problem, "cannot save secret '%s': %s", name, strerror(-error));
}

bool secret_get(const char *name, struct text *value, struct problem *problem)
{
	AUTO_CLOSE int folder = open_folder_for(name, problem);
	if (folder < 0)
		return false;
	if (faccessat(folder, name, F_OK, 0) < 0 && errno == ENOENT)
		return say_missing(name, problem);
	struct sealed_file file = {key_load(false, problem), folder, name, "secret", name};
	return file.key && sealed_read(&file, value, problem);
}

bool secret_delete(const char *name, struct problem *problem)
{
	AUTO_CLOSE int folder = open_folder_for(name, problem);
	if (folder < 0)
		return false;
	if (unlinkat(folder, name, 0) == 0 && fsync(folder) == 0)
		return true;
	return errno == ENOENT ? say_missing(name, problem)
			       : problem_set(problem, "cannot remove secret '%s': %m", name);
}

bool secrets_list(void (*each)(void *context, const char *name), void *context, struct problem *problem)
{
	AUTO_CLOSE int folder = state_open(STATE_DATA, SECRETS_FOLDER, problem);
	struct dirent **entries;
	int count = folder < 0 ? -1 : scandirat(folder, ".", &entries, NULL, alphasort);
	if (count < 0)
		return problem_set(problem, "cannot list the secrets: %m");
	for (int i = 0; i < count; i++) {
		if (is_variable_name(entries[i]->d_name))
			each(context, entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return true;
}
