/* turns: requests about one thing, such as a volume, that must go one at a time, in the order of their coming. */
#pragma once
#include "host/cmd/serve/http/http.h"
#include "lib/list.h"

/* Set kind and subject, which must last, and zero the rest. Turns of different tenants never wait for each other. */
struct turn {
	enum { TURN_VOLUME_FILES, TURN_VOLUME, TURN_CREATE } kind;
	const char *subject;

	const struct tenant *tenant; /* NULL unless it is in the queue */
	struct list link;
	int wake; /* an eventfd while it waits, else -1 */
};

/* Answers with an error if the client leaves, or the queue stands still for the client timeout. */
MUST_CHECK bool turn_take(struct turn *turn, struct request *request);
/* Accepts one that was never taken. */
void turn_end(struct turn *turn);
#define AUTO_TURN __attribute__((cleanup(turn_end)))
