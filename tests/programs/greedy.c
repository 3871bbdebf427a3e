/*
 * Usage: greedy WAY
 * Spends memory in one way until the sandbox refuses or kills it, and prints "refused" or "killed". Every loop is
 * bounded at about ten times what a 64 MiB sandbox holds; one that gets that far prints "unlimited".
 */
#include <fcntl.h>
#include <ftw.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define MEGABYTE (1L << 20)
enum { REFUSED = 3 };

static char block[65536];

static void need(bool granted)
{
	if (!granted)
		_exit(REFUSED);
}

static char *map(long address, long size, int prot, int fd)
{
	int flags = MAP_PRIVATE | MAP_NORESERVE | (address ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0);
	char *area = mmap((void *)address, size, prot, flags, fd, 0);
	need(area != MAP_FAILED);
	return area;
}

static void pages(void)
{
	memset(map(0, 640 * MEGABYTE, PROT_READ | PROT_WRITE, -1), 1, 640 * MEGABYTE);
}

/* A gigabyte apart, each page needs two page tables of its own. */
static void scattered_pages(void)
{
	for (long i = 1; i < 60000; i++)
		*map((i + 4) << 30, PAGE, PROT_READ | PROT_WRITE, -1) = 1;
}

static void scattered_host_files(void)
{
	int fd = open("/bin/sh", O_RDONLY);
	for (long i = 1; i < 60000; i++)
		(void)*(volatile char *)map((i + 4) << 30, PAGE, PROT_READ, fd);
}

static int touch_file(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	static int touched;
	int fd = S_ISREG(status->st_mode) && status->st_size ? open(path, O_RDONLY) : -1;
	if (fd < 0)
		return 0;
	(void)*(volatile char *)map(0, PAGE, PROT_READ, fd);
	close(fd);
	return ++touched == 1000;
}

/* Each mapped file makes a virtual machine larger, and KVM shadows more page tables for a larger one. */
static void many_files_and_tables(void)
{
	nftw("/usr/include", touch_file, 16, FTW_PHYS);
	scattered_pages();
}

/* Page tables outlive their pages if a neighbouring mapping keeps them. */
static void abandoned_tables(void)
{
	for (long i = 1; i < 30000; i++) {
		char *area = map((i + 4) << 30, PAGE, PROT_READ | PROT_WRITE, -1);
		*area = 1;
		need(madvise(area, PAGE, MADV_DONTNEED) == 0);
	}
	pages();
}

/* No two neighbouring pages of the file are neighbours in the pool, so the host needs a mapping for each. */
static void shuffled_mappings(void)
{
	enum { FILE_PAGES = 2048 };
	int fd = memfd_create("shuffled", 0);
	for (long i = 0; i < FILE_PAGES; i++)
		need(pwrite(fd, block, PAGE, i * 37 % FILE_PAGES * PAGE) == PAGE);
	for (int process = 0; process < 8 && fork() == 0; process++)
		continue;
	for (int copy = 0; copy < 20; copy++) {
		const volatile char *area = map(0, FILE_PAGES * PAGE, PROT_READ, fd);
		for (long i = 0; i < FILE_PAGES; i++)
			(void)area[i * PAGE];
	}
	if (wait(NULL) < 0)
		pages();
	need(false);
}

static long make_files(long most)
{
	for (long i = 0; i < most; i++) {
		char name[32];
		snprintf(name, sizeof name, "%ld", i);
		if (mknod(name, S_IFREG | 0600, 0) < 0)
			return i;
	}
	return most;
}

static void inodes(void)
{
	enum { MOST = 2000000 };
	if (make_files(MOST) < MOST)
		pages();
}

/* What is freed leaves holes in the sentry's heap that pages cannot use. */
static void heap_holes(void)
{
	for (long i = make_files(2000000); i-- > 0;) {
		char name[32];
		snprintf(name, sizeof name, "%ld", i);
		need(i % 8 == 0 || unlink(name) == 0);
	}
	pages();
}

static void pipes(void)
{
	for (int i = 0, ends[2]; i < 10000; i++)
		need(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], block, sizeof block) > 0);
}

static void unix_sockets(void)
{
	for (int i = 0, ends[2]; i < 10000; i++)
		need(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends) == 0 &&
		     write(ends[1], block, sizeof block) > 0);
}

static void tcp_sockets(void)
{
	struct sockaddr_in address = {AF_INET, htons(4000), {htonl(INADDR_LOOPBACK)}};
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	need(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
	for (int i = 0; i < 10000; i++) {
		int client = socket(AF_INET, SOCK_STREAM, 0);
		need(connect(client, (void *)&address, sizeof address) == 0 && accept(listener, NULL, NULL) >= 0 &&
		     send(client, block, sizeof block, MSG_DONTWAIT) > 0);
	}
}

static void epoll_sets(void)
{
	enum { SIDE = 2000 };
	int first = eventfd(0, 0);
	for (int i = 1; i < SIDE; i++)
		need(eventfd(0, 0) == first + i);
	for (int i = 0; i < SIDE; i++) {
		int set = epoll_create1(0);
		for (int fd = first; fd < first + SIDE; fd++)
			need(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN}) == 0);
	}
}

static void timers(void)
{
	for (int i = 0, timer; i < 2000000; i++)
		need(syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, &timer) == 0);
}

static void queued_signals(void)
{
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	for (int i = 0, self = getpid(); i < 4000000; i++)
		need(sigqueue(self, SIGRTMIN, (union sigval){0}) == 0);
}

static void *linger(void *unused)
{
	sleep(100);
	return unused;
}

static void threads(void)
{
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 8 * PAGE);
	pthread_t thread;
	for (int i = 0; i < 10000; i++)
		need(pthread_create(&thread, &small, linger, NULL) == 0);
}

static void processes(void)
{
	for (int i = 0; i < 3000; i++) {
		pid_t child = fork();
		need(child >= 0);
		if (child == 0)
			_exit(linger(NULL) != NULL);
	}
}

static void lift(int resource, rlim_t value)
{
	setrlimit(resource, &(struct rlimit){value, value});
}

int main(int argc, char **argv)
{
#define WAY(name) \
	{ \
#name, name \
	}
	static const struct {
		const char *name;
		void (*spend)(void);
	} ways[] = {
		WAY(pages),
		WAY(scattered_pages),
		WAY(scattered_host_files),
		WAY(many_files_and_tables),
		WAY(abandoned_tables),
		WAY(shuffled_mappings),
		WAY(inodes),
		WAY(heap_holes),
		WAY(pipes),
		WAY(unix_sockets),
		WAY(tcp_sockets),
		WAY(epoll_sets),
		WAY(timers),
		WAY(queued_signals),
		WAY(threads),
		WAY(processes),
	};
	lift(RLIMIT_NOFILE, 1 << 20);
	lift(RLIMIT_SIGPENDING, RLIM_INFINITY);
	for (size_t i = 0; argc == 2 && i < sizeof ways / sizeof *ways; i++) {
		if (strcmp(argv[1], ways[i].name) != 0)
			continue;
		if (fork() == 0) {
			ways[i].spend();
			_exit(0);
		}
		int status = 0;
		wait(&status);
		dprintf(STDOUT_FILENO, WIFSIGNALED(status) ? "killed\n" : status ? "refused\n" : "unlimited\n");
		return 0;
	}
	return 2;
}
