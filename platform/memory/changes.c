#include "platform/memory/changes.h"

#include "lib/util.h"
#include "runtime/charge.h"

enum {
	/* With the stub's own mappings, still below the host's usual vm.max_map_count of 65,530. */
	MAX_HOST_MAPPINGS = 48000,
	/* Another process can queue changes here without waiting for them. */
	MAX_UNSUBMITTED = 4096,
	RUNS_PER_RELEASE = 24,
	/* Host mappings are charged in batches. A space's own charge covers the first. */
	MAPPINGS_PER_BATCH = 512,
	/* Each map is counted twice, as it may split another, so this is half of what the host spends on one. */
	MAPPING_BYTES = 128,
	BATCH_BYTES = MAPPINGS_PER_BATCH * MAPPING_BYTES,
};

static const struct change unmap_all = {.kind = CHANGE_UNMAP, .size = GUEST_CEILING};

static bool extends(const struct change *last, const struct change *next)
{
	return last->kind == next->kind && last->prot == next->prot && last->file == next->file &&
	       last->address + last->size == next->address &&
	       (next->kind == CHANGE_UNMAP || last->offset + last->size == next->offset);
}

static bool replaces(const struct change *last, const struct change *next)
{
	return last->kind != CHANGE_RELEASE && next->address <= last->address &&
	       next->address + next->size >= last->address + last->size;
}

static struct change *append(struct changes *queue, const struct change *change, size_t runs)
{
	struct change *added = heap_alloc_overdrawn(sizeof *added + runs * sizeof *added->runs);
	*added = *change;
	if (queue->unsubmitted)
		queue->newest->next = added; // NOLINT(*NullDereference): newest is set while any is unsubmitted
	else
		queue->unsubmitted = added;
	return queue->newest = added;
}

static void discard(struct change *change)
{
	host_file_put(change->file);
	heap_free(change);
}

/* Swaps every unsubmitted mapping change for one that unmaps all. Faults bring back what is still in use. */
static void start_over(struct changes *queue)
{
	struct change *change = queue->unsubmitted;
	queue->unsubmitted = NULL;
	append(queue, &unmap_all, 0);
	for (struct change *next; change; change = next) {
		next = change->next;
		change->next = NULL;
		if (change->kind == CHANGE_RELEASE)
			queue->newest = queue->newest->next = change;
		else
			discard(change);
	}
	queue->host_mappings = queue->backlog = 0;
	/* Until the last new start is submitted, the host has made none of the mappings that were charged since. */
	if (queue->stale_bytes)
		uncharge(queue->mapping_bytes);
	else
		queue->stale_bytes = queue->mapping_bytes;
	queue->mapping_bytes = 0;
}

/* Host mappings are only a cache, so they get a small share of the limit. */
static bool may_map_more(struct changes *queue)
{
	if (likely(queue->host_mappings < MAPPINGS_PER_BATCH + queue->mapping_bytes / MAPPING_BYTES))
		return true;
	size_t share = MAX(charge_room() / 32, charge_usage()->limit / 200);
	if (queue->host_mappings > MAX_HOST_MAPPINGS || queue->mapping_bytes > share || !charge(BATCH_BYTES))
		return false;
	queue->mapping_bytes += BATCH_BYTES;
	return true;
}

static bool unmaps_all(const struct change *change)
{
	return change->kind == CHANGE_UNMAP && change->size == GUEST_CEILING;
}

void changes_add(struct changes *queue, const struct change *change)
{
	if (unmaps_all(change) || queue->backlog > MAX_UNSUBMITTED || !may_map_more(queue))
		start_over(queue);
	struct change *last = queue->unsubmitted ? queue->newest : NULL;
	if (last && extends(last, change)) {
		last->size += change->size;
		return;
	}
	if (change->file)
		host_file_get(change->file);
	queue->host_mappings += change->kind == CHANGE_UNMAP ? 1 : 2;
	if (last && replaces(last, change)) {
		host_file_put(last->file);
		*last = *change;
	} else {
		append(queue, change, 0);
		queue->backlog++;
	}
}

void changes_release(struct changes *queue, pfn_t first, uint32_t count)
{
	struct change *last = queue->unsubmitted ? queue->newest : NULL;
	if (!last || last->kind != CHANGE_RELEASE || last->size == RUNS_PER_RELEASE)
		last = append(queue, &(struct change){.kind = CHANGE_RELEASE}, RUNS_PER_RELEASE);
	if (last->size && last->runs[last->size - 1].first + last->runs[last->size - 1].count == first)
		last->runs[last->size - 1].count += count;
	else
		last->runs[last->size++] = (struct page_run){first, count};
	queue->held_pages += count;
}

void changes_submit(struct changes *queue, uint32_t ticket)
{
	struct change *change = queue->unsubmitted;
	queue->unsubmitted = change->next;
	if (!queue->unsubmitted)
		queue->backlog = 0;
	if (unmaps_all(change)) {
		change->offset = queue->stale_bytes;
		queue->stale_bytes = 0;
	}
	change->ticket = ticket;
	change->next = NULL;
	*(queue->submitted ? &queue->last_submitted->next : &queue->submitted) = change;
	queue->last_submitted = change;
}

static void retire_oldest(struct changes *queue)
{
	struct change *change = queue->submitted;
	queue->submitted = change->next;
	for (size_t i = 0; change->kind == CHANGE_RELEASE && i < change->size; i++) {
		pool_put_run(change->runs[i].first, change->runs[i].count);
		queue->held_pages -= change->runs[i].count;
	}
	if (unmaps_all(change))
		uncharge(change->offset);
	discard(change);
}

void changes_retire(struct changes *queue, uint32_t ticket)
{
	while (queue->submitted && (int32_t)(ticket - queue->submitted->ticket) >= 0)
		retire_oldest(queue);
}

void changes_retire_all(struct changes *queue)
{
	while (queue->unsubmitted)
		changes_submit(queue, 0);
	while (queue->submitted)
		retire_oldest(queue);
	uncharge(queue->mapping_bytes);
	queue->mapping_bytes = 0;
}
