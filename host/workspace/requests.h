/*
 * requests: the monitor's side of a workspace's channel (control/workspace.h).
 *
 * Trust: a request may hold anything. A workspace that was opened for reading refuses every change.
 */
#pragma once
#include "host/workspace/workspace.h"

struct session {
	struct workspace *workspace;
	uint64_t max_bytes; /* past which the workspace may not grow; 0 for no limit */
	uint64_t ceiling;   /* the most that max_bytes can be set to; 0 for no limit */
	uint64_t promised;  /* the room that the sentry was granted and has not used */
	bool has_changes;   /* since the last commit */
	bool is_settled;    /* the sentry has handed over its last change */
	bool met_limit;	    /* max_bytes made a request fail */
	struct workspace_request_packet request;
	struct workspace_reply_packet reply;
};

/* Serves the request, of which `size` bytes arrived. Returns the size of the reply. */
size_t session_serve(struct session *session, size_t size);

/* Lets the workspace grow by this much from its present size. */
void session_limit_growth(struct session *session, uint64_t bytes);
/* Lets it grow by this much from its present size, within that limit. It replaces what an earlier call allowed. */
void session_set_room(struct session *session, uint64_t bytes);
/* Whether the guest may have made changes that are not fit to commit, or that never arrived. */
bool session_is_unsettled(const struct session *session);
