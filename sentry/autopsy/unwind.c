#include "sentry/autopsy/unwind.h"

#include <libunwind.h>

#include "lib/log.h"
#include "sentry/autopsy/image.h"

/* Real frames take up to a few thousand reads, as libunwind reads its tables a byte at a time. */
#define MAX_READS 100000

/* Exported for remote unwinders, but declared in no public header. */
#define search_unwind_table UNW_OBJ(dwarf_search_unwind_table)
int search_unwind_table(unw_addr_space_t space, unw_word_t ip, unw_dyn_info_t *table, unw_proc_info_t *info,
			int need_unwind_info, void *argument);

/* The start of .eh_frame_hdr, in the one encoding that linkers write and libunwind can search. */
struct unwind_index {
	uint8_t version, frames_encoding, count_encoding, table_encoding;
	int32_t frames;
	uint32_t count;
};
enum { ENCODING_UNSIGNED_32 = 0x03, ENCODING_RELATIVE_32 = 0x3b };

struct walk {
	struct mm *mm;
	const struct user_regs_struct *regs;
	unsigned reads;
	unw_addr_space_t space;
	uint64_t *frames;
	size_t count;
};

static int find_proc_info(unw_addr_space_t space, unw_word_t ip, unw_proc_info_t *info, int need_unwind_info,
			  void *argument)
{
	const struct walk *walk = argument;
	struct image image;
	struct unwind_index index;
	image_open(&image, walk->mm, ip);
	image_close(&image);
	if (!image.unwind_index || copy_in(walk->mm, &index, gaddr(image.unwind_index), sizeof index) ||
	    index.count_encoding != ENCODING_UNSIGNED_32 || index.table_encoding != ENCODING_RELATIVE_32)
		return -UNW_ENOINFO;
	unw_dyn_info_t table = {
		.start_ip = image.start,
		.end_ip = image.end,
		.format = UNW_INFO_FORMAT_REMOTE_TABLE,
		.u.rti = {.segbase = image.unwind_index,
			  .table_data = image.unwind_index + sizeof index,
			  .table_len = index.count},
	};
	return search_unwind_table(space, ip, &table, info, need_unwind_info, argument);
}

/* libunwind frees what the search gave. */
static void put_unwind_info(unw_addr_space_t space, unw_proc_info_t *info, void *argument)
{
}

// NOLINTNEXTLINE(readability-non-const-parameter): libunwind sets the type.
static int get_dyn_info_list_addr(unw_addr_space_t space, unw_word_t *address, void *argument)
{
	return -UNW_ENOINFO;
}

static int access_mem(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int write, void *argument)
{
	struct walk *walk = argument;
	if (write || ++walk->reads > MAX_READS || copy_in(walk->mm, value, gaddr(address), sizeof *value))
		return -UNW_EINVAL;
	return 0;
}

static int access_reg(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value, int write, void *argument)
{
	const struct user_regs_struct *r = ((const struct walk *)argument)->regs;
	const uint64_t in_dwarf_order[] = {r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi, r->rbp, r->rsp, r->r8,
					   r->r9,  r->r10, r->r11, r->r12, r->r13, r->r14, r->r15, r->rip};
	if (write || (unsigned)number >= ARRAY_SIZE(in_dwarf_order))
		return -UNW_EBADREG;
	*value = in_dwarf_order[number];
	return 0;
}

static void collect_frames(void *argument)
{
	struct walk *walk = argument;
	unw_cursor_t cursor;
	unw_word_t ip;
	if (unw_init_remote(&cursor, walk->space, walk))
		return;
	while (walk->count < UNWIND_MAX_FRAMES && unw_step(&cursor) > 0 && !unw_get_reg(&cursor, UNW_REG_IP, &ip) && ip)
		walk->frames[walk->count++] = ip;
}

size_t unwind_guest(struct mm *mm, const struct user_regs_struct *regs, uint64_t frames[UNWIND_MAX_FRAMES])
{
	static unw_accessors_t accessors = {
		.find_proc_info = find_proc_info,
		.put_unwind_info = put_unwind_info,
		.get_dyn_info_list_addr = get_dyn_info_list_addr,
		.access_mem = access_mem,
		.access_reg = access_reg,
	};
	struct walk walk = {.mm = mm, .regs = regs, .space = unw_create_addr_space(&accessors, 0), .frames = frames};
	frames[walk.count++] = regs->rip;
	if (walk.space) {
		/* With a cache libunwind would hold a lock, and block signals, across our sleeps. */
		unw_set_caching_policy(walk.space, UNW_CACHE_NONE);
		crash_guard_division(collect_frames, &walk);
		unw_destroy_addr_space(walk.space);
	}
	return walk.count;
}
