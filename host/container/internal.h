/* internal: what the library's own files share. Functions that take a problem return false or -1 after setting it. */
#pragma once
#include <unistd.h>

#include "host/base/request.h"
#include "host/container/config.h"
#include "host/container/record.h"

/* record.c */
MUST_CHECK bool make_folders(const char *path, mode_t mode); /* with errno set on failure */
bool fail_as(struct problem *problem, enum container_failure failure, const char *line);

/* client.c: a connection to a pod's keeper, about one container. */
struct client {
	int socket;
	uint32_t container;
	int owner; /* in the proxy process that made the container: the connection of its REQUEST_CREATE. Otherwise 0 */
	struct received_reply answer;
};

static inline void client_close(struct client *client)
{
	if (client->socket >= 0)
		close(client->socket);
}
#define AUTO_CLIENT __attribute__((cleanup(client_close)))

/* Connects to the pod whose founder has this folder. */
MUST_CHECK bool client_connect(struct client *client, int folder, uint32_t container, struct problem *problem);
/* The same for a container that exists. It is CONTAINER_NOT_RUNNING once its proxy process has ended. */
MUST_CHECK bool client_open(struct client *client, const struct record *record, struct problem *problem);
/* Sends a request, whose id it sets. The answer's body is then in client->answer.rest. */
MUST_CHECK bool client_call(struct client *client, struct outgoing *request, struct problem *problem);
/* The same, but returns the request's connection, on which more may follow, or -1. */
MUST_CHECK int client_request(struct client *client, struct outgoing *request, struct problem *problem);

/* pod_keeper.c: forks the keeper of a new pod, and connects to it. A NULL platform is the default. */
struct pod_keeper {
	pid_t pid;
	int pidfd;
	struct problem *last_words; /* shared with it */
};

MUST_CHECK bool pod_keeper_start(const char *platform, int folder, struct pod_keeper *keeper, struct client *client,
				 struct problem *problem);
/* After the pod hung up: waits for the keeper, and puts its reason in the problem's place if it has one. */
void pod_keeper_explain(const struct pod_keeper *keeper, struct problem *problem);

/* mounts.c: makes the container in the sentry, with its root, mounts, sysctls and seccomp profile. */
MUST_CHECK bool create_in_sentry(struct client *client, const struct container_config *config, const char *bundle,
				 struct problem *problem);

/* A detached copy of a tree, nosuid and nodev, with MS_REC, MS_RDONLY and MS_NOEXEC as given. -1 with errno set. */
MUST_CHECK int detach_copy(int folder, const char *path, unsigned flags);

/*
 * namespaces.c: takes a proxy process, which must have one thread, out of the host's namespaces and root for good.
 * launcher is a process that has not been reaped yet, and will be before anyone learns the proxy process's pid.
 */
/* workbench is any folder that holds none of the container's trees. */
MUST_CHECK bool namespaces_create(const struct container_config *config, const char *bundle, const char *workbench,
				  pid_t launcher, struct problem *problem);
/* first is a pidfd of the container's first proxy process, or -1 if that has ended. */
MUST_CHECK bool namespaces_join(int first, const struct process_spec *spec, pid_t launcher, struct problem *problem);

/* proxy.c */
#define PROXY_NAME "glovebox-guest"

struct proxy {
	const struct process_spec *spec;
	const struct container_io *io;
	json_t *cgroups;
	/* Runs in the launcher, which has none of the caller's descriptors. May set keeper. */
	bool (*connect)(struct proxy *proxy, struct client *client, struct problem *problem);
	/* Runs in the proxy process, which inherits from the launcher. Ends in the container's namespaces. */
	bool (*enter)(struct proxy *proxy, struct client *client, struct problem *problem);
	bool has_private_root;
	pid_t launcher, pid; /* as the host numbers them, for enter */
	pid_t keeper;	     /* comes back to the caller, even after a failure */
	int leash;	     /* the proxy process gives up if this closes before proxy_release */
};

/* Returns once the guest process is loaded. After a failure the proxy process is gone. */
MUST_CHECK bool proxy_start(struct proxy *proxy, struct container_process *process, struct problem *problem);
/* One of these follows a start. */
void proxy_release(struct proxy *proxy);
void proxy_abandon(struct proxy *proxy, struct container_process *process);

/* relay.c: the rest of a proxy process's life, with the guest's streams as descriptors 0 to 2. console may be -1. */
struct relay;
/* Fills in the descriptors that follow the strings in a REQUEST_SPAWN, for the caller to close. own_fds is
 * /proc/self/fd.
 */
MUST_CHECK struct relay *relay_create(int console, int own_fds, struct request_spawn *spawn, int fds[3],
				      struct problem *problem);
__attribute__((noreturn)) void relay_run(struct relay *relay, int connection, int owner, bool has_private_root);

/* interface.c. The pod's network namespace keeps its interface, but gives up the addresses and routes. */
MUST_CHECK bool interface_take_over(const struct record *record, struct client *client, struct problem *problem);
void interface_give_back(const struct record *record);

/* hooks.c. name is one of hook_names, and status is what the hooks are told. */
MUST_CHECK bool hooks_run(const struct container_runtime *runtime, const struct record *record, const char *name,
			  const char *status, struct problem *problem);

/* set_id_bits.c */
bool root_is_private(const char *root);
/* Serves a pod_set_id_bits. Only for a private root. */
void set_id_bits(struct received_reply *request);

/* state.c */
MUST_CHECK bool client_stats(struct client *client, struct pod_stats *stats, struct problem *problem);
const char *record_status(const struct record *record);
json_t *record_state(const struct record *record, const char *status); /* a new reference */

/* lifecycle.c. Ends the container's processes, and removes all that it has on the host. */
MUST_CHECK bool tear_down(const struct container_runtime *runtime, const struct record *record,
			  struct problem *problem);
