/*
 * Prints what a guest can see of the host process that it runs in, as one number a line: its registers after each
 * fast 32-bit entry, and the stub's pages. Then it prints "done", and waits for its input to end.
 */
#include <setjmp.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/util.h"
#include "platform/stub/layout.h"

static sigjmp_buf recovery;
static mcontext_t at_signal;

static void recover(int signal, siginfo_t *info, void *context)
{
	at_signal = ((ucontext_t *)context)->uc_mcontext;
	siglongjmp(recovery, 1);
}

static void print_words(const volatile uint64_t *words, size_t size)
{
	for (size_t i = 0; i < size / sizeof *words; i++)
		if (words[i] >> 32)
			printf("%#lx\n", words[i]);
}

static void print_stub(void)
{
	static const uint64_t starts[] = {STUB_BASE, STUB_BASE + STUB_CONTEXTS};
	for (volatile size_t i = 0; i < ARRAY_SIZE(starts); i++)
		for (volatile uint64_t page = starts[i]; page < starts[i] + 16 * PAGE_BYTES; page += PAGE_BYTES)
			if (!sigsetjmp(recovery, 1))
				print_words((uint64_t *)page, PAGE_BYTES);
}

/* Linux returns from these to its vDSO, wherever it remembers that to be. A processor has only one of them. */
extern const char by_syscall[], by_sysenter[];
__asm__(".pushsection .text; .code32\n"
	"by_syscall: mov %esp, %ebp; mov $20, %eax; syscall; ud2\n"
	"by_sysenter: mov %esp, %ebp; mov $20, %eax; sysenter; ud2\n"
	".code64; .popsection");

static void enter_from_32_bits(const char *code)
{
	static uint64_t low_stack[64];
	if (!sigsetjmp(recovery, 1))
		__asm__ volatile("mov %0, %%rsp; pushq $0x23; pushq %1; lretq" : : "r"(low_stack + 32), "r"(code));
	print_words((uint64_t *)at_signal.gregs, sizeof at_signal.gregs);
	print_stub();
}

int main(void)
{
	static char stack[65536];
	static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGSYS};
	sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigaction(faults[i], &(struct sigaction){.sa_sigaction = recover, .sa_flags = SA_SIGINFO | SA_ONSTACK},
			  NULL);
	print_stub();
	enter_from_32_bits(by_syscall);
	enter_from_32_bits(by_sysenter);
	printf("done\n");
	fflush(stdout);
	return getchar() != EOF;
}
