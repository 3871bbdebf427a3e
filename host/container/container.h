/*
 * container: runs OCI bundles in sandboxes, for glovebox-oci and the containerd shim.
 *
 * A pod is one sentry and its keeper. A container joins the pod that its annotations or its namespace paths name,
 * and otherwise founds one. Every process that is started here has a proxy process: a host process, a child of the
 * caller, that lives in the container's cgroup and namespaces, carries its streams, passes signals on to it, and ends
 * as it ends. The proxy process's death kills the guest process. All that outlives a call is on disk, below the root.
 *
 * Trust:     the bundle is the operator's; the sentry may have been taken over. No call waits for it for long.
 * Threads:   the caller has one thread, since proxy processes are forked, and does not ignore SIGCHLD.
 * Ownership: arguments are borrowed. The caller reaps each proxy process, and closes the descriptors that it is given.
 */
#pragma once
#include <jansson.h>

#include "control/pod.h"
#include "host/base/problem.h"

#define OCI_VERSION "1.2.0"

/* Values of problem.exit_code that callers tell apart. The lines have runc's wording. */
enum container_failure { CONTAINER_MISSING = 2, CONTAINER_EXISTS, CONTAINER_NOT_RUNNING, CONTAINER_WRONG_STATE };

struct container_runtime {
	const char *root;     /* the folder of all state; made if need be */
	const char *platform; /* for new pods. NULL: the default */
};

struct container_io {
	/*
	 * Descriptors of any kind, or -1 for /dev/null; close yours afterwards. The guest's input ends when streams[0]
	 * does. With a terminal, keys come from streams[0], the screen goes to streams[1], and streams[2] is unused.
	 */
	int streams[3];
	bool adopts_terminal; /* streams[0] is a raw pty slave: the proxy process follows its size and its hang-up */
	bool dies_with_caller;
};

struct container_process {
	pid_t pid;   /* the proxy process's. It exits with the guest's status, or 128 and the signal */
	int pidfd;   /* readable once it has ended */
	int console; /* for container_resize; -1 without a terminal */
};

/* These read an OCI document, whose numbers may not fit jansson's integers. They return a new object, or NULL. */
MUST_CHECK json_t *container_parse_json(const void *bytes, size_t size, const char *label, struct problem *problem);
MUST_CHECK json_t *container_read_json(int fd, const char *label, struct problem *problem);

/* Loads the program and holds it before its first instruction. A failure leaves nothing behind. */
MUST_CHECK bool container_create(const struct container_runtime *runtime, const char *id, const char *bundle,
				 const struct container_io *io, struct container_process *init,
				 struct problem *problem);
/* A pod's founder then takes the interface of its network namespace over. */
MUST_CHECK bool container_start(const struct container_runtime *runtime, const char *id, struct problem *problem);
/* description is an OCI process object. */
MUST_CHECK bool container_exec(const struct container_runtime *runtime, const char *id, json_t *description,
			       const struct container_io *io, struct container_process *process,
			       struct problem *problem);
/* As signalling its proxy process does, but SIGSTOP too reaches the guest. The proxy must not have been reaped. */
MUST_CHECK bool container_signal_process(const struct container_process *process, int signal, struct problem *problem);
void container_resize(const struct container_process *process, uint16_t columns, uint16_t rows);

/* Signals the first process or all of them, also before the start and while paused. */
MUST_CHECK bool container_kill(const struct container_runtime *runtime, const char *id, int signal, bool all,
			       struct problem *problem);
MUST_CHECK bool container_set_paused(const struct container_runtime *runtime, const char *id, bool paused,
				     struct problem *problem);
/* resources is an OCI linux.resources object. What it leaves out stays. */
MUST_CHECK bool container_update(const struct container_runtime *runtime, const char *id, json_t *resources,
				 struct problem *problem);
/*
 * Ends a pod along with its founder. With force it also kills a running container, copes with half-written state,
 * and succeeds if there is no such container.
 */
MUST_CHECK bool container_delete(const struct container_runtime *runtime, const char *id, bool force,
				 struct problem *problem);

/* These return new references, or NULL. The state is OCI's, with runc's rootfs, created and owner. */
MUST_CHECK json_t *container_state(const struct container_runtime *runtime, const char *id, struct problem *problem);
MUST_CHECK json_t *container_ids(const struct container_runtime *runtime, struct problem *problem); /* sorted */
/* The process object of the container's configuration. */
MUST_CHECK json_t *container_first_process(const struct container_runtime *runtime, const char *id,
					   struct problem *problem);

MUST_CHECK bool container_stats(const struct container_runtime *runtime, const char *id, struct pod_stats *stats,
				struct problem *problem);
/* Sets *entries to an array for free(). A stopped container has none. */
MUST_CHECK bool container_processes(const struct container_runtime *runtime, const char *id,
				    struct pod_process **entries, size_t *count, struct problem *problem);

/* Returns a descriptor to poll, or -1. A kill for memory shows there before the proxy process of its victim ends. */
MUST_CHECK int container_watch(const struct container_runtime *runtime, const char *id, struct problem *problem);
enum container_event { CONTAINER_QUIET, CONTAINER_OUT_OF_MEMORY, CONTAINER_ENDED };
/* Does not block. After CONTAINER_ENDED, close the descriptor. */
enum container_event container_next_event(int watch);
