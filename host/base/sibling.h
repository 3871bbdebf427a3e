/* sibling: the programs that are installed beside this one, for commands that need libraries of their own. */
#pragma once
#include <limits.h>

#include "host/base/problem.h"

/* Gives the absolute path of this program. */
MUST_CHECK bool own_path(char path[PATH_MAX], struct problem *problem);
/* Gives the path of `name` from the folder of `file`, which may be `path` itself. Fails if that is too long. */
MUST_CHECK bool path_beside(const char *file, const char *name, char path[PATH_MAX]);
/* Gives the absolute path of a sibling, which need not exist. */
MUST_CHECK bool sibling_path(const char *name, char path[PATH_MAX], struct problem *problem);
/* Becomes glovebox-COMMAND, where words are COMMAND and its arguments. Else it says why and returns a status. */
int sibling_execute(char **words);
