#include "platform/changes.h"

#include "lib/charge.h"

/* Below the host's usual vm.max_map_count, 65,530. */
enum { MOST_HOST_MAPPINGS = 60000 };

static bool extends(const struct change *last, const struct change *next)
{
	bool addresses_follow = next->kind == CHANGE_RELEASE || last->address + last->size == next->address;
	bool offsets_follow = next->kind == CHANGE_UNMAP || last->offset + last->size == next->offset;
	return last->kind == next->kind && last->prot == next->prot && last->file == next->file && addresses_follow &&
	       offsets_follow;
}

static bool replaces(const struct change *last, const struct change *next)
{
	return last->kind != CHANGE_RELEASE && next->kind != CHANGE_RELEASE && next->address <= last->address &&
	       next->address + next->size >= last->address + last->size;
}

static void append(struct changes *queue, const struct change *change)
{
	struct change *last = queue->unsubmitted ? queue->newest : NULL;
	if (last && extends(last, change)) {
		last->size += change->size;
		return;
	}
	if (change->file)
		host_file_get(change->file);
	if (last && replaces(last, change)) {
		host_file_put(last->file);
		*last = *change;
		return;
	}
	struct change *added = heap_alloc_overdrawn(sizeof *added);
	*added = *change;
	*(queue->oldest ? &queue->newest->next : &queue->oldest) = added;
	queue->newest = added;
	if (!queue->unsubmitted)
		queue->unsubmitted = added;
}

void changes_add(struct changes *queue, const struct change *change)
{
	if (change->kind == CHANGE_RELEASE) {
		queue->held_bytes += change->size;
	} else if (change->size == GUEST_CEILING) {
		queue->host_mappings = 0;
	} else {
		if (queue->host_mappings > MOST_HOST_MAPPINGS) { /* faults bring back what is still in use */
			append(queue, &(struct change){.kind = CHANGE_UNMAP, .size = GUEST_CEILING});
			queue->host_mappings = 0;
		}
		queue->host_mappings += change->kind == CHANGE_UNMAP ? 1 : 2;
	}
	append(queue, change);
}

void changes_submit(struct changes *queue, uint32_t ticket)
{
	queue->unsubmitted->ticket = ticket;
	queue->unsubmitted = queue->unsubmitted->next;
}

static void retire_oldest(struct changes *queue)
{
	struct change *change = queue->oldest;
	queue->oldest = change->next;
	if (change->kind == CHANGE_RELEASE) {
		pool_put_run(change->offset >> PAGE_SHIFT, change->size >> PAGE_SHIFT);
		queue->held_bytes -= change->size;
	}
	host_file_put(change->file);
	heap_free(change);
}

void changes_retire(struct changes *queue, uint32_t ticket)
{
	while (queue->oldest != queue->unsubmitted && (int32_t)(ticket - queue->oldest->ticket) >= 0)
		retire_oldest(queue);
}

void changes_retire_all(struct changes *queue)
{
	queue->unsubmitted = NULL;
	while (queue->oldest)
		retire_oldest(queue);
}
