/* What the processor refuses a program, and the signal that tells it so. */
#include <cpuid.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "tests/support/harness.h"

static sigjmp_buf escape;
static uint8_t *page;
static struct outcome {
	int signal, code;
	long offset; /* of the saved instruction pointer, in the code */
} outcome;

static void note_signal(int signal, siginfo_t *info, void *context)
{
	outcome = (struct outcome){signal, info->si_code,
				   ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] - (long)page};
	siglongjmp(escape, 1);
}

static struct outcome run_code(const char *code, size_t size)
{
	static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
	for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
		sigaction(signals[i], &(struct sigaction){.sa_sigaction = note_signal, .sa_flags = SA_SIGINFO}, NULL);
	if (!page)
		page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(page, code, size);
	page[size] = 0xc3; /* ret */
	outcome = (struct outcome){0};
	if (!sigsetjmp(escape, 1))
		((void (*)(void))page)();
	return outcome;
}

#define EXPECT_SIGNAL(bytes, wanted_signal, wanted_code, wanted_offset) \
	do { \
		struct outcome got = run_code(bytes, sizeof(bytes) - 1); \
		EXPECT_EQ(got.signal, wanted_signal); \
		EXPECT_EQ(got.code, wanted_code); \
		EXPECT_EQ(got.offset, wanted_offset); \
	} while (0)

TEST(processor_refuses_privileged_instructions)
{
	EXPECT_SIGNAL("\xf4", SIGSEGV, SI_KERNEL, 0);	      /* hlt */
	EXPECT_SIGNAL("\xfa", SIGSEGV, SI_KERNEL, 0);	      /* cli */
	EXPECT_SIGNAL("\x0f\x20\xd8", SIGSEGV, SI_KERNEL, 0); /* mov %cr3, %rax */
	EXPECT_SIGNAL("\x0f\x22\xd8", SIGSEGV, SI_KERNEL, 0); /* mov %rax, %cr3 */
	EXPECT_SIGNAL("\x0f\x30", SIGSEGV, SI_KERNEL, 0);     /* wrmsr */
	EXPECT_SIGNAL("\x0f\x01\xf8", SIGSEGV, SI_KERNEL, 0); /* swapgs */
}

TEST(processor_refuses_every_port)
{
	for (int port = 0; port < 256; port++) {
		struct outcome out = run_code((const char[]){(char)0xe6, (char)port}, 2);
		struct outcome in = run_code((const char[]){(char)0xe4, (char)port}, 2);
		ASSERT(out.signal == SIGSEGV && out.offset == 0 && in.signal == SIGSEGV && in.offset == 0);
	}
}

/* PVM keeps some of the reserved vectors for itself and steps over them. The `hlt` shows that they gave no rights. */
TEST(processor_refuses_software_interrupts)
{
	enum { FIRST_RESERVED = 22, LAST_RESERVED = 31 };
	for (int vector = 0; vector < 256; vector++) {
		if (vector == 3 || vector == 4 || vector == 0x80)
			continue;
		struct outcome got = run_code((const char[]){(char)0xcd, (char)vector, (char)0xf4}, 3);
		ASSERT_EQ(got.signal, SIGSEGV);
		ASSERT_EQ(got.code, SI_KERNEL);
		ASSERT(got.offset == 0 || (got.offset == 2 && vector >= FIRST_RESERVED && vector <= LAST_RESERVED));
	}
}

TEST(processor_reports_breakpoints_after_the_instruction)
{
	EXPECT_SIGNAL("\xcc", SIGTRAP, SI_KERNEL, 1);
	EXPECT_SIGNAL("\xcd\x03", SIGTRAP, SI_KERNEL, 2);
	EXPECT_SIGNAL("\xcd\x04", SIGSEGV, SI_KERNEL, 2);
}

/* By the host, each is an invalid opcode, a protection fault, or refused with an error in rax. */
TEST(processor_hypercalls_harm_nobody)
{
	pid_t pid = getpid();
	EXPECT(run_code("\x31\xc0\x0f\x01\xc1", 5).signal != SIGBUS);
	EXPECT(run_code("\x31\xc0\x0f\x01\xd9", 5).signal != SIGBUS);
	EXPECT_EQ(getpid(), pid);
}

TEST(processor_names_each_fault)
{
	EXPECT_SIGNAL("\x0f\x0b", SIGILL, ILL_ILLOPN, 0);
	EXPECT_SIGNAL("\x31\xc9\xf7\xf1", SIGFPE, FPE_INTDIV, 2);		      /* xor %ecx, %ecx; div %ecx */
	EXPECT_SIGNAL("\xa0\x00\x00\x00\x00\x00\x00\x00\x80", SIGSEGV, SI_KERNEL, 0); /* a non-canonical load */
	/* fninit; push $0x37b; fldcw (%rsp); fld1; fldz; fdivrp; fwait */
	EXPECT_SIGNAL("\xdb\xe3\x68\x7b\x03\x00\x00\xd9\x2c\x24\xd9\xe8\xd9\xee\xde\xf9\x9b", SIGFPE, FPE_FLTDIV, 16);
}

TEST(processor_offers_only_vector_registers_that_work)
{
	unsigned eax, ebx, ecx, edx;
	__cpuid(1, eax, ebx, ecx, edx);
	ASSERT(edx & bit_SSE2 && ecx & bit_OSXSAVE);
	if (!__builtin_cpu_supports("avx"))
		test_skip("the processor has no AVX");
	EXPECT_EQ(run_code("\xc5\xfc\x57\xc0\xc5\xf8\x77", 7).signal, 0); /* vxorps %ymm0, ...; vzeroupper */
}
