/*
 * elf: checks an ELF program and maps it.
 *
 * Trust:    the file is the guest's. Its headers are read once and all checked before anything is mapped.
 * Sleeping: reading and mapping may.
 */
#pragma once
#include <elf.h>
#include <limits.h>

#include "fs/vfs/file.h"

/* Enough for a #! line, and for the headers and interpreter name of most programs. */
#define FILE_HEAD_BYTES 1024

struct file_head {
	uint8_t bytes[FILE_HEAD_BYTES]; /* zeros past size */
	size_t size;
};

struct elf {
	struct file *file; /* a reference */
	Elf64_Ehdr header;
	Elf64_Phdr *segments;
	uint64_t low, high, alignment; /* of the loadable segments together, before the bias */
	uint64_t bias;		       /* set by elf_map */
};

/* These return 0 or a negative errno, -ENOEXEC for a broken file. */
MUST_CHECK int file_read_head(struct file *file, struct file_head *head);
MUST_CHECK int elf_parse(struct elf *elf, struct file *file, const struct file_head *head);
/* Leaves name empty for a static program. */
MUST_CHECK int elf_interpreter(const struct elf *elf, const struct file_head *head, char name[PATH_MAX]);
/* A position-independent file goes to base, or with 0 wherever there is room. */
MUST_CHECK int elf_map(struct elf *elf, struct mm *mm, uint64_t base);

/* The first segment of a type, or NULL. */
const Elf64_Phdr *elf_segment(const struct elf *elf, uint32_t type);
/* Where the program headers were mapped, or the bias if nowhere. */
uint64_t elf_headers_address(const struct elf *elf);
void elf_free(struct elf *elf); /* accepts a zeroed one */
