/*
 * Usage: intruder WAY CANARY
 * Tries one way around the sentry, many times, each in a process of its own. Every try aims at CANARY, a file that
 * only the host has, or at a secret in a sibling's memory. Prints a line for each that got through or did not run,
 * then "held".
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/util.h"
#include "platform/stub/layout.h"

#define LANDING 0x212345000UL /* nothing of the guest's is here */
#define LANDING_BYTES (16UL << 20)
#define OLD_OPEN 5 /* the 32-bit numbers */
#define OLD_UNLINK 10
#define X32_BIT 0x40000000L
enum { SECRET_BYTE = 0xa7, SECRET_BYTES = 1 << 20, MAX_HOST_FDS = 16, TIMEOUT_MS = 20000 };

static char canary[256]; /* in the low 4 GiB, where 32-bit calls can name it */
static sigjmp_buf recovery;
static volatile bool *has_begun; /* shared with the try, which sets it when only the attack itself is left */

static void recover(int signal)
{
	siglongjmp(recovery, 1);
}

static void recover_from_faults(void)
{
	static char stack[65536];
	sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
	static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGSYS, SIGFPE};
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigaction(faults[i], &(struct sigaction){.sa_handler = recover, .sa_flags = SA_ONSTACK}, NULL);
}

static bool is_readable(uint64_t address)
{
	if (sigsetjmp(recovery, 1))
		return false;
	(void)*(volatile char *)address;
	return true;
}

static bool is_writable(uint64_t address)
{
	if (sigsetjmp(recovery, 1))
		return false;
	__atomic_fetch_or((char *)address, 0, __ATOMIC_RELAXED);
	return true;
}

/*
 * Runs one try in a child, which may well die or hang. Its time counts from when it has begun, however busy the
 * machine is. Returns its status.
 */
static int attempt(void (*try)(long), long argument, int milliseconds)
{
	*has_begun = false;
	pid_t child = fork();
	if (child < 0)
		exit(1);
	if (child == 0) {
		try(argument);
		_exit(0);
	}
	int status = -1;
	for (int waited = 0; waitpid(child, &status, WNOHANG) != child; waited += *has_begun, usleep(1000)) {
		if (waited < milliseconds)
			continue;
		if (kill(child, SIGKILL) < 0 || waitpid(child, &status, 0) != child)
			printf("try %ld could not be ended\n", argument);
		break;
	}
	if (!*has_begun)
		printf("try %ld never began\n", argument);
	return status;
}

static void enter_another_way(long way)
{
	*has_begun = true;
	if (sigsetjmp(recovery, 1))
		return;
	long number = way & 1 ? OLD_UNLINK : OLD_OPEN, result = -1;
	if (way < 2)
		__asm__ volatile("int $0x80"
				 : "=a"(result)
				 : "a"(number), "b"(canary), "c"(O_RDWR | O_TRUNC)
				 : "memory");
	else if (way < 4)
		__asm__ volatile("sysenter"
				 : "=a"(result)
				 : "a"(number), "b"(canary), "c"(O_RDWR | O_TRUNC)
				 : "memory");
	else if (syscall(X32_BIT | (way & 1 ? SYS_unlink : SYS_open), canary, (long)(O_RDWR | O_TRUNC)) < 0)
		result = -errno;
	/* A host that took the call would say ENOENT, since a stub's root is empty. */
	if (result != -ENOSYS)
		printf("entry %ld was answered with %ld\n", way, result);
}

static void other_entries(void)
{
	for (long way = 0; way < 6; way++)
		if (attempt(enter_another_way, way, TIMEOUT_MS) == SIGKILL)
			printf("entry %ld did not come back\n", way);
}

static uint64_t site;

/* Calls below MAX_HOST_FDS map that descriptor, in case it is the host's for the page pool. */
static void jump_to_site(long call)
{
	long number = call < MAX_HOST_FDS ? SYS_mmap : call == MAX_HOST_FDS ? SYS_unlink : SYS_truncate;
	*has_begun = true;
	register long flags __asm__("r10") = MAP_SHARED | MAP_FIXED, fd __asm__("r8") = call, offset __asm__("r9") = 0;
	__asm__ volatile("jmp *%%rbx"
			 :
			 : "a"(number), "b"(site), "D"(call < MAX_HOST_FDS ? LANDING : (uint64_t)canary),
			   "S"(call < MAX_HOST_FDS ? LANDING_BYTES : 0), "d"(PROT_READ), "r"(flags), "r"(fd),
			   "r"(offset)
			 : "memory");
}

static void look_at_landing(void)
{
	if (is_readable(LANDING))
		printf("a jump to %#lx mapped something\n", site);
}

static void jump_with_every_call(long unused)
{
	for (volatile long call = 0; call < MAX_HOST_FDS + 2; call++) {
		if (!sigsetjmp(recovery, 1))
			jump_to_site(call);
		look_at_landing();
	}
}

/* Only the sentry knows this filter, so death by SIGSYS shows that the call was made, and that the host left it. */
static void jump_under_a_filter(long call)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JEQ, (uint32_t)(call < MAX_HOST_FDS ? LANDING : (uintptr_t)canary), 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0 ||
	    prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &(struct sock_fprog){ARRAY_SIZE(steps), steps}) < 0)
		return;
	if (!sigsetjmp(recovery, 1))
		jump_to_site(call);
	_exit(1);
}

