#include "platform/stub/spawner.h"

#include <asm/prctl.h>
#include <elf.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/rseq.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/util.h"
#include "platform/platform.h"
#include "platform/stub/filter.h"
#include "platform/xstate.h"

/* Where the spawner stands while it unmaps the rest. Linux puts nothing there unasked. */
#define SCAFFOLD_ADDRESS 0x400000000000UL
#define KERNEL_SA_RESTORER 0x04000000

struct scaffold {
	char temporary_code[PAGE_BYTES], final_code[PAGE_BYTES];
	uint8_t initial_xstate[XSTATE_MAX_BYTES];
	struct host_call calls[8];
	struct sock_fprog filter;
	struct sock_filter steps[MAX_FILTER_STEPS];
};

static const int handled_signals[] = {SIGSYS, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, INTERRUPT_SIGNAL};

static void require(bool succeeded)
{
	if (!succeeded)
		_exit(1);
}

/* Returns the set of them. */
static uint64_t install_handlers(void)
{
	uint64_t set = 0, all = UINT64_MAX;
	require(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all) == 0);
	require(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0);
	struct {
		uint64_t handler, flags, restorer, mask;
	} action = {stub_address(stub_signal_handler), SA_SIGINFO | SA_ONSTACK | SA_NODEFER | KERNEL_SA_RESTORER};
	for (size_t i = 0; i < ARRAY_SIZE(handled_signals); i++) {
		require(syscall(SYS_rt_sigaction, handled_signals[i], &action, NULL, sizeof action.mask) == 0);
		set |= 1UL << (handled_signals[i] - 1);
	}
	return set;
}

/* The host would go on writing to, and jumping by, an area that is about to become the guest's. */
static void leave_rseq(void)
{
	enum { ORIGINAL_SIZE = 32 };
	char *area = (char *)__builtin_thread_pointer() + __rseq_offset;
	if (__rseq_size)
		require(syscall(SYS_rseq, area, MAX(__rseq_size, ORIGINAL_SIZE), RSEQ_FLAG_UNREGISTER, RSEQ_SIG) == 0);
}

/*
 * After a fast 32-bit syscall Linux returns to where the vDSO last was, and the guest sees that address. Left there,
 * it would give the sentry's away. A host that cannot move its vDSO can still run guests, so a failure is ignored.
 */
static void move_vdso(void)
{
	Elf64_Ehdr *vdso = (Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
	if (!vdso)
		return;
	uint64_t size = align_up(vdso->e_shoff + (uint64_t)vdso->e_shnum * vdso->e_shentsize, PAGE_BYTES);
	syscall(SYS_mremap, vdso, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, SCAFFOLD_ADDRESS - size);
}

static void write_code(char *page, uint64_t signals)
{
	memcpy(page, stub_code, stub_code_end - stub_code);
	struct stub_constants *constants = (struct stub_constants *)(page + STUB_CONSTANTS);
	*constants =
		(struct stub_constants){.xstate_features = xstate_features(), .one = 1, .handled_signals = signals};
	constants->filter.len = filter_for_carrier(constants->steps);
	constants->filter.filter = (void *)(STUB_BASE + STUB_CONSTANTS + offsetof(struct stub_constants, steps));
}

static struct host_call map_read_only(uint64_t place, pfn_t page)
{
	return (struct host_call){SYS_mmap,
				  {STUB_BASE + place, PAGE_BYTES, PROT_READ, MAP_SHARED | MAP_FIXED, pool_fd(),
				   (uint64_t)page << PAGE_SHIFT}};
}

static void become_spawner(pfn_t status, pfn_t ring, bool traceable)
{
	pool_warm_up();
	uint64_t size = align_up(sizeof(struct scaffold), PAGE_BYTES), end = SCAFFOLD_ADDRESS + size;
	struct scaffold *scaffold = mmap((void *)SCAFFOLD_ADDRESS, size, PROT_READ | PROT_WRITE,
					 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	require(scaffold != MAP_FAILED);
	uint64_t signals = install_handlers();
	leave_rseq();
	move_vdso();
	xstate_set_initial(scaffold->initial_xstate);
	require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_DUMPABLE, traceable) == 0);
	prctl(PR_SET_NAME, "glovebox-stub");
	write_code(scaffold->temporary_code, signals);
	write_code(scaffold->final_code, signals);
	scaffold->filter = (struct sock_fprog){filter_for_mapper(scaffold->steps), scaffold->steps};
	const struct host_call calls[] = {
		{SYS_arch_prctl, {ARCH_SET_FS, 0}},
		{SYS_munmap, {0, SCAFFOLD_ADDRESS}},
		{SYS_munmap, {end, USER_ADDRESS_END - end}},
		{SYS_mremap,
		 {(uintptr_t)scaffold->final_code, PAGE_BYTES, PAGE_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, STUB_BASE}},
		map_read_only(STUB_STATUS, status),
		map_read_only(STUB_RING, ring),
		{SYS_seccomp, {SECCOMP_SET_MODE_FILTER, 0, (uintptr_t)&scaffold->filter}},
	};
	memcpy(scaffold->calls, calls, sizeof calls);
	require(mprotect(scaffold, size, PROT_READ | PROT_EXEC) == 0);
	void (*bootstrap)(const void *first, const void *end, uint64_t then, const void *xstate) =
		(void *)(scaffold->temporary_code + (stub_bootstrap - stub_code));
	bootstrap(scaffold->calls, scaffold->calls + ARRAY_SIZE(calls), stub_address(stub_mapper),
		  scaffold->initial_xstate);
}

pid_t spawner_start(pfn_t status, pfn_t ring, bool traceable)
{
	long pid = syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
	if (pid == 0)
		become_spawner(status, ring, traceable);
	return pid < 0 ? -errno : (pid_t)pid;
}
