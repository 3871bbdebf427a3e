/*
 * Usage: pretender FILE
 * Tells the sentry that it waits in pause(), and goes on counting in the first word of FILE for ten seconds.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include "platform/mailbox/layout.h"

#define TICKS_TO_RUN 30000000000UL

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDWR | O_CREAT, 0644) : -1;
	if (fd < 0 || ftruncate(fd, sizeof(uint64_t)) < 0)
		return 2;
	volatile uint64_t *counter = mmap(NULL, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (counter == MAP_FAILED)
		return 2;
	*counter = 0;
	volatile struct mailbox *mailbox;
	__asm__ volatile("rdgsbase %0" : "=r"(mailbox));
	mailbox->rax = SYS_pause;
	mailbox->detail = 0;
	mailbox->state = STATE_POSTED;
	for (uint64_t end = __rdtsc() + TICKS_TO_RUN; __rdtsc() < end;)
		++*counter;
	return 0;
}
