/*
 * config: an OCI configuration, checked and turned into what the sentry is asked for.
 *
 * A setting that cannot be honoured is refused by name; docs/containers.md lists those that are passed over.
 * Trust:     any JSON may arrive. Nothing here touches the host.
 * Ownership: strings and JSON values are borrowed from the document that was parsed.
 */
#pragma once
#include "control/pod.h"
#include "host/container/fields.h"

struct process_spec {
	struct request_spawn spawn; /* but for the proxy process, the counts and whether errors are merged */
	const char *workdir;
	json_t *arguments, *environment;
	uint32_t groups[SPAWN_MAX_GROUPS], group_count;
	uint16_t columns, rows;
	bool has_terminal, has_capabilities, has_rlimits;
};

struct mount_spec {
	struct pod_mount settings;
	const char *destination;
	const char *source; /* of a host tree; may be relative to the bundle */
};

/* 0 or NULL where it is not given. */
struct resources {
	struct pod_limits limits;
	uint64_t memory_reservation, cpu_shares;
	const char *cpus, *memory_nodes;
};

enum namespace_kind { NAMESPACE_PID, NAMESPACE_NETWORK, NAMESPACE_IPC, NAMESPACE_UTS, JOINABLE_NAMESPACES };

struct container_config {
	const char *root; /* may be relative to the bundle */
	struct pod_create create;
	struct process_spec process;
	struct mount_spec *mounts; /* then the read-only and masked paths */
	size_t mount_count;
	struct resources resources;
	const char *cgroups_path, *selinux_label;
	const char *namespace_paths[JOINABLE_NAMESPACES];
	struct fields seccomp; /* checked only when it is compiled */
	json_t *sysctls, *hooks, *annotations;
	/* From the annotations of Kubernetes. */
	bool is_sandbox;
	const char *sandbox_id; /* the pod to join */
};

/* Free it even after a failure. */
MUST_CHECK bool config_parse(json_t *document, struct container_config *config, struct problem *problem);
void config_free(struct container_config *config);

/* These read a part of it, and leave any mistake in f's problem. */
void config_read_process(const struct fields *f, struct process_spec *process);
void config_read_resources(const struct fields *f, struct resources *resources);
void config_read_mounts(const struct fields *top, const struct fields *linux_settings, struct container_config *config);

/* Returns a file that holds the BPF program, or -1 after setting f's problem. */
MUST_CHECK int config_compile_seccomp(const struct fields *f);

/* For `features`. Each ends with NULL. */
extern const char *const capability_names[];
extern const char *const hook_names[];
const char *mount_option_name(size_t index);
