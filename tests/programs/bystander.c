/*
 * Usage: bystander WAY
 * Has a child fill memory to the brim and stay, then needs memory itself in one way. Prints "went on" if every call
 * gave its right result and the child was killed.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/util.h"

#define PAGE 4096L
#define MEGABYTE (1L << 20)
#define PIECE (64 * 1024L)
#define LONG_TRANSFER (6 * MEGABYTE)
enum { ROUNDS = 64, READERS = 48 };

#define NEED(condition) ((condition) ? (void)0 : fail(#condition))

static char *fresh, block[PIECE];
static int file, pair[2], pipes[READERS][2];
static pid_t hog;

static void fail(const char *what)
{
	dprintf(STDOUT_FILENO, "failed: %s: %s\n", what, strerror(errno));
	_exit(1);
}

static char *map(long size, int flags)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

/* MAP_POPULATE stops quietly at the limit. Until the flag is set, neither process touches a new page. */
static void fill_memory(void)
{
	volatile char *full = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	*full = 0;
	hog = fork();
	NEED(hog >= 0);
	if (hog == 0) {
		*full = 0;
		for (int i = 0; i < 64; i++)
			map(MEGABYTE, MAP_POPULATE);
		for (int i = 0; i < 512; i++)
			map(PAGE, MAP_POPULATE);
		*full = 1;
		for (;;)
			pause();
	}
	for (siginfo_t end = {0}; !*full && !end.si_pid; usleep(2000))
		waitid(P_PID, hog, &end, WEXITED | WNOHANG | WNOWAIT);
}

static void do_nothing(int signal)
{
}

static void signal_frames(void)
{
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_ONSTACK}, NULL);
	fill_memory();
	for (int i = 0; i < 4 * ROUNDS; i++)
		NEED(sigaltstack(&(stack_t){fresh + i * PIECE, 0, PIECE}, NULL) == 0 && raise(SIGUSR1) == 0);
}

/* The sentry is the first to touch each part of the stack. */
static void stack_growth(void)
{
	fill_memory();
	for (int i = 1; i <= ROUNDS; i++)
		NEED(syscall(SYS_getcwd, (char *)__builtin_frame_address(0) - i * PIECE, PAGE) > 0);
}

