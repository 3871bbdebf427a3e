/* proc: the text of the network's files in /proc. Sleeping: never. */
#pragma once
#include "lib/text.h"

struct net_proc_file {
	const char *name;
	void (*show)(struct text *out);
};

/* The files of /proc/net. A NULL name ends the table. */
extern const struct net_proc_file net_proc_files[];

/* A read-only file below /proc/sys/net. The value has no newline. */
struct net_setting {
	const char *folder, *name, *value;
	const uint32_t *variable; /* shown instead, if it is set */
};

/* Sorted by folder. A NULL name ends the table. */
extern const struct net_setting net_settings[];
