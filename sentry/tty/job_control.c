/* The tie between a terminal and a session: who is in the foreground, and which signals follow from that. */
#include <linux/capability.h>

#include "kernel/caller.h"
#include "sentry/tty/terminal.h"
#include "sentry/tty/tty.h"

struct tty *controlling_tty(const struct process *process)
{
	struct tty *tty = process->group && !process->terminal_detached ? process->group->session->terminal : NULL;
	return tty && !tty->session_hung_up ? tty : NULL;
}

struct terminal_summary terminal_summarise(const struct process *process)
{
	const struct tty *tty = controlling_tty(process);
	if (!tty)
		return (struct terminal_summary){.foreground = -1};
	return (struct terminal_summary){tty->inode->rdev, tty->foreground->id};
}

void terminal_hang_up(const struct process *process)
{
	struct tty *tty = controlling_tty(process);
	if (tty)
		tty_hang_up(tty);
}

static bool controls_session(const struct tty *tty)
{
	return tty->session && !tty->session_hung_up;
}

static bool controls(const struct tty *tty, const struct process *process)
{
	return controls_session(tty) && process->group->session == tty->session && !process->terminal_detached;
}

void tty_signal_foreground(struct tty *tty, int signal)
{
	if (controls_session(tty))
		signal_group(tty->foreground, signal);
}

static void set_foreground(struct tty *tty, struct process_group *group)
{
	struct process_group *old = tty->foreground;
	tty->foreground = group ? group_get(group) : NULL;
	group_put(old);
}

/* May free the tty. Accepts NULL, and one with no session. */
static void release_session(struct tty *tty)
{
	struct session *session = tty ? tty->session : NULL;
	if (!session)
		return;
	session->terminal = NULL;
	session->leader_exited = NULL;
	tty->session = NULL;
	tty->session_hung_up = false;
	set_foreground(tty, NULL);
	session_put(session);
	tty_put(tty);
}

static void dismiss_foreground(struct tty *tty, bool and_continue)
{
	signal_group(tty->foreground, SIGHUP);
	if (and_continue)
		signal_group(tty->foreground, SIGCONT);
	release_session(tty);
}

static void on_leader_exit(struct session *session)
{
	dismiss_foreground(session->terminal, session->terminal->session_hung_up);
}

void tty_hang_up_session(struct tty *tty)
{
	if (!controls_session(tty))
		return;
	tty->session_hung_up = true;
	struct process *leader = process_find(tty->session->pids, tty->session->id);
	if (leader) {
		signal_process(leader, SIGHUP);
		signal_process(leader, SIGCONT);
	}
}

static void take_control(struct tty *tty, struct process *leader)
{
	struct session *session = leader->group->session;
	tty_get(tty);
	release_session(tty);
	release_session(session->terminal);
	/* Only the leader and its children to come have the terminal. */
	list_for_each (group, &session->groups, struct process_group, in_session)
		list_for_each (member, &group->members, struct process, in_group)
			member->terminal_detached = member != leader;
	session->terminal = tty;
	session->leader_exited = on_leader_exit;
	tty->session = session_get(session);
	set_foreground(tty, leader->group);
}

static bool may_take_terminal(const struct process *process)
{
	return process->leads_session && !controlling_tty(process);
}

void tty_offer(struct tty *tty, struct process *process)
{
	if (may_take_terminal(process) && !controls_session(tty))
		take_control(tty, process);
}

int tty_require_foreground(struct tty *tty, int signal)
{
	struct task *t = current_task();
	if (!t || !controls(tty, t->process) || t->process->group == tty->foreground)
		return 0;
	if (signal_is_blocked_or_ignored(t, signal))
		return signal == SIGTTIN ? -EIO : 0;
	if (group_is_orphaned(t->process->group))
		return -EIO;
	signal_group(t->process->group, signal);
	signal_interrupt(t);
	return -ERESTARTSYS;
}

static int become_controlling(struct tty *tty, struct process *process, const struct file *file, bool steal)
{
	bool is_admin = cred_capable(caller_cred(), CAP_SYS_ADMIN);
	if (process->leads_session && controls(tty, process))
		return 0;
	if (!may_take_terminal(process) || (controls_session(tty) && !(steal && is_admin)))
		return -EPERM;
	if (!file_is_readable(file) && !is_admin)
		return -EPERM;
	take_control(tty, process);
	return 0;
}

static int choose_foreground(struct tty *tty, struct process *process, gaddr_t argument)
{
	int error = tty_require_foreground(tty, SIGTTOU);
	if (error)
		return error == -EIO ? -ENOTTY : error;
	pid_t id;
	if (caller_copy_in(&id, argument, sizeof id) < 0)
		return -EFAULT;
	if (id < 0)
		return -EINVAL;
	if (!controls(tty, process))
		return -ENOTTY;
	struct process_group *group = group_find(process->pids, id);
	if (!group)
		return task_find(process->pids, id) ? -EPERM : -ESRCH;
	if (group->session != tty->session)
		return -EPERM;
	set_foreground(tty, group);
	return 0;
}

long job_control_ioctl(struct tty *tty, bool on_master, struct file *file, unsigned request, gaddr_t argument)
{
	struct process *process = current_task()->process;
	bool is_callers = controls(tty, process);
	pid_t answer;
	switch (request) {
	case TIOCSCTTY:
		return become_controlling(tty, process, file, argument.va == 1);
	case TIOCSPGRP:
		return choose_foreground(tty, process, argument);
	case TIOCNOTTY:
		if (!is_callers || on_master)
			return -ENOTTY;
		if (process->leads_session)
			dismiss_foreground(tty, true);
		process->terminal_detached = true;
		return 0;
	case TIOCGSID:
		if ((!is_callers && !on_master) || !controls_session(tty))
			return -ENOTTY;
		answer = tty->session->id;
		break;
	default:
		if (!is_callers && !on_master)
			return -ENOTTY;
		answer = controls_session(tty) ? tty->foreground->id : 0;
	}
	return caller_copy_out(argument, &answer, sizeof answer);
}
