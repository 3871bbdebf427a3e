/* files: the parts from which the tables of /proc and /sys are put together. Sleeping: never. */
#pragma once
#include "sentry/procfs/node.h"

/* process.c */
extern const struct family process_directories;

/* namespaces.c */
extern const struct family namespace_links;

/* status.c */
void show_stat(const struct view *view, struct text *out);
void show_statm(const struct view *view, struct text *out);
void show_status(const struct view *view, struct text *out);
void show_schedstat(const struct view *view, struct text *out);
void show_limits(const struct view *view, struct text *out);
/* R, S, D, T, t or Z. */
char task_state_letter(const struct task *t);

/* memory.c */
bool show_next_map(const struct view *view, uint64_t *cursor, struct text *out);
bool show_next_smap(const struct view *view, uint64_t *cursor, struct text *out);
void show_smaps_rollup(const struct view *view, struct text *out);
void show_auxv(const struct view *view, struct text *out);
ssize_t move_cmdline(const struct view *view, struct iter *buffer, uint64_t offset, bool write);
ssize_t move_environ(const struct view *view, struct iter *buffer, uint64_t offset, bool write);
ssize_t move_mem(const struct view *view, struct iter *buffer, uint64_t offset, bool write);
ssize_t move_pagemap(const struct view *view, struct iter *buffer, uint64_t offset, bool write);

/* usage.c */
struct memory_totals {
	uint64_t limit, used;
	uint64_t anonymous, files, kernel; /* the parts of used */
};
struct memory_totals memory_totals(void);
/* Processor time of all guest processes, past and present. */
struct usage usage_totals(void);
void show_meminfo(const struct view *view, struct text *out);
void show_vmstat(const struct view *view, struct text *out);
void show_system_stat(const struct view *view, struct text *out);
void show_uptime(const struct view *view, struct text *out);
void show_loadavg(const struct view *view, struct text *out);

/* processors.c */
extern const struct entry processor_files[];
extern const struct family processor_directories;
bool show_next_cpuinfo(const struct view *view, uint64_t *cursor, struct text *out);
void show_all_processors(const struct view *view, struct text *out);
/* These append a set of processors as "3" and as "0-1", with a newline. */
void print_processor_mask(const uint64_t set[MAX_CPUS / 64], struct text *out);
void print_processor_list(const uint64_t set[MAX_CPUS / 64], struct text *out);

/* sysctl.c */
extern const struct entry sysctl_directories[];
