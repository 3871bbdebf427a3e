/* /proc/cpuinfo and /sys/devices/system/cpu. The guest has task_totals()->cpus cores in one package. */
#include <string.h>
#include <unistd.h>

#include "sentry/procfs/files.h"
#include "sentry/x86/x86.h"

/* From glibc, which asked cpuid at start-up. The last level is shared by all cores. */
static const struct cache {
	int level;
	const char *type;
	int size, ways, line; /* names for sysconf */
} caches[] = {
	{1, "Data", _SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL1_DCACHE_ASSOC, _SC_LEVEL1_DCACHE_LINESIZE},
	{1, "Instruction", _SC_LEVEL1_ICACHE_SIZE, _SC_LEVEL1_ICACHE_ASSOC, _SC_LEVEL1_ICACHE_LINESIZE},
	{2, "Unified", _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL2_CACHE_ASSOC, _SC_LEVEL2_CACHE_LINESIZE},
	{3, "Unified", _SC_LEVEL3_CACHE_SIZE, _SC_LEVEL3_CACHE_ASSOC, _SC_LEVEL3_CACHE_LINESIZE},
};

/* Makes a text on first use and keeps it: inside a virtual machine each cpuid takes many microseconds. */
static void print_once(struct text *kept, void (*print)(struct text *out), struct text *out)
{
	if (!kept->size)
		print(kept);
	text_append(out, kept->bytes, kept->size);
	if (kept->failed) {
		out->failed = true;
		text_free(kept);
		*kept = (struct text){0};
	}
}

bool show_next_cpuinfo(const struct view *view, uint64_t *cursor, struct text *out)
{
	static struct text model, abilities;
	unsigned count = task_totals()->cpus, cpu = (*cursor)++;
	if (cpu >= count)
		return false;
	text_printf(out, "processor\t: %u\n", cpu);
	print_once(&model, x86_print_model, out);
	text_printf(out, "physical id\t: 0\nsiblings\t: %u\ncore id\t\t: %u\ncpu cores\t: %u\n", count, cpu, count);
	text_printf(out, "apicid\t\t: %u\ninitial apicid\t: %u\n", cpu, cpu);
	print_once(&abilities, x86_print_abilities, out);
	return true;
}

static bool has_processor(const uint64_t set[MAX_CPUS / 64], unsigned cpu)
{
	return cpu < task_totals()->cpus && (set[cpu / 64] >> cpu % 64 & 1);
}

void print_processor_mask(const uint64_t set[MAX_CPUS / 64], struct text *out)
{
	for (int digit = (task_totals()->cpus - 1) / 4; digit >= 0; digit--) {
		unsigned value = 0;
		for (int bit = 0; bit < 4; bit++)
			value |= has_processor(set, digit * 4 + bit) << bit;
		text_printf(out, "%x%s", value, digit == 0 ? "\n" : digit % 8 == 0 ? "," : "");
	}
}

void print_processor_list(const uint64_t set[MAX_CPUS / 64], struct text *out)
{
	const char *separator = "";
	for (unsigned cpu = 0; cpu < task_totals()->cpus; cpu++) {
		if (!has_processor(set, cpu))
			continue;
		text_printf(out, "%s%u", separator, cpu);
		separator = ",";
		unsigned first = cpu;
		while (has_processor(set, cpu + 1))
			cpu++;
		if (cpu > first)
			text_printf(out, "-%u", cpu);
	}
	text_append(out, "\n", 1);
}

/* Prints one processor, or with -1 all of them. */
static void print_set(void (*print)(const uint64_t set[MAX_CPUS / 64], struct text *out), long cpu, struct text *out)
{
	uint64_t set[MAX_CPUS / 64];
	memset(set, cpu < 0 ? 0xff : 0, sizeof set);
	if (cpu >= 0)
		set[cpu / 64] = 1ULL << cpu % 64;
	print(set, out);
}

void show_all_processors(const struct view *view, struct text *out)
{
	print_set(print_processor_list, -1, out);
}

