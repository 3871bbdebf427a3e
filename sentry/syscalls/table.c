/* The one syscall table. */
#include "sentry/syscalls/table.h"

#include <sys/syscall.h>

#include "kernel/caller.h"
#include "lib/util.h"

#define X32_BIT 0x40000000

#define ABSENT(number, name, arguments)
#define CALL(number, name, arguments) syscall_entry syscall_##name;
#include "sentry/syscalls/table.def"
#undef CALL

static syscall_entry *const handlers[] = {
#define CALL(number, name, arguments) [number] = syscall_##name,
#include "sentry/syscalls/table.def"
#undef CALL
};

static const struct syscall_description descriptions[] = {
#undef ABSENT
#define ABSENT CALL
#define CALL(number, name, arguments) [number] = {#name, arguments},
#include "sentry/syscalls/table.def"
#undef CALL
};

static void (*trace_receiver)(const char *line, size_t length);

void syscall_set_trace(void (*receive)(const char *line, size_t length))
{
	trace_receiver = receive;
}

const struct syscall_description *syscall_describe(long number)
{
	return (size_t)number < ARRAY_SIZE(descriptions) && descriptions[number].name ? &descriptions[number] : NULL;
}

static long refuse(long number)
{
	static bool noted[ARRAY_SIZE(descriptions)];
	const struct syscall_description *call = syscall_describe(number);
	if (call && !noted[number]) {
		noted[number] = true;
		note_unsupported("%s%s", call->name, number == SYS_rseq ? " (harmless: glibc probes for it)" : "");
	} else if (!call && number > 0 && (number & X32_BIT)) {
		note_unsupported("x32 syscall %ld", number & ~X32_BIT);
	} else if (!call) {
		note_unsupported("syscall %ld", number);
	}
	return -ENOSYS;
}

long syscall_refuse_foreign(long number)
{
	note_unsupported("32-bit syscall %ld", number);
	return -ENOSYS;
}

/* Clamps without a branch, so that a mispredicted bounds check cannot pick a handler from beyond the table. */
static size_t index_within(size_t index, size_t count)
{
	size_t mask;
	__asm__("cmp %1, %2; sbb %0, %0" : "=r"(mask) : "g"(count), "r"(index) : "cc");
	return index & mask;
}

long syscall_untraced(struct task *t, long number, const uint64_t args[6])
{
	if (unlikely((size_t)number >= ARRAY_SIZE(handlers)))
		return refuse(number);
	syscall_entry *handler = handlers[index_within(number, ARRAY_SIZE(handlers))];
	return likely(handler) ? handler(t, args) : refuse(number);
}

long syscall_dispatch(struct task *t, long number, const uint64_t args[6])
{
	if (unlikely(trace_receiver))
		return syscall_traced(t, number, args, trace_receiver);
	return syscall_untraced(t, number, args);
}
