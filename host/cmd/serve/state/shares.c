#include "host/cmd/serve/state/shares.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "host/cmd/serve/state/settings.h"
#include "lib/util.h"

/* Each may have a thread. */
#define MAX_SHARED_COMMANDS 8192

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t capacities[RESOURCE_COUNT], totals[RESOURCE_COUNT];
static uint64_t (*held)[RESOURCE_COUNT]; /* by tenant */

static uint64_t soft_limit(int which)
{
	struct rlimit limit;
	return getrlimit(which, &limit) < 0 ? NO_LIMIT : MIN(limit.rlim_cur, NO_LIMIT);
}

static uint64_t host_process_limit(void)
{
	char text[32] = "";
	FILE *file = fopen("/proc/sys/kernel/pid_max", "re");
	uint64_t pids = file && fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
	if (file)
		fclose(file);
	return MIN(pids ?: NO_LIMIT, soft_limit(RLIMIT_NPROC));
}

bool shares_start(struct problem *problem)
{
	struct serve_settings *given = &serve_settings;
	bool is_shared = tenant_count() > 1;
	uint64_t descriptors = soft_limit(RLIMIT_NOFILE), memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	uint64_t sandboxes = given->max_memory ? given->max_memory / given->options.sandbox.memory_bytes : NO_LIMIT;
	if (given->max_memory_used)
		memory = MIN(memory, given->max_memory_used);
	/* Connections must run out before descriptors do, since only they can be taken back. */
	given->max_connections = MIN(given->max_connections, descriptors / (is_shared ? 4 : 2));
	capacities[SHARE_SANDBOXES] = MIN(given->max_sandboxes, sandboxes);
	capacities[SHARE_REQUESTS] = is_shared ? given->max_connections : NO_LIMIT;
	capacities[SHARE_VISITS] = MAX(given->max_connections / 2, 1);
	capacities[SHARE_COMMANDS] = is_shared ? MIN(descriptors / 16, MAX_SHARED_COMMANDS) : NO_LIMIT;
	/* Parsed and answered, JSON takes a few times its size. */
	capacities[SHARE_BUFFERS] =
		is_shared ? MAX(memory / 16, 4 * MAX(given->max_body, MAX_LISTING_BYTES)) : NO_LIMIT;
	capacities[SHARE_PROCESSES] = is_shared ? host_process_limit() : NO_LIMIT;
	capacities[SHARE_MEMORY] = given->max_memory_used != NOT_GIVEN ? given->max_memory_used ?: NO_LIMIT
				   : is_shared			       ? memory
								       : NO_LIMIT;
	capacities[SHARE_STORAGE] = given->max_storage != NOT_GIVEN ? given->max_storage ?: NO_LIMIT : NO_LIMIT;
	held = calloc(tenant_count(), sizeof *held);
	return held || problem_set(problem, "out of memory");
}

void share_set_capacity(enum resource resource, uint64_t capacity)
{
	pthread_mutex_lock(&lock);
	capacities[resource] = capacity;
	pthread_mutex_unlock(&lock);
}

uint64_t share_capacity(enum resource resource)
{
	pthread_mutex_lock(&lock);
	uint64_t capacity = capacities[resource];
	pthread_mutex_unlock(&lock);
	return capacity;
}

uint64_t share_held(const struct tenant *tenant, enum resource resource)
{
	pthread_mutex_lock(&lock);
	uint64_t amount = tenant ? held[tenant->index][resource] : totals[resource];
	pthread_mutex_unlock(&lock);
	return amount;
}

static uint64_t excess(uint64_t amount, uint64_t over)
{
	return amount - MIN(amount, over);
}

/* The most that the tenant may hold, given what the others hold and what is still set aside for them. */
static uint64_t limit_of(const struct tenant *tenant, enum resource resource)
{
	uint64_t capacity = capacities[resource], part = MAX(capacity / 2 / tenant_count(), 1), set_aside = 0;
	uint64_t left = excess(capacity, totals[resource] - held[tenant->index][resource]);
	if (resource == SHARE_SANDBOXES && serve_settings.max_per_tenant != NOT_GIVEN)
		return MIN(left, serve_settings.max_per_tenant ?: NO_LIMIT);
	for (size_t i = 0; i < tenant_count(); i++)
		set_aside += i == tenant->index ? 0 : excess(part, held[i][resource]);
	return MAX(excess(left, MIN(set_aside, capacity / 2)), MIN(part, left));
}

uint64_t share_room(const struct tenant *tenant, enum resource resource)
{
	pthread_mutex_lock(&lock);
	uint64_t room = excess(limit_of(tenant, resource), held[tenant->index][resource]);
	pthread_mutex_unlock(&lock);
	return room;
}

bool share_take(const struct tenant *tenant, enum resource resource, uint64_t amount)
{
	pthread_mutex_lock(&lock);
	bool has_room = amount <= excess(limit_of(tenant, resource), held[tenant->index][resource]);
	if (has_room) {
		held[tenant->index][resource] += amount;
		totals[resource] += amount;
	}
	pthread_mutex_unlock(&lock);
	return has_room;
}

void share_adjust(const struct tenant *tenant, enum resource resource, int64_t change)
{
	pthread_mutex_lock(&lock);
	held[tenant->index][resource] += change;
	totals[resource] += change;
	pthread_mutex_unlock(&lock);
}

bool share_is_overdrawn(const struct tenant *tenant, enum resource resource)
{
	pthread_mutex_lock(&lock);
	uint64_t own = held[tenant->index][resource], capacity = capacities[resource];
	bool is_overdrawn = totals[resource] > capacity - capacity / 8 && own > capacity / tenant_count() &&
			    own > limit_of(tenant, resource);
	for (size_t i = 0; is_overdrawn && i < tenant_count(); i++)
		is_overdrawn = held[i][resource] <= own;
	pthread_mutex_unlock(&lock);
	return is_overdrawn;
}
