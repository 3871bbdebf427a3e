/*
 * unwind_table: a one-function unwind table that is safe to hand to libunwind.
 *
 * libunwind trusts its tables: it indexes arrays with their register numbers, divides, loops and allocates as they
 * say. So it never sees a guest's. We copy one function's rules, check each, and write the headers ourselves.
 * Sleeping: never.
 */
#pragma once
#include "lib/cursor.h"

struct mm;

#define UNWIND_TABLE_BYTES 8192

/* An index with one entry, as in .eh_frame_hdr and relative to the start; then a CIE and an FDE. */
struct unwind_table {
	size_t size;
	_Alignas(uint64_t) uint8_t bytes[UNWIND_TABLE_BYTES];
};

/* Looks ip up in the .eh_frame_hdr at index. Returns false if there are no rules, or none that are safe. */
bool unwind_table_build(struct unwind_table *table, struct mm *mm, uint64_t index, uint64_t ip);
