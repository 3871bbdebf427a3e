/* The sentry's last words: why it died, and where. */
#include <elf.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

#include "lib/log.h"

enum { MAX_FRAMES = 40 };

static bool (*survive_bus_error)(void *address);

extern const Elf64_Ehdr __ehdr_start; // NOLINT(bugprone-reserved-identifier): the linker's name for our ELF header

/* The confined sentry cannot read its own symbols, so frames are offsets in its file, for addr2line. */
static _Unwind_Reason_Code print_frame(struct _Unwind_Context *context, void *argument)
{
	int *count = argument;
	uintptr_t address = _Unwind_GetIP(context), base = __ehdr_start.e_type == ET_DYN ? (uintptr_t)&__ehdr_start : 0;
	if (address)
		log_line("  #%d %#lx", *count, address - base);
	return ++*count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

void panic(const char *format, ...)
{
	static bool panicking;
	if (!__atomic_exchange_n(&panicking, true, __ATOMIC_RELAXED)) {
		char reason[1024];
		va_list arguments;
		va_start(arguments, format);
		vsnprintf(reason, sizeof reason, format, arguments);
		va_end(arguments);
		log_line("the sentry crashed: %s", reason);
		log_line("stack trace (addr2line -fpie glovebox-sentry names these):");
		_Unwind_Backtrace(print_frame, &(int){0}); /* a fault in here just exits */
	}
	_exit(EXIT_GLOVEBOX_FAILED);
}

static void on_fatal_signal(int signal, siginfo_t *info, void *context)
{
	if (signal == SIGBUS && info->si_code > 0 && survive_bus_error && survive_bus_error(info->si_addr))
		return;
	if (signal == SIGSYS && info->si_code > 0)
		panic("its seccomp filter refused host syscall %d", info->si_syscall);
	panic("SIG%s at address %p", sigabbrev_np(signal), info->si_code > 0 ? info->si_addr : NULL);
}

void crash_install_handlers(void)
{
	static char stack[128 * 1024];
	static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
	sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
	static const struct sigaction action = {.sa_sigaction = on_fatal_signal,
						.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
		sigaction(fatal[i], &action, NULL);
}

void crash_on_bus_error(bool (*survive)(void *address))
{
	survive_bus_error = survive;
}
