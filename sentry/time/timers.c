#include "sentry/time/timers.h"

#include <limits.h>

#include "lib/text.h"
#include "runtime/charge.h"
#include "sentry/signal/pending.h"

/* In the whole sandbox, whatever RLIMIT_SIGPENDING says: all of them may come due at once. */
#define MAX_POSIX_TIMERS 65536

static unsigned posix_timer_count;

struct process_timers {
	struct process *process;
	struct signal_timer intervals[ITIMER_PROF + 1];
	struct tree posix; /* by number */
	int next_id;
	struct timer cpu_limit;
	struct queued_signal cpu_limit_signal;
};

static struct process_timers *timers_of(struct process *process)
{
	static const struct {
		enum clock_source source;
		int signal;
	} kinds[] = {
		[ITIMER_REAL] = {SOURCE_MONOTONIC, SIGALRM},
		[ITIMER_VIRTUAL] = {SOURCE_USER_CPU, SIGVTALRM},
		[ITIMER_PROF] = {SOURCE_CPU, SIGPROF},
	};
	if (process->signals.timers)
		return process->signals.timers;
	struct process_timers *timers = heap_alloc(sizeof *timers);
	if (!timers)
		return NULL;
	timers->process = process;
	timers->cpu_limit_signal.info = signal_info_from(NULL, SIGXCPU);
	for (size_t which = 0; which < ARRAY_SIZE(kinds); which++)
		timers->intervals[which] = (struct signal_timer){
			.clock = {.source = kinds[which].source, .process = process},
			.process = process,
			.entry.info = signal_info_from(NULL, kinds[which].signal),
		};
	process->signals.timers = timers;
	return timers;
}

void timers_destroy(struct process *process)
{
	struct process_timers *timers = process->signals.timers;
	if (!timers)
		return;
	posix_timers_delete_all(process);
	for (size_t which = 0; which < ARRAY_SIZE(timers->intervals); which++)
		signal_timer_stop(&timers->intervals[which]);
	timer_cancel(&timers->cpu_limit);
	signal_queue_withdraw(&timers->cpu_limit_signal);
	heap_free(timers);
	process->signals.timers = NULL;
}

struct timer_setting itimer_get(const struct process *process, int which)
{
	const struct process_timers *timers = process->signals.timers;
	struct timer_setting setting = {0};
	if (timers)
		setting = signal_timer_get(&timers->intervals[which]);
	/* The guest sees microseconds, and an armed timer must not read as 0. */
	if (setting.value)
		setting.value = MAX(setting.value, NS_PER_US);
	return setting;
}

int itimer_set(struct process *process, int which, struct timer_setting setting)
{
	if (!setting.value && !process->signals.timers)
		return 0;
	struct process_timers *timers = timers_of(process);
	if (!timers)
		return -ENOMEM;
	signal_timer_set(&timers->intervals[which], setting, false);
	return 0;
}

static ktime_t ktime_from_seconds(uint64_t seconds)
{
	return seconds >= NO_DEADLINE / NS_PER_SEC ? NO_DEADLINE : (ktime_t)seconds * NS_PER_SEC;
}

static void enforce_cpu_limit(struct timer *timer)
{
	struct process_timers *timers = container_of(timer, struct process_timers, cpu_limit);
	const struct guest_clock *clock = &timers->intervals[ITIMER_PROF].clock;
	struct rlimit *limit = &timers->process->rlimits[RLIMIT_CPU];
	ktime_t used = guest_clock_read(clock);
	if (used >= ktime_from_seconds(limit->rlim_max)) {
		signal_process(timers->process, SIGKILL);
		return;
	}
	if (used >= ktime_from_seconds(limit->rlim_cur)) {
		if (!timers->cpu_limit_signal.queue)
			signal_send_lent(timers->process, NULL, guest_clock_user(clock), &timers->cpu_limit_signal);
		limit->rlim_cur++; /* as on Linux: the signal comes again each second */
	}
	if (limit->rlim_cur != RLIM_INFINITY)
		timer_arm(timer, guest_clock_next_look(clock, ktime_from_seconds(limit->rlim_cur) - used),
			  enforce_cpu_limit);
}

int time_apply_cpu_limit(struct process *process)
{
	if (process->rlimits[RLIMIT_CPU].rlim_cur == RLIM_INFINITY || process->state != LIFE_RUNNING ||
	    process->exiting || process_is_init(process))
		return 0;
	struct process_timers *timers = timers_of(process);
	if (!timers)
		return -ENOMEM;
	/* Not at once: a process that is being forked is not whole yet. */
	ktime_t look = guest_clock_next_look(&timers->intervals[ITIMER_PROF].clock, 0);
	/* Nor later than was planned, or setting the limit over and over would put it off for ever. */
	if (!timer_is_armed(&timers->cpu_limit) || look < (ktime_t)timers->cpu_limit.node.key)
		timer_arm(&timers->cpu_limit, look, enforce_cpu_limit);
	return 0;
}

static struct posix_timer *posix_timer_at(struct tree_node *node)
{
	return tree_entry(node, struct posix_timer, by_id);
}

