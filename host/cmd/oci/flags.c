#include <stdio.h>
#include <string.h>

#include "host/cmd/oci/command.h"

static const struct flag *find_flag(const struct flag *table, const char *name, size_t length)
{
	for (; table && table->name; table++)
		if ((length == 1 && *name == table->letter) ||
		    (strlen(table->name) == length && strncmp(table->name, name, length) == 0))
			return table;
	return NULL;
}

bool flags_parse(struct parsed_flags *flags, char ***words, struct problem *problem)
{
	flags->values = flags->values ?: json_object();
	while (**words && (**words)[0] == '-' && (**words)[1]) {
		const char *word = *(*words)++, *name = word + (word[1] == '-' ? 2 : 1), *end = strchrnul(name, '=');
		if (!*name)
			break;
		const struct flag *flag = find_flag(flags->table, name, end - name);
		if (!flag)
			return problem_set(problem, "flag provided but not defined: %.*s; see --help",
					   (int)(end - word), word);
		if (flag->argument && !*end && !**words)
			return problem_set(problem, "flag needs an argument: %s", word);
		const char *value = *end ? end + 1 : flag->argument ? *(*words)++ : "true";
		if (!flag->argument && strcmp(value, "true") != 0 && strcmp(value, "false") != 0)
			return problem_set(problem, "--%s: expected true or false", flag->name);
		if (!flag_values(flags, flag->name))
			json_object_set_new(flags->values, flag->name, json_array());
		json_array_append_new(flag_values(flags, flag->name), json_string_nocheck(value));
	}
	return true;
}

json_t *flag_values(const struct parsed_flags *flags, const char *name)
{
	return json_object_get(flags->values, name);
}

const char *flag_value(const struct parsed_flags *flags, const char *name)
{
	json_t *values = flag_values(flags, name);
	const char *value = json_string_value(json_array_get(values, json_array_size(values) - 1));
	return value && *value ? value : NULL;
}

bool flag_is_on(const struct parsed_flags *flags, const char *name)
{
	return strcmp(flag_value(flags, name) ?: "", "true") == 0;
}

void flags_print(const struct flag *table)
{
	for (; table && table->name; table++) {
		char spelling[64];
		snprintf(spelling, sizeof spelling, "%c%c%c --%s %s", table->letter ? '-' : ' ', table->letter ?: ' ',
			 table->letter ? ',' : ' ', table->name, table->argument ?: "");
		printf("  %-34s %s\n", spelling, table->help ?: "accepted, and changes nothing");
	}
}
