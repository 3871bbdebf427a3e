/*
 * The sentry's seccomp allow-list: every host syscall it may make once it is sealed, and why.
 *
 * The build runs this program, which prints a compiled filter for each combination of features as a C header. Any other
 * syscall raises SIGSYS, which the sentry reports before it exits. With --list it prints the rules as a table instead,
 * which scripts/list-host-calls copies into docs/security.md.
 *
 * A host may have no namespaces. So a call that names another process, or changes a file in a way that Landlock does
 * not control, also needs a rule in host/confine/supervisor.c. Landlock itself keeps ptrace inside the sandbox.
 */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/kvm.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/util.h"
#include "sentry/control/control.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif
#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

#define ALWAYS 0
#define MAX_CHECKS 2

struct rule {
	unsigned feature; /* FILTER_* */
	int number;
	const char *name, *reason;
	struct scmp_arg_cmp checks[MAX_CHECKS]; /* all must hold. Rules for one syscall are alternatives */
};

#define CALL(name) SYS_##name, #name
/* Checks look at the low 32 bits, which is all that the kernel reads of these arguments. */
#define MASKED(argument, mask, value) \
	{ \
		argument, SCMP_CMP_MASKED_EQ, (uint32_t)(mask), (uint32_t)(value) \
	}
#define IS(argument, value) MASKED(argument, UINT32_MAX, value)
#define LACKS(argument, bits) MASKED(argument, bits, 0)

#define SETID (S_ISUID | S_ISGID)
#define THREAD_FLAGS \
	(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS | \
	 CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID)
#define FUTEX_COMMAND (~(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME))

