/* What a thread's end does to futexes: its robust list, the locks it holds, and its tid word. */
#include "sentry/futex/internal.h"

/* The low bit of a list pointer says that the entry is a priority-inheriting futex. */
#define ENTRY_IS_PI 1UL

struct guest_robust_head {
	uint64_t first;
	int64_t word_offset;
	uint64_t in_progress;
};

static void wake_one(struct task *t, gaddr_t address)
{
	struct futex futex;
	if (futex_locate(t, address, false, &futex) == 0)
		futex_wake(&futex, 1, FUTEX_BITSET_MATCH_ANY);
}

void futex_clear_and_wake(struct task *t, gaddr_t address)
{
	const uint32_t zero = 0;
	if (copy_out(t->mm, address, &zero, sizeof zero) == 0)
		wake_one(t, address);
}

/* Marks an entry's word if t holds it. Returns false if the word cannot be reached. */
static bool release_entry(struct task *t, uint64_t entry, int64_t word_offset, bool in_progress)
{
	gaddr_t address = gaddr((entry & ~ENTRY_IS_PI) + word_offset);
	uint32_t *word = address.va % sizeof *word ? NULL : mm_word(t->mm, address, true);
	if (!word)
		return false;
	uint32_t value = __atomic_load_n(word, __ATOMIC_SEQ_CST);
	pid_t holder = (pid_t)(value & FUTEX_TID_MASK);
	/* It may have unlocked, or been woken, and died before it could wake the next. */
	bool must_wake = in_progress && !holder;
	if (holder == t->tid) {
		/* Others can only add FUTEX_WAITERS meanwhile, which these two steps keep. */
		__atomic_fetch_or(word, FUTEX_OWNER_DIED, __ATOMIC_SEQ_CST);
		must_wake = __atomic_and_fetch(word, ~FUTEX_TID_MASK, __ATOMIC_SEQ_CST) & FUTEX_WAITERS;
	}
	if (must_wake && !(entry & ENTRY_IS_PI))
		wake_one(t, address);
	return true;
}

static void release_robust_list(struct task *t, gaddr_t list)
{
	struct guest_robust_head head;
	if (copy_in(t->mm, &head, list, sizeof head))
		return;
	uint64_t entry = head.first, in_progress = head.in_progress & ~ENTRY_IS_PI;
	for (int count = 0; (entry & ~ENTRY_IS_PI) != list.va && count < ROBUST_LIST_LIMIT; count++) {
		/* Read the link first: the next holder may free the entry. */
		uint64_t next;
		int error = copy_in(t->mm, &next, gaddr(entry & ~ENTRY_IS_PI), sizeof next);
		if ((entry & ~ENTRY_IS_PI) != in_progress && !release_entry(t, entry, head.word_offset, false))
			return;
		if (error)
			return;
		entry = next;
	}
	if (in_progress)
		release_entry(t, head.in_progress, head.word_offset, true);
}

void futex_release_task(struct task *t)
{
	if (t->signals.robust_list.va)
		release_robust_list(t, t->signals.robust_list);
	t->signals.robust_list = gaddr(0);
	futex_abandon_pi(t);
}
