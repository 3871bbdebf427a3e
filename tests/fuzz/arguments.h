/*
 * arguments: turns a fuzzer's input into syscall arguments that are likely to mean something.
 *
 * Most bytes choose small numbers, known names and well-formed structures; a few escape to raw values.
 * For guest code only: what an argument points to is put in the calling task's memory.
 */
#pragma once
#include "lib/cursor.h"

/* Forgets the results of the last input. */
void arguments_reset(void);
/* Offers a result, such as a new mapping or an id, to later arguments. */
void arguments_remember(uint64_t result);

/* kinds has a letter for each argument, as in sentry/syscalls/table.def. */
void arguments_take(struct cursor *input, const char *kinds, uint64_t args[6]);
uint64_t argument_number(struct cursor *input);
uint64_t argument_address(struct cursor *input);
uint64_t argument_path(struct cursor *input);
