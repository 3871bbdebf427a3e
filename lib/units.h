/* units: sizes, times and counts as people type them. Each returns false for text that is not one, or too large. */
#pragma once
#include "kernel/types.h"

/* 512M, 512m, 512MB, 512MiB, 1.5G, or bytes. Every unit is a power of 1024. */
MUST_CHECK bool parse_size(const char *text, uint64_t *bytes);
/* A tmpfs's size= option: whole bytes, with k, m, g or t, or with % for so many hundredths of `memory`. */
MUST_CHECK bool parse_tmpfs_size(const char *text, uint64_t memory, uint64_t *bytes);
/* 30, 30s, 500ms, 1.5m, 1h, 1d. */
MUST_CHECK bool parse_time(const char *text, ktime_t *time);
MUST_CHECK bool parse_count(const char *text, uint64_t *count);
/* 2, 0.5 or .25, in thousandths. */
MUST_CHECK bool parse_thousandths(const char *text, uint64_t *thousandths);
