/* sysctl: the settings below /proc/sys/net. They hold for the whole sandbox. Sleeping: never. */
#pragma once
#include "kernel/types.h"
#include "lib/text.h"

struct net_setting {
	const char *directory, *name;
	const char *value; /* of one that is fixed, without a newline */
	uint32_t *numbers; /* of one that is not */
	uint32_t count, lowest, highest;
};

/* Sorted by directory. A NULL name ends the table. */
extern const struct net_setting net_settings[];

void net_setting_show(const struct net_setting *setting, struct text *out);
/* Returns 0, -EINVAL, or -EPERM. A fixed setting takes only the value that it has. */
MUST_CHECK int net_setting_store(const struct net_setting *setting, const char *text);
