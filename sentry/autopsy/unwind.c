#include "sentry/autopsy/unwind.h"

#include <libunwind.h>

#include "lib/util.h"
#include "sentry/autopsy/image.h"
#include "sentry/autopsy/unwind_table.h"

/* Where libunwind finds our table: no guest has such an address. */
#define TABLE_ADDRESS (1UL << 62)

/* Exported for remote unwinders, but declared in no public header. */
#define search_unwind_table UNW_OBJ(dwarf_search_unwind_table)
int search_unwind_table(unw_addr_space_t space, unw_word_t ip, unw_dyn_info_t *table, unw_proc_info_t *info,
			int need_unwind_info, void *argument);

struct walk {
	struct mm *mm;
	const struct user_regs_struct *regs;
	struct unwind_table table;
};

static int find_proc_info(unw_addr_space_t space, unw_word_t ip, unw_proc_info_t *info, int need_unwind_info,
			  void *argument)
{
	struct walk *walk = argument;
	struct image image;
	image_open(&image, walk->mm, ip);
	image_close(&image);
	if (!image.unwind_index || !unwind_table_build(&walk->table, walk->mm, image.unwind_index, ip))
		return -UNW_ENOINFO;
	unw_dyn_info_t table = {
		.start_ip = image.start,
		.end_ip = image.end,
		.format = UNW_INFO_FORMAT_REMOTE_TABLE,
		.u.rti = {.segbase = TABLE_ADDRESS, .table_data = TABLE_ADDRESS, .table_len = 1},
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
	const struct walk *walk = argument;
	uint64_t offset = address - TABLE_ADDRESS;
	if (write)
		return -UNW_EINVAL;
	if (offset > sizeof walk->table.bytes - sizeof *value)
		return copy_in(walk->mm, value, gaddr(address), sizeof *value) ? -UNW_EINVAL : 0;
	memcpy(value, walk->table.bytes + offset, sizeof *value);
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

size_t unwind_guest(struct mm *mm, const struct user_regs_struct *regs, uint64_t frames[UNWIND_MAX_FRAMES])
{
	static unw_accessors_t accessors = {
		.find_proc_info = find_proc_info,
		.put_unwind_info = put_unwind_info,
		.get_dyn_info_list_addr = get_dyn_info_list_addr,
		.access_mem = access_mem,
		.access_reg = access_reg,
	};
	size_t count = 0;
	frames[count++] = regs->rip;
	unw_addr_space_t space = unw_create_addr_space(&accessors, 0);
	if (!space)
		return count;
	/* With a cache libunwind would hold a lock, and block signals, across our sleeps. */
	unw_set_caching_policy(space, UNW_CACHE_NONE);
	struct walk walk = {.mm = mm, .regs = regs};
	unw_cursor_t cursor;
	unw_word_t ip;
	if (unw_init_remote(&cursor, space, &walk) == 0)
		while (count < UNWIND_MAX_FRAMES && unw_step(&cursor) > 0 &&
		       unw_get_reg(&cursor, UNW_REG_IP, &ip) == 0 && ip)
			frames[count++] = ip;
	unw_destroy_addr_space(space);
	return count;
}
