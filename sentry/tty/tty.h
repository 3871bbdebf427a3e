/*
 * tty: a pseudo-terminal. Programs use its slave side. Its master side is a guest's open /dev/ptmx, or a console.
 *
 * Ownership: counted. The master, each open slave and the session it controls hold a reference. It has a number
 *            and a name in /dev/pts until the master closes.
 * Sleeping:  reading, writing and tty_ioctl, and opening a slave.
 */
#pragma once
#include <string.h>

#include "fs/vfs/vfs.h"
#include "runtime/refcount.h"
#include "sentry/task/task.h"
#include "sentry/tty/discipline.h"

#define PTY_SLAVE_MAJOR 136
#define MAX_PTYS 4096

struct tty {
	refcount_t refs;
	struct inode *inode;	 /* the slave's in /dev/pts */
	struct tree_node listed; /* the key is its number */
	struct cgroup *cgroup;	 /* in a pod, the container that may see and open it, while it is listed */
	struct waitq master_events, slave_events;

	bool has_master, is_locked, is_exclusive, in_packet_mode;
	bool slaves_gone; /* the last open slave was closed */
	bool is_claimed;  /* the slave side has asked for input, or changed the settings */
	uint32_t slave_count;
	uint64_t hang_ups; /* a slave opened before the latest one is dead */

	struct session *session;	  /* that it controls, or NULL */
	struct process_group *foreground; /* or NULL */
	bool session_hung_up;		  /* the session is kept only to signal the foreground when its leader exits */

	struct winsize size;
	struct discipline discipline;
};

/* pty.c */

/* Makes a locked pty whose master is open. Returns 0, -ENOSPC or -ENOMEM. */
MUST_CHECK int tty_create(uint32_t owner, struct tty **made);
struct tty *tty_get(struct tty *tty);
void tty_put(struct tty *tty);
/* Hangs up, takes the name away and drops the master's reference. */
void tty_close_master(struct tty *tty);
void tty_hang_up(struct tty *tty);
/* Wakes whoever can go on, after any change. */
void tty_announce(struct tty *tty);
void tty_claim(struct tty *tty);
/* These finish a new file, as a driver's open does. */
MUST_CHECK int tty_open_master(struct file *file);
MUST_CHECK int tty_open_slave(struct tty *tty, struct file *file);

/* devpts.c */

/* Gives the tty the lowest free number, and its inode. Returns 0, -ENOSPC or -ENOMEM. */
MUST_CHECK int devpts_add(struct tty *tty, uint32_t owner);
void devpts_remove(struct tty *tty);
/* Opens the slave under its name, with no check of permissions. */
MUST_CHECK int devpts_open_slave(struct tty *tty, int flags, struct file **file);

/* ioctl.c */

long tty_ioctl(struct tty *tty, bool on_master, struct file *file, unsigned request, gaddr_t argument);
void tty_resize(struct tty *tty, const struct winsize *size);

/* job_control.c */

/* Borrowed, or NULL. */
struct tty *controlling_tty(const struct process *process);
/* Makes it the controlling terminal if process leads a session that has none, and it controls none. */
void tty_offer(struct tty *tty, struct process *process);
void tty_signal_foreground(struct tty *tty, int signal);
void tty_hang_up_session(struct tty *tty);
/* Lets a caller in the foreground go on with 0. Otherwise sends SIGTTIN or SIGTTOU: -ERESTARTSYS, or -EIO. */
MUST_CHECK int tty_require_foreground(struct tty *tty, int signal);
/* TIOCSCTTY, TIOCNOTTY, TIOCGPGRP, TIOCSPGRP and TIOCGSID. */
long job_control_ioctl(struct tty *tty, bool on_master, struct file *file, unsigned request, gaddr_t argument);
