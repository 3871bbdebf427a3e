/* The vDSO's pages, which every address space shares. */
#include <string.h>

#include "runtime/clock.h"
#include "sentry/mm/internal.h"

extern const char vdso_image[], vdso_image_end[];
__asm__(".pushsection .rodata\nvdso_image: .incbin \"" VDSO_IMAGE "\"\nvdso_image_end:\n.popsection");

/* The clock's page, then the code. */
static pfn_t first_page;
static uint32_t code_pages;

int mm_init(void)
{
	size_t size = vdso_image_end - vdso_image;
	code_pages = align_up(size, PAGE_BYTES) >> PAGE_SHIFT;
	uint32_t count = 1 + code_pages;
	first_page = pool_alloc_run(&count, POOL_ZEROED);
	if (!first_page || count != 1 + code_pages)
		return -ENOMEM;
	memcpy(pool_bytes(first_page + 1), vdso_image, size);
	clock_publish(pool_bytes(first_page));
	return 0;
}

static int map_pages(struct mm *mm, const struct vma *model, pfn_t page)
{
	struct vma *vma = vma_create(model);
	if (!vma)
		return -ENOMEM;
	vma_insert(mm, vma);
	for (uint64_t address = vma->start; address < vma->end; address += PAGE_BYTES, page++) {
		if (!page_table_reserve(&mm->table, address))
			return -ENOMEM;
		pool_get(page);
		page_table_set(&mm->table, address, page | PTE_FILE);
	}
	mirror_range(vma, vma->start, vma->end, true);
	return 0;
}

long mm_map_vdso(struct mm *mm)
{
	uint64_t size = (1 + code_pages) * PAGE_BYTES;
	uint64_t start = find_room(mm, size, PAGE_BYTES, 0, MIN(mm->mmap_top + size, GUEST_CEILING)),
		 code = start + PAGE_BYTES;
	if (!start)
		return -ENOMEM;
	struct vma clock = {.start = start, .end = code, .prot = PROT_READ, .flags = VMA_OURS, .label = "[vvar]"};
	struct vma image = {.start = code,
			    .end = start + size,
			    .prot = PROT_READ | PROT_EXEC,
			    .flags = VMA_OURS | VMA_MAY_WRITE | VMA_MAY_EXEC,
			    .label = "[vdso]"};
	int error = map_pages(mm, &clock, first_page);
	if (!error)
		error = map_pages(mm, &image, first_page + 1);
	return error ? error : (long)code;
}
