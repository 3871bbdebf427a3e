#include "host/base/words.h"

#include <stdio.h>
#include <stdlib.h>

bool words_add(struct words *words, struct problem *problem, const char *format, ...)
{
	if (words->count + 2 > words->capacity) {
		size_t capacity = 2 * words->capacity + 8;
		char **grown = reallocarray(words->all, capacity, sizeof *grown);
		if (!grown)
			return problem_set(problem, "out of memory");
		words->all = grown;
		words->capacity = capacity;
	}
	va_list arguments;
	va_start(arguments, format);
	bool made = vasprintf(&words->all[words->count], format, arguments) >= 0;
	va_end(arguments);
	words->count += made;
	words->all[words->count] = NULL;
	return made || problem_set(problem, "out of memory");
}

void words_free(struct words *words)
{
	for (size_t i = 0; i < words->count; i++)
		free(words->all[i]);
	free(words->all);
	*words = (struct words){0};
}
