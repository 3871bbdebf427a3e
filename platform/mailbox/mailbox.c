#include "platform/mailbox/mailbox.h"

#include <asm/hwcap2.h>
#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "runtime/charge.h"

const char *mailbox_check_host(void)
{
	bool has_bases = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE;
	return has_bases ? NULL : "this host lacks the FSGSBASE instructions; use --platform ptrace";
}

void context_pool_init(struct context_pool *pool, uint64_t address)
{
	list_init(&pool->all);
	list_init(&pool->spare);
	pool->next_address = address;
	pool->end_address = address + MAX_CONTEXTS * PAGE_BYTES;
}

struct paged_context *context_pool_take(struct context_pool *pool, size_t size)
{
	struct paged_context *context = list_first(&pool->spare, struct paged_context, link);
	if (context) {
		list_remove(&context->link);
		return context;
	}
	context = pool->next_address < pool->end_address ? heap_alloc(size) : NULL;
	pfn_t page = context ? pool_alloc(POOL_ZEROED) : 0;
	if (!page) {
		heap_free(context);
		return NULL;
	}
	*context = (struct paged_context){.saved = pool_bytes(page), .page = page, .address = pool->next_address};
	pool->next_address += PAGE_BYTES;
	list_init(&context->link);
	list_append(&pool->all, &context->pool_link);
	return context;
}

void context_pool_put(struct context_pool *pool, struct paged_context *context)
{
	list_prepend(&pool->spare, &context->link);
}

void context_pool_free(struct context_pool *pool, struct changes *queue)
{
	list_for_each (context, &pool->all, struct paged_context, pool_link) {
		if (queue)
			changes_release(queue, context->page, 1);
		else
			pool_put(context->page);
		heap_free(context);
	}
}

void paged_load_regs(struct context *context, struct user_regs_struct *regs)
{
	*regs = container_of(context, struct paged_context, base)->saved->regs;
	__asm__ volatile("" ::: "memory"); /* what is checked next is this copy, not the page again */
}

void paged_get_xstate(struct context *context, void *area)
{
	memcpy(area, container_of(context, struct paged_context, base)->saved->xstate, xstate_size());
}

void paged_set_xstate(struct context *base, const void *area)
{
	struct paged_context *context = container_of(base, struct paged_context, base);
	memcpy(context->saved->xstate, area, xstate_size());
	context->needs_load = true;
}

void doorbell_drain(struct watch *watch, uint32_t events)
{
	UNINITIALIZED char discarded[DOORBELL_BYTES];
	ssize_t size = read(watch->fd, discarded, sizeof discarded);
	(void)size;
}

/* A pipe, because the host prefers to wake its reader on the processor of the writer, who is about to wait. */
bool doorbell_open(int ends[2])
{
	static struct watch watch = {.ready = doorbell_drain};
	if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0)
		return false;
	watch.fd = ends[0];
	return loop_watch_input(&watch) == 0;
}
