/*
 * scanner: turns one output stream of a driver into the events of interpreter.h.
 *
 * The driver shares its streams with the cell's code and children, so that nothing has to relay their output, and all
 * stays in order. It speaks in notes between their bytes: the byte 0xff, its random token, a letter, the payload's size
 * in four digits, and the payload. A note is one write of at most PIPE_BUF bytes, which no other writer can split.
 *
 *   B  the cell has begun, and may be interrupted     N  a new record begins
 *   E  the cell has ended; sent on both streams       F  a field of it begins; the payload is its name
 *   R  the record is a result                         A  the payload is added to that field
 *   V  it is the cell's value                         X  the record is an error
 *
 * Trust: any bytes. What is no note is output, and a field that is unknown, malformed or too large is left out.
 */
#pragma once
#include <jansson.h>

#include "kernel/types.h"

#define TOKEN_LENGTH 16
#define SCANNER_CAPACITY (64 << 10)
#define MAX_RECORD_BYTES (16 << 20)

struct scanner {
	/* Set these, and zero the rest. */
	const char *type; /* of the events for plain output */
	const char *token;
	void (*emit)(json_t *event, void *argument); /* borrows the event */
	void *argument;
	bool (*may_hold)(size_t record_size, void *argument); /* optional: a lower limit for a record */

	bool has_begun, has_ended; /* for the owner to clear */
	bool ignores_records;	   /* for the owner to set */

	json_t *record;
	const struct field *field;
	char *content; /* of the field */
	size_t content_size, content_capacity, record_size;
	bool has_overflowed;
	size_t held;
	char buffer[SCANNER_CAPACITY];
};

void scanner_feed(struct scanner *scanner, const char *bytes, size_t size);
/* At the stream's end: emits what might have become a note or a character. */
void scanner_flush(struct scanner *scanner);
/* Drops an unfinished record, which is all that it holds. It may be fed again. */
void scanner_free(struct scanner *scanner);
