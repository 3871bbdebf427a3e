#include "runtime/fiber.h"

#include <string.h>
#include <sys/mman.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "lib/list.h"
#include "lib/log.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/cpu_time.h"
#include "runtime/timer.h"

#define STACK_BYTES (128 * 1024UL)
#define GUARD_BYTES PAGE_BYTES
#define MAPPED_BYTES (GUARD_BYTES + STACK_BYTES + GUARD_BYTES)
/* What the deepest ordinary call touches, with the host's own costs. */
#define CHARGED_BYTES (40 * 1024UL)
#define TURN (500 * NS_PER_US)
/* Keeps what the loop spends on spinning from paying for a turn that lost its processor much later. */
#define SETTLING_INTERVAL (10 * NS_PER_MS)
enum { MAX_SPARE_STACKS = 16, SAVED_REGISTERS = 6 };

/* A second stack, for FIBER_LOCAL. Nothing that uses it recurses, so the guest cannot fill it. */
struct locals {
	size_t used;
	_Alignas(max_align_t) char bytes[2 * MAX_FIBER_LOCAL_BYTES];
};

struct fiber {
	char *stack; /* its lowest byte */
	void *stack_pointer;
	struct list link; /* in runnable */
	enum { RUNNABLE, PARKED, SLEEPING, ENDED } state;
	bool interrupted, timed_out, woken;
	struct timer timeout;
	struct cpu_account account;
	uint64_t sleeps;
	void (*run)(void *argument);
	void *argument, *owner, *acting;
	struct charge_share *payer;
	struct locals locals;
};

void fiber_switch(void **save_stack, void *load_stack);
void fiber_entry(void);

static struct list runnable = LIST_INIT(runnable);
static struct fiber *spare[MAX_SPARE_STACKS];
static int spare_count;
static struct fiber *current;
static void *loop_stack_pointer;
static struct locals loop_locals;
static ktime_t turn_began;
static bool (*wakeup_must_wait)(void);
static struct cpu_meter meter = {.clock = CLOCK_THREAD_CPUTIME_ID, .accounts = LIST_INIT(meter.accounts)};

#ifdef __SANITIZE_ADDRESS__
static const void *loop_stack;
static size_t loop_stack_size;

static void announce_switch(struct fiber *to)
{
	__sanitizer_start_switch_fiber(NULL, to ? to->stack : loop_stack, to ? STACK_BYTES : loop_stack_size);
}

static void announce_arrival(void)
{
	__sanitizer_finish_switch_fiber(NULL, current ? &loop_stack : NULL, current ? &loop_stack_size : NULL);
}

/* Fake stacks would be lost at each switch. */
const char *__asan_default_options(void)
{
	return "detect_stack_use_after_return=0";
}
#else
#define announce_switch(to) (void)0
#define announce_arrival() (void)0
#define ASAN_POISON_MEMORY_REGION(start, size) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(start, size) (void)0
#endif

static void switch_to_loop(void)
{
	INVARIANT(current);
	announce_switch(NULL);
	fiber_switch(&current->stack_pointer, loop_stack_pointer);
	announce_arrival();
}

static void run_current(void)
{
	announce_arrival();
	current->run(current->argument);
	current->state = ENDED;
	switch_to_loop();
}

static struct fiber *take_stack(void)
{
	if (spare_count)
		return spare[--spare_count];
	if (!charge(CHARGED_BYTES))
		return NULL;
	struct fiber *fiber = heap_alloc_raw(sizeof *fiber);
	char *guard = fiber ? mmap(NULL, MAPPED_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0)
			    : MAP_FAILED;
	if (guard != MAP_FAILED && mprotect(guard + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE) == 0) {
		fiber->stack = guard + GUARD_BYTES;
		return fiber;
	}
	if (guard != MAP_FAILED)
		munmap(guard, MAPPED_BYTES);
	heap_free(fiber);
	uncharge(CHARGED_BYTES);
	return NULL;
}

static void return_stack(struct fiber *fiber)
{
	cpu_account_move(&fiber->account, NULL);
	ASAN_UNPOISON_MEMORY_REGION(fiber->stack, STACK_BYTES);
	ASAN_UNPOISON_MEMORY_REGION(&fiber->locals, sizeof fiber->locals);
	if (spare_count < MAX_SPARE_STACKS) {
		spare[spare_count++] = fiber;
		return;
	}
	munmap(fiber->stack - GUARD_BYTES, MAPPED_BYTES);
	heap_free(fiber);
	uncharge(CHARGED_BYTES);
}

struct fiber *fiber_start(void (*run)(void *argument), void *argument)
{
	struct fiber *fiber = take_stack();
	if (!fiber)
		return NULL;
	/* The frame that fiber_switch pops: registers, of which rbx is the fifth, then a return address. */
	uintptr_t *frame = (uintptr_t *)(fiber->stack + STACK_BYTES) - (SAVED_REGISTERS + 1);
	frame[4] = (uintptr_t)run_current;
	frame[5] = 0;
	frame[SAVED_REGISTERS] = (uintptr_t)fiber_entry;
	*fiber = (struct fiber){.stack = fiber->stack,
				.stack_pointer = frame,
				.run = run,
				.argument = argument,
				.account.meter = &meter};
	list_append(&runnable, &fiber->link);
	return fiber;
}

