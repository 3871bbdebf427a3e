#include "host/cli/forward.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "host/descriptor.h"

static const int forwarded[] = {SIGINT, SIGQUIT, SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP};

/*
 * Ctrl-Z stops the whole sandbox along with glovebox, which cannot hold it to its limits meanwhile.
 * SIGTSTP itself does the stopping, so an orphaned job carries on.
 */
static void suspend(struct forwarder *forwarder)
{
	sigset_t stop;
	sigemptyset(&stop);
	sigaddset(&stop, SIGTSTP);
	if (forwarder->process)
		monitor_signal(forwarder->monitor, forwarder->process, SIGSTOP, true);
	monitor_freeze(forwarder->monitor, true);
	raise(SIGTSTP);
	sigprocmask(SIG_UNBLOCK, &stop, NULL);
	sigprocmask(SIG_BLOCK, &stop, NULL);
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
		/* What a terminal sends goes to the whole job, as it would without us. */
		monitor_signal(forwarder->monitor, forwarder->process, number,
			       number == SIGINT || number == SIGQUIT || number == SIGHUP);
	} else {
		forwarder->interrupted_by = number;
		monitor_interrupt(forwarder->monitor);
	}
}

/* A signal that our parent made us ignore, as nohup does, stays ignored. */
bool forwarder_start(struct forwarder *forwarder, struct monitor *monitor)
{
	sigset_t signals;
	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(forwarded); i++) {
		struct sigaction inherited;
		if (sigaction(forwarded[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
			sigaddset(&signals, forwarded[i]);
	}
	*forwarder =
		(struct forwarder){monitor, .watch = {signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), signal_came}};
	return forwarder->watch.fd >= 0 && sigprocmask(SIG_BLOCK, &signals, NULL) == 0 &&
	       events_watch(monitor_events(monitor), &forwarder->watch, EPOLLIN) == 0;
}

void forwarder_stop(struct forwarder *forwarder)
{
	events_unwatch(monitor_events(forwarder->monitor), &forwarder->watch);
	close_fd(&forwarder->watch.fd);
}
