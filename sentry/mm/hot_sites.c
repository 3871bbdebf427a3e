/* Decides which call sites to rewrite, and keeps their trampolines. platform/rewrite.h says how. */
#include <sys/syscall.h>

#include "platform/rewrite.h"
#include "sentry/mm/internal.h"

/* Rewriting costs about as much as this many traps. */
enum { HOT_TRAPS = 12 };
#define JUMP_REACH (0x7fff0000UL)

static const char trampoline_label[] = "[trampolines]";

static bool in_reach(uint64_t a, uint64_t b)
{
	return (a > b ? a - b : b - a) < JUMP_REACH;
}

static struct vma *trampolines_at(struct mm *mm, uint64_t address)
{
	struct vma *vma = vma_at(mm, address);
	return vma && vma->label == trampoline_label ? vma : NULL;
}

/* Never in a hole of the guest's making, which it may mean to map again. */
static uint64_t place_trampolines(struct mm *mm, uint64_t site)
{
	if (in_reach(site, mm->mmap_top))
		return find_room(mm, PAGE_BYTES, PAGE_BYTES, mm->mmap_top, mm->mmap_top + OWN_AREA_BYTES);
	struct vma *lowest = vma_at(mm, site);
	if (lowest->file != mm->image.executable || lowest->start > mm->image.brk_start)
		return 0;
	for (struct vma *below; (below = vma_prev(lowest)) && below->file == lowest->file;)
		lowest = below;
	uint64_t floor = lowest->start - MIN(lowest->start, OWN_AREA_BYTES);
	return in_reach(site, floor) ? find_room(mm, PAGE_BYTES, PAGE_BYTES, floor, lowest->start) : 0;
}

static struct trampoline_page *trampoline_page_for(struct mm *mm, uint64_t site)
{
	struct trampoline_page *page = mm->rewriting.pages, *end = page + TRAMPOLINE_PAGES;
	for (; page < end && page->address; page++)
		if (page->used < PAGE_BYTES && in_reach(site, page->address) && trampolines_at(mm, page->address))
			return page;
	uint64_t address = page < end ? place_trampolines(mm, site) : 0;
	struct vma model = {.start = address,
			    .end = address + PAGE_BYTES,
			    .prot = PROT_READ | PROT_EXEC,
			    .flags = VMA_OURS | VMA_MAY_EXEC,
			    .label = trampoline_label};
	struct vma *vma = address ? vma_create(&model) : NULL;
	if (!vma)
		return NULL;
	vma_insert(mm, vma);
	*page = (struct trampoline_page){address};
	return page;
}

static bool is_untouched_text(const struct vma *vma)
{
	return vma && vma->file && vma->prot & PROT_EXEC && !(vma->flags & (VMA_SHARED | VMA_WAS_WRITABLE));
}

static bool rewrite(struct mm *mm, uint64_t address, uint32_t number)
{
	struct call_site site = {align_down(address, PAGE_BYTES), address % PAGE_BYTES, number};
	uint8_t text[PAGE_BYTES];
	struct rewrite change;
	if (!is_untouched_text(vma_at(mm, address)) || copy_in(mm, text, gaddr(site.page_address), sizeof text) < 0)
		return false;
	struct trampoline_page *page = trampoline_page_for(mm, address);
	uint64_t trampoline = page ? page->address + page->used : 0;
	if (!page || !rewrite_site(text, &site, trampoline, platform_fast_entry(), &change) ||
	    replace_bytes(vma_at(mm, trampoline), trampoline, change.trampoline, TRAMPOLINE_BYTES) < 0)
		return false;
	page->used += TRAMPOLINE_BYTES;
	return replace_bytes(vma_at(mm, address), site.page_address + change.start, text + change.start,
			     change.end - change.start) == 0;
}

void mm_note_trapped_syscall(struct mm *mm, struct context *context, uint64_t number)
{
	/* Unwinders know a signal frame by the very bytes that call rt_sigreturn. */
	if (!platform_fast_entry() || mm->rewriting.stopped || number == SYS_rt_sigreturn)
		return;
	uint64_t address = context_regs(context)->rip - SYSCALL_BYTES;
	struct hot_site *site = &mm->rewriting.sites[(address * 0x9e3779b97f4a7c15 >> 32) % HOT_SITE_SLOTS];
	/* Two hot sites may share a slot, so the count carries over: one is rewritten, and then the other. */
	if (site->refused == (uint32_t)address || ++site->traps < HOT_TRAPS)
		return;
	site->traps = 0;
	if (!rewrite(mm, address, number))
		site->refused = address;
}

void mm_leave_trampoline(struct mm *mm, struct context *context)
{
	if (!mm->rewriting.pages[0].address)
		return;
	struct user_regs_struct *regs = context_regs(context);
	uint8_t code[TRAMPOLINE_BYTES];
	uint64_t address = regs->rip;
	if (!trampolines_at(mm, address) && copy_in(mm, code, gaddr(address), 5) == 0)
		address = rewrite_jump_target(code, address);
	uint64_t trampoline = align_down(address, TRAMPOLINE_BYTES);
	if (trampolines_at(mm, address) && copy_in(mm, code, gaddr(trampoline), sizeof code) == 0)
		regs->rip = rewrite_resume_address(code, trampoline, address - trampoline);
}

void mm_stop_rewriting(struct mm *mm)
{
	mm->rewriting.stopped = true;
}
