/* What a handler finds in its frame, and what survives it. */
#include <setjmp.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <xmmintrin.h>

#include "abi/signal.h"
#include "tests/guest/signal_helpers.h"

#define DIRECTION_FLAG 0x400
#define DEFAULT_MXCSR 0x1f80
#define ROUND_TOWARD_ZERO 0x6000

static volatile int caught;
static siginfo_t last;
static mcontext_t machine;
static sigjmp_buf escape;
static char alternate[65536];

static void record_and_escape(int signal, siginfo_t *info, void *context)
{
	last = *info;
	machine = ((ucontext_t *)context)->uc_mcontext;
	siglongjmp(escape, 1);
}

#define PROVOKE(signal, code, ...) \
	do { \
		last = (siginfo_t){0}; \
		handle(signal, record_and_escape, SA_ONSTACK); \
		if (!sigsetjmp(escape, 1)) { \
			__VA_ARGS__; \
		} \
		EXPECT_EQ(last.si_signo, signal); \
		EXPECT_EQ(last.si_code, code); \
	} while (0)

static void store_at(void *address)
{
	__asm__ volatile("movb $1, (%0)" : : "r"(address) : "memory");
}

TEST(signal_frame_describes_each_fault)
{
	char *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	PROVOKE(SIGSEGV, SEGV_ACCERR, store_at(page + 5));
	EXPECT(last.si_addr == page + 5 && machine.gregs[REG_CR2] == (greg_t)(page + 5));
	EXPECT(machine.gregs[REG_TRAPNO] == 14 && machine.gregs[REG_ERR] & 2);
	PROVOKE(SIGSEGV, SEGV_MAPERR, store_at(WILD_POINTER));
	PROVOKE(SIGSEGV, SI_KERNEL, store_at((void *)0x8000000000000000));
	PROVOKE(SIGILL, ILL_ILLOPN, __asm__ volatile("ud2"));
	EXPECT_EQ(last.si_addr, machine.gregs[REG_RIP]);
	PROVOKE(SIGFPE, FPE_INTDIV, __asm__ volatile("xor %%ecx, %%ecx; div %%ecx" : : : "rax", "rcx", "rdx"));
	PROVOKE(SIGTRAP, SI_KERNEL, __asm__ volatile("int3"));
	PROVOKE(SIGTRAP, TRAP_TRACE, __asm__ volatile("pushf; orw $0x100, (%rsp); popf; nop; nop"));
}

TEST(signal_frame_fault_kills_when_blocked_or_ignored)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	handle(SIGSEGV, do_nothing, 0);
	EXPECT_EQ(test_wait(CHILD(change_mask(SIG_BLOCK, SIGSEGV), store_at(NULL))), 128 + SIGSEGV);
	EXPECT_EQ(test_wait(CHILD(signal(SIGSEGV, SIG_IGN), store_at(NULL))), 128 + SIGSEGV);
}

static void edit_context(int signal, siginfo_t *info, void *context)
{
	const long looks_like_a_restart = -512;
	ucontext_t *saved = context;
	saved->uc_mcontext.gregs[REG_RIP] += 2;
	saved->uc_mcontext.gregs[REG_RAX] = looks_like_a_restart;
	saved->uc_mcontext.gregs[REG_RCX] = 11;
	saved->uc_mcontext.gregs[REG_R11] = 12;
	saved->uc_mcontext.fpregs->_xmm[3].element[0] = 13;
	sigaddset(&saved->uc_sigmask, SIGUSR2);
}

TEST(signal_frame_edits_take_effect_on_return)
{
	long rax, rcx, r11;
	int xmm3;
	handle(SIGILL, edit_context, 0);
	__asm__ volatile("ud2; mov %%r11, %2; movd %%xmm3, %3"
			 : "=a"(rax), "=c"(rcx), "=d"(r11), "=S"(xmm3)
			 :
			 : "r11", "xmm3");
	EXPECT(rax == -512 && rcx == 11 && r11 == 12 && xmm3 == 13);
	EXPECT(is_blocked(SIGUSR2));
}

