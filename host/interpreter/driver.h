/*
 * driver: the guest process behind one context.
 *
 * Threads: one at a time. Between cells a thread of its own reads what background work prints, so that such work
 *          never blocks; the start of that goes to the next cell.
 */
#pragma once
#include "host/interpreter/interpreter.h"
#include "host/interpreter/language.h"

struct driver;

struct driver *driver_start(struct glovebox *sandbox, const struct language *language, const char *workdir,
			    struct glovebox_error *error);
/* Kills it. Accepts NULL. */
void driver_free(struct driver *driver);

/* If it has ended, this returns true and describes how. */
bool driver_has_ended(struct driver *driver, char *how, size_t capacity);
/* Adds a line to the standard error of the next cell. Only before the first. */
void driver_add_notice(struct driver *driver, const char *line);

enum cell_outcome {
	CELL_FINISHED,
	CELL_ENDED_DRIVER,
	CELL_UNSTOPPABLE, /* it went on after an interruption */
	CELL_RETIRED,	  /* retire_fd became readable */
	CELL_NO_MEMORY,
};

/* After any outcome but the first, the driver takes no more cells. */
enum cell_outcome driver_run(struct driver *driver, const struct cell *cell, struct audience *audience, int retire_fd);

/* Fills in TOKEN_LENGTH random hexadecimal digits and a NUL. */
MUST_CHECK bool make_token(char *token);
