#include "host/workspace/locks.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "lib/util.h"

#define FIRST_STATE_BYTE (1ULL << 62)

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

void lock_narrow(int lock, uint64_t end)
{
	set_lock(lock, F_UNLCK, FIRST_STATE_BYTE + end + 1, TO_THE_END);
	set_lock(lock, F_UNLCK, FIRST_READER_BYTE, FIRST_STATE_BYTE + end - FIRST_READER_BYTE);
}

bool lock_out_readers(int lock, const char *workspace, struct problem *problem)
{
	return set_lock(lock, F_WRLCK, FIRST_READER_BYTE, TO_THE_END) ||
	       refuse(workspace, "is being read by a sandbox or a command; wait for that to end", problem);
}

/* The first byte of the range that some reader holds, or 0. If the host will not say, it counts as held. */
static uint64_t find_held(int lock, uint64_t start, uint64_t size)
{
	struct flock range = {.l_type = F_WRLCK, .l_start = (off_t)start, .l_len = (off_t)size};
	if (fcntl(lock, F_OFD_GETLK, &range) < 0)
		return start;
	return range.l_type == F_UNLCK ? 0 : MAX((uint64_t)range.l_start, start);
}

bool lock_holds_all_states(int lock)
{
	return find_held(lock, FIRST_READER_BYTE, FIRST_STATE_BYTE - FIRST_READER_BYTE);
}

uint64_t lock_find_reader(int lock, uint64_t first, uint64_t last)
{
	uint64_t held = first <= last ? find_held(lock, FIRST_STATE_BYTE + first, last - first + 1) : 0;
	return held ? held - FIRST_STATE_BYTE : 0;
}

bool lock_write_failure(int lock, const struct save_failure *failure)
{
	static const struct save_failure none;
	return pwrite(lock, failure ?: &none, sizeof none, HOLDER_BYTES) == sizeof none && fdatasync(lock) == 0;
}

bool lock_read_failure(int lock, struct save_failure *failure)
{
	if (pread(lock, failure, sizeof *failure, HOLDER_BYTES) != sizeof *failure)
		return false;
	failure->sandbox[sizeof failure->sandbox - 1] = failure->line[sizeof failure->line - 1] = '\0';
	return failure->line[0];
}
