#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "platform/kvm/flush.h"
#include "platform/kvm/kvm.h"
#include "platform/kvm/memory.h"
#include "runtime/charge.h"
#include "runtime/wait.h"

/* Of a larger range of a file, only the parts in use are mapped. */
#define MAX_MAPPED_AHEAD (128UL << 20)

static struct list busy = LIST_INIT(busy);
static bool has_news;
static uint64_t ended_epoch;
static struct waitq epoch_ended = WAITQ_INIT(epoch_ended);

static bool add_mailboxes(struct vm_space *space)
{
	uint32_t wanted = align_up((uint64_t)vm_max_vcpus() * MAILBOX_BYTES, PAGE_BYTES) >> PAGE_SHIFT, count = wanted;
	space->mailbox_page = pool_alloc_run(&count, POOL_ZEROED);
	if (!space->mailbox_page)
		return false;
	space->mailbox_pages = count;
	space->mailboxes = pool_bytes(space->mailbox_page);
	return count == wanted && tables_map(&space->tables, own_address(OWN_MAILBOXES), count * PAGE_BYTES,
					     (uint64_t)space->mailbox_page << PAGE_SHIFT, PROT_WRITE);
}

int vm_space_create(struct space **created)
{
	struct vm_space *space = heap_alloc(sizeof *space);
	if (!space || !tables_create(&space->tables, &space->base.changes)) {
		heap_free(space);
		return -ENOMEM;
	}
	context_pool_init(&space->contexts, own_address(OWN_CONTEXTS));
	list_init(&space->busy_link);
	if (!machine_map_shared_pages(&space->tables) || !add_mailboxes(space)) {
		vm_space_destroy(&space->base);
		return -ENOMEM;
	}
	*created = &space->base;
	return 0;
}

void vm_space_changed(struct space *base)
{
	struct vm_space *space = vm_space_of(base);
	if (list_empty(&space->busy_link))
		list_append(&busy, &space->busy_link);
	has_news = true;
}

void vm_space_destroy(struct space *space)
{
	vm_space_of(space)->is_destroyed = true;
	vm_space_changed(space);
}

static void tear_down(struct vm_space *space)
{
	struct changes *changes = &space->base.changes;
	tables_destroy(&space->tables);
	if (space->mailbox_pages)
		changes_release(changes, space->mailbox_page, space->mailbox_pages);
	context_pool_free(&space->contexts, changes);
}

/* Picks pages of files by their physical address. With one page of a view it picks all that follow. */
typedef bool page_picker(uint64_t physical, void *notes);

static bool is_chosen(const struct tables *tables, uint64_t address, page_picker *picks, void *notes)
{
	uint64_t physical = tables_translate(tables, address);
	return memory_is_file(physical) && picks(physical, notes);
}

static void unmap_chosen(struct tables *tables, uint64_t address, uint64_t end, page_picker *picks, void *notes)
{
	for (; address < end; address += PAGE_BYTES) {
		uint64_t first = address;
		while (address < end && is_chosen(tables, address, picks, notes))
			address += PAGE_BYTES;
		if (address > first)
			tables_unmap(tables, first, address - first);
	}
}

/* Returns whether any page was chosen. */
static bool unmap_files(struct vm_space *space, page_picker *picks, void *notes)
{
	struct tables *tables = &space->tables;
	uint64_t before = tables->file_bytes;
	for (uint64_t start = 0, end;
	     tables->file_bytes && (start = tables_next(tables, start, GUEST_CEILING)) < GUEST_CEILING; start = end) {
		end = start + HUGE_PAGE_BYTES;
		if (!tables_is_huge(tables, start) || is_chosen(tables, end - PAGE_BYTES, picks, notes))
			unmap_chosen(tables, start, end, picks, notes);
	}
	return tables->file_bytes < before;
}

static bool is_any_page(uint64_t physical, void *unused)
{
	return true;
}

struct measured_file {
	struct host_file *file;
	uint64_t size;
};

static bool is_past_end(uint64_t physical, void *notes)
{
	struct measured_file *last = notes;
	uint64_t offset;
	struct host_file *file = view_file(physical, &offset);
	struct stat status;
	if (file != last->file)
		*last = (struct measured_file){
			file, fstatat(host_file_fd(file), "", &status, AT_EMPTY_PATH) == 0 ? status.st_size : 0};
	return offset >= last->size;
}

bool vm_space_unmap_past_ends(struct vm_space *space)
{
	vm_space_changed(&space->base);
	return unmap_files(space, is_past_end, &(struct measured_file){0});
}

/* Any mapping may be dropped, unless a thread is waiting for it. */
static void note_failure(struct vm_space *space, uint64_t address, uint64_t size)
{
	if (space->last_fault - address >= size)
		return;
	if (space->tables.file_bytes > MAX_MAPPED_AHEAD)
		unmap_files(space, is_any_page, NULL);
	else
		space->is_starved = true;
}

