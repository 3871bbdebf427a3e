/* proc: the text of the files in /proc/net. Sleeping: a list of sockets yields. */
#pragma once
#include "lib/text.h"

struct net_proc_file {
	const char *name;
	void (*show)(struct text *out);
};

/* The files of /proc/net. A NULL name ends the table. */
extern const struct net_proc_file net_proc_files[];
