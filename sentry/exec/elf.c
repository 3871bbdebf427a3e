#include "sentry/exec/elf.h"

#include <sys/mman.h>

#include "fs/vfs/vfs.h"
#include "kernel/caller.h"
#include "lib/cursor.h"
#include "runtime/charge.h"
#include "sentry/mm/mm.h"

#define MAX_SEGMENTS (65536 / sizeof(Elf64_Phdr))
#define MAX_ALIGNMENT (1UL << 32)

int file_read_head(struct file *file, struct file_head *head)
{
	ssize_t size = file_read_at(file, head->bytes, sizeof head->bytes, 0);
	if (size < 0)
		return (int)size;
	head->size = size;
	memset(head->bytes + size, 0, sizeof head->bytes - size);
	return 0;
}

static int read_exactly(struct file *file, const struct file_head *head, void *to, size_t size, uint64_t offset)
{
	struct cursor bytes = cursor_over(head->bytes, head->size);
	cursor_take(&bytes, offset);
	cursor_copy(&bytes, to, size);
	if (!bytes.bad)
		return 0;
	if (offset > INT64_MAX - size)
		return -ENOEXEC;
	ssize_t got = file_read_at(file, to, size, (int64_t)offset);
	if (got < 0)
		return (int)got;
	return got == size ? 0 : -ENOEXEC;
}

static bool header_is_valid(const Elf64_Ehdr *header)
{
	if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || (header->e_type != ET_EXEC && header->e_type != ET_DYN))
		return false;
	if (header->e_machine == EM_386)
		note_unsupported("32-bit programs");
	return header->e_machine == EM_X86_64 && header->e_phentsize == sizeof(Elf64_Phdr) && header->e_phnum > 0 &&
	       header->e_phnum <= MAX_SEGMENTS && header->e_entry < GUEST_CEILING;
}

static bool segment_is_valid(const Elf64_Phdr *segment, uint64_t file_size)
{
	if (segment->p_filesz > segment->p_memsz || segment->p_vaddr >= GUEST_CEILING ||
	    segment->p_memsz > GUEST_CEILING - segment->p_vaddr)
		return false;
	if (segment->p_filesz == 0)
		return true;
	/* The rest of a file's last page reads as zeros, and packers rely on that. */
	uint64_t mappable = align_up(file_size, PAGE_BYTES);
	return (segment->p_vaddr - segment->p_offset) % PAGE_BYTES == 0 && segment->p_offset <= mappable &&
	       segment->p_filesz <= mappable - segment->p_offset;
}

static int measure(struct elf *elf)
{
	struct stat status;
	int error = vfs_stat(&elf->file->path, &status);
	if (error)
		return error;
	elf->low = UINT64_MAX;
	elf->alignment = PAGE_BYTES;
	for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->header.e_phnum; segment++) {
		if (segment->p_type != PT_LOAD)
			continue;
		if (!segment_is_valid(segment, status.st_size))
			return -ENOEXEC;
		if (segment->p_memsz == 0)
			continue;
		elf->low = MIN(elf->low, align_down(segment->p_vaddr, PAGE_BYTES));
		elf->high = MAX(elf->high, align_up(segment->p_vaddr + segment->p_memsz, PAGE_BYTES));
		if (segment->p_align <= MAX_ALIGNMENT && (segment->p_align & (segment->p_align - 1)) == 0)
			elf->alignment = MAX(elf->alignment, segment->p_align);
	}
	return elf->low >= elf->high || (elf->header.e_type == ET_EXEC && elf->low < GUEST_FLOOR) ? -ENOEXEC : 0;
}

int elf_parse(struct elf *elf, struct file *file, const struct file_head *head)
{
	*elf = (struct elf){.file = file_get(file)};
	/* Linux pads a short file with zeros too. */
	struct cursor bytes = cursor_over(head->bytes, sizeof head->bytes);
	cursor_copy(&bytes, &elf->header, sizeof elf->header);
	if (!header_is_valid(&elf->header))
		return -ENOEXEC;
	size_t size = elf->header.e_phnum * sizeof *elf->segments;
	elf->segments = heap_alloc_raw(size);
	if (!elf->segments)
		return -ENOMEM;
	int error = read_exactly(file, head, elf->segments, size, elf->header.e_phoff);
	return error ? error : measure(elf);
}

