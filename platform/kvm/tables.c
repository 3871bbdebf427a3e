#include "platform/kvm/tables.h"

#include <sys/mman.h>

#include "lib/util.h"
#include "platform/kvm/flush.h"
#include "platform/kvm/memory.h"

#define PRESENT 0x1UL
#define WRITABLE 0x2UL
#define USER 0x4UL
#define ACCESSED 0x20UL
#define DIRTY 0x40UL
#define HUGE 0x80UL
#define NO_EXECUTE (1UL << 63)
#define ADDRESS_BITS 0x000ffffffffff000UL
#define LOWER_HALF (1UL << 47)
enum { ENTRIES = 512, ROOT_LEVEL = 3, MAX_SPARES = 64 };

/* What a range is to hold: each address maps to itself plus shift, or with no flags to nothing. */
struct target {
	uint64_t shift, flags;
};

/* KVM goes on shadowing a page that was a table, which is slow for data and for a table of another level. */
static struct spares {
	struct {
		pfn_t page;
		uint64_t epoch;
	} queue[MAX_SPARES];
	unsigned first, count;
} spares[ROOT_LEVEL + 1];
static uint64_t last_generation, last_ended_epoch;

static uint64_t span_of(int level)
{
	return PAGE_BYTES << 9 * level;
}

static uint64_t *slot_in(uint64_t table, int level, uint64_t address)
{
	return (uint64_t *)(pool_base + (table & ADDRESS_BITS)) + address / span_of(level) % ENTRIES;
}

static uint64_t root_entry(const struct tables *tables)
{
	return (uint64_t)tables->root << PAGE_SHIFT;
}

static pfn_t take_spare(struct spares *kind)
{
	if (!kind->count || kind->queue[kind->first].epoch > last_ended_epoch)
		return 0;
	pfn_t page = kind->queue[kind->first].page;
	kind->first = (kind->first + 1) % MAX_SPARES;
	kind->count--;
	return page;
}

static pfn_t new_table(int level)
{
	pfn_t page = take_spare(&spares[level]) ?: pool_alloc(POOL_ZEROED);
	if (page && !memory_reach_pool((page + 1UL) << PAGE_SHIFT)) {
		pool_put(page);
		return 0;
	}
	return page;
}

static void store(struct tables *tables, uint64_t *slot, int level, uint64_t entry);

// NOLINTNEXTLINE(misc-no-recursion): once for each of four levels.
static void free_table(struct tables *tables, uint64_t table, int level)
{
	uint64_t *slots = slot_in(table, level, 0);
	for (int i = 0; i < ENTRIES; i++)
		if (slots[i])
			store(tables, &slots[i], level, 0);
	struct spares *kind = &spares[level];
	pfn_t page = (table & ADDRESS_BITS) >> PAGE_SHIFT;
	if (kind->count == MAX_SPARES) {
		changes_release(tables->releases, page, 1);
		return;
	}
	unsigned last = (kind->first + kind->count++) % MAX_SPARES;
	kind->queue[last].page = page;
	kind->queue[last].epoch = flush_epoch();
}

static bool is_table(uint64_t entry, int level)
{
	return entry && level && !(entry & HUGE);
}

static void count_use(struct tables *tables, uint64_t entry, int level, int change)
{
	if (!memory_is_file(entry & ADDRESS_BITS))
		return;
	view_count(entry & ADDRESS_BITS, change);
	tables->file_bytes += change * span_of(level);
}

/* Nothing caches an entry that is absent or was never accessed, so replacing one needs no flush. */
// NOLINTNEXTLINE(misc-no-recursion): once for each of four levels.
static void store(struct tables *tables, uint64_t *slot, int level, uint64_t entry)
{
	count_use(tables, entry, level, 1);
	if (!*slot) {
		__atomic_store_n(slot, entry, __ATOMIC_RELEASE);
		return;
	}
	uint64_t old = __atomic_exchange_n(slot, entry, __ATOMIC_SEQ_CST);
	if (old & ACCESSED) {
		flush_note(slot);
		tables->generation = ++last_generation;
	}
	count_use(tables, old, level, -1);
	if (is_table(old, level))
		free_table(tables, old, level - 1);
}

static bool is_same(uint64_t entry, uint64_t other)
{
	return !((entry ^ other) & ~ACCESSED);
}

static void store_leaf(struct tables *tables, uint64_t *slot, int level, uint64_t entry)
{
	if (is_same(*slot, entry))
		return;
	/* A stale entry that only lacks write access costs at most one needless fault. */
	if (!level && is_same(*slot | WRITABLE, entry))
		__atomic_fetch_or(slot, WRITABLE, __ATOMIC_SEQ_CST);
	else
		store(tables, slot, level, entry);
}