static void map_file_part(struct vm_space *space, const struct change *change, uint64_t start, uint64_t end)
{
	for (uint64_t size; start < end; start += size) {
		uint64_t offset = change->offset + (start - change->address),
			 physical = view_open(change->file, offset);
		size = MIN(end - start, VIEW_BYTES - offset % VIEW_BYTES);
		if (physical && tables_map(&space->tables, start, size, physical, change->prot))
			continue;
		tables_unmap(&space->tables, start, size);
		note_failure(space, start, size);
	}
}

static void map_file(struct vm_space *space, const struct change *change)
{
	uint64_t start = change->address, end = start + change->size;
	if (change->size <= MAX_MAPPED_AHEAD) {
		map_file_part(space, change, start, end);
		return;
	}
	for (uint64_t stop; (start = tables_next(&space->tables, start, end)) < end; start = stop) {
		stop = MIN(end, align_down(start, HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES);
		map_file_part(space, change, start, stop);
	}
	uint64_t missed = align_down(space->last_fault, HUGE_PAGE_BYTES);
	map_file_part(space, change, MAX(missed, change->address), MIN(missed + HUGE_PAGE_BYTES, end));
}

static void make_change(struct vm_space *space, const struct change *change)
{
	if (change->kind == CHANGE_RELEASE)
		return;
	if (change->kind == CHANGE_UNMAP || !(change->prot & (PROT_READ | PROT_WRITE | PROT_EXEC)))
		tables_unmap(&space->tables, change->address, change->size);
	else if (change->kind == CHANGE_MAP_FILE)
		map_file(space, change);
	else if (!tables_map(&space->tables, change->address, change->size, change->offset, change->prot))
		note_failure(space, change->address, change->size);
}

/* A vCPU that lost its tables would fault without end, so a destroyed space is kept until the last has left. */
static void make_changes(struct vm_space *space, uint64_t epoch)
{
	struct changes *changes = &space->base.changes;
	if (space->is_destroyed && space->vcpus)
		return;
	if (space->is_destroyed && space->tables.root)
		tear_down(space);
	while (changes->unsubmitted) {
		if (!space->is_destroyed)
			make_change(space, changes->unsubmitted);
		changes_submit(changes, epoch);
		space->last_epoch = epoch;
	}
	changes->host_mappings = 0;
}

static void retire(uint64_t epoch)
{
	ended_epoch = epoch;
	list_for_each (space, &busy, struct vm_space, busy_link) {
		struct changes *changes = &space->base.changes;
		changes_retire(changes, epoch);
		if (changes->submitted || changes->unsubmitted || (space->is_destroyed && space->tables.root))
			continue;
		list_remove(&space->busy_link);
		if (space->is_destroyed) {
			changes_retire_all(changes);
			heap_free(space);
		}
	}
	tables_note_epoch(epoch);
	views_trim(epoch, false);
	waitq_wake(&epoch_ended, WAKE_ANY);
}

void vm_spaces_settle(void)
{
	if (has_news) {
		uint64_t epoch = flush_epoch();
		has_news = false;
		list_for_each (space, &busy, struct vm_space, busy_link)
			make_changes(space, epoch);
		/* They are on their way out while the flush runs, and none enters again before it has. */
		vm_dispatch_recall_stale(epoch);
		flush_run();
	}
	if (ended_epoch + 1 == flush_epoch())
		return;
	uint64_t awaited = vm_dispatch_awaited_epoch(), epoch = MIN(awaited, flush_epoch()) - 1;
	if (epoch != ended_epoch)
		retire(epoch);
}

static void await_epoch(uint64_t epoch)
{
	while (ended_epoch < epoch)
		waitq_park(&epoch_ended);
}

void vm_space_sync(struct space *space)
{
	vm_spaces_settle();
	await_epoch(vm_space_of(space)->last_epoch);
}

bool vm_spaces_reclaim(void)
{
	enum { MAX_ROUNDS = 4 };
	size_t used = charge_usage()->used;
	bool waited = false;
	vm_spaces_settle();
	for (int round = 0; round < MAX_ROUNDS && !list_empty(&busy); round++) {
		waited = true;
		waitq_park(&epoch_ended);
		vm_spaces_settle();
	}
	tables_drop_spares();
	views_trim(ended_epoch, true);
	return waited || charge_usage()->used < used;
}

bool vm_space_peek(struct vm_space *space, uint64_t address, void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		uint64_t physical = tables_translate(&space->tables, address + i), offset;
		const char *page = NULL;
		if (memory_is_file(physical)) {
			struct host_file *file = view_file(physical, &offset);
			page = host_file_page(file, offset);
		} else if (physical && physical < memory_pool_bytes()) {
			page = pool_bytes(physical >> PAGE_SHIFT);
		}
		if (!page)
			return false;
		((char *)bytes)[i] = READ_ONCE(page[physical % PAGE_BYTES]);
	}
	return true;
}
