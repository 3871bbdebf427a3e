/*
 * unwind: walks a guest's stack by its unwind tables, and by frame pointers where it has none.
 *
 * Trust:    the stack and the unwind tables are hostile: see unwind_table.h.
 * Sleeping: it may, while it reads ELF headers.
 */
#pragma once
#include "sentry/mm/mm.h"

#define UNWIND_MAX_FRAMES 16

/* Stores rip and then the return addresses, innermost first. Returns how many: at least one. */
size_t unwind_guest(struct mm *mm, const struct user_regs_struct *regs, uint64_t frames[UNWIND_MAX_FRAMES]);
