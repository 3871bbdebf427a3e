/* The files that show a task's address space. Each call makes one mapping's text, or moves at most a page. */
#include <elf.h>
#include <sys/mman.h>

#include "sentry/mm/mm.h"
#include "sentry/procfs/files.h"

enum { MAP_NAME_COLUMN = 73 };
#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_FILE_OR_SHARED (1ULL << 61)
#define PAGEMAP_EXCLUSIVE (1ULL << 56)

/* A newline in a file's name must not start a line of its own. */
static void print_file_name(const struct file *file, struct text *out)
{
	AUTO_TEXT struct text name = {0};
	path_print(&file->path, &name);
	out->failed |= name.failed;
	for (size_t at = 0; at < name.size; at++) {
		size_t run = strcspn(name.bytes + at, "\n");
		text_append(out, name.bytes + at, run);
		at += run;
		if (at < name.size)
			text_printf(out, "\\012");
	}
}

static void print_mapping(const struct mapping_info *mapping, struct text *out)
{
	const struct inode *inode = mapping->file ? mapping->file->inode : NULL;
	dev_t device = inode ? inode->sb->device : 0;
	size_t line_start = out->size;
	text_printf(out, "%08lx-%08lx %c%c%c%c %08lx %02x:%02x %lu ", mapping->start, mapping->end,
		    mapping->prot & PROT_READ ? 'r' : '-', mapping->prot & PROT_WRITE ? 'w' : '-',
		    mapping->prot & PROT_EXEC ? 'x' : '-', mapping->shared ? 's' : 'p', inode ? mapping->offset : 0,
		    major(device), minor(device), inode ? inode->ino : 0);
	if (inode || mapping->label)
		text_printf(out, "%*s", MAX(MAP_NAME_COLUMN - (int)(out->size - line_start), 1), "");
	if (mapping->label)
		text_printf(out, "%s", mapping->label);
	else if (inode)
		print_file_name(mapping->file, out);
	text_append(out, "\n", 1);
}

static bool next_mapping(const struct view *view, uint64_t *cursor, struct mapping_info *mapping)
{
	if (!view->task->mm || !mm_next_mapping(view->task->mm, *cursor, mapping))
		return false;
	*cursor = mapping->end;
	return true;
}

bool show_next_map(const struct view *view, uint64_t *cursor, struct text *out)
{
	struct mapping_info mapping;
	if (!next_mapping(view, cursor, &mapping))
		return false;
	print_mapping(&mapping, out);
	return true;
}

static void print_size(const char *name, uint64_t bytes, struct text *out)
{
	text_printf(out, "%-16s%8lu kB\n", name, bytes / 1024);
}

/* Pages of the pool have no other home, so they all count as dirty. */
static void print_residency(const struct residency *pages, uint64_t locked_bytes, struct text *out)
{
	uint64_t dirty = MAX(pages->anonymous, pages->exclusive);
	print_size("Rss:", pages->resident, out);
	print_size("Pss:", pages->proportional, out);
	print_size("Shared_Clean:", pages->resident - dirty, out);
	print_size("Shared_Dirty:", dirty - pages->exclusive, out);
	print_size("Private_Clean:", 0, out);
	print_size("Private_Dirty:", pages->exclusive, out);
	print_size("Referenced:", pages->resident, out);
	print_size("Anonymous:", pages->anonymous, out);
	static const char *const never_used[] = {
		"LazyFree:", "AnonHugePages:", "Shared_Hugetlb:", "Private_Hugetlb:", "Swap:", "SwapPss:"};
	for (size_t i = 0; i < ARRAY_SIZE(never_used); i++)
		print_size(never_used[i], 0, out);
	print_size("Locked:", locked_bytes, out);
}

bool show_next_smap(const struct view *view, uint64_t *cursor, struct text *out)
{
	struct mapping_info mapping;
	if (!next_mapping(view, cursor, &mapping))
		return false;
	struct residency pages = {0};
	mm_residency(view->task->mm, mapping.start, mapping.end, &pages);
	print_mapping(&mapping, out);
	print_size("Size:", mapping.end - mapping.start, out);
	print_size("KernelPageSize:", PAGE_BYTES, out);
	print_size("MMUPageSize:", PAGE_BYTES, out);
	print_residency(&pages, mapping.locked ? pages.proportional : 0, out);
	text_printf(out, "VmFlags: %s%s%s%s%s%s%s%s%s\n", mapping.prot & PROT_READ ? "rd " : "",
		    mapping.prot & PROT_WRITE ? "wr " : "", mapping.prot & PROT_EXEC ? "ex " : "",
		    mapping.shared ? "sh " : "", mapping.grows_down ? "gd " : "", mapping.locked ? "lo " : "",
		    mapping.dont_fork ? "dc " : "", mapping.wipe_on_fork ? "wf " : "", mapping.dont_dump ? "dd " : "");
	return true;
}

