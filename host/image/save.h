/* save: keeps a stopped sandbox's root filesystem as an image. */
#pragma once
#include "host/image/image.h"
#include "host/monitor/monitor.h"

struct image_save {
	const char *name;
	struct image *base;	     /* what the sandbox started from; zeroed for the default world */
	const char *const *left_out; /* absolute guest paths, up to a NULL */
};

/* After monitor_stop. A failure is the monitor's, and leaves any image of that name as it was. */
void image_save(struct monitor *monitor, const struct image_save *request);
