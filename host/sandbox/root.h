/* root: what --image, --user and --save-image mean for a sandbox's lifecycle. */
#pragma once
#include "host/image/image.h"
#include "host/sandbox/job.h"

/* Opens the image, if any, and fills in the user, folder and variables that the options leave to it. */
MUST_CHECK bool root_prepare(struct image *image, struct run_options *options, struct problem *problem);
/* Saves a stopped sandbox under the name in the options. A failure is the monitor's. */
void root_save(struct image *image, const struct run_options *options, const struct job *job, struct monitor *monitor);