void show_smaps_rollup(const struct view *view, struct text *out)
{
	struct mapping_info mapping, whole = {.label = "[rollup]"};
	struct residency sum = {0};
	uint64_t locked_bytes = 0;
	while (next_mapping(view, &whole.end, &mapping)) {
		struct residency pages = {0};
		mm_residency(view->task->mm, mapping.start, mapping.end, &pages);
		sum.resident += pages.resident;
		sum.proportional += pages.proportional;
		sum.exclusive += pages.exclusive;
		sum.anonymous += pages.anonymous;
		locked_bytes += mapping.locked ? pages.proportional : 0;
		whole.start = whole.start ? whole.start : mapping.start;
	}
	if (whole.end) {
		print_mapping(&whole, out);
		print_residency(&sum, locked_bytes, out);
	}
}

void show_auxv(const struct view *view, struct text *out)
{
	if (!view->task->mm)
		return;
	const struct mm_image *image = mm_image(view->task->mm);
	size_t words = 2;
	while (words < ARRAY_SIZE(image->auxv) && image->auxv[words - 2] != AT_NULL)
		words += 2;
	text_append(out, image->auxv, words * sizeof image->auxv[0]);
}

/* Reads the part of [start, end) that lies at offset, up to the end of its page. Returns the count. */
static size_t read_within(struct mm *mm, uint64_t start, uint64_t end, uint64_t offset, char page[PAGE_BYTES])
{
	if (start >= end || offset >= end - start)
		return 0;
	uint64_t address = start + offset;
	size_t size = MIN(end - address, PAGE_BYTES - address % PAGE_BYTES);
	return copy_in(mm, page, gaddr(address), size) == 0 ? size : 0;
}

/* A program that wrote over the last NUL of its arguments has a title, which may run on into its environment. */
static uint64_t cmdline_end(struct mm *mm, char page[PAGE_BYTES])
{
	const struct mm_image *image = mm_image(mm);
	char last;
	if (image->env_start != image->arg_end || copy_in(mm, &last, gaddr(image->arg_end - 1), 1) < 0 || !last)
		return image->arg_end;
	ssize_t length = copy_string_in(mm, page, gaddr(image->arg_start), PAGE_BYTES);
	return MIN(image->arg_start + (length < 0 ? PAGE_BYTES : (size_t)length + 1), image->env_end);
}

ssize_t move_cmdline(const struct view *view, struct iter *buffer, uint64_t offset, bool write)
{
	struct mm *mm = view->task->mm;
	char page[PAGE_BYTES];
	if (!mm)
		return 0;
	return iter_put(buffer, page, read_within(mm, mm_image(mm)->arg_start, cmdline_end(mm, page), offset, page));
}

ssize_t move_environ(const struct view *view, struct iter *buffer, uint64_t offset, bool write)
{
	struct mm *mm = view->task->mm;
	char page[PAGE_BYTES];
	if (!mm)
		return 0;
	return iter_put(buffer, page, read_within(mm, mm_image(mm)->env_start, mm_image(mm)->env_end, offset, page));
}

ssize_t move_mem(const struct view *view, struct iter *buffer, uint64_t offset, bool write)
{
	struct mm *mm = view->task->mm;
	char page[PAGE_BYTES];
	if (!mm)
		return 0;
	ssize_t size = MIN(buffer->left, PAGE_BYTES - offset % PAGE_BYTES);
	if (write && (size = iter_get(buffer, page, size)) <= 0)
		return size;
	size_t moved = mm_force_access(mm, gaddr(offset), page, size, write);
	if (moved == 0)
		return -EIO;
	return write ? (ssize_t)moved : iter_put(buffer, page, moved);
}

/* Frame numbers read as 0, as they do on Linux without CAP_SYS_ADMIN. */
ssize_t move_pagemap(const struct view *view, struct iter *buffer, uint64_t offset, bool write)
{
	uint64_t word = 0, index = offset / sizeof word;
	if (offset % sizeof word || buffer->left % sizeof word)
		return -EINVAL;
	if (!view->task->mm || index >= GUEST_CEILING / PAGE_BYTES)
		return 0;
	struct residency pages = {0};
	mm_residency(view->task->mm, index * PAGE_BYTES, (index + 1) * PAGE_BYTES, &pages);
	if (pages.resident)
		word = PAGEMAP_PRESENT | (pages.anonymous ? 0 : PAGEMAP_FILE_OR_SHARED) |
		       (pages.exclusive ? PAGEMAP_EXCLUSIVE : 0);
	return iter_put(buffer, &word, sizeof word);
}