static void check_layout(int signal, siginfo_t *info, void *context)
{
	const struct abi_signal_frame *frame = (void *)((char *)context - sizeof(uint64_t));
	const struct abi_xstate_head *xstate = (void *)frame->context.machine.xstate;
	EXPECT(info == &frame->info);
	EXPECT_EQ((uintptr_t)frame % 16, 8);
	EXPECT_EQ(frame->context.flags, ABI_UCONTEXT_FLAGS);
	EXPECT_EQ(frame->context.machine.cs, 0x33);
	EXPECT_EQ((uintptr_t)xstate % 64, 0);
	ASSERT_EQ(xstate->note.magic, FP_XSTATE_MAGIC1);
	EXPECT_EQ(*(uint32_t *)((char *)xstate + xstate->note.size), FP_XSTATE_MAGIC2);
	EXPECT((uintptr_t)xstate + xstate->note.extended_size <= frame->context.machine.rsp - 128);
	EXPECT_EQ(_mm_getcsr(), DEFAULT_MXCSR);
	caught++;
}

TEST(signal_frame_has_linux_layout_and_a_fresh_rounding_mode)
{
	handle(SIGUSR1, check_layout, 0);
	_mm_setcsr(DEFAULT_MXCSR | ROUND_TOWARD_ZERO);
	raise(SIGUSR1);
	EXPECT_EQ(caught, 1);
	EXPECT_EQ(_mm_getcsr(), DEFAULT_MXCSR | ROUND_TOWARD_ZERO);
}

static int damage;

static void damage_frame(int signal, siginfo_t *info, void *context)
{
	struct abi_sigcontext *saved = &((struct abi_ucontext *)context)->machine;
	if (damage == 0)
		((ucontext_t *)context)->uc_mcontext.fpregs->mxcsr = ~0U;
	else if (damage == 1)
		((struct abi_xstate_head *)saved->xstate)->reserved[1] = 1;
	else if (damage == 2)
		saved->xstate = 64;
	else
		saved->rip = 0x8000000000000000;
}

TEST(signal_frame_that_is_damaged_or_has_no_room_kills_with_sigsegv)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	handle(SIGUSR1, damage_frame, 0);
	for (damage = 0; damage < 4; damage++)
		EXPECT_EQ(test_wait(CHILD(raise(SIGUSR1))), 128 + SIGSEGV);
	EXPECT_EQ(test_wait(CHILD(__asm__ volatile("xor %%esp, %%esp; syscall"
						   :
						   : "a"(SYS_rt_sigreturn)))),
		  128 + SIGSEGV);
	handle(SIGILL, do_nothing, 0);
	handle(SIGSEGV, do_nothing, 0);
	EXPECT_EQ(test_wait(CHILD(__asm__ volatile("xor %esp, %esp; ud2"))), 128 + SIGSEGV);
}

static void check_stack(int signal, siginfo_t *info, void *context)
{
	stack_t now, other = {.ss_sp = alternate, .ss_size = sizeof alternate};
	EXPECT((char *)&now > alternate && (char *)&now < alternate + sizeof alternate);
	sigaltstack(NULL, &now);
	caught = now.ss_flags;
	if (now.ss_flags == SS_ONSTACK)
		EXPECT_ERRNO(sigaltstack(&other, NULL), EPERM);
}

TEST(signal_frame_goes_on_the_alternate_stack)
{
	stack_t stack = {.ss_sp = alternate, .ss_size = 100};
	EXPECT_ERRNO(sigaltstack(&stack, NULL), ENOMEM);
	stack = (stack_t){alternate, 77, sizeof alternate};
	EXPECT_ERRNO(sigaltstack(&stack, NULL), EINVAL);
	stack.ss_flags = 0;
	ASSERT_EQ(sigaltstack(&stack, NULL), 0);
	handle(SIGUSR1, check_stack, SA_ONSTACK);
	raise(SIGUSR1);
	EXPECT_EQ(caught, SS_ONSTACK);

	stack.ss_flags = (int)SS_AUTODISARM;
	ASSERT_EQ(sigaltstack(&stack, NULL), 0);
	raise(SIGUSR1);
	EXPECT_EQ(caught, SS_DISABLE);
	sigaltstack(NULL, &stack);
	EXPECT(stack.ss_flags == (int)SS_AUTODISARM && stack.ss_sp == alternate);
}

