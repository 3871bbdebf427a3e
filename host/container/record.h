/*
 * record: what is kept of a container on disk, in a folder named after it.
 *
 * The folder holds state.json and, for a pod's founder, the pod's socket, its log and what was taken from its
 * interface. Processes are named by pid and start time, so a pid that was used again is never signalled.
 */
#pragma once
#include <jansson.h>

#include "host/container/container.h"

#define POD_SOCKET "pod.sock"
#define POD_LOG "pod.log"
#define POD_INTERFACE "interface"

struct record {
	int root, folder;
	const char *id; /* borrowed */
	json_t *json;
};

#define NO_RECORD ((struct record){.root = -1, .folder = -1})
void record_close(struct record *record);
#define AUTO_RECORD __attribute__((cleanup(record_close)))

/* Claims the id, with an empty record that is not saved yet. */
MUST_CHECK bool record_create(const struct container_runtime *runtime, const char *id, struct record *record,
			      struct problem *problem);
/* If only the contents are at fault, the folder is open and can be removed. */
MUST_CHECK bool record_open(const struct container_runtime *runtime, const char *id, struct record *record,
			    struct problem *problem);
MUST_CHECK bool record_save(const struct record *record, struct problem *problem);
MUST_CHECK bool record_remove(const struct record *record, struct problem *problem);

/* "" where there is none. */
const char *record_string(const struct record *record, const char *key);
bool record_is_founder(const struct record *record);
/* Whether its limits go on its host cgroup too. Those of a pod's containers do not, since one sentry serves all. */
bool record_limits_host(const struct record *record);

/* role is a key of state.json: "keeper", or "stand_in" for the proxy process. */
void record_set_process(struct record *record, const char *role, pid_t pid);
pid_t record_pid(const struct record *record, const char *role);
/* Returns a pidfd, or -1 if the process has ended. */
MUST_CHECK int record_open_process(const struct record *record, const char *role);
bool record_is_alive(const struct record *record, const char *role);
bool pidfd_kill(int pidfd); /* accepts -1 */