struct posix_timer *posix_timer_find(const struct process *process, int id)
{
	const struct process_timers *timers = process->signals.timers;
	return timers && id >= 0 ? posix_timer_at(tree_find(&timers->posix, id)) : NULL;
}

/* Sets *thread for SIGEV_THREAD_ID. Returns 0 or -EINVAL. */
static int check_event(struct task *t, const struct abi_sigevent *event, struct task **thread)
{
	if (event->notify == SIGEV_NONE)
		return 0;
	if (event->notify == SIGEV_THREAD_ID) {
		*thread = task_find(t->pids, event->tid);
		if (!*thread || (*thread)->process != t->process)
			return -EINVAL;
	} else if (event->notify != SIGEV_SIGNAL && event->notify != SIGEV_THREAD) {
		return -EINVAL;
	}
	return signal_is_valid(event->signal) ? 0 : -EINVAL;
}

static int take_id(struct process_timers *timers)
{
	int id;
	do {
		id = timers->next_id;
		timers->next_id = id == INT_MAX ? 0 : id + 1;
	} while (tree_find(&timers->posix, id));
	return id;
}

/* Each timer counts as one queued signal from the start. */
static struct posix_timer *allocate_posix_timer(struct task *t)
{
	if (posix_timer_count >= MAX_POSIX_TIMERS)
		return NULL;
	struct signal_quota *quota = signal_quota_take(t->cred->uid, task_rlimit(t, RLIMIT_SIGPENDING));
	struct posix_timer *timer = quota && timers_of(t->process) ? heap_alloc(sizeof *timer) : NULL;
	if (!timer) {
		signal_quota_return(quota);
		return NULL;
	}
	timer->quota = quota;
	posix_timer_count++;
	tree_insert(&t->process->signals.timers->posix, &timer->by_id, take_id(t->process->signals.timers));
	return timer;
}

int posix_timer_create(struct task *t, clockid_t clock_id, const struct abi_sigevent *event)
{
	struct guest_clock clock;
	struct task *thread = NULL;
	int error = guest_clock_find(t, clock_id, &clock);
	if (!error)
		error = guest_clock_check_timers(t, &clock);
	if (!error && event)
		error = check_event(t, event, &thread);
	if (error)
		return error;
	struct posix_timer *timer = allocate_posix_timer(t);
	if (!timer)
		return -EAGAIN;

	int id = (int)timer->by_id.key;
	struct abi_sigevent usual = {.value = id, .signal = SIGALRM, .notify = SIGEV_SIGNAL};
	if (!event)
		event = &usual;
	siginfo_t info = {.si_signo = event->notify == SIGEV_NONE ? 0 : event->signal, .si_code = SI_TIMER};
	info.si_timerid = id;
	info.si_ptr = (void *)event->value;
	guest_clock_hold(&clock);
	timer->clock_id = clock_id;
	timer->notify = event->notify;
	timer->timer = (struct signal_timer){
		.clock = clock, .process = t->process, .thread = thread ? task_get(thread) : NULL, .entry.info = info};
	return id;
}

void posix_timer_set(struct posix_timer *timer, struct timer_setting setting, bool absolute)
{
	signal_timer_stop(&timer->timer);
	/* A step of the wall clock must not move a relative timer. */
	if (timer->clock_id == CLOCK_REALTIME)
		timer->timer.clock.source = absolute ? SOURCE_REALTIME : SOURCE_MONOTONIC;
	signal_timer_set(&timer->timer, setting, absolute);
}

void posix_timer_delete(struct posix_timer *timer)
{
	signal_timer_stop(&timer->timer);
	tree_remove(&timer->timer.process->signals.timers->posix, &timer->by_id);
	guest_clock_release(&timer->timer.clock);
	task_put(timer->timer.thread);
	signal_quota_return(timer->quota);
	posix_timer_count--;
	heap_free(timer);
}

void posix_timers_delete_all(struct process *process)
{
	const struct process_timers *timers = process->signals.timers;
	while (timers && timers->posix.root)
		posix_timer_delete(posix_timer_at(timers->posix.root));
}

void posix_timers_describe(const struct process *process, struct text *text)
{
	static const char *const ways[] = {[SIGEV_SIGNAL] = "signal", [SIGEV_NONE] = "none", [SIGEV_THREAD] = "thread"};
	const struct process_timers *timers = process->signals.timers;
	for (struct tree_node *node = timers ? tree_first(&timers->posix) : NULL; node; node = tree_next(node)) {
		const struct posix_timer *timer = posix_timer_at(node);
		const struct task *thread = timer->timer.thread;
		const siginfo_t *info = &timer->timer.entry.info;
		text_printf(text, "ID: %d\nsignal: %d/%016lx\nnotify: %s/%s.%d\nClockID: %d\n", info->si_timerid,
			    info->si_signo, (uintptr_t)info->si_ptr, ways[timer->notify & ~SIGEV_THREAD_ID],
			    thread ? "tid" : "pid", thread ? thread->tid : process->pid, timer->clock_id);
	}
}
