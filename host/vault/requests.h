/*
 * requests: the monitor's side of a workspace's channel (control/workspace.h).
 *
 * Trust: a request may hold anything. A workspace that was opened for reading refuses every change.
 */
#pragma once
#include "host/vault/workspace.h"

struct session {
	struct workspace *workspace;
	bool unsettled; /* there were changes since the sentry last said that it holds no more */
	struct workspace_request_packet request;
	struct workspace_reply_packet reply;
};

/* Serves the request, of which `size` bytes arrived. Returns the size of the reply. */
size_t session_serve(struct session *session, size_t size);
