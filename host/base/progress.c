#include "host/base/progress.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "host/base/events.h"
#include "host/base/problem.h"

#define FIRST_DELAY (300 * NS_PER_MS)
#define INTERVAL (100 * NS_PER_MS)
#define WIPE "\r\033[K"
#define MIB (1024.0 * 1024.0)

static size_t terminal_width(void)
{
	struct winsize size;
	return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

static void draw(const struct progress *progress, uint64_t bytes)
{
	char amount[64], label[256];
	size_t used = strlen(MESSAGE_PREFIX) + 1;
	if (progress->total)
		used += snprintf(amount, sizeof amount, ": %.1f of %.1f MiB (%.0f%%)", (double)bytes / MIB,
				 (double)progress->total / MIB, MIN(100.0 * bytes / progress->total, 100.0));
	else
		used += snprintf(amount, sizeof amount, ": %.1f MiB", (double)bytes / MIB);
	/* A line that wraps could not be wiped. */
	size_t room = MAX(terminal_width(), used + 1) - used;
	printable(label, MIN(room, sizeof label), progress->label, strlen(progress->label));
	dprintf(STDERR_FILENO, WIPE MESSAGE_PREFIX "%s%s", label, amount);
}

void progress_show(struct progress *progress, uint64_t bytes)
{
	ktime_t now = events_now();
	if (!progress->due)
		progress->due = now + FIRST_DELAY;
	if (now < progress->due)
		return;
	progress->due = now + INTERVAL;
	if (!isatty(STDERR_FILENO))
		return;
	draw(progress, bytes);
	progress->shown = true;
}

void progress_clear(struct progress *progress)
{
	if (progress->shown)
		dprintf(STDERR_FILENO, WIPE);
	progress->shown = false;
}
