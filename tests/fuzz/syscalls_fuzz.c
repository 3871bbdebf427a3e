/*
 * Guest processes make any syscalls, fault, and run short of memory. Afterwards all memory must come back.
 *
 * Covers: fs sentry/exec sentry/futex sentry/ipc sentry/mm sentry/procfs sentry/signal sentry/syscalls sentry/task
 * Covers: sentry/time sentry/tty net/inet net/unix net/socket/socket.c net/socket/options.c
 * Options: -max_len=512 -len_control=0 -entropic=0
 */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/steps.h"

static const struct cursor *input;

static void direct(void *unused)
{
	guest_boot();
	guest_run_input(input);
	guest_shut_down();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	input = steps_begin(data, size, NULL, 0);
	machine_run(direct, steps_take);
	return 0;
}
