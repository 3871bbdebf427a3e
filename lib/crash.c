/* The sentry's last words: why it died, and where. */
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/log.h"

enum { MAX_FRAMES = 40 };

static bool (*survive_bus_error)(void *address);

/* libunwind's own reader tests each address with host calls that the sentry may not make. A fault here just exits. */
static int read_word(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int write, void *argument)
{
	if (!write)
		memcpy(value, (void *)address, sizeof *value);
	return write ? -UNW_EREADONLYREG : 0;
}

/* The confined sentry cannot read its own symbols, so frames are addresses for addr2line. */
static void print_trace(void)
{
	unw_context_t context;
	unw_cursor_t cursor;
	if (unw_getcontext(&context) != 0 || unw_init_local(&cursor, &context) != 0)
		return;
	/* Only now: the first unw_init_local sets the accessors up. */
	unw_get_accessors(unw_local_addr_space)->access_mem = read_word;
	log_line("stack trace (addr2line -fpie glovebox-sentry names these):");
	for (int frame = 0; frame < MAX_FRAMES && unw_step(&cursor) > 0; frame++) {
		unw_word_t address = 0;
		unw_get_reg(&cursor, UNW_REG_IP, &address);
		log_line("  #%d %#lx", frame, (unsigned long)address);
	}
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
		print_trace();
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
