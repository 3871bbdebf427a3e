/* daemon: the shim's life in the background, from the fork in `start` until its last task is gone. */
#pragma once
#include "host/container/container.h"

struct shim_setting {
	const char *namespace;
	const char *events_path; /* containerd's ttrpc socket */
	const char *socket_path;
	int listener;
	struct container_runtime runtime;
};

/* The working folder is the first bundle, whose `log` FIFO becomes standard error. Returns an exit status. */
int shim_run_daemon(const struct shim_setting *setting);
