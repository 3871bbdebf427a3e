#include "host/base/command_line.h"

#include <string.h>

#include "host/base/words.h"
#include "lib/util.h"

bool is_option(const char *word)
{
	return word && word[0] == '-' && word[1] && strcmp(word, "--") != 0;
}

bool asks_for_help(const char *word)
{
	return word && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0);
}

/* Whether the word has one letter for a name, which a value may follow at once. */
static bool is_short(const struct option_table *table, const char *word)
{
	return table->syntax != SYNTAX_GO && word[1] != '-';
}

const struct option_spec *option_find(const struct option_table *table, const char *word)
{
	if (!is_option(word))
		return NULL;
	const char *name = word + (word[1] == '-' ? 2 : 1);
	size_t length = is_short(table, word) ? 1 : strcspn(name, "=");
	bool may_be_letter = length == 1 && (table->syntax == SYNTAX_GO || word[1] != '-');
	for (const struct option_spec *spec = table->specs; spec && spec->name; spec++)
		if (may_be_letter ? spec->letter == *name
				  : strlen(spec->name) == length && memcmp(spec->name, name, length) == 0)
			return spec;
	return NULL;
}

/* Returns "true" or "false" for each way that Go spells them, or NULL. */
static const char *go_truth(const char *value)
{
	static const char *const spellings[] = {"true", "false", "1",	 "0",	  "t",	  "f",
						"T",	"F",	 "True", "False", "TRUE", "FALSE"};
	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
		if (strcmp(value, spellings[i]) == 0)
			return spellings[i % 2];
	return NULL;
}

bool option_take(const struct option_table *table, char ***words, struct option_use *use)
{
	const char *word = use->word = *(*words)++;
	const struct option_spec *spec = use->spec = option_find(table, word);
	use->length = (int)strcspn(word, "=");
	if (!spec)
		return table->refuse(use);
	const char *end = word + (is_short(table, word) ? 2 : use->length), *value = *end ? end + (*end == '=') : NULL;
	if (spec->value_name) {
		if (!value && **words && (table->syntax != SYNTAX_GNU || strncmp(**words, "--", 2) != 0))
			value = *(*words)++;
		if (!value || (!*value && table->syntax != SYNTAX_GO))
			return table->refuse(use);
	} else if (value && table->syntax != SYNTAX_GO) {
		return problem_set(use->problem, "--%s takes no value", spec->name);
	} else if (value && !(value = go_truth(value))) {
		return problem_set(use->problem, "--%s: expected true or false", spec->name);
	}
	use->value = value ?: "true";
	use->field = spec->take ? (char *)use->target + spec->field : NULL;
	return !spec->take || spec->take(use);
}

bool take_text(const struct option_use *use)
{
	*(const char **)use->field = use->value;
	return true;
}

bool take_switch(const struct option_use *use)
{
	*(bool *)use->field = strcmp(use->value, "true") == 0;
	return true;
}

bool take_list(const struct option_use *use)
{
	return words_add(use->field, use->problem, "%s", use->value);
}

void option_print_help(FILE *to, const struct option_spec *specs, int letter_width, int name_width)
{
	for (const struct option_spec *spec = specs; spec && spec->name; spec++) {
		char letter[] = {'-', spec->letter, ',', '\0'}, usage[64];
		snprintf(usage, sizeof usage, "--%s %s", spec->name, spec->value_name ?: "");
		fprintf(to, "  %-*s%-*s %s\n", letter_width, spec->letter ? letter : "", name_width, usage,
			spec->help ?: "accepted, and changes nothing");
	}
}

const struct action *action_choose(const struct action_table *table, char **words, struct problem *problem)
{
	const char *command = table->command;
	const struct action *action = table->actions;
	size_t count = 0;
	while (words[count] && !asks_for_help(words[count]))
		count++;
	if (words[count]) {
		puts(table->heading);
		for (; action->name; action++)
			printf("  glovebox %s %s%-*s%s\n", command, action->name,
			       table->width - (int)strlen(action->name), action->operands, action->help);
		return NULL;
	}
	while (action->name && (!count || strcmp(words[0], action->name) != 0))
		action++;
	if (action->name && count - 1 >= action->least && count - 1 <= action->most)
		return action;
	if (action->name)
		problem_set(problem, "write: glovebox %s %s%s", command, action->name, action->operands);
	else if (count && !table->refusal)
		problem_set(problem, "unknown command '%s %.*s'; see 'glovebox %s --help'", command,
			    (int)strcspn(words[0], "="), words[0], command);
	else
		problem_set(problem, "%s; see 'glovebox %s --help'", table->refusal ?: "nothing to do", command);
	return NULL;
}
