/*
 * language: how each language's driver starts.
 *
 * A driver gets its own source in GLOVEBOX_DRIVER and its token in GLOVEBOX_TOKEN, so it needs no file. It reads cells
 * on standard input, each a list of strings that end in NUL: the cell's number, any NAME=VALUE, an empty one, and the
 * code. It answers as scanner.h says, and SIGINT interrupts its cell.
 */
#pragma once
#include "glovebox/glovebox.h"

struct language {
	const char *name, *aliases[2];
	const char *arguments[5];
	const char *source; /* as an entry of the environment */
};

/* NULL is Python. An unknown name is EINVAL. */
const struct language *language_find(const char *name, struct glovebox_error *error);
