#include "fs/anon/aio.h"

#include "fs/anon/eventfd.h"
#include "fs/vfs/poll.h"
#include "fs/vfs/special.h"
#include "platform/memory/mappable.h"
#include "runtime/charge.h"
#include "runtime/timer.h"

#define LEAST_PLACES 127 /* Linux rounds a context up to a page of events */

struct aio {
	const struct mm *user; /* only compared; NULL once ended */
	unsigned capacity, outstanding;
	struct list polling, finished;
	struct waitq changes;
	struct mappable contents;
	pfn_t page;
};

struct aio_request {
	struct aio *aio;
	struct list link;
	struct io_event event;
	struct file *doorbell;

	struct file *polled;
	uint32_t wanted;
	struct waiter waiter;
	struct timer recheck;
};

static unsigned total_capacity;

static void free_request(struct aio_request *request)
{
	waitq_remove(&request->waiter);
	timer_cancel(&request->recheck);
	list_remove(&request->link);
	request->aio->outstanding--;
	file_put(request->polled);
	file_put(request->doorbell);
	heap_free(request);
}

void aio_end(struct file *context)
{
	struct aio *aio = context->state;
	aio->user = NULL;
	total_capacity -= aio->capacity;
	aio->capacity = 0;
	/* Freeing one may sleep, and a poll may finish meanwhile. */
	while (!list_empty(&aio->polling))
		free_request(list_first(&aio->polling, struct aio_request, link));
	while (!list_empty(&aio->finished))
		free_request(list_first(&aio->finished, struct aio_request, link));
	waitq_wake(&aio->changes, WAKE_ANY);
}

static pfn_t blank_page(struct mappable *contents, uint64_t index, bool fill)
{
	struct aio *aio = container_of(contents, struct aio, contents);
	if (!aio->page && fill)
		aio->page = pool_alloc(POOL_ZEROED);
	return aio->page;
}

static int aio_mappable(struct file *file, bool shared_write, struct mappable **contents)
{
	*contents = &((struct aio *)file->state)->contents;
	return 0;
}

static void aio_release(struct file *file)
{
	struct aio *aio = file->state;
	aio_end(file);
	mappable_destroy(&aio->contents);
	if (aio->page)
		pool_put(aio->page);
	heap_free(aio);
}

static const struct file_ops aio_ops = {.mappable = aio_mappable, .release = aio_release};

int aio_create(const struct mm *user, unsigned capacity, struct file **context)
{
	if (capacity > AIO_MAX_REQUESTS - total_capacity)
		return -EAGAIN;
	struct aio *aio = heap_alloc(sizeof *aio);
	*context = aio ? pseudo_file_create(PSEUDO_NAMED, "/[aio] (deleted)", O_RDWR, &aio_ops) : NULL;
	if (!*context) {
		heap_free(aio);
		return -ENOMEM;
	}
	*aio = (struct aio){
		user, capacity, 0, LIST_INIT(aio->polling), LIST_INIT(aio->finished), WAITQ_INIT(aio->changes)};
	mappable_init(&aio->contents);
	aio->contents.size = PAGE_BYTES;
	aio->contents.page = blank_page;
	(*context)->state = aio;
	total_capacity += capacity;
	return 0;
}

bool aio_belongs_to(const struct file *file, const struct mm *user)
{
	return file->ops == &aio_ops && ((struct aio *)file->state)->user == user;
}

struct aio_request *aio_begin(struct file *context, uint64_t iocb, uint64_t data, struct file *doorbell)
{
	struct aio *aio = context->state;
	bool has_place = aio->outstanding < MAX(2 * aio->capacity, LEAST_PLACES);
	struct aio_request *request = has_place ? heap_alloc(sizeof *request) : NULL;
	if (!request)
		return NULL;
	request->aio = aio;
	request->event = (struct io_event){.data = data, .obj = iocb};
	request->doorbell = doorbell ? file_get(doorbell) : NULL;
	list_init(&request->link);
	list_init(&request->waiter.link);
	aio->outstanding++;
	return request;
}

void aio_finish(struct aio_request *request, int64_t result)
{
	waitq_remove(&request->waiter);
	timer_cancel(&request->recheck);
	request->event.res = result;
	list_remove(&request->link);
	list_append(&request->aio->finished, &request->link);
	waitq_wake(&request->aio->changes, WAKE_ANY);
	if (request->doorbell)
		eventfd_signal(request->doorbell);
}

static void check_polled(struct timer *timer)
{
	struct aio_request *request = container_of(timer, struct aio_request, recheck);
	uint32_t events = file_poll(request->polled) & request->wanted;
	if (events)
		aio_finish(request, events);
}

/* Checks from the event loop: finishing here could ring a doorbell that another request polls, without end. */
static void polled_changed(struct waiter *waiter, uint32_t events)
{
	timer_arm(&container_of(waiter, struct aio_request, waiter)->recheck, 0, check_polled);
}

void aio_finish_when_ready(struct aio_request *request, struct file *file, uint32_t events)
{
	request->polled = file_get(file);
	request->wanted = events | POLLERR | POLLHUP;
	request->waiter.events = poll_interest(events);
	request->waiter.notify = polled_changed;
	list_append(&request->aio->polling, &request->link);
	waitq_add(file->readiness, &request->waiter);
	check_polled(&request->recheck);
}

bool aio_cancel(struct file *context, uint64_t iocb)
{
	list_for_each (request, &((struct aio *)context->state)->polling, struct aio_request, link) {
		if (request->event.obj == iocb) {
			aio_finish(request, 0);
			return true;
		}
	}
	return false;
}

long aio_collect(struct file *context, struct iter *to, long least, ktime_t deadline)
{
	struct aio *aio = context->state;
	long count = 0;
	for (int why = deadline == DO_NOT_WAIT ? -ETIMEDOUT : 0;;
	     why = waitq_sleep(&aio->changes, WAKE_ANY, deadline)) {
		for (; to->left >= sizeof(struct io_event) && !list_empty(&aio->finished); count++) {
			struct aio_request *request = list_first(&aio->finished, struct aio_request, link);
			if (iter_put(to, &request->event, sizeof request->event) != sizeof request->event)
				return count ? count : -EFAULT;
			free_request(request);
		}
		if (!aio->user)
			return count ? count : -EINVAL;
		if (count >= least || why == -ETIMEDOUT)
			return count;
		if (why)
			return count ? count : -EINTR;
	}
}
