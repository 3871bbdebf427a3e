/*
 * reply: JSON in and out, and errors in the shape that the SDKs expect of each kind of route.
 *
 * Ownership: functions that send a json_t take its reference, and accept the NULL of a failed json_pack.
 */
#pragma once
#include <jansson.h>

#include "glovebox/glovebox.h"
#include "host/base/json.h"
#include "host/cmd/serve/http/http.h"
#include "host/cmd/serve/state/shares.h"

/* These have no HTTP status of their own. */
enum {
	STATUS_ABANDONED = 499 /* the client left, as nginx has it */,
	STATUS_DEADLINE = 504,
	STATUS_SANDBOX_GONE = 502
};

/* Takes from the payer's share until the answer is sent. Otherwise it answers with an error. */
MUST_CHECK bool request_hold(struct request *request, enum resource resource, uint64_t amount);
/* The same, without an answer. */
MUST_CHECK bool request_try_hold(struct request *request, enum resource resource, uint64_t amount);
/* Gives back all that it holds of one. */
void request_release(struct request *request, enum resource resource);
/* For a tenant that has no room left. Returns false. */
bool reply_share_used(struct request *request, enum resource resource);

/* Returns the body, which must be an object or empty. Otherwise it answers with an error and returns NULL. */
json_t *receive_json(struct request *request);
/* The next message of a streaming RPC, likewise. At the body's end it returns NULL without an answer. */
json_t *receive_frame(struct request *request);
/* For a streaming RPC that takes one message: no message is an error too. */
json_t *receive_only_frame(struct request *request);

void reply_json(struct request *request, unsigned status, json_t *body);
void reply_empty(struct request *request, unsigned status);
/* In the request's dialect. In a streaming RPC it is the last frame. Returns false, for `return reply_error(...)`. */
__attribute__((format(printf, 3, 4))) bool reply_error(struct request *request, unsigned status, const char *format,
						       ...);
/* For a failure on the host's side. Only the log gets the cause, which may name its paths, users and processes. */
bool reply_host_failure(struct request *request, unsigned status, const char *answer, const char *cause);
/* With the status that suits an errno. One that suits no mistake of the client's is the host's failure. */
bool reply_errno(struct request *request, int code, const char *message);
bool reply_failure(struct request *request, const struct glovebox_error *error);
/* For what http_read returned. */
bool reply_unread(struct request *request, ssize_t result);
bool reply_sandbox_gone(struct request *request);

/* A streaming RPC's messages, and its end. Returns false once the client is gone. */
bool reply_frame(struct request *request, json_t *message);
bool reply_frame_text(struct request *request, const char *json, size_t size);
void reply_last_frame(struct request *request);
/* How long a streaming RPC may be quiet before a keepalive, and may last in all (0: any time). */
int rpc_keepalive_ms(struct request *request);
uint64_t rpc_timeout_ms(struct request *request);

/* RFC 3339, from milliseconds since 1970. */
json_t *json_time(int64_t milliseconds);
/* An absent or null member leaves *value alone. Returns false for all but a whole number in range, or its digits. */
MUST_CHECK bool json_count_at(const json_t *object, const char *key, uint64_t most, uint64_t *value);
/* The same for a query's parameter. */
MUST_CHECK bool query_count(struct request *request, const char *name, uint64_t most, uint64_t *value);
/* Whether it is absent, null, or an object of strings; for variables, with names that an environment can hold. */
bool json_is_text_map(const json_t *map);
bool json_is_variables(const json_t *map);
