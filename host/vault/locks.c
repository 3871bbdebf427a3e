#include "host/vault/locks.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WRITER_BYTE, FIRST_READER_BYTE, TO_THE_END = 0, HOLDER_BYTES = 128 };

static bool set_lock(int lock, short type, uint64_t start, uint64_t size)
{
	struct flock range = {.l_type = type, .l_start = (off_t)start, .l_len = (off_t)size};
	return fcntl(lock, F_OFD_SETLK, &range) == 0;
}

static bool refuse(const char *workspace, const char *why, struct problem *problem)
{
	bool is_held = errno == EAGAIN || errno == EACCES;
	if (is_held)
		problem_set(problem, "workspace '%s' %s", workspace, why);
	else
		problem_set(problem, "cannot lock workspace '%s': %m", workspace);
	errno = is_held ? EBUSY : EIO;
	return false;
}

/* On a full disk the lock holds all the same, without a name. */
static bool sign(int lock)
{
	char holder[HOLDER_BYTES] = "", since[40];
	struct tm fields;
	time_t now = time(NULL);
	strftime(since, sizeof since, "%F %T UTC", gmtime_r(&now, &fields));
	snprintf(holder, sizeof holder, "process %d (%.32s) since %s", getpid(), program_invocation_short_name, since);
	return pwrite(lock, holder, sizeof holder, 0) == sizeof holder;
}

bool lock_for_writing(int lock, const char *workspace, struct problem *problem)
{
	if (set_lock(lock, F_WRLCK, WRITER_BYTE, 1)) {
		sign(lock);
		return true;
	}
	int error = errno;
	char holder[HOLDER_BYTES] = "", why[2 * HOLDER_BYTES];
	bool is_signed = pread(lock, holder, sizeof holder - 1, 0) > 0 && *holder;
	snprintf(why, sizeof why, "is held for writing by %s; wait for that to end, or only read it",
		 is_signed ? holder : "another process");
	errno = error;
	return refuse(workspace, why, problem);
}

bool lock_for_reading(int lock, const char *workspace, struct problem *problem)
{
	return set_lock(lock, F_RDLCK, FIRST_READER_BYTE, TO_THE_END) || refuse(workspace, "is being removed", problem);
}

void lock_narrow(int lock, uint64_t generation)
{
	if (generation)
		set_lock(lock, F_UNLCK, FIRST_READER_BYTE, generation);
	set_lock(lock, F_UNLCK, FIRST_READER_BYTE + generation + 1, TO_THE_END);
}

bool lock_out_readers(int lock, const char *workspace, struct problem *problem)
{
	return set_lock(lock, F_WRLCK, FIRST_READER_BYTE, TO_THE_END) ||
	       refuse(workspace, "is being read by a sandbox or a command; wait for that to end", problem);
}

uint64_t lock_oldest_reader(int lock, uint64_t newest)
{
	uint64_t oldest = newest;
	while (oldest) {
		struct flock older = {.l_type = F_WRLCK, .l_start = FIRST_READER_BYTE, .l_len = (off_t)oldest};
		if (fcntl(lock, F_OFD_GETLK, &older) < 0 || (older.l_type != F_UNLCK && !older.l_start))
			return 0;
		if (older.l_type == F_UNLCK)
			break;
		oldest = older.l_start - FIRST_READER_BYTE;
	}
	return oldest;
}
