/*
 * unwind_table: finds a frame's caller by the DWARF rules in a guest's .eh_frame.
 *
 * Trust:    the rules are hostile. Each is read once, from a bounded copy, and none can jump, divide or allocate.
 * Sleeping: as reading the guest's memory does.
 */
#pragma once
#include "kernel/types.h"

struct mm;

/* DWARF's numbers. */
enum { REGISTER_RBP = 6, REGISTER_RSP = 7, REGISTER_RIP = 16, REGISTER_COUNT };

struct unwind_frame {
	uint64_t registers[REGISTER_COUNT];
	bool is_in_call; /* rip is a return address, not where the thread was interrupted */
};

/* An address in the frame's function. A return address may lie past its end; the call does not. */
static inline uint64_t unwind_frame_place(const struct unwind_frame *frame)
{
	return frame->registers[REGISTER_RIP] - frame->is_in_call;
}

/*
 * Replaces frame with its caller, whose rip is 0 if there is none. index is the address of an .eh_frame_hdr.
 * Returns false, changing nothing, if there are no rules for the frame or they cannot be followed.
 */
bool unwind_table_step(struct mm *mm, uint64_t index, struct unwind_frame *frame);
