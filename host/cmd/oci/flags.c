#include <string.h>

#include "host/cmd/oci/command.h"

static bool refuse(const struct option_use *use)
{
	return problem_set(use->problem,
			   use->spec ? "flag needs an argument: %.*s"
				     : "flag provided but not defined: %.*s; see --help",
			   use->length, use->word);
}

bool flags_parse(struct parsed_flags *flags, char ***words, struct problem *problem)
{
	flags->values = flags->values ?: json_object();
	while (is_option(**words)) {
		struct option_use use = {.problem = problem};
		if (!option_take(&(struct option_table){flags->table, SYNTAX_GO, refuse}, words, &use))
			return false;
		if (!flag_values(flags, use.spec->name))
			json_object_set_new(flags->values, use.spec->name, json_array());
		json_array_append_new(flag_values(flags, use.spec->name), json_string_nocheck(use.value));
	}
	*words += **words && strcmp(**words, "--") == 0;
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
