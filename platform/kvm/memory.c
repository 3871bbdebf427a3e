#include "platform/kvm/memory.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "lib/list.h"
#include "lib/log.h"
#include "lib/tree.h"
#include "platform/kvm/flush.h"
#include "platform/memory/pool.h"
#include "runtime/charge.h"

#define SMALLEST_SLOT (64UL << 20)
#define LARGEST_SLOT (4UL << 30)
/* KVM keeps ten bytes for each page of a slot. */
#define SLOT_OVERHEAD(bytes) ((bytes) / 400)
/* A page table of the host's, and one of KVM's. */
#define HOST_VIEW_BYTES (2 * PAGE_BYTES)
#define RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
/* Each view is a host mapping, and each unused one may keep a descriptor open. */
enum { MAX_VIEWS = 16384, MAX_UNUSED_VIEWS = 128 };

struct region {
	char *host;
	uint64_t start, size, reached;
};

struct view {
	struct tree_node by_name;
	struct list unused_link;
	struct host_file *file; /* a reference */
	uint64_t offset, last_epoch;
	uint32_t index, uses;
};

static int machine;
static uint32_t slot_count;
static struct region pool, files;
static struct view *views[MAX_VIEWS]; /* the first is the void */
static uint32_t lowest_free = 1, unused_count;
static struct tree by_name;
static struct list unused = LIST_INIT(unused); /* oldest first */

static bool reach(struct region *region, uint64_t end)
{
	while (region->reached < end) {
		uint64_t step = MIN(MAX(region->reached, SMALLEST_SLOT), LARGEST_SLOT);
		struct kvm_userspace_memory_region slot = {
			.slot = slot_count,
			.guest_phys_addr = region->start + region->reached,
			.memory_size = MIN(step, region->size - region->reached),
			.userspace_addr = (uintptr_t)region->host + region->reached,
		};
		if (!slot.memory_size || ioctl(machine, KVM_SET_USER_MEMORY_REGION, &slot) < 0)
			return false;
		slot_count++;
		region->reached += slot.memory_size;
	}
	return true;
}

/*
 * Where KVM shadows page tables, each costs the host two pages, and may outlast the table. Its own bound is a share
 * of all slots, which views inflate at little cost to the guest. So the bound is set, as that share of the pool alone.
 */
static bool bound_shadow_tables(void)
{
	enum { PAGES_PER_SHADOW = 50, FEWEST_SHADOWS = 640, MAX_SHADOWS = 16384 };
	uint64_t count = MIN(MAX(pool.size / PAGE_BYTES / PAGES_PER_SHADOW, FEWEST_SHADOWS), MAX_SHADOWS);
	return ioctl(machine, KVM_SET_NR_MMU_PAGES, count) == 0;
}

const char *memory_start(int vm, unsigned address_bits)
{
	struct stat status;
	INVARIANT(fstat(pool_fd(), &status) == 0);
	machine = vm;
	pool = (struct region){pool_base, 0, status.st_size};
	files = (struct region){NULL, align_up(pool.size, VIEW_BYTES), MAX_VIEWS * VIEW_BYTES};
	if ((files.start + files.size - 1) >> address_bits)
		return "this processor's virtual machines cannot address that much memory; lower --memory";
	char *room = mmap(NULL, files.size + VIEW_BYTES, PROT_NONE, RESERVED, -1, 0);
	if (room == MAP_FAILED)
		return "cannot set addresses aside for the virtual machine; lift ulimit -v";
	files.host = (char *)align_up((uintptr_t)room, VIEW_BYTES);
	if (!charge(SLOT_OVERHEAD(pool.size)))
		return "the memory limit is too small to start; raise --memory";
	if (!bound_shadow_tables() || !reach(&files, VIEW_BYTES))
		return "KVM refused the machine's memory; use --platform trap or ptrace";
	return NULL;
}

uint64_t memory_pool_bytes(void)
{
	return pool.size;
}

bool memory_reach_pool(uint64_t end)
{
	return reach(&pool, end);
}

uint64_t memory_void(void)
{
	return files.start;
}

bool memory_is_file(uint64_t address)
{
	return address >= files.start + VIEW_BYTES;
}

static struct view *view_at(uint64_t address)
{
	return views[(address - files.start) / VIEW_BYTES];
}

/* Not unique: equal keys are told apart by comparing. */
static uint64_t name_of(const struct host_file *file, uint64_t offset)
{
	return (uint64_t)host_file_fd(file) << 44 ^ offset / VIEW_BYTES;
}

