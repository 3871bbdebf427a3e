#include "sentry/tty/terminal.h"

#include <linux/capability.h>

#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"

SYSCALL(vhangup)
{
	if (!cred_capable(t->cred, CAP_SYS_TTY_CONFIG))
		return -EPERM;
	terminal_hang_up(t->process);
	return 0;
}
