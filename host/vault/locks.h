/*
 * locks: who has a workspace open, as byte locks on its lock file. They end with their descriptor, so also in a crash.
 *
 * The writer holds byte 0, and writes into the file who it is. A reader of generation G holds byte 1 + G.
 * Functions that return bool set errno, to EBUSY if another holder is in the way.
 */
#pragma once
#include "host/problem.h"

#define LOCK_FILE "lock"

MUST_CHECK bool lock_for_writing(int lock, const char *workspace, struct problem *problem);
/* Holds every generation, until lock_narrow says which one is being read. */
MUST_CHECK bool lock_for_reading(int lock, const char *workspace, struct problem *problem);
void lock_narrow(int lock, uint64_t generation);
/* For the writer: keeps readers out too. */
MUST_CHECK bool lock_out_readers(int lock, const char *workspace, struct problem *problem);
/* The oldest generation that is being read, or `newest`. */
uint64_t lock_oldest_reader(int lock, uint64_t newest);
