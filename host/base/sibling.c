#include "host/base/sibling.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool sibling_path(const char *name, char path[PATH_MAX], struct problem *problem)
{
	ssize_t size = readlink("/proc/self/exe", path, PATH_MAX);
	char *slash = size > 0 ? memrchr(path, '/', size) : NULL;
	if (!slash || strlen(name) + 1 >= PATH_MAX - (slash - path))
		return problem_set(problem, "cannot find glovebox's own folder; is /proc mounted?");
	memcpy(slash + 1, name, strlen(name) + 1);
	return true;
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
