/*
 * locks: who has a workspace open, as byte locks on its lock file. They end with their descriptor, so also in a crash.
 *
 * The writer holds byte 0, and writes into the file who it is. A reader holds the byte that stands for the end
 * address of its state, or any byte below those to keep all states. The file also has the record of a failed save.
 * Functions that return bool set errno, to EBUSY if another holder is in the way.
 */
#pragma once
#include "host/workspace/workspace.h"

#define LOCK_FILE "lock"

MUST_CHECK bool lock_for_writing(int lock, const char *workspace, struct problem *problem);
/* Holds every state, until lock_narrow says which one is being read. */
MUST_CHECK bool lock_for_reading(int lock, const char *workspace, struct problem *problem);
void lock_narrow(int lock, uint64_t end);
/* For the writer: keeps readers out too. */
MUST_CHECK bool lock_out_readers(int lock, const char *workspace, struct problem *problem);
/* Whether some reader has not said which state it reads. */
bool lock_holds_all_states(int lock);
/* The end address of some state that is being read, from first to last. 0 if there is none. */
uint64_t lock_find_reader(int lock, uint64_t first, uint64_t last);

/* The record lies in the block that the file has already, so a full disk has room for it. NULL clears it. */
bool lock_write_failure(int lock, const struct save_failure *failure);
/* Returns whether there is one. */
bool lock_read_failure(int lock, struct save_failure *failure);