// clang-format off
static const struct rule allowed[] = {
	{ALWAYS, CALL(read), "streams, transfers and doorbells"},
	{ALWAYS, CALL(write), "the same, the log and answers to the monitor"},
	{ALWAYS, CALL(recvmsg), "the monitor's messages, with their descriptors"},
	{ALWAYS, CALL(shutdown), "half-closing a connection that the monitor handed over"},
	{ALWAYS, CALL(close), "descriptors"},
	{ALWAYS, CALL(epoll_ctl), "the event loop"},
	{ALWAYS, CALL(epoll_pwait2), "the event loop's sleep"},
	{ALWAYS, CALL(epoll_wait), "the same, on older kernels"},
	{ALWAYS, CALL(clock_gettime), "clocks that the host's vDSO does not serve"},
	{ALWAYS, CALL(getrandom), "random bytes for the guest"},

	{ALWAYS, CALL(mmap), "the heap, stacks and views of files; never code, locked pages or hugetlb",
	 {LACKS(2, ~(PROT_READ | PROT_WRITE)), LACKS(3, ~(MAP_TYPE | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK))}},
	{ALWAYS, CALL(mprotect), "stack guards; never code", {LACKS(2, ~(PROT_READ | PROT_WRITE))}},
	{ALWAYS, CALL(munmap), "giving those back"},
	{ALWAYS, CALL(madvise), "MADV_DONTNEED: giving pages back", {IS(2, MADV_DONTNEED)}},
	{ALWAYS, CALL(madvise), "MADV_COLLAPSE: making huge ones", {IS(2, MADV_COLLAPSE)}},
	{ALWAYS, CALL(fallocate), "committing and releasing pages; never moving a file's contents",
	 {LACKS(1, ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE))}},

	{ALWAYS, CALL(futex), "waking guest threads and workers", {MASKED(1, FUTEX_COMMAND, FUTEX_WAKE)}},
	{ALWAYS, CALL(futex), "waiting for work", {MASKED(1, FUTEX_COMMAND, FUTEX_WAIT)}},
	{ALWAYS, CALL(futex), "libc's condition variables", {MASKED(1, FUTEX_COMMAND, FUTEX_WAIT_BITSET)}},
	{ALWAYS, CALL(sched_yield), "handing the processor to a guest thread"},
	{ALWAYS, CALL(sched_setaffinity), "placing guest threads"},
	{ALWAYS, CALL(wait4), "reaping guest processes"},
	{ALWAYS, CALL(kill), "ending guest processes"},
	{ALWAYS, CALL(tgkill), "interrupting guest threads"},
	{ALWAYS, CALL(clone), "worker threads; never a process", {IS(0, THREAD_FLAGS)}},
	{ALWAYS, CALL(set_robust_list), "libc, in a new thread"},
	{ALWAYS, CALL(rseq), "libc, in a new thread"},
	{ALWAYS, CALL(rt_sigprocmask), "libc, around starting a thread"},
	{ALWAYS, CALL(rt_sigreturn), "surviving SIGBUS from a truncated host file"},
	{ALWAYS, CALL(restart_syscall), "a sleep that the host stopped and continued"},
	{ALWAYS, CALL(exit), "a worker's end"},
	{ALWAYS, CALL(exit_group), "the sentry's end"},

	{ALWAYS, CALL(openat), "reading granted files; links are never followed",
	 {MASKED(2, O_NOFOLLOW | O_ACCMODE | O_CREAT | O_TRUNC, O_NOFOLLOW)}},
	{ALWAYS, CALL(newfstatat), "their attributes"},
	{ALWAYS, CALL(fstatfs), "their filesystem's size"},
	{ALWAYS, CALL(getdents64), "listing their folders"},
	{ALWAYS, CALL(readlinkat), "reading their links"},
	{ALWAYS, CALL(pread64), "reading their contents"},
	{ALWAYS, CALL(preadv2), "the same, without waiting for the disk"},

	{FILTER_MOUNTS, CALL(fsync), "the guest's fsync"},
	{FILTER_MOUNTS, CALL(lseek), "finding data in sparse files", {IS(2, SEEK_DATA)}},
	{FILTER_MOUNTS, CALL(lseek), "finding holes", {IS(2, SEEK_HOLE)}},
	{FILTER_MOUNTS, CALL(fcntl), "F_OFD_SETLK: the guest's record locks", {IS(1, F_OFD_SETLK)}},
	{FILTER_MOUNTS, CALL(fcntl), "F_OFD_GETLK: testing for others' locks", {IS(1, F_OFD_GETLK)}},
	{FILTER_MOUNTS, CALL(flock), "the guest's flock; never waiting", {MASKED(1, ~(LOCK_SH | LOCK_EX | LOCK_UN), LOCK_NB)}},

	/* O_WRONLY | O_RDWR opens for neither, which Landlock lets pass for any file or device of the host. */
	{FILTER_WRITABLE_MOUNTS, CALL(openat), "writing and creating; never setuid, and never truncating",
	 {MASKED(2, O_NOFOLLOW | O_TRUNC | O_WRONLY, O_NOFOLLOW), LACKS(3, SETID)}},
	{FILTER_WRITABLE_MOUNTS, CALL(pwritev2), "writing and appending"},
	{FILTER_WRITABLE_MOUNTS, CALL(ftruncate), "changing sizes"},
	{FILTER_WRITABLE_MOUNTS, CALL(statx), "times of birth, which tell a file from an earlier one of its number"},
	{FILTER_WRITABLE_MOUNTS, CALL(syncfs), "the guest's sync and syncfs"},
	{FILTER_WRITABLE_MOUNTS, CALL(mkdirat), "making folders", {LACKS(2, SETID)}},
	{FILTER_WRITABLE_MOUNTS, CALL(mknodat), "making FIFOs; never devices", {MASKED(2, S_IFMT | SETID, S_IFIFO)}},
	{FILTER_WRITABLE_MOUNTS, CALL(mknodat), "making sockets' names", {MASKED(2, S_IFMT | SETID, S_IFSOCK)}},
	{FILTER_WRITABLE_MOUNTS, CALL(symlinkat), "making symbolic links"},
	{FILTER_WRITABLE_MOUNTS, CALL(linkat), "making hard links; only by name", {IS(4, 0)}},
	{FILTER_WRITABLE_MOUNTS, CALL(unlinkat), "removing names"},
	{FILTER_WRITABLE_MOUNTS, CALL(renameat2), "renaming; never a whiteout device", {LACKS(4, RENAME_WHITEOUT)}},
	{FILTER_WRITABLE_MOUNTS, CALL(fchmodat2), "changing modes; never setuid", {LACKS(2, SETID)}},
	{FILTER_WRITABLE_MOUNTS, CALL(fchmod), "the same, on older kernels", {LACKS(1, SETID)}},
	{FILTER_WRITABLE_MOUNTS, CALL(utimensat), "changing times"},

	{FILTER_POD, CALL(fchownat), "changing owners, in a mount namespace; links are never followed",
	 {MASKED(4, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_NOFOLLOW)}},
	{FILTER_NETWORK, CALL(ioctl), "SIOCOUTQ: what a connection's peer has yet to acknowledge", {IS(1, SIOCOUTQ)}},
	{FILTER_NETWORK, CALL(ioctl), "SIOCOUTQNSD: how much of that is unsent", {IS(1, SIOCOUTQNSD)}},
	{FILTER_NETWORK, CALL(writev), "frames and the monitor's connections; sendmsg could name another address"},

	{FILTER_PTRACE, CALL(ptrace), "PTRACE_SEIZE: taking on a guest thread", {IS(0, PTRACE_SEIZE)}},
	{FILTER_PTRACE, CALL(ptrace), "PTRACE_SYSEMU: running it", {IS(0, PTRACE_SYSEMU)}},
	{FILTER_PTRACE, CALL(ptrace), "PTRACE_INTERRUPT: stopping it", {IS(0, PTRACE_INTERRUPT)}},
	{FILTER_PTRACE, CALL(ptrace), "PTRACE_GET_SYSCALL_INFO: why it stopped", {IS(0, PTRACE_GET_SYSCALL_INFO)}},
	{FILTER_PTRACE, CALL(ptrace), "PTRACE_GETSIGINFO: the same", {IS(0, PTRACE_GETSIGINFO)}},
	{FILTER_PTRACE, CALL(ptrace), "PTRACE_GETREGS: its registers", {IS(0, PTRACE_GETREGS)}},
	{FILTER_PTRACE, CALL(ptrace), "PTRACE_SETREGS: the same", {IS(0, PTRACE_SETREGS)}},
	{FILTER_PTRACE, CALL(ptrace), "PTRACE_GETREGSET: its vector state", {IS(0, PTRACE_GETREGSET)}},
	{FILTER_PTRACE, CALL(ptrace), "PTRACE_SETREGSET: the same", {IS(0, PTRACE_SETREGSET)}},

	{FILTER_KVM, CALL(ioctl), "KVM_RUN: running guest threads", {IS(1, KVM_RUN)}},
	{FILTER_KVM, CALL(ioctl), "KVM_GET_XSAVE: their vector state", {IS(1, KVM_GET_XSAVE)}},
	{FILTER_KVM, CALL(ioctl), "KVM_SET_XSAVE: the same", {IS(1, KVM_SET_XSAVE)}},
	{FILTER_KVM, CALL(ioctl), "KVM_SET_USER_MEMORY_REGION: growing the machine as the pool and mapped files do", {IS(1, KVM_SET_USER_MEMORY_REGION)}},
	{FILTER_KVM, CALL(ioctl), "KVM_CREATE_VCPU: another vCPU, when one is needed", {IS(1, KVM_CREATE_VCPU)}},
	{FILTER_KVM, CALL(ioctl), "KVM_SET_CPUID2: its features", {IS(1, KVM_SET_CPUID2)}},
	{FILTER_KVM, CALL(ioctl), "KVM_SET_MSRS: its syscall entry", {IS(1, KVM_SET_MSRS)}},
	{FILTER_KVM, CALL(ioctl), "KVM_SET_XCRS: its vector registers", {IS(1, KVM_SET_XCRS)}},
	{FILTER_KVM, CALL(ioctl), "KVM_SET_DEVICE_ATTR: its time-stamp counter", {IS(1, KVM_SET_DEVICE_ATTR)}},
};