/* Puts a table in place of nothing, or of a huge page whose mappings it takes over. */
static bool add_table(struct tables *tables, uint64_t *slot, int level)
{
	uint64_t table = (uint64_t)new_table(level - 1) << PAGE_SHIFT, huge = *slot;
	uint64_t unaccessed = memory_is_file(huge & ADDRESS_BITS) ? ACCESSED : 0;
	for (uint64_t offset = 0; table && huge && offset < HUGE_PAGE_BYTES; offset += PAGE_BYTES)
		store(tables, slot_in(table, 0, offset), 0, (huge & ~(HUGE | unaccessed)) + offset);
	store(tables, slot, level, table ? table | PRESENT | WRITABLE | USER : 0);
	return table;
}

static bool is_empty(uint64_t table)
{
	const uint64_t *slots = slot_in(table, 0, 0);
	for (int i = 0; i < ENTRIES; i++)
		if (slots[i])
			return false;
	return true;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each of four levels.
static bool edit(struct tables *tables, uint64_t table, int level, uint64_t start, uint64_t end, struct target target)
{
	uint64_t span = span_of(level);
	bool may_be_huge = level == 1 && target.shift % span == 0;
	for (uint64_t stop; start < end; start = stop) {
		uint64_t first = align_down(start, span), *slot = slot_in(table, level, start);
		uint64_t whole = target.flags ? (first + target.shift) | target.flags | (level ? HUGE : 0) : 0;
		stop = MIN(end, first + span);
		if (stop - start == span && (!level || !target.flags || may_be_huge)) {
			store_leaf(tables, slot, level, whole);
		} else if ((target.flags && !may_be_huge) || !is_same(*slot, whole)) {
			bool has_table = is_table(*slot, level) || add_table(tables, slot, level);
			if (!(has_table && edit(tables, *slot, level - 1, start, stop, target)) && target.flags)
				return false;
			if (has_table && !target.flags && is_empty(*slot))
				store(tables, slot, level, 0);
		}
	}
	return true;
}

bool tables_create(struct tables *tables, struct changes *releases)
{
	*tables = (struct tables){.root = new_table(ROOT_LEVEL), .generation = ++last_generation, .releases = releases};
	return tables->root;
}

void tables_destroy(struct tables *tables)
{
	free_table(tables, root_entry(tables), ROOT_LEVEL);
	tables->root = 0;
}

/*
 * When KVM shadows a page that is marked as accessed, it takes up to seven neighbours along. It does so only where the
 * host's mapping is writable, so the pages of files do better to show whether they were used.
 */
bool tables_map(struct tables *tables, uint64_t address, uint64_t size, uint64_t physical, int prot)
{
	bool in_pool = physical < memory_pool_bytes();
	struct target target = {
		.shift = physical - address,
		.flags = PRESENT | DIRTY | (in_pool ? ACCESSED : 0) | (prot & PROT_RING_0 ? 0 : USER) |
			 (prot & PROT_WRITE ? WRITABLE : 0) | (prot & PROT_EXEC ? 0 : NO_EXECUTE),
	};
	if ((!in_pool || prot & PROT_AHEAD_OF_SLOTS || memory_reach_pool(physical + size)) &&
	    edit(tables, root_entry(tables), ROOT_LEVEL, address, address + size, target))
		return true;
	tables_unmap(tables, address, size);
	return false;
}

void tables_unmap(struct tables *tables, uint64_t address, uint64_t size)
{
	edit(tables, root_entry(tables), ROOT_LEVEL, address, address + size, (struct target){0});
}

/* The last entry on the way to an address, no lower than lowest_level. */
static uint64_t walk(const struct tables *tables, uint64_t address, int lowest_level, int *level)
{
	uint64_t entry = *slot_in(root_entry(tables), ROOT_LEVEL, address);
	for (*level = ROOT_LEVEL; *level > lowest_level && is_table(entry, *level);)
		entry = *slot_in(entry, --*level, address);
	return entry;
}

uint64_t tables_translate(const struct tables *tables, uint64_t address)
{
	int level = 0;
	uint64_t entry = address < LOWER_HALF ? walk(tables, address, 0, &level) : 0;
	return entry & USER ? (entry & ADDRESS_BITS) + address % span_of(level) : 0;
}

bool tables_is_huge(const struct tables *tables, uint64_t address)
{
	int level;
	return walk(tables, address, 1, &level) & HUGE;
}

uint64_t tables_next(const struct tables *tables, uint64_t start, uint64_t end)
{
	for (int level; start < end && !walk(tables, start, 1, &level);)
		start = align_down(start, span_of(level)) + span_of(level);
	return MIN(start, end);
}

void tables_note_epoch(uint64_t ended_epoch)
{
	last_ended_epoch = ended_epoch;
}

bool tables_drop_spares(void)
{
	bool any = false;
	for (int level = 0; level <= ROOT_LEVEL; level++)
		for (pfn_t page; (page = take_spare(&spares[level])); any = true)
			pool_put(page);
	return any;
}
