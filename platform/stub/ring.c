/*
 * Only a stub can change its own mappings, so the sentry writes host calls to a ring that the stub maps read-only, and
 * the stub's mapper makes them in order. Each entry has a ticket, which counts the entries so far.
 *
 * The sentry learns how far the mapper has got in two ways. The mapper writes its last ticket to the progress page,
 * and a carrier waits for that before it resumes the guest. This is cheap, but the guest can write the same page, so it
 * is only a hint. A receipt is proof: it is an entry that has the mapper pwrite a ticket to a page that no stub maps,
 * through a descriptor that carriers lack. Only a receipt lets an entry be written again, a released page go back to
 * the pool, or stub_sync return. A receipt costs a host call, so we ask for one only when something waits for it. Two
 * entries are always kept free, so that even a full ring can ask.
 */
#include "platform/stub/ring.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/log.h"
#include "platform/stub/filter.h"

/* Entries kept free for a receipt: the pwrite, and the doorbell. */
enum { RECEIPT_ENTRIES = 2 };

/* Stubs with changes to submit, a mapper to wake or a receipt to collect. */
static struct list busy = LIST_INIT(busy);

static uint32_t *receipt_word(const struct stub *stub)
{
	return pool_bytes(stub->receipt_page);
}

static void mark_busy(struct stub *stub)
{
	if (list_empty(&stub->busy_link))
		list_append(&busy, &stub->busy_link);
}

bool ring_open(struct stub *stub)
{
	list_init(&stub->busy_link);
	waitq_init(&stub->progressed);
	stub->ring_page = pool_alloc(POOL_ZEROED);
	stub->progress_page = pool_alloc(POOL_ZEROED);
	stub->receipt_page = pool_alloc(POOL_STALE);
	if (!stub->ring_page || !stub->progress_page || !stub->receipt_page)
		return false;
	stub->ring = pool_bytes(stub->ring_page);
	stub->progress = pool_bytes(stub->progress_page);
	*receipt_word(stub) = 0;
	stub_map_own_pages(stub, STUB_PROGRESS, stub->progress_page, 1);
	return true;
}

void ring_close(struct stub *stub)
{
	list_remove(&stub->busy_link);
	changes_retire_all(&stub->space.changes);
	const pfn_t pages[] = {stub->ring_page, stub->progress_page, stub->receipt_page};
	for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
		if (pages[i])
			pool_put(pages[i]);
}

static unsigned free_entries(const struct stub *stub)
{
	return RING_ENTRIES - (stub->last_ticket - stub->acknowledged);
}

void ring_push(struct stub *stub, struct host_call call)
{
	INVARIANT(free_entries(stub));
	call.ticket = ++stub->last_ticket;
	stub->ring->entries[stub->next_entry] = call;
	stub->next_entry = (stub->next_entry + 1) % RING_ENTRIES;
	__atomic_store_n(&stub->ring->head, stub->last_ticket, __ATOMIC_RELEASE);
	mark_busy(stub);
}

/* The mapper copies this entry's own ticket, from the read-only ring to the receipt page. */
static void push_receipt(struct stub *stub)
{
	uint64_t ticket = STUB_BASE + STUB_RING + (uint64_t)stub->next_entry * RING_ENTRY_BYTES + ENTRY_TICKET;
	ring_push(stub, (struct host_call){
				SYS_pwrite64,
				{pool_fd(), ticket, sizeof(uint32_t), (uint64_t)stub->receipt_page << PAGE_SHIFT}});
	stub->requested = stub->settled_at = stub->last_ticket;
}

static bool receipt_covers_ring(const struct stub *stub)
{
	return stub->settled_at == stub->last_ticket;
}

bool ring_is_settled(const struct stub *stub)
{
	return receipt_covers_ring(stub) && stub->acknowledged == stub->requested;
}

