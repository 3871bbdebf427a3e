#include "host/cmd/shim/metrics.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include "host/cmd/shim/wire.h"
#include "lib/util.h"
#include "metrics.pb-c.h"

#define NS_PER_MICROSECOND 1000

static uint64_t file_bytes(const struct pod_stats *stats)
{
	return stats->memory_bytes - MIN(stats->anonymous_bytes, stats->memory_bytes);
}

static Pb__Tasks count_tasks(const struct pod_stats *stats)
{
	Pb__Tasks tasks = PB__TASKS__INIT;
	tasks.current = stats->tasks;
	tasks.limit = stats->limits.tasks == POD_NO_LIMIT ? 0 : stats->limits.tasks;
	return tasks;
}

/* Clients take the parts for granted, so those that we have no figures for are there, and empty. */
static ProtobufCBinaryData pack_legacy(const struct pod_stats *stats, struct text *storage)
{
	Pb__LegacyTime time = PB__LEGACY_TIME__INIT;
	time.total_ns = stats->user_ns + stats->system_ns;
	time.system_ns = stats->system_ns;
	time.user_ns = stats->user_ns;
	Pb__LegacyThrottling throttling = PB__LEGACY_THROTTLING__INIT;
	throttling.throttled_periods = stats->throttled_periods;
	throttling.throttled_ns = stats->throttled_ns;
	Pb__LegacyCpu cpu = PB__LEGACY_CPU__INIT;
	cpu.time = &time;
	cpu.throttling = &throttling;

	Pb__LegacyUsage usage = PB__LEGACY_USAGE__INIT, none = PB__LEGACY_USAGE__INIT;
	usage.limit = MIN(stats->limits.memory_bytes, align_down(INT64_MAX, PAGE_BYTES));
	usage.bytes = stats->memory_bytes;
	usage.peak = stats->peak_memory_bytes;
	usage.refusals = stats->memory_refusals;
	Pb__LegacyMemory memory = PB__LEGACY_MEMORY__INIT;
	memory.cache = memory.total_cache = file_bytes(stats);
	memory.anonymous = memory.total_anonymous = stats->anonymous_bytes;
	memory.faults = memory.total_faults = stats->faults;
	memory.limit = usage.limit;
	memory.usage = memory.with_swap = &usage;
	memory.kernel = memory.tcp = &none;
	Pb__LegacyKills kills = PB__LEGACY_KILLS__INIT;
	kills.count = stats->memory_kills;

	Pb__Tasks tasks = count_tasks(stats);
	Pb__LegacyMetrics metrics = PB__LEGACY_METRICS__INIT;
	metrics.tasks = &tasks;
	metrics.cpu = &cpu;
	metrics.memory = &memory;
	metrics.kills = &kills;
	return wire_pack(&metrics.base, storage);
}

static ProtobufCBinaryData pack_unified(const struct pod_stats *stats, struct text *storage)
{
	Pb__Cpu cpu = PB__CPU__INIT;
	cpu.total_us = (stats->user_ns + stats->system_ns) / NS_PER_MICROSECOND;
	cpu.user_us = stats->user_ns / NS_PER_MICROSECOND;
	cpu.system_us = stats->system_ns / NS_PER_MICROSECOND;
	cpu.throttled_periods = stats->throttled_periods;
	cpu.throttled_us = stats->throttled_ns / NS_PER_MICROSECOND;

	Pb__Memory memory = PB__MEMORY__INIT;
	memory.anonymous = stats->anonymous_bytes;
	memory.files = file_bytes(stats);
	memory.faults = stats->faults;
	memory.bytes = stats->memory_bytes;
	memory.limit = stats->limits.memory_bytes;
	Pb__MemoryEvents events = PB__MEMORY_EVENTS__INIT;
	events.refusals = stats->memory_refusals;
	events.shortages = events.kills = stats->memory_kills;

	Pb__Tasks tasks = count_tasks(stats);
	Pb__Metrics metrics = PB__METRICS__INIT;
	metrics.tasks = &tasks;
	metrics.cpu = &cpu;
	metrics.memory = &memory;
	metrics.memory_events = &events;
	return wire_pack(&metrics.base, storage);
}

Pb__Any shim_metrics(const struct pod_stats *stats, struct text *storage)
{
	struct statfs cgroups;
	bool is_unified = statfs("/sys/fs/cgroup", &cgroups) == 0 && cgroups.f_type == CGROUP2_SUPER_MAGIC;
	Pb__Any any = PB__ANY__INIT;
	any.type = is_unified ? "io.containerd.cgroups.v2.Metrics" : "io.containerd.cgroups.v1.Metrics";
	any.value = is_unified ? pack_unified(stats, storage) : pack_legacy(stats, storage);
	return any;
}
