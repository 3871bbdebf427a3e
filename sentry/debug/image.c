#include "sentry/debug/image.h"

#include <string.h>

#include "fs/vfs/vfs.h"

enum { MAX_HEADERS = 128, MAX_SYMBOLS = 1 << 19, SYMBOL_BATCH = 512, MAX_NAME_BYTES = 160 };

/* Returns how many bytes there were. */
static size_t read_some(const struct image *image, void *to, size_t size, uint64_t offset)
{
	if (offset > INT64_MAX - size)
		return 0;
	if (!image->file)
		return mm_force_access(image->mm, gaddr(image->start + offset), to, size, false);
	ssize_t count = file_read_at(image->file, to, size, (int64_t)offset);
	return MAX(count, 0);
}

static bool read_entry(const struct image *image, void *entry, size_t size, uint64_t table, uint64_t index)
{
	return read_some(image, entry, size, table + index * size) == size;
}

/* offset is where in the file address lies. */
static void read_segments(struct image *image, uint64_t address, uint64_t offset)
{
	uint64_t unwind_index = 0;
	Elf64_Phdr segment;
	for (int i = 0; i < MIN(image->header.e_phnum, MAX_HEADERS); i++) {
		if (!read_entry(image, &segment, sizeof segment, image->header.e_phoff, i))
			return;
		if (segment.p_type == PT_GNU_EH_FRAME)
			unwind_index = segment.p_vaddr;
		if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz) {
			image->bias = address - (segment.p_vaddr + offset - segment.p_offset);
			image->is_elf = true;
		}
	}
	if (image->is_elf && unwind_index)
		image->unwind_index = image->bias + unwind_index;
}

bool image_open(struct image *image, struct mm *mm, uint64_t address)
{
	struct mapping_info mapping;
	*image = (struct image){.mm = mm};
	if (!mm_next_mapping(mm, address, &mapping) || mapping.start > address)
		return false;
	image->file = mapping.file ? file_get(mapping.file) : NULL;
	image->label = mapping.label;
	image->start = mapping.start;
	image->end = mapping.end;
	if (read_entry(image, &image->header, sizeof image->header, 0, 0) &&
	    !memcmp(image->header.e_ident, ELFMAG, SELFMAG))
		read_segments(image, address, address - mapping.start + (mapping.file ? mapping.offset : 0));
	return true;
}

void image_close(struct image *image)
{
	file_put(image->file);
}

static bool find_section(const struct image *image, uint32_t type, Elf64_Shdr *section)
{
	for (int i = 0; i < MIN(image->header.e_shnum, MAX_HEADERS); i++)
		if (read_entry(image, section, sizeof *section, image->header.e_shoff, i) && section->sh_type == type)
			return true;
	return false;
}

static bool find_function(const struct image *image, const Elf64_Shdr *table, uint64_t value, Elf64_Sym *found)
{
	Elf64_Sym batch[SYMBOL_BATCH];
	uint64_t total = MIN(table->sh_size / sizeof *batch, MAX_SYMBOLS);
	for (uint64_t first = 0; first < total; first += SYMBOL_BATCH) {
		size_t size = read_some(image, batch, MIN(total - first, SYMBOL_BATCH) * sizeof *batch,
					table->sh_offset + first * sizeof *batch);
		for (const Elf64_Sym *symbol = batch; symbol < batch + size / sizeof *batch; symbol++) {
			if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && value - symbol->st_value < symbol->st_size) {
				*found = *symbol;
				return true;
			}
		}
		fiber_yield_if_due();
	}
	return false;
}

static void append_function(const struct image *image, uint64_t value, struct text *out)
{
	Elf64_Shdr table, names;
	Elf64_Sym symbol;
	if (!(find_section(image, SHT_SYMTAB, &table) || find_section(image, SHT_DYNSYM, &table)) ||
	    !find_function(image, &table, value, &symbol) ||
	    !read_entry(image, &names, sizeof names, image->header.e_shoff, table.sh_link))
		return;
	char name[MAX_NAME_BYTES];
	size_t size = read_some(image, name, sizeof name, names.sh_offset + symbol.st_name);
	text_append_escaped(out, name, strnlen(name, size));
	text_printf(out, " ");
}

void image_describe(const struct image *image, uint64_t address, struct text *out)
{
	if (image->is_elf)
		append_function(image, address - image->bias, out);
	AUTO_TEXT struct text name = {0};
	if (image->file)
		path_print(&image->file->path, &name);
	else
		text_printf(&name, "%s", image->label ? image->label : "anonymous memory");
	text_printf(out, "in ");
	text_append_escaped(out, name.bytes, MIN(name.size, MAX_NAME_BYTES));
	if (image->is_elf)
		text_printf(out, "+%#lx", address - image->bias);
}
