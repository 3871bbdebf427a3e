/* mount_options: the options of the kernel's own filesystems. A sandbox has one of each, so none can be changed. */
#pragma once
#include <string.h>

#include "lib/util.h"

/* Whether the filesystem already is as the option asks. */
static inline bool mount_option_holds(const char *type, const char *option)
{
	static const struct {
		const char *type, *option;
	} holding[] = {
		{"devpts", "newinstance"},  {"devpts", "gid=5"},
		{"devpts", "mode=620"},	    {"devpts", "mode=0620"},
		{"devpts", "ptmxmode=666"}, {"devpts", "ptmxmode=0666"},
		{"devpts", "ptmxmode=000"}, /* Linux's default, which leaves /dev/ptmx open to all too */
		{"proc", "hidepid=0"},	    {"proc", "hidepid=off"},
		{"cgroup2", "nsdelegate"},  {"cgroup2", "memory_recursiveprot"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(holding); i++)
		if (strcmp(holding[i].type, type) == 0 && strcmp(holding[i].option, option) == 0)
			return true;
	return false;
}