static void show_all_as_mask(const struct view *view, struct text *out)
{
	print_set(print_processor_mask, -1, out);
}

static void show_own_number(const struct view *view, struct text *out)
{
	text_printf(out, "%ld\n", view->number);
}

static void show_own_mask(const struct view *view, struct text *out)
{
	print_set(print_processor_mask, view->number, out);
}

static void show_kernel_max(const struct view *view, struct text *out)
{
	text_printf(out, "%d\n", MAX_CPUS - 1);
}

static const struct entry topology[] = {
	SHOWN_FILE("core_cpus", show_own_mask),
	SHOWN_FILE("core_cpus_list", show_own_number),
	SHOWN_FILE("core_id", show_own_number),
	SHOWN_FILE("core_siblings", show_all_as_mask),
	SHOWN_FILE("core_siblings_list", show_all_processors),
	FIXED_FILE("die_id", "0\n"),
	SHOWN_FILE("package_cpus", show_all_as_mask),
	SHOWN_FILE("package_cpus_list", show_all_processors),
	FIXED_FILE("physical_package_id", "0\n"),
	SHOWN_FILE("thread_siblings", show_own_mask),
	SHOWN_FILE("thread_siblings_list", show_own_number),
	{0},
};

static long next_cache(const struct view *directory, long from)
{
	return from < (long)ARRAY_SIZE(caches) && sysconf(caches[from].size) > 0 ? from : -1;
}

static void show_cache_level(const struct view *view, struct text *out)
{
	text_printf(out, "%d\n", caches[view->number].level);
}

static void show_cache_type(const struct view *view, struct text *out)
{
	text_printf(out, "%s\n", caches[view->number].type);
}

static void show_cache_size(const struct view *view, struct text *out)
{
	text_printf(out, "%ldK\n", sysconf(caches[view->number].size) / 1024);
}

static void show_cache_line(const struct view *view, struct text *out)
{
	text_printf(out, "%ld\n", sysconf(caches[view->number].line));
}

static void show_cache_ways(const struct view *view, struct text *out)
{
	long ways = sysconf(caches[view->number].ways);
	text_printf(out, "%ld\n", MAX(ways, 0));
}

static long cache_user(const struct view *view)
{
	return caches[view->number].level == 3 ? -1 : view->outer_number;
}

static void show_cache_mask(const struct view *view, struct text *out)
{
	print_set(print_processor_mask, cache_user(view), out);
}

static void show_cache_list(const struct view *view, struct text *out)
{
	print_set(print_processor_list, cache_user(view), out);
}

static const struct entry cache_files[] = {
	SHOWN_FILE("coherency_line_size", show_cache_line),
	SHOWN_FILE("level", show_cache_level),
	SHOWN_FILE("shared_cpu_list", show_cache_list),
	SHOWN_FILE("shared_cpu_map", show_cache_mask),
	SHOWN_FILE("size", show_cache_size),
	SHOWN_FILE("type", show_cache_type),
	SHOWN_FILE("ways_of_associativity", show_cache_ways),
	{0},
};

static const struct family cache_directories = {.next = next_cache, .member = DIRECTORY("index", cache_files, NULL)};

static const struct entry one_processor[] = {
	DIRECTORY("cache", NULL, &cache_directories),
	FIXED_FILE("online", "1\n"),
	DIRECTORY("topology", topology, NULL),
	{0},
};

static long next_processor(const struct view *directory, long from)
{
	return from < task_totals()->cpus ? from : -1;
}

const struct family processor_directories = {.next = next_processor, .member = DIRECTORY("cpu", one_processor, NULL)};

const struct entry processor_files[] = {
	FIXED_FILE("isolated", "\n"),
	SHOWN_FILE("kernel_max", show_kernel_max),
	FIXED_FILE("offline", "\n"),
	SHOWN_FILE("online", show_all_processors),
	SHOWN_FILE("possible", show_all_processors),
	SHOWN_FILE("present", show_all_processors),
	{0},
};
