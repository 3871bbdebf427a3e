#include "host/cmd/glovebox/forward.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "host/base/descriptor.h"

static const int forwarded[] = {SIGINT, SIGQUIT, SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP};

/* SIGTSTP itself does the stopping, so an orphaned job carries on. */
void forward_stop_ourselves(void)
{
	sigset_t stop;
	sigemptyset(&stop);
	sigaddset(&stop, SIGTSTP);
	raise(SIGTSTP);
	sigprocmask(SIG_UNBLOCK, &stop, NULL);
	sigprocmask(SIG_BLOCK, &stop, NULL);
}

bool forward_is_for_group(int signal)
{
	return signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
}

/* Ctrl-Z stops the whole sandbox along with glovebox, which cannot hold it to its limits meanwhile. */
static void suspend(struct forwarder *forwarder)
{
	if (forwarder->process)
		monitor_signal(forwarder->monitor, forwarder->process, SIGSTOP, true);
	monitor_freeze(forwarder->monitor, true);
	forward_stop_ourselves();
	monitor_freeze(forwarder->monitor, false);
	if (forwarder->process)
		monitor_signal(forwarder->monitor, forwarder->process, SIGCONT, true);
}

static void signal_came(struct event_watch *watch, uint32_t epoll_events)
{
	struct forwarder *forwarder = container_of(watch, struct forwarder, watch);
	struct signalfd_siginfo info;
	if (read(watch->fd, &info, sizeof info) != sizeof info)
		return;
	int number = (int)info.ssi_signo;
	if (number == SIGTSTP) {
		suspend(forwarder);
	} else if (forwarder->process && !forwarder->process->exited) {
		monitor_signal(forwarder->monitor, forwarder->process, number, forward_is_for_group(number));
	} else {
		forwarder->interrupted_by = number;
		monitor_interrupt(forwarder->monitor);
	}
}

/* A signal that our parent made us ignore, as nohup does, stays ignored. */
int forward_catch_signals(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(forwarded); i++) {
		struct sigaction inherited;
		if (sigaction(forwarded[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
			sigaddset(&signals, forwarded[i]);
	}
	int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	if (fd >= 0)
		sigprocmask(SIG_BLOCK, &signals, NULL);
	return fd;
}

bool forwarder_start(struct forwarder *forwarder, struct monitor *monitor)
{
	*forwarder = (struct forwarder){monitor, .watch = {forward_catch_signals(), signal_came}};
	return forwarder->watch.fd >= 0 && events_watch(monitor_events(monitor), &forwarder->watch, EPOLLIN) == 0;
}

void forwarder_stop(struct forwarder *forwarder)
{
	events_unwatch(monitor_events(forwarder->monitor), &forwarder->watch);
	close_fd(&forwarder->watch.fd);
}