static void datagrams(void)
{
	NEED(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
	fill_memory();
	for (int i = 0; i < ROUNDS; i++) {
		block[PIECE - 1] = (char)i;
		NEED(write(pair[0], block, PIECE) == PIECE && read(pair[1], fresh + i * PIECE, PIECE) == PIECE);
		NEED(fresh[(i + 1) * PIECE - 1] == i);
	}
}

static void long_read(void)
{
	NEED(ftruncate(file, LONG_TRANSFER) == 0 && pwrite(file, "z", 1, LONG_TRANSFER - 1) == 1);
	fill_memory();
	NEED(read(file, fresh, LONG_TRANSFER) == LONG_TRANSFER && fresh[LONG_TRANSFER - 1] == 'z');
}

static void long_write(void)
{
	fill_memory();
	NEED(write(file, fresh, LONG_TRANSFER) == LONG_TRANSFER);
}

static void long_allocation(void)
{
	fill_memory();
	NEED(fallocate(file, 0, 0, LONG_TRANSFER) == 0);
}

/* The transfer takes all the memory that it can get, and then its offset needs a page of its own. */
static void offsets(void)
{
	int copy = memfd_create("copy", 0);
	off_t *offset = (off_t *)fresh;
	*offset = 0;
	NEED(ftruncate(file, LONG_TRANSFER) == 0);
	fill_memory();
	while (*offset < LONG_TRANSFER)
		NEED(sendfile(copy, file, offset, LONG_TRANSFER) > 0);
	NEED(lseek(copy, 0, SEEK_END) == LONG_TRANSFER);
}

static void copy_on_write(void)
{
	memset(fresh, 1, ROUNDS * PIECE);
	fill_memory();
	for (int i = 0; i < ROUNDS * PIECE; i += PAGE)
		NEED(getcwd(fresh + i, PAGE) && fresh[i] == '/');
}

static void futex_words(void)
{
	fill_memory();
	for (int i = 0; i < 4 * ROUNDS; i++) {
		NEED(syscall(SYS_futex, fresh + i * PIECE, FUTEX_LOCK_PI, 0, NULL, NULL, 0) == 0);
		NEED(*(pid_t *)(fresh + i * PIECE) == getpid());
	}
}

static int end_thread(void *unused)
{
	return (int)syscall(SYS_exit, 0);
}

/* Each word lies in a page that is shared with the hog until the thread's end clears it. */
static void cleared_tids(void)
{
	memset(fresh, 1, ROUNDS * PIECE);
	fill_memory();
	int flags = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_FILES | CLONE_FS | CLONE_CHILD_CLEARTID;
	for (int i = 0; i < ROUNDS; i++) {
		volatile pid_t *word = (pid_t *)(fresh + i * PIECE);
		NEED(clone(end_thread, block + PIECE, flags, NULL, NULL, NULL, word) > 0);
		for (pid_t seen; (seen = *word);)
			syscall(SYS_futex, word, FUTEX_WAIT, seen, NULL, NULL, 0);
	}
}

static void *read_one_pipe(void *number)
{
	long i = (long)number;
	NEED(read(pipes[i][0], fresh + i * PIECE, PIECE) == PIECE && fresh[i * PIECE] == 'x');
	return NULL;
}

static void many_readers(void)
{
	pthread_t readers[READERS];
	memset(block, 'x', PIECE);
	for (long i = 0; i < READERS; i++)
		NEED(pipe(pipes[i]) == 0 && pthread_create(&readers[i], NULL, read_one_pipe, (void *)i) == 0);
	fill_memory();
	for (long i = 0; i < READERS; i++)
		NEED(write(pipes[i][1], block, PIECE) == PIECE);
	for (long i = 0; i < READERS; i++)
		pthread_join(readers[i], NULL);
}

static void forks_and_execs(void)
{
	fill_memory();
	pid_t children[8];
	for (size_t i = 0; i < ARRAY_SIZE(children); i++) {
		NEED((children[i] = fork()) >= 0);
		if (children[i] == 0)
			_exit(execl("/bin/sleep", "sleep", "0.05", NULL));
	}
	for (size_t i = 0; i < ARRAY_SIZE(children); i++) {
		int status;
		NEED(waitpid(children[i], &status, 0) > 0 && status == 0);
	}
}

static void mappings(void)
{
	fill_memory();
	for (int i = 0; i < 8000; i++)
		NEED(mmap(NULL, PAGE, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

static void descriptors(void)
{
	fill_memory();
	for (int i = 0; i < 2000; i++)
		NEED(open("/dev/null", O_RDONLY) >= 0 && pipe(pair) == 0 && socket(AF_INET, SOCK_STREAM, 0) >= 0);
}

/* For a test that needs the memory from outside. */
static void only_filling(void)
{
	fill_memory();
	NEED(write(STDOUT_FILENO, "full\n", 5) == 5);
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
	} ways[] = {
		WAY(signal_frames),   WAY(stack_growth),  WAY(datagrams),   WAY(long_read),    WAY(long_write),
		WAY(long_allocation), WAY(copy_on_write), WAY(futex_words), WAY(cleared_tids), WAY(many_readers),
		WAY(forks_and_execs), WAY(mappings),	  WAY(descriptors), WAY(only_filling), WAY(offsets),
	};
	fresh = map(4 * ROUNDS * PIECE, 0);
	file = memfd_create("file", 0);
	for (size_t i = 0; argc == 2 && i < ARRAY_SIZE(ways); i++) {
		if (strcmp(argv[1], ways[i].name) != 0)
			continue;
		ways[i].run();
		int status;
		alarm(20);
		NEED(waitpid(hog, &status, 0) == hog && WTERMSIG(status) == SIGKILL);
		dprintf(STDOUT_FILENO, "went on\n");
		return 0;
	}
	return 2;
}