struct fiber *fiber_current(void)
{
	return current;
}

void fiber_set_owner(struct fiber *fiber, void *owner)
{
	fiber->owner = owner;
}

void *fiber_current_owner(void)
{
	return current ? current->owner : NULL;
}

void fiber_set_payer(struct fiber *fiber, struct charge_share *payer)
{
	fiber->payer = payer;
}

struct charge_share *fiber_current_payer(void)
{
	return current ? current->payer : NULL;
}

void fiber_set_acting(struct fiber *fiber, void *acting)
{
	fiber->acting = acting;
}

void *fiber_current_acting(void)
{
	return current ? current->acting : NULL;
}

void fiber_park(void)
{
	INVARIANT(current);
	current->state = PARKED;
	switch_to_loop();
}

static void time_out(struct timer *timer)
{
	struct fiber *fiber = container_of(timer, struct fiber, timeout);
	fiber->timed_out = fiber->state == SLEEPING;
	fiber_wake(fiber);
}

void fiber_pause(ktime_t duration)
{
	INVARIANT(current);
	timer_arm(&current->timeout, deadline_after(duration), time_out);
	fiber_park();
	timer_cancel(&current->timeout);
}

void fiber_hold_wakeups(bool (*must_wait)(void))
{
	wakeup_must_wait = must_wait;
}

void fiber_await_release(void)
{
	while (unlikely(wakeup_must_wait) && wakeup_must_wait())
		fiber_pause(NS_PER_MS);
}

int fiber_sleep(ktime_t deadline)
{
	INVARIANT(current);
	struct fiber *self = current;
	if (deadline != NO_DEADLINE && deadline <= clock_monotonic())
		return -ETIMEDOUT;
	if (self->interrupted)
		return -ERESTARTSYS;
	self->timed_out = self->woken = false;
	self->state = SLEEPING;
	self->sleeps++;
	timer_arm(&self->timeout, deadline, time_out);
	switch_to_loop();
	timer_cancel(&self->timeout);
	int result = self->timed_out ? -ETIMEDOUT : self->interrupted && !self->woken ? -ERESTARTSYS : 0;
	fiber_await_release();
	return result;
}

static void make_runnable(struct fiber *fiber)
{
	fiber->state = RUNNABLE;
	list_append(&runnable, &fiber->link);
}

void fiber_wake(struct fiber *fiber)
{
	fiber->woken = true;
	if (fiber->state == PARKED || fiber->state == SLEEPING)
		make_runnable(fiber);
}

bool fiber_is_runnable(const struct fiber *fiber)
{
	return fiber->state == RUNNABLE;
}

void fiber_set_interrupted(struct fiber *fiber, bool pending)
{
	fiber->interrupted = pending;
	if (pending && fiber->state == SLEEPING)
		make_runnable(fiber);
}

bool fiber_interrupted(void)
{
	return current && current->interrupted;
}

void fiber_yield(void)
{
	if (!current)
		return;
	make_runnable(current);
	switch_to_loop();
}

void fiber_yield_if_due(void)
{
	if (clock_monotonic() - turn_began > TURN)
		fiber_yield();
}

ktime_t fiber_run_time(struct fiber *fiber)
{
	return cpu_account_read(&fiber->account);
}

void fiber_add_run_time(struct fiber *fiber, ktime_t time)
{
	fiber->account.used += time;
}

uint64_t fiber_sleep_count(const struct fiber *fiber)
{
	return fiber->sleeps;
}

void *fiber_local_push(size_t size)
{
	struct locals *locals = current ? &current->locals : &loop_locals;
	char *block = locals->bytes + locals->used;
	INVARIANT(size <= sizeof locals->bytes - locals->used);
	locals->used += align_up(size, _Alignof(max_align_t));
	ASAN_UNPOISON_MEMORY_REGION(block, size);
	return memset(block, 0, size);
}

void fiber_local_pop(void *variable)
{
	struct locals *locals = current ? &current->locals : &loop_locals;
	size_t offset = (uintptr_t) * (void **)variable - (uintptr_t)locals->bytes;
	INVARIANT(offset < locals->used);
	ASAN_POISON_MEMORY_REGION(locals->bytes + offset, locals->used - offset);
	locals->used = offset;
}

bool fibers_run(void)
{
	if (list_empty(&runnable))
		return false;
	struct list batch = LIST_INIT(batch);
	list_splice(&batch, &runnable);
	turn_began = clock_monotonic();
	for (struct fiber *fiber; (fiber = list_first(&batch, struct fiber, link));) {
		list_remove(&fiber->link);
		current = fiber;
		cpu_account_start(&fiber->account, turn_began);
		announce_switch(fiber);
		fiber_switch(&loop_stack_pointer, fiber->stack_pointer);
		current = NULL;
		announce_arrival();
		ktime_t now = clock_monotonic();
		cpu_account_stop(&fiber->account, now);
		turn_began = now;
		if (fiber->state == ENDED)
			return_stack(fiber);
	}
	if (turn_began - meter.read_at > SETTLING_INTERVAL)
		cpu_meter_settle(&meter);
	return true;
}

bool fibers_are_runnable(void)
{
	return !list_empty(&runnable);
}
