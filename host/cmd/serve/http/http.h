/*
 * http: libmicrohttpd, turned into requests that a handler reads and answers in a straight line.
 *
 * Trust:   all of a request is hostile.
 * Threads: each connection has one, so a handler may block. A request is only for its own handler.
 * Clients: one that is slower than the client timeout allows is closed, and reads and writes then fail. At the limit,
 *          a new connection takes the place of one that has no admitted request.
 */
#pragma once
#include <poll.h>

#include "host/base/problem.h"

#define MAX_HELD_KINDS 8

/* How an error is worded. */
enum dialect { DIALECT_REST, DIALECT_RPC, DIALECT_RPC_STREAM };

struct request {
	const char *method, *version;
	const char *target;   /* as sent, with its query */
	const char *path;     /* decoded */
	const char *peer;     /* the client's address */
	bool is_ambiguous;    /* a proxy or a guest might read its head otherwise. Refuse it; the connection closes */
	uint64_t body_limit;  /* bytes. A handler may change it before it reads */
	bool is_conversation; /* the body may pause for any time, and an answer does not wait for its end */
	unsigned status;      /* of the answer; 0 before there is one */

	/* Filled in by routes.c, and valid until the handler returns. */
	enum dialect dialect;
	const struct tenant *tenant;
	struct hosted *sandbox;
	char captured[256];	       /* what the route's "*" matched */
	const struct tenant *payer;    /* once it is admitted */
	uint64_t held[MAX_HELD_KINDS]; /* of the payer's shares, until the answer is sent */
	uint64_t json_bytes;
};

struct http_config {
	int listener; /* is taken over */
	unsigned max_connections;
	int64_t client_timeout_ms;
	void (*handle)(struct request *request);
	void (*finish)(struct request *request); /* after the answer is sent or given up */
};

MUST_CHECK bool http_start(const struct http_config *config, struct problem *problem);
/* Call this every second or so. */
void http_close_slow_clients(void);
unsigned http_connection_count(void);
/* Closes every connection, and waits for the handlers. */
void http_stop(void);

int64_t monotonic_ms(void);

/* These give NULL for one that is absent. A query's value that holds a NUL counts as absent. */
const char *http_header(struct request *request, const char *name);
const char *http_query(struct request *request, const char *name);
void http_each_header(struct request *request, void (*visit)(const char *name, const char *value, void *context),
		      void *context);

/* Returns a count, 0 at the body's end, -EFBIG past body_limit, or -ECONNRESET. */
MUST_CHECK ssize_t http_read(struct request *request, void *bytes, size_t size);

/* Keeps the connection until the answer is sent. Returns false if it has lost its place already. */
MUST_CHECK bool http_admit(struct request *request);

/* The connection is closed soon after that descriptor turns readable. Undo this with -1 before it is closed. */
void http_close_after(struct request *request, int fd);

/* Adds one header to the coming answer. Both strings are ours, never the client's or the guest's. */
void http_add_header(struct request *request, const char *name, const char *value);
/* Answers, once the handler has returned. Takes over body, which is from malloc or NULL. The first answer wins. */
void http_answer(struct request *request, unsigned status, const char *type, char *body, size_t size);

/* Begins an answer with status 200 that ends when the handler returns. */
void http_begin_stream(struct request *request, const char *type);
/* Sends at once, and blocks while the client is behind. Returns false once it is gone. */
bool http_write(struct request *request, const void *bytes, size_t size);
/* Ends the stream so that the client sees that it is cut short. */
void http_break_stream(struct request *request);

/* As poll, for up to 7 descriptors, but gives -1 once the client has gone. */
int http_wait(struct request *request, struct pollfd *fds, size_t count, int wait_ms);

/* After the body's end: gives the non-blocking socket, which is closed when the handler returns. */
int http_take_socket(struct request *request, unsigned status);
/* Writes to a socket. Returns false if its reader is gone, or takes nothing for the client timeout. */
bool http_send_all(int socket, const void *bytes, size_t size);