TEST(signal_frame_on_the_alternate_stack_survives_a_stack_overflow)
{
	setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
	ASSERT_EQ(sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, NULL), 0);
	PROVOKE(SIGSEGV, SEGV_MAPERR, __asm__ volatile("1: call 1b"));
}

/* Everything that must come through a loop of syscalls unchanged. */
struct processor_state {
	uint64_t general[10];
	uint64_t red_zone[16];
	uint8_t vectors[16][32];
	uint64_t flags;
};

/*
 * churn(in, out, counter, goal) loads *in, calls getppid until *counter reaches goal, and stores what it then has.
 * Its loop test changes no flags. The site has the shape of libc's, so that it is rewritten once it is hot.
 */
void churn(const struct processor_state *in, struct processor_state *out, volatile int *counter, long goal);
__asm__(".text\n.type churn, @function\nchurn: .cfi_startproc\n"
	".irp r, rbx, rbp, r12, r13, r14, r15, rsi\n push %\\r\n .endr\n"
	"mov %rdx, %rsi\n neg %rcx\n push 720(%rdi)\n popf\n"
	".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
	"  mov 80+8*\\n(%rdi), %rax\n mov %rax, -128+8*\\n(%rsp)\n vmovdqu 208+32*\\n(%rdi), %ymm\\n\n"
	".endr\n"
	".set at, 0\n .irp r, rbx, rbp, rdx, r8, r9, r10, r12, r13, r14, r15\n mov at(%rdi), %\\r\n .set at, at+8\n "
	".endr\n"
	"mov %rcx, %rdi\n"
	"1: mov $110, %eax\n syscall\n"
	"mov (%rsi), %ecx\n lea (%rcx,%rdi), %rcx\n jrcxz 2f\n jmp 1b\n"
	"2: mov (%rsp), %rdi\n"
	".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
	"  mov -128+8*\\n(%rsp), %rax\n mov %rax, 80+8*\\n(%rdi)\n vmovdqu %ymm\\n, 208+32*\\n(%rdi)\n"
	".endr\n"
	".set at, 0\n .irp r, rbx, rbp, rdx, r8, r9, r10, r12, r13, r14, r15\n mov %\\r, at(%rdi)\n .set at, at+8\n "
	".endr\n"
	"pushf\n pop 720(%rdi)\n cld\n vzeroupper\n"
	".irp r, rsi, r15, r14, r13, r12, rbp, rbx\n pop %\\r\n .endr\n"
	"ret\n.cfi_endproc\n.size churn, .-churn");

enum { INTERRUPTIONS = 300 };
extern const char text_start[] __asm__("__executable_start"), text_end[] __asm__("etext");

static void clobber(int signal, siginfo_t *info, void *context)
{
	const char *interrupted = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	EXPECT(interrupted >= text_start && interrupted < text_end);
	EXPECT(!(__builtin_ia32_readeflags_u64() & DIRECTION_FLAG));
	__asm__ volatile(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n vpcmpeqb %ymm\\n, %ymm\\n, %ymm\\n\n .endr");
	if (caught < INTERRUPTIONS)
		caught++;
	else
		setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

TEST(signal_frame_keeps_registers_flags_and_red_zone_in_a_hot_syscall_loop)
{
	if (!__builtin_cpu_supports("avx2"))
		test_skip("needs AVX2");
	const uint64_t always_set = 0x202, arithmetic = 0x8d5, patterns[] = {0, arithmetic | DIRECTION_FLAG};
	handle(SIGALRM, clobber, 0);
	for (int round = 0; round < 2; round++) {
		struct processor_state before, after;
		for (size_t i = 0; i < sizeof before; i++)
			((uint8_t *)&before)[i] = (uint8_t)random();
		before.flags = always_set | patterns[round];
		caught = 0;
		ASSERT_EQ(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL), 0);
		churn(&before, &after, &caught, INTERRUPTIONS);
		setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
		EXPECT(!memcmp(before.general, after.general, sizeof after.general));
		EXPECT(!memcmp(before.red_zone, after.red_zone, sizeof after.red_zone));
		EXPECT(!memcmp(before.vectors, after.vectors, sizeof after.vectors));
		EXPECT_EQ(after.flags, before.flags);
	}
}