void elf_free(struct elf *elf)
{
	heap_free(elf->segments);
	file_put(elf->file);
}

const Elf64_Phdr *elf_segment(const struct elf *elf, uint32_t type)
{
	for (size_t i = 0; i < elf->header.e_phnum; i++)
		if (elf->segments[i].p_type == type)
			return &elf->segments[i];
	return NULL;
}

int elf_interpreter(const struct elf *elf, const struct file_head *head, char name[PATH_MAX])
{
	const Elf64_Phdr *segment = elf_segment(elf, PT_INTERP);
	name[0] = '\0';
	if (!segment)
		return 0;
	if (segment->p_filesz < 2 || segment->p_filesz > PATH_MAX)
		return -ENOEXEC;
	int error = read_exactly(elf->file, head, name, segment->p_filesz, segment->p_offset);
	if (!error && (name[segment->p_filesz - 1] || !name[0]))
		error = -ENOEXEC;
	if (error)
		name[0] = '\0';
	return error;
}

uint64_t elf_headers_address(const struct elf *elf)
{
	for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->header.e_phnum; segment++) {
		uint64_t into = elf->header.e_phoff - segment->p_offset;
		if (segment->p_type == PT_LOAD && into < segment->p_filesz)
			return elf->bias + segment->p_vaddr + into;
	}
	return elf->bias;
}

static int protection(const Elf64_Phdr *segment)
{
	return (segment->p_flags & PF_R ? PROT_READ : 0) | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
	       (segment->p_flags & PF_X ? PROT_EXEC : 0);
}

static int map_segment(const struct elf *elf, struct mm *mm, const Elf64_Phdr *segment)
{
	uint64_t start = elf->bias + segment->p_vaddr, contents_end = start + segment->p_filesz;
	uint64_t end = align_up(start + segment->p_memsz, PAGE_BYTES);
	struct map_request request = {.address = align_down(start, PAGE_BYTES), .prot = protection(segment)};
	long mapped = 0;
	if (segment->p_filesz) {
		request.size = align_up(contents_end, PAGE_BYTES) - request.address;
		request.flags = MAP_PRIVATE | MAP_FIXED;
		request.file = elf->file;
		request.offset = align_down(segment->p_offset, PAGE_BYTES);
		mapped = mm_map(mm, &request);
		if (mapped < 0)
			return (int)mapped;
		request.address += request.size;
		struct iter tail = iter_guest(mm, gaddr(contents_end), request.address - contents_end);
		if (segment->p_memsz > segment->p_filesz && (request.prot & PROT_WRITE) && tail.left &&
		    iter_zero(&tail, tail.left) < 0)
			return -ENOMEM;
	}
	if (end > request.address)
		mapped = mm_map(mm, &(struct map_request){.address = request.address,
							  .size = end - request.address,
							  .prot = request.prot | PROT_READ | PROT_WRITE,
							  .flags = MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS});
	return mapped < 0 ? (int)mapped : 0;
}

static long find_room(const struct elf *elf, struct mm *mm)
{
	uint64_t size = elf->high - elf->low + elf->alignment - PAGE_BYTES;
	long start = mm_map(mm, &(struct map_request){.size = size, .flags = MAP_PRIVATE | MAP_ANONYMOUS});
	if (start < 0)
		return start;
	mm_unmap(mm, start, size);
	return (long)align_up(start, elf->alignment);
}

int elf_map(struct elf *elf, struct mm *mm, uint64_t base)
{
	if (elf->header.e_type == ET_DYN) {
		long start = base ? (long)align_down(base, elf->alignment) : find_room(elf, mm);
		if (start < 0)
			return (int)start;
		elf->bias = start - elf->low;
	}
	struct mapping_info obstacle;
	if (mm_next_mapping(mm, elf->bias + elf->low, &obstacle) && obstacle.start < elf->bias + elf->high)
		return -ENOMEM;
	int error = 0;
	for (size_t i = 0; i < elf->header.e_phnum && !error; i++)
		if (elf->segments[i].p_type == PT_LOAD && elf->segments[i].p_memsz)
			error = map_segment(elf, mm, &elf->segments[i]);
	return error;
}
