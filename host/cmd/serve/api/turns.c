#include "host/cmd/serve/api/turns.h"

#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>

#include "host/base/descriptor.h"
#include "host/cmd/serve/api/reply.h"
#include "host/cmd/serve/state/settings.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list queue = LIST_INIT(queue);

static bool are_rivals(const struct turn *a, const struct turn *b)
{
	return a->tenant == b->tenant && a->kind == b->kind && strcmp(a->subject, b->subject) == 0;
}

static bool is_first(const struct turn *turn)
{
	list_for_each (other, &queue, struct turn, link)
		if (are_rivals(other, turn))
			return other == turn;
	return false;
}

bool turn_take(struct turn *turn, struct request *request)
{
	int ready = 1;
	pthread_mutex_lock(&lock);
	turn->tenant = request->tenant;
	list_append(&queue, &turn->link);
	turn->wake = is_first(turn) ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	while (turn->wake >= 0 && ready > 0 && !is_first(turn)) {
		pthread_mutex_unlock(&lock);
		ready = http_wait(request, &(struct pollfd){turn->wake, POLLIN}, 1,
				  (int)serve_settings.client_timeout_ms);
		eventfd_read(turn->wake, &(eventfd_t){0});
		pthread_mutex_lock(&lock);
	}
	close_fd(&turn->wake);
	bool has_turn = ready >= 0 && is_first(turn);
	pthread_mutex_unlock(&lock);
	return has_turn ||
	       reply_error(request, ready < 0 ? STATUS_ABANDONED : 503,
			   "an earlier request %s is still in progress; try again",
			   turn->kind == TURN_CREATE ? "with this Idempotency-Key" : "to change this volume");
}

void turn_end(struct turn *turn)
{
	if (!turn->tenant)
		return;
	pthread_mutex_lock(&lock);
	bool queue_moves = is_first(turn);
	list_remove(&turn->link);
	list_for_each (other, &queue, struct turn, link)
		if (queue_moves && other->wake >= 0 && are_rivals(other, turn))
			eventfd_write(other->wake, 1);
	pthread_mutex_unlock(&lock);
	turn->tenant = NULL;
}
