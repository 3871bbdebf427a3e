/*
 * tasks: the containers of one shim and their processes, from creation to deletion, with the events on the way.
 *
 * One thread does it all, so an exit is never seen before the start that led to it has been published.
 * Ownership: a shim owns its tasks, and a task its processes. Requests are copied.
 */
#pragma once
#include "host/cmd/shim/publisher.h"
#include "host/cmd/shim/streams.h"
#include "host/cmd/shim/ttrpc.h"

struct shim {
	struct ttrpc_server server;
	struct publisher *publisher;
	const char *namespace;
	struct container_runtime runtime;
	struct list tasks;
	void (*shut_down)(struct shim *shim); /* containerd has asked, and no task is left */
};

struct shim_process {
	struct list link;
	struct shim_task *task;
	Pb__Exec *exec; /* NULL for the first process */
	Pb__Phase phase;
	struct container_process proxy;
	struct shim_streams streams;
	uint16_t columns, rows; /* asked for before an exec's start */
	uint32_t exit_status;
	Pb__Time exited_at;
	struct list waiting;
};

struct shim_task {
	struct list link;
	struct shim *shim;
	Pb__Create *request;
	struct shim_process first;
	struct list execs;
	struct event_watch kills;
};

/* The Task service, in service.c. */
#define SHIM_SERVICE "containerd.task.v2.Task"
extern const struct ttrpc_method shim_methods[];

struct shim_task *shim_find_task(struct shim *shim, const char *id);
/* An empty exec_id names the first. */
struct shim_process *shim_find_process(struct shim_task *task, const char *exec_id);

/* A failure leaves nothing behind. */
MUST_CHECK struct shim_task *shim_create_task(struct shim *shim, const Pb__Create *request, struct problem *problem);
MUST_CHECK bool shim_add_exec(struct shim_task *task, const Pb__Exec *request, struct problem *problem);
MUST_CHECK bool shim_start_process(struct shim_process *process, struct problem *problem);
/* For one that does not run. The first takes its task along. Leaves the pid, status and time in *last. */
MUST_CHECK bool shim_delete_process(struct shim_process *process, struct shim_process *last, struct problem *problem);
/* Answers the calls that wait for a process that has stopped. */
void shim_answer_waiting(struct shim_process *process);
/* Publishes an event that holds only the task's id. */
void shim_announce(struct shim_task *task, const char *topic, const char *type);
/* Reaps every child that has ended, ours or not: keepers and loggers end up here too. */
void shim_reap(struct shim *shim);
