/*
 * image: the ELF file behind a guest's code address, read for its unwind table and symbols.
 *
 * Trust:     the file is hostile. Counts are bounded, and nothing is kept but checked copies.
 * Ownership: an open image holds a reference to its file. Sleeping: each call may, as it reads that file.
 */
#pragma once
#include <elf.h>

#include "lib/text.h"
#include "sentry/mm/mm.h"

struct image {
	struct mm *mm;
	struct file *file; /* NULL for the vDSO, which is read from memory, and for generated code */
	const char *label;
	uint64_t start, end; /* of the mapping */
	bool is_elf;
	Elf64_Ehdr header;
	uint64_t bias;	       /* added to the file's addresses */
	uint64_t unwind_index; /* the address of .eh_frame_hdr, or 0 */
};

/* Returns false if nothing is mapped at address. Close the image either way. */
bool image_open(struct image *image, struct mm *mm, uint64_t address);
void image_close(struct image *image);
/* Appends "FUNCTION in FILE+OFFSET", or as much of that as is known. */
void image_describe(const struct image *image, uint64_t address, struct text *out);