static struct view *find_view(const struct host_file *file, uint64_t offset)
{
	uint64_t name = name_of(file, offset);
	for (struct tree_node *node = tree_find(&by_name, name); node && node->key == name; node = tree_next(node)) {
		struct view *view = tree_entry(node, struct view, by_name);
		if (view->file == file && view->offset == offset)
			return view;
	}
	return NULL;
}

static void set_unused(struct view *view)
{
	view->last_epoch = flush_epoch();
	list_append(&unused, &view->unused_link);
	unused_count++;
}

static void set_used(struct view *view)
{
	list_remove(&view->unused_link);
	unused_count--;
}

/* The place is never left empty, or the sentry's own memory could come to lie in the machine. */
static void blank(uint32_t index)
{
	INVARIANT(mmap(files.host + index * VIEW_BYTES, VIEW_BYTES, PROT_NONE, RESERVED | MAP_FIXED, -1, 0) !=
		  MAP_FAILED);
}

static bool map_view(uint32_t index, struct host_file *file, uint64_t offset)
{
	int prot = PROT_READ | (host_file_is_writable(file) ? PROT_WRITE : 0);
	if (mmap(files.host + index * VIEW_BYTES, VIEW_BYTES, prot, host_file_map_type(file) | MAP_FIXED,
		 host_file_fd(file), (off_t)offset) != MAP_FAILED)
		return true;
	blank(index);
	return false;
}

/* A slot is never removed, so its charge stays when the views in it close. */
static bool reach_view(uint32_t index)
{
	static uint32_t charged_views;
	for (; charged_views <= index; charged_views++)
		if (!charge(SLOT_OVERHEAD(VIEW_BYTES)))
			return false;
	return reach(&files, (index + 1) * VIEW_BYTES);
}

static struct view *add_view(struct host_file *file, uint64_t offset)
{
	while (lowest_free < MAX_VIEWS && views[lowest_free])
		lowest_free++;
	uint32_t index = lowest_free;
	if (index == MAX_VIEWS || !reach_view(index) || !charge(HOST_VIEW_BYTES))
		return NULL;
	struct view *view = heap_alloc(sizeof *view);
	if (!view || !map_view(index, file, offset)) {
		heap_free(view);
		uncharge(HOST_VIEW_BYTES);
		return NULL;
	}
	*view = (struct view){.file = host_file_get(file), .offset = offset, .index = index};
	tree_insert(&by_name, &view->by_name, name_of(file, offset));
	set_unused(view);
	return views[index] = view;
}

static void close_view(struct view *view)
{
	blank(view->index);
	set_used(view);
	tree_remove(&by_name, &view->by_name);
	views[view->index] = NULL;
	lowest_free = MIN(lowest_free, view->index);
	host_file_put(view->file);
	uncharge(HOST_VIEW_BYTES);
	heap_free(view);
}

uint64_t view_open(struct host_file *file, uint64_t offset)
{
	uint64_t start = align_down(offset, VIEW_BYTES);
	struct view *view = find_view(file, start) ?: add_view(file, start);
	return view ? files.start + view->index * VIEW_BYTES + (offset - start) : 0;
}

void view_count(uint64_t address, int change)
{
	struct view *view = view_at(address);
	if (!view->uses)
		set_used(view);
	view->uses += change;
	if (!view->uses)
		set_unused(view);
}

struct host_file *view_file(uint64_t address, uint64_t *offset)
{
	struct view *view = view_at(address);
	*offset = view->offset + address % VIEW_BYTES;
	return view->file;
}

bool views_trim(uint64_t ended_epoch, bool all)
{
	static uint64_t reviewed_epoch;
	uint32_t before = unused_count;
	for (struct view *view; (view = list_first(&unused, struct view, unused_link)) &&
				view->last_epoch <= ended_epoch && (all || unused_count > MAX_UNUSED_VIEWS);)
		close_view(view);
	/* A file that the guest can write may have been deleted, and must not go on taking the host's disk. */
	for (struct list *link = unused.prev; link != &unused;) {
		struct view *view = container_of(link, struct view, unused_link);
		link = link->prev;
		if (view->last_epoch <= reviewed_epoch)
			break;
		if (view->last_epoch <= ended_epoch && host_file_is_writable(view->file))
			close_view(view);
	}
	reviewed_epoch = ended_epoch;
	return unused_count < before;
}
