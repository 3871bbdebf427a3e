/* pidfd: flags and requests that are newer than Debian 12's headers. */
#pragma once
#include <stdint.h>

#ifndef PIDFD_THREAD
#define PIDFD_THREAD 0200 /* O_EXCL */
#endif

#ifndef PIDFD_SIGNAL_THREAD
#define PIDFD_SIGNAL_THREAD 1
#define PIDFD_SIGNAL_THREAD_GROUP 2
#define PIDFD_SIGNAL_PROCESS_GROUP 4
#endif

/* PIDFD_GET_INFO is _IOWR(0xff, 11, ...) with a size that grows with Linux's versions. */
#define PIDFD_REQUEST_TYPE 0xff
#define PIDFD_REQUEST_INFO 11

enum { PIDFD_HAS_PIDS = 1, PIDFD_HAS_IDS = 2, PIDFD_HAS_EXIT_STATUS = 8 };

struct pidfd_report {
	uint64_t mask, cgroup;
	uint32_t tid, pid, parent_pid;
	uint32_t uid, gid, euid, egid, suid, sgid, fsuid, fsgid;
	int32_t exit_status;
};