/* Libraries try these and do without. They fail with ENOSYS and never reach the kernel's code for them. */
static const struct rule refused[] = {
	{ALWAYS, CALL(clone3), "its flags cannot be checked; libc falls back to clone"},
	{ALWAYS, CALL(madvise), "a new thread's stack guard; libc falls back to mprotect", {IS(2, MADV_GUARD_INSTALL)}},
	{ALWAYS, CALL(rt_sigaction), "libc's first thread prepares for cancellation, which is never used"},
	{ALWAYS, CALL(sched_getaffinity), "jemalloc, in a new thread"},
	{ALWAYS, CALL(sysinfo), "qsort, choosing how much memory to use"},
};
// clang-format on

static void check(int result, const char *what)
{
	if (result >= 0)
		return;
	fprintf(stderr, "sentry_filter: %s: %s\n", what, strerror(-result));
	exit(EXIT_FAILURE);
}

static void add_rules(scmp_filter_ctx filter, uint32_t action, const struct rule *rules, size_t count,
		      unsigned features)
{
	for (const struct rule *rule = rules; rule < rules + count; rule++) {
		unsigned checks = 0;
		while (checks < MAX_CHECKS && rule->checks[checks].op)
			checks++;
		if (!(rule->feature & ~features))
			check(seccomp_rule_add_exact_array(filter, action, rule->number, checks, rule->checks),
			      rule->name);
	}
}

