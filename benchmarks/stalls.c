/*
 * Usage: stalls write|stream|read|map|remove FILE
 * Works on 2 GiB of FILE, while another process sleeps for 10 ms again and again. Prints the longest of those sleeps
 * and the work's own time, in milliseconds.
 */
#define _GNU_SOURCE 1
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define BYTES 0x7ffff000L /* the most that one call moves */
enum { STREAM_BYTES = 64 << 10, PAGE = 4096 };

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static char *map(long size, int flags, int fd)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

static void work(const char *kind, const char *path, char *buffer)
{
	if (strcmp(kind, "remove") == 0) {
		if (unlink(path))
			err(1, "%s", path);
		return;
	}
	long step = strcmp(kind, "write") == 0 ? BYTES : strcmp(kind, "stream") == 0 ? STREAM_BYTES : 0;
	int fd = open(path, step ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0644);
	if (fd < 0)
		err(1, "%s", path);
	for (long at = 0; step && at < BYTES; at += step)
		if (write(fd, buffer, step) != step)
			err(1, "write");
	if (step && fsync(fd))
		err(1, "fsync");
	if (strcmp(kind, "read") == 0 && read(fd, buffer, BYTES) != BYTES)
		err(1, "read");
	if (strcmp(kind, "map") == 0) {
		volatile char *view = map(BYTES, MAP_PRIVATE, fd);
		for (long at = 0; at < BYTES; at += 16L * PAGE)
			view[at]++;
	}
	close(fd);
}

__attribute__((noreturn)) static void keep_sleeping(volatile double *longest)
{
	for (;;) {
		double began = now();
		usleep(10000);
		if (now() - began > *longest)
			*longest = now() - began;
	}
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: stalls write|stream|read|map|remove FILE");
	volatile double *longest = (double *)map(PAGE, MAP_SHARED, -1);
	pid_t sleeper = fork();
	if (!sleeper)
		keep_sleeping(longest);
	char *buffer = map(BYTES, MAP_PRIVATE, -1);
	if (strcmp(argv[1], "write") == 0 || strcmp(argv[1], "stream") == 0)
		memset(buffer, 'x', argv[1][0] == 'w' ? BYTES : STREAM_BYTES);
	double began = now();
	work(argv[1], argv[2], buffer);
	double took = now() - began;
	usleep(100000);
	kill(sleeper, SIGKILL);
	printf("%.0f %.0f\n", *longest, took);
	return 0;
}