static void wake_mapper(struct stub *stub)
{
	stub->woken_for = stub->last_ticket;
	syscall(SYS_futex, &stub->ring->head, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void ring_ask_for_receipt(struct stub *stub)
{
	if (!receipt_covers_ring(stub))
		push_receipt(stub);
	if (stub->requested == stub->last_ticket && stub->acknowledged != stub->requested) {
		ring_push(stub, (struct host_call){SYS_write, {DOORBELL_FD, STUB_BASE + CONSTANT_ONE, 1}});
		stub->settled_at = stub->last_ticket;
	}
	/* No carrier is trusted to wake the mapper for this. */
	if (stub->asked_for != stub->last_ticket) {
		stub->asked_for = stub->last_ticket;
		wake_mapper(stub);
	}
}

static void collect_receipt(struct stub *stub)
{
	/* The host's write may be seen half done. With so few entries in flight, such a value is out of range. */
	uint32_t ticket = __atomic_load_n(receipt_word(stub), __ATOMIC_ACQUIRE);
	if (ticket - stub->acknowledged - 1 >= stub->requested - stub->acknowledged)
		return;
	stub->acknowledged = ticket;
	changes_retire(&stub->space.changes, ticket);
	waitq_wake(&stub->progressed, WAKE_ANY);
}

bool stub_has_room(struct stub *stub, unsigned count)
{
	if (free_entries(stub) >= count + RECEIPT_ENTRIES)
		return true;
	ring_ask_for_receipt(stub);
	return false;
}

static struct host_call map_call(uint64_t address, uint64_t size, int prot, int flags, int fd, uint64_t offset)
{
	return (struct host_call){SYS_mmap, {address, size, prot, MAP_FIXED | flags, fd, offset}};
}

void stub_map_own_pages(struct stub *stub, uint64_t place, pfn_t first, uint32_t count)
{
	ring_push(stub, map_call(STUB_BASE + place, count * PAGE_BYTES, PROT_READ | PROT_WRITE,
				 MAP_SHARED | MAP_POPULATE, pool_fd(), (uint64_t)first << PAGE_SHIFT));
}

void stub_clone_thread(struct stub *stub, uint32_t child, uint64_t tid_place, uint64_t argument)
{
	ring_push(stub, (struct host_call){SYS_clone,
					   {CLONE_AS_THREAD, 0, STUB_BASE + tid_place, 0, 0, argument},
					   .child = child});
}

static void push_change(struct stub *stub, const struct change *change)
{
	int prot = change->prot & (PROT_READ | PROT_WRITE | PROT_EXEC);
	int populate = change->prot & PROT_SOON_USED ? MAP_POPULATE : 0;
	int fd = change->file ? host_file_fd(change->file) : pool_fd();
	int type = change->file ? host_file_map_type(change->file) : MAP_SHARED;
	if (change->kind == CHANGE_UNMAP)
		ring_push(stub, (struct host_call){SYS_munmap, {change->address, change->size}});
	else
		ring_push(stub, map_call(change->address, change->size, prot,
					 type == MAP_SHARED ? type | populate : type, fd, change->offset));
}

bool stub_flush(struct stub *stub)
{
	struct changes *queue = &stub->space.changes;
	if (!queue->unsubmitted || stub->space.lost)
		return true;
	bool pages_wait = false;
	for (const struct change *change; (change = queue->unsubmitted);) {
		if (change->kind == CHANGE_RELEASE)
			pages_wait = true;
		else if (stub_has_room(stub, 1))
			push_change(stub, change);
		else
			return false;
		changes_submit(queue, receipt_covers_ring(stub) ? stub->requested : stub->last_ticket);
	}
	/* A receipt costs a host call, so it waits until it frees something. */
	if ((pages_wait || free_entries(stub) < RING_ENTRIES / 2) && !receipt_covers_ring(stub))
		push_receipt(stub);
	changes_retire(queue, stub->acknowledged);
	return true;
}

void stub_changed(struct space *space)
{
	mark_busy(stub_of(space));
}

void stub_leave_waking_to_carrier(struct stub *stub)
{
	stub->woken_for = stub->last_ticket;
}

bool stub_seems_behind(const struct stub *stub)
{
	return __atomic_load_n(&stub->progress->done, __ATOMIC_RELAXED) != stub->last_ticket;
}

void stubs_collect(void)
{
	list_for_each (stub, &busy, struct stub, busy_link)
		collect_receipt(stub);
}

void stubs_submit(void)
{
	list_for_each (stub, &busy, struct stub, busy_link) {
		bool flushed = stub_flush(stub);
		if (stub->woken_for != stub->last_ticket && !stub->space.lost)
			wake_mapper(stub);
		if (stub->space.lost || (flushed && stub->acknowledged == stub->requested))
			list_remove(&stub->busy_link);
	}
}

void stub_sync(struct space *space)
{
	struct stub *stub = stub_of(space);
	/* Siblings may add changes for ever, so the goal is fixed once all that was queued is on the ring. */
	while (!stub_flush(stub))
		waitq_park(&stub->progressed);
	if (space->lost || ring_is_settled(stub))
		return;
	ring_ask_for_receipt(stub);
	mark_busy(stub);
	for (uint32_t goal = stub->requested; !stub->reaped && (int32_t)(goal - stub->acknowledged) > 0;)
		waitq_park(&stub->progressed);
}

bool rings_hurry_pages(void)
{
	bool any = false;
	list_for_each (stub, &busy, struct stub, busy_link) {
		if (stub->space.changes.held_pages && !stub->space.lost) {
			stub_flush(stub);
			ring_ask_for_receipt(stub);
			any = true;
		}
	}
	return any;
}
