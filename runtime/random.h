/* random: the host's random bytes, fetched in batches. Sleeping: never. Kernel thread only. */
#pragma once
#include "kernel/types.h"

void random_fill(void *bytes, size_t size);
uint64_t random_u64(void);
