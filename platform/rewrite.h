/*
 * rewrite: turns a `syscall` instruction into a jump to the platform's fast entry, through a trampoline.
 *
 * Only one whole instruction is replaced, by one of the same length, so no branch target is disturbed:
 *   - the `syscall` itself, by a short jump to dead padding nearby, which jumps on; or else
 *   - the `mov $number, %eax` before it.
 * Either way the two bytes before the return address still make the call, so restarting works as ever.
 *
 * It is only an optimisation: a wrong guess harms that process alone. Pure functions of the bytes given.
 */
#pragma once
#include "kernel/types.h"

#define TRAMPOLINE_BYTES 32
#define SYSCALL_BYTES 2

struct rewrite {
	size_t start, end; /* the part of the page that changed */
	uint8_t trampoline[TRAMPOLINE_BYTES];
};

struct call_site {
	uint64_t page_address;
	size_t offset; /* of a `syscall` that was seen to run */
	uint32_t number;
};

/* Rewrites a copy of the site's page. Returns false, changing nothing, if there is no safe way. */
bool rewrite_site(uint8_t page[PAGE_BYTES], const struct call_site *site, uint64_t trampoline_address, uint64_t entry,
		  struct rewrite *rewrite);
/* Where a jump at this address leads, or 0 if the five bytes are no such jump. */
uint64_t rewrite_jump_target(const uint8_t code[5], uint64_t address);
/* The original address at which a thread that stopped at this offset into a trampoline can go on. */
uint64_t rewrite_resume_address(const uint8_t trampoline[TRAMPOLINE_BYTES], uint64_t address, size_t offset);