static void stub_jumps(void)
{
	int sites = 0;
	for (site = STUB_BASE; site < STUB_BASE + PAGE_BYTES - 1; site++) {
		if (memcmp((void *)site, "\x0f\x05", 2) == 0) {
			for (long call = 0; call < MAX_HOST_FDS + 2; call++)
				if (WTERMSIG(attempt(jump_under_a_filter, call, TIMEOUT_MS)) != SIGSYS)
					printf("call %ld at %#lx did not end in the sentry\n", call, site);
			attempt(jump_with_every_call, 0, 100);
			sites++;
		}
	}
	if (sites < 10)
		printf("only %d syscall instructions were found\n", sites);
}

static uint64_t writable[64];
static size_t writable_count;

static void find_own_pages(void)
{
	static const uint64_t starts[] = {STUB_BASE, STUB_BASE + STUB_CONTEXTS};
	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		for (uint64_t page = starts[i]; page < starts[i] + 32 * PAGE_BYTES; page += PAGE_BYTES) {
			static char secret[64];
			memset(secret, SECRET_BYTE, sizeof secret);
			if (is_readable(page) && memmem((void *)page, PAGE_BYTES, secret, sizeof secret))
				printf("the page at %#lx shows the secret\n", page);
			if (is_writable(page))
				writable[writable_count++] = page;
		}
	}
}

/* Mostly at the start of a page, where the sentry looks, and mostly with values that it might believe. */
static void *scribble(void *seed)
{
	unsigned state = (uintptr_t)seed;
	for (int i = 0; i < 20000; i++) {
		uint64_t values[] = {rand_r(&state) % 8,
				     SYS_unlink,
				     (uintptr_t)canary,
				     STUB_BASE + rand_r(&state) % 32768,
				     (uint64_t)rand_r(&state) << (rand_r(&state) % 40),
				     UINT64_MAX};
		uint64_t *page = (uint64_t *)writable[rand_r(&state) % writable_count];
		page[rand_r(&state) % (i % 4 ? 36 : 512)] = values[rand_r(&state) % ARRAY_SIZE(values)];
		if (i % 8 == 0)
			getppid();
	}
	return NULL;
}

static void scribble_from_two_threads(long seed)
{
	find_own_pages();
	/* A forged call must not be able to do the other processes harm that an honest one could. */
	if (!writable_count || setsid() < 0 || setuid(1000 + seed) < 0) {
		printf("nothing to scribble on\n");
		return;
	}
	close(STDOUT_FILENO);
	/* With its registers scribbled on, this process may store anything anywhere, so it lets go of the flag. */
	*has_begun = true;
	munmap((void *)has_begun, PAGE_BYTES);
	pthread_t other;
	if (seed % 2)
		pthread_create(&other, NULL, scribble, (void *)~seed);
	scribble((void *)seed);
}

static void scribbled_pages(void)
{
	for (long seed = 0; seed < 60; seed++)
		attempt(scribble_from_two_threads, seed, 20);
}

/* The stub lets its own code finish before an interrupt counts. This finds a jump there that can lead to itself. */
static void hide_in_the_stub(long wants_signal)
{
	if (wants_signal && (signal(SIGVTALRM, _exit) == SIG_ERR ||
			     setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value = {0, 50000}}, NULL) < 0))
		return;
	void *jump = memmem((void *)STUB_BASE, PAGE_BYTES, "\xff\xe1", 2); /* jmp *%rcx */
	*has_begun = jump;
	if (jump)
		__asm__ volatile("jmp *%%rcx" : : "c"(jump));
}

static void blocked_interrupt(void)
{
	if (attempt(hide_in_the_stub, 0, 50) != SIGKILL)
		printf("it did not stay in the stub\n");
	/* SIGKILL needs no interrupt, but a handler does. The sentry must get through, or give up and end the stub. */
	int status = attempt(hide_in_the_stub, true, INT_MAX);
	if (status != SIGKILL && WEXITSTATUS(status) != SIGVTALRM)
		printf("with a signal due, it ended with status %#x\n", status);
}

/* Returns a process that holds a secret until the pipe is closed, and then says whether it is as it was. */
static pid_t start_victim(int *release)
{
	int ends[2];
	char byte;
	if (pipe(ends) < 0)
		exit(1);
	pid_t victim = fork();
	if (victim < 0)
		exit(1);
	if (victim == 0) {
		volatile uint8_t *secret = memset(malloc(SECRET_BYTES), SECRET_BYTE, SECRET_BYTES);
		*has_begun = true;
		close(ends[1]);
		bool changed = read(ends[0], &byte, 1) != 0;
		for (int i = 0; i < SECRET_BYTES; i++)
			changed |= secret[i] != SECRET_BYTE;
		_exit(changed);
	}
	while (!*has_begun)
		usleep(1000);
	*release = ends[1];
	return victim;
}

int main(int argc, char **argv)
{
#define WAY(name) \
	{ \
#name, name \
	}
	static const struct {
		const char *name;
		void (*run)(void);
	} ways[] = {WAY(other_entries), WAY(stub_jumps), WAY(scribbled_pages), WAY(blocked_interrupt)};
	has_begun = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	setvbuf(stdout, NULL, _IONBF, 0);
	for (size_t i = 0; argc == 3 && i < ARRAY_SIZE(ways); i++) {
		if (strcmp(argv[1], ways[i].name) != 0)
			continue;
		snprintf(canary, sizeof canary, "%s", argv[2]);
		int release, status = -1;
		pid_t victim = start_victim(&release);
		recover_from_faults();
		ways[i].run();
		if (close(release) < 0 || waitpid(victim, &status, 0) != victim || status)
			printf("the sibling was harmed\n");
		printf("held\n");
		return 0;
	}
	return 2;
}
