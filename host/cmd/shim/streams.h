/*
 * streams: the standard streams of one process, from the FIFOs or URIs that containerd names.
 *
 * A container's output goes straight to its FIFOs. An exec's passes through the shim, because clients read to the end,
 * and a child that the exec leaves running must not hold that end off.
 */
#pragma once
#include "host/cmd/shim/pump.h"
#include "host/container/container.h"
#include "task.pb-c.h"

struct shim_streams {
	struct events *events;
	Pb__Streams names; /* borrows its strings */
	int input_pipe;	   /* until streams_connect_input */
	/*
	 * Our own far ends of the three FIFOs. With them input does not end, and output does not break, when a client
	 * goes away for a while.
	 */
	int held[3];
	struct pump *pumps[3];
	int logger;
	bool is_input_closed;
};

void shim_streams_init(struct shim_streams *streams, struct events *events, char *input, char *output, char *errors,
		       bool terminal);
/* Fills in io->streams, for the caller to close even after a failure. */
MUST_CHECK bool shim_streams_open(struct shim_streams *streams, const char *namespace, const char *id, bool is_exec,
				  struct container_io *io, struct problem *problem);
/* Waits for the start: ctr forgets to close the input if it can write all of it while the task is being created. */
MUST_CHECK bool shim_streams_connect_input(struct shim_streams *streams, struct problem *problem);
/* The input then ends when the client closes its end too. */
void shim_streams_close_input(struct shim_streams *streams);
/* May be repeated. */
void shim_streams_close(struct shim_streams *streams);
