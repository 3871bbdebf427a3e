#include "host/base/sibling.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NO_OWN_FOLDER "cannot find glovebox's own folder; is /proc mounted?"

bool own_path(char path[PATH_MAX], struct problem *problem)
{
	ssize_t size = readlink("/proc/self/exe", path, PATH_MAX - 1);
	path[size < 0 ? 0 : size] = '\0';
	return size > 0 || problem_set(problem, NO_OWN_FOLDER);
}

bool path_beside(const char *file, const char *name, char path[PATH_MAX])
{
	size_t length = basename(file) - file;
	memmove(path, file, length);
	return snprintf(path + length, PATH_MAX - length, "%s", name) < PATH_MAX - length;
}

bool sibling_path(const char *name, char path[PATH_MAX], struct problem *problem)
{
	return own_path(path, problem) && (path_beside(path, name, path) || problem_set(problem, NO_OWN_FOLDER));
}

int sibling_execute(char **words)
{
	struct problem problem = {0};
	char name[NAME_MAX], path[PATH_MAX];
	snprintf(name, sizeof name, "glovebox-%s", words[0]);
	if (sibling_path(name, path, &problem)) {
		words[0] = path;
		execv(path, words);
		problem_set(&problem, "cannot run %s (%m); it belongs beside glovebox", path);
	}
	tell_user("%s", problem.line);
	return problem.exit_code;
}
