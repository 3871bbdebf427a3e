/*
 * interpreter: runs cells of Python, JavaScript or Bash in contexts that keep their state, as a notebook does.
 *
 * A context is one guest process, its driver, which runs one cell at a time; other cells wait for their turn. One
 * that has ended starts afresh for the next cell.
 *
 * Trust:   the driver is the guest's. Events have the shapes below and hold valid UTF-8, whatever it sends.
 * Threads: any, until interpreter_free.
 * Errors:  as in libglovebox, but `error` is never NULL. ENOENT is an unknown context, and EAGAIN is too many of them.
 */
#pragma once
#include <jansson.h>
#include <poll.h>

#include "glovebox/glovebox.h"
#include "kernel/types.h"

#define MAX_CONTEXTS 32

/* Whoever wants a cell's outcome. Once either function says that it has had enough, the cell is interrupted. */
struct audience {
	/*
	 * Borrows an event, and returns false for enough. By its "type", an event has:
	 *   number_of_executions  execution_count. It comes first
	 *   stdout, stderr        text. Each stream is in order, and results are in order with stdout
	 *   result                is_main_result; any of text, html, markdown, svg, latex and javascript; png, jpeg
	 *                         and pdf in base64; json
	 *   error                 name, value and traceback. The name is ContextEnded if the state is lost
	 */
	bool (*hear)(struct audience *audience, json_t *event);
	/* As poll, for up to 5 descriptors. It may return 0 early. -1 is enough, and it is not called again. */
	int (*wait)(struct audience *audience, struct pollfd *fds, size_t count, int wait_ms);
	/* Optional: whether a result may grow to this size in memory. If not, that part is left out as too large. */
	bool (*may_hold)(struct audience *audience, size_t size);
};

struct cell {
	const char *code;
	const char *context;  /* an id, or NULL for the language's default context */
	const char *language; /* NULL is Python */
	json_t *variables;    /* NULL, or an object of strings: environment for this cell alone */
};

struct interpreter;

/* The sandbox must outlast it. workdir, for contexts that name none, may be NULL. Returns NULL without memory. */
struct interpreter *interpreter_create(struct glovebox *sandbox, const char *workdir);
/* Ends its contexts. Accepts NULL. */
void interpreter_free(struct interpreter *interpreter);

/*
 * Returns 0 if the cell ran, however that went, and ECANCELED if the audience left before its turn. A cell that does
 * not stop within seconds of an interruption loses its context's state.
 */
int interpreter_run(struct interpreter *interpreter, const struct cell *cell, struct audience *audience,
		    struct glovebox_error *error);

/* A context is described by an object with id, language and cwd. Either argument may be NULL. */
json_t *interpreter_add_context(struct interpreter *interpreter, const char *language, const char *workdir,
				struct glovebox_error *error);
json_t *interpreter_list_contexts(struct interpreter *interpreter);
/* These end a cell that is running. */
int interpreter_restart_context(struct interpreter *interpreter, const char *id, struct glovebox_error *error);
int interpreter_remove_context(struct interpreter *interpreter, const char *id, struct glovebox_error *error);

/* A sandbox's processes die, and its calls fail, a moment before glovebox_wait sees its end. This waits that out. */
void await_sandbox_if_ending(struct glovebox *sandbox);