static void print_filter(unsigned features)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);
	FILE *compiled = tmpfile();
	check(filter && compiled ? 0 : -ENOMEM, "starting");
	check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_TRAP), "other architectures");
	check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2), "asking for a search tree");
	add_rules(filter, SCMP_ACT_ALLOW, allowed, ARRAY_SIZE(allowed), features);
	add_rules(filter, SCMP_ACT_ERRNO(ENOSYS), refused, ARRAY_SIZE(refused), features);
	check(seccomp_export_bpf(filter, fileno(compiled)), "compiling");
	seccomp_release(filter);

	rewind(compiled);
	unsigned count = 0;
	printf("\t{.filter = (struct sock_filter[]){\n");
	for (struct sock_filter step; fread(&step, sizeof step, 1, compiled) == 1; count++)
		printf("\t\t{%#x, %u, %u, %#x},\n", step.code, step.jt, step.jf, step.k);
	printf("\t}, .len = %u},\n", count);
	fclose(compiled);
}

static void print_list(void)
{
	static const char *const when[] = {
		[ALWAYS] = "always",	      [FILTER_PTRACE] = "ptrace",  [FILTER_WRITABLE_MOUNTS] = "writable mounts",
		[FILTER_NETWORK] = "network", [FILTER_POD] = "containers", [FILTER_KVM] = "kvm",
		[FILTER_MOUNTS] = "mounts",
	};
	for (size_t i = 0; i < ARRAY_SIZE(allowed); i++)
		printf("%s\t%s\t%s\n", allowed[i].name, when[allowed[i].feature], allowed[i].reason);
}

int main(int argc, char **argv)
{
	if (argc == 2 && strcmp(argv[1], "--list") == 0) {
		print_list();
	} else {
		printf("/* Made by tools/sentry_filter.c. Indexed by enum filter_features. */\n");
		printf("static const struct sock_fprog sentry_filters[] = {\n");
		for (unsigned features = 0; features < FILTER_COMBINATIONS; features++)
			print_filter(features);
		printf("};\n");
	}
	return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
