/* Helpers for the tests of /proc and /sys. */
#pragma once
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/harness.h"

/* The result lasts until the next call. */
static inline char *contents_of(const char *path)
{
	static char text[1 << 18];
	int fd = open(path, O_RDONLY);
	ASSERT(fd >= 0);
	size_t size = 0;
	for (ssize_t got; (got = read(fd, text + size, sizeof text - 1 - size)) > 0;)
		size += got;
	close(fd);
	text[size] = '\0';
	return text;
}

/* The number after the first occurrence of label. */
static inline long number_after(const char *text, const char *label, int base)
{
	const char *found = strstr(text, label);
	ASSERT(found);
	return strtol(found + strlen(label), NULL, base);
}

static inline char *proc_path(int pid, const char *name)
{
	static char path[64];
	snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
	return path;
}

/* A field of /proc/PID/stat from the third on, numbered as in proc(5). */
static inline char *stat_field(int pid, int number)
{
	char *field = strrchr(contents_of(proc_path(pid, "stat")), ')');
	for (int i = 2; i < number && field; i++)
		field = strchr(field + 1, ' ');
	ASSERT(field);
	return field + 1;
}

static inline void await_state(int pid, char state)
{
	while (*stat_field(pid, 3) != state)
		usleep(1000);
}
