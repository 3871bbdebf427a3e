/* scheduling: Linux's struct sched_attr, whose header clashes with libc's. */
#pragma once
#include <stdint.h>

#define SCHEDULING_ATTRIBUTES_FIRST_SIZE 48

struct scheduling_attributes {
	uint32_t size, policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime, deadline, period;
	uint32_t least_utilisation, max_utilisation;
};
