#include "lib/units.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "lib/util.h"

#define MAX_DIGITS 19

struct unit {
	const char *names[3];
	uint64_t worth;
};

static const struct unit sizes[] = {
	{{"", "b"}, 1},
	{{"k", "kb", "kib"}, 1ULL << 10},
	{{"m", "mb", "mib"}, 1ULL << 20},
	{{"g", "gb", "gib"}, 1ULL << 30},
	{{"t", "tb", "tib"}, 1ULL << 40},
	{{"ki"}, 1ULL << 10},
	{{"mi"}, 1ULL << 20},
	{{"gi"}, 1ULL << 30},
	{{"ti"}, 1ULL << 40},
};

static const struct unit times[] = {
	{{"ms"}, NS_PER_MS},	    {{"", "s", "sec"}, NS_PER_SEC}, {{"m", "min"}, 60 * NS_PER_SEC},
	{{"h"}, 3600 * NS_PER_SEC}, {{"d"}, 86400 * NS_PER_SEC},
};

static uint64_t worth_of(const char *name, const struct unit *units, size_t count)
{
	for (size_t i = 0; i < count; i++)
		for (size_t n = 0; n < ARRAY_SIZE(units[i].names) && units[i].names[n]; n++)
			if (strcasecmp(name, units[i].names[n]) == 0)
				return units[i].worth;
	return 0;
}

/* Rounds up, so that a tiny amount never becomes the 0 that lifts a limit. */
static bool parse_amount(const char *text, const struct unit *units, size_t count, uint64_t *amount)
{
	unsigned __int128 number = 0, divisor = 1;
	unsigned digits = 0;
	for (bool fraction = false; isdigit((unsigned char)*text) || (*text == '.' && !fraction); text++) {
		if (*text == '.') {
			fraction = true;
			continue;
		}
		if (++digits > MAX_DIGITS)
			return false;
		number = number * 10 + (*text - '0');
		divisor *= fraction ? 10 : 1;
	}
	uint64_t worth = worth_of(text + (*text == ' '), units, count);
	number = (number * worth + divisor - 1) / divisor;
	*amount = (uint64_t)number;
	return digits && worth && number <= INT64_MAX;
}

bool parse_size(const char *text, uint64_t *bytes)
{
	return parse_amount(text, sizes, ARRAY_SIZE(sizes), bytes);
}

bool parse_tmpfs_size(const char *text, uint64_t memory, uint64_t *bytes)
{
	char *unit;
	uint64_t number = strtoull(text, &unit, 10);
	uint64_t worth = *unit == '%' ? memory / 100 : worth_of(unit, sizes, ARRAY_SIZE(sizes));
	return unit != text && (!*unit || (strchr("kKmMgGtT%", *unit) && !unit[1])) &&
	       !__builtin_mul_overflow(number, worth, bytes);
}

bool parse_time(const char *text, ktime_t *time)
{
	uint64_t amount = 0;
	bool valid = parse_amount(text, times, ARRAY_SIZE(times), &amount);
	*time = (ktime_t)amount;
	return valid;
}

bool parse_count(const char *text, uint64_t *count)
{
	return !strchr(text, '.') && parse_amount(text, &(struct unit){{""}, 1}, 1, count);
}

bool parse_thousandths(const char *text, uint64_t *thousandths)
{
	return parse_amount(text, &(struct unit){{""}, 1000}, 1, thousandths);
}
