/* The list of features that guests asked for and we lack. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "kernel/caller.h"
#include "sentry/task/task.h"

#define MAX_FEATURES 128
#define FEATURE_BYTES 64

static char features[MAX_FEATURES][FEATURE_BYTES];
static size_t feature_count;

void note_unsupported(const char *format, ...)
{
	if (feature_count == MAX_FEATURES)
		return;
	char *feature = features[feature_count];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(feature, FEATURE_BYTES, format, arguments);
	va_end(arguments);
	for (size_t i = 0; i < feature_count; i++)
		if (strcmp(features[i], feature) == 0)
			return;
	if (++feature_count == MAX_FEATURES)
		snprintf(feature, FEATURE_BYTES, "and more");
}

const char *unsupported_feature(size_t index)
{
	return index < feature_count ? features[index] : NULL;
}
