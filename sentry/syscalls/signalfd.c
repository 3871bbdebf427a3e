/* signalfd: a file that takes the signals of whichever thread reads it. */
#include <sys/signalfd.h>

#include "fs/vfs/special.h"
#include "sentry/signal/pending.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"

/* The mask is all the state there is, so it stands in the pointer's place. */
static sigmask_t mask_of(const struct file *file)
{
	return (uintptr_t)file->state;
}

static bool is_fault(int signal)
{
	return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE || signal == SIGTRAP;
}

/* Which part of a siginfo_t is in use follows from its signal and code. */
static struct signalfd_siginfo flatten(const siginfo_t *info)
{
	int signal = info->si_signo, code = info->si_code;
	struct signalfd_siginfo flat = {.ssi_signo = signal, .ssi_errno = info->si_errno, .ssi_code = code};
	bool from_kernel = code > SI_USER && code < SI_KERNEL;
	if (from_kernel && is_fault(signal)) {
		flat.ssi_addr = (uintptr_t)info->si_addr;
	} else if (code == SI_SIGIO || (from_kernel && signal != SIGCHLD)) {
		flat.ssi_band = info->si_band;
		flat.ssi_fd = info->si_fd;
	} else if (code == SI_TIMER) {
		flat.ssi_tid = info->si_timerid;
		flat.ssi_overrun = info->si_overrun;
	} else {
		flat.ssi_pid = info->si_pid;
		flat.ssi_uid = info->si_uid;
	}
	if (from_kernel && signal == SIGCHLD) {
		flat.ssi_status = info->si_status;
		flat.ssi_utime = info->si_utime;
		flat.ssi_stime = info->si_stime;
	} else if (code < 0 && code != SI_SIGIO) {
		flat.ssi_int = info->si_int;
		flat.ssi_ptr = (uintptr_t)info->si_ptr;
	}
	return flat;
}

static ssize_t signalfd_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct task *t = current_task();
	struct signalfd_siginfo flat;
	if (!t || to->left < sizeof flat)
		return -EINVAL;
	ssize_t total = 0;
	while (to->left >= sizeof flat) {
		while (!(signal_pending(t) & mask_of(file))) {
			if (total || io_flags & IO_NONBLOCK)
				return total ? total : -EAGAIN;
			int error = waitq_sleep(&signal_arrivals, WAKE_ANY, NO_DEADLINE);
			if (error && !(signal_pending(t) & mask_of(file)))
				return error;
		}
		siginfo_t info;
		signal_take(t, mask_of(file), &info);
		flat = flatten(&info);
		if (iter_put_record(to, &flat, sizeof flat))
			return total ? total : -EFAULT;
		total += sizeof flat;
		fiber_yield_if_due();
	}
	return total;
}

static uint32_t signalfd_poll(struct file *file)
{
	const struct task *t = current_task();
	return t && signal_pending(t) & mask_of(file) ? POLLIN : 0;
}

static void signalfd_describe(struct file *file, struct text *text)
{
	text_printf(text, "sigmask:\t%016lx\n", mask_of(file));
}

static const struct file_ops signalfd_ops = {
	.read = signalfd_read,
	.seek = file_seek_nowhere,
	.poll = signalfd_poll,
	.describe = signalfd_describe,
};

static int open_signalfd(struct task *t, int fd, gaddr_t mask_in, size_t mask_size, int flags)
{
	sigmask_t mask;
	int error = signal_mask_in(t, &mask, mask_in, mask_size);
	if (error)
		return error;
	if (flags & ~(SFD_CLOEXEC | SFD_NONBLOCK))
		return -EINVAL;
	bool is_new = fd == -1;
	AUTO_FILE struct file *file =
		is_new ? pseudo_file_create(PSEUDO_ANON, "[signalfd]", O_RDWR | (flags & SFD_NONBLOCK), &signalfd_ops)
		       : fd_file(t, fd);
	if (!file)
		return is_new ? -ENOMEM : -EBADF;
	if (file->ops != &signalfd_ops)
		return -EINVAL;
	file->state = (void *)(mask & ~SIGNALS_UNBLOCKABLE);
	file->readiness = &signal_arrivals;
	if (is_new)
		return fd_install(t, file, flags);
	waitq_wake(&signal_arrivals, POLLIN);
	return fd;
}

SYSCALL(signalfd4, int, fd, gaddr_t, mask, size_t, mask_size, int, flags)
{
	return open_signalfd(t, fd, mask, mask_size, flags);
}

SYSCALL(signalfd, int, fd, gaddr_t, mask, size_t, mask_size)
{
	return open_signalfd(t, fd, mask, mask_size, 0);
}
