#include "sentry/signal/queue.h"

#include "runtime/charge.h"
#include "sentry/task/task.h"

/* What the thread did itself goes first, so that its frame shows the instruction at fault. */
#define SYNCHRONOUS_SIGNALS \
	(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGFPE) | \
	 SIGNAL_BIT(SIGSYS))

struct signal_quota {
	struct tree_node by_uid;
	uint64_t used;
};

static struct tree quotas;

static struct signal_quota *find_quota(uint32_t uid)
{
	return tree_entry(tree_find(&quotas, uid), struct signal_quota, by_uid);
}

uint64_t signal_quota_used(uint32_t uid)
{
	const struct signal_quota *quota = find_quota(uid);
	return quota ? quota->used : 0;
}

struct signal_quota *signal_quota_take(uint32_t uid, uint64_t limit)
{
	struct signal_quota *quota = find_quota(uid);
	if ((quota ? quota->used : 0) >= limit)
		return NULL;
	if (!quota) {
		quota = heap_alloc(sizeof *quota);
		if (!quota)
			return NULL;
		tree_insert(&quotas, &quota->by_uid, uid);
	}
	quota->used++;
	return quota;
}

void signal_quota_return(struct signal_quota *quota)
{
	if (!quota || --quota->used)
		return;
	tree_remove(&quotas, &quota->by_uid);
	heap_free(quota);
}

void signal_queue_lend(struct signal_queue *queue, struct queued_signal *entry)
{
	entry->queue = queue;
	tree_insert(&queue->entries, &entry->node, entry->info.si_signo);
	queue->pending |= SIGNAL_BIT(entry->info.si_signo);
}

static struct queued_signal *make_entry(const struct task *t, const siginfo_t *info)
{
	bool exempt = info->si_signo < SIGNAL_FIRST_REALTIME && info->si_code >= 0;
	struct signal_quota *quota =
		signal_quota_take(t->cred->uid, exempt ? UINT64_MAX : task_rlimit(t, RLIMIT_SIGPENDING));
	if (!quota)
		return NULL;
	struct queued_signal *entry = heap_alloc_raw(sizeof *entry);
	if (!entry) {
		signal_quota_return(quota);
		return NULL;
	}
	*entry = (struct queued_signal){.quota = quota, .info = *info};
	return entry;
}

int signal_queue_add(struct signal_queue *queue, const struct task *t, const siginfo_t *info)
{
	struct queued_signal *entry = make_entry(t, info);
	if (entry) {
		signal_queue_lend(queue, entry);
		return 0;
	}
	if (info->si_signo >= SIGNAL_FIRST_REALTIME && info->si_code != SI_USER)
		return -EAGAIN;
	/* kill never fails for want of room: the signal arrives without its details. */
	queue->pending |= SIGNAL_BIT(info->si_signo);
	return 0;
}

static struct queued_signal *oldest_entry(const struct signal_queue *queue, int signal)
{
	return tree_entry(tree_find(&queue->entries, signal), struct queued_signal, node);
}

void signal_queue_withdraw(struct queued_signal *entry)
{
	struct signal_queue *queue = entry->queue;
	if (!queue)
		return;
	entry->queue = NULL;
	tree_remove(&queue->entries, &entry->node);
	if (!oldest_entry(queue, entry->info.si_signo))
		queue->pending &= ~SIGNAL_BIT(entry->info.si_signo);
}

int signal_queue_take(struct signal_queue *queue, sigmask_t wanted, siginfo_t *info)
{
	sigmask_t ready = queue->pending & wanted;
	if (!ready)
		return 0;
	if (ready & SYNCHRONOUS_SIGNALS)
		ready &= SYNCHRONOUS_SIGNALS;
	int signal = __builtin_ctzll(ready) + 1;
	struct queued_signal *entry = oldest_entry(queue, signal);
	if (!entry) {
		queue->pending &= ~SIGNAL_BIT(signal);
		*info = (siginfo_t){.si_signo = signal, .si_code = SI_USER};
		return signal;
	}
	signal_queue_withdraw(entry);
	if (entry->left_queue) {
		entry->left_queue(entry);
		*info = entry->info;
	} else {
		*info = entry->info;
		signal_quota_return(entry->quota);
		heap_free(entry);
	}
	return signal;
}

void signal_queue_discard(struct signal_queue *queue, sigmask_t unwanted)
{
	siginfo_t info;
	while (signal_queue_take(queue, unwanted, &info))
		continue;
}
