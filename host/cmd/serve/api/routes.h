/*
 * routes: who may ask for what, and which handler answers.
 *
 * A request that names a sandbox, by its headers or its Host, goes to that sandbox's agent (port 49983), interpreter
 * (49999) or own port. Any other is for the control plane. A handler runs only once the caller has shown the right key
 * or token: then request->tenant is set for the control plane, and request->sandbox for the others.
 */
#pragma once
#include "host/cmd/serve/api/reply.h"

struct route {
	const char *method;  /* NULL ends a table */
	const char *pattern; /* a "*" stands for one part of the path */
	void (*handle)(struct request *request);
	enum dialect dialect;
};

/* The control plane. */
extern const struct route control_routes[], volume_routes[];
/* Its handlers check the volume's token themselves. */
extern const struct route volume_content_routes[];
/* A sandbox's agent. */
extern const struct route process_routes[], filesystem_routes[], watch_routes[], transfer_routes[];
extern const struct route interpreter_routes[];

void route_request(struct request *request);
void finish_request(struct request *request);
/* For a request that has shown its right: charges it to the tenant. Otherwise it answers with an error. */
MUST_CHECK bool admit_request(struct request *request, const struct tenant *tenant);
/*
 * A library_waiter. It gives up on a sandbox that stays silent, and once the client of this thread's request
 * is gone.
 */
int await_sandbox(int fd, short events, struct glovebox_error *error);
/* What follows "Bearer " in the Authorization header, or NULL. */
const char *bearer_token(struct request *request);

/* create.c */
void create_sandbox(struct request *request);
/* Makes and ends one sandbox with the operator's options, so that what the host cannot give shows at the start. */
MUST_CHECK bool try_sandbox_options(struct problem *problem);
/* Reads a request's "timeout", if it has one. False after an error. */
bool take_lifetime(struct request *request, const json_t *body, uint64_t *seconds);
/* What create and connect answer. */
json_t *describe_handle(const struct hosted *sandbox);
/* network_rules.c: checks the rules of a request and, unless sandbox is NULL, applies them. False after an error. */
bool apply_network_rules(struct request *request, const json_t *internet_access, const json_t *network,
			 struct glovebox *sandbox);
/* ports.c */
void forward_to_port(struct request *request, uint16_t port);
/* transfers.c: whether the request is for a /files URL that the sandbox's token signed, however long ago. */
bool is_signed_by(struct request *request, const struct hosted *sandbox);
/* A reference to the sandbox for which that holds, or NULL. */
struct hosted *find_signer(struct request *request);
/* statistics.c */
MUST_CHECK bool statistics_start(struct problem *problem);
void record_request(const struct request *request, int64_t milliseconds);
void reply_statistics(struct request *request);
