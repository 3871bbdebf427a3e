/* sibling: the programs that are installed beside this one, for commands that need libraries of their own. */
#pragma once
#include <limits.h>

#include "host/base/problem.h"

/* Gives the absolute path of one, which need not exist. */
MUST_CHECK bool sibling_path(const char *name, char path[PATH_MAX], struct problem *problem);
/* Becomes glovebox-COMMAND, where words are COMMAND and its arguments. Else it tells why and returns the exit status.
 */
int sibling_execute(char **words);
