#include "host/container/fields.h"

#include <stdio.h>
#include <stdlib.h>

bool field_refuse(const struct fields *f, const char *key, const char *format, ...)
{
	char reason[sizeof f->problem->line];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(reason, sizeof reason, format, arguments);
	va_end(arguments);
	return problem_set(f->problem, "%s%s: %s", f->path, key, reason);
}

static json_t *member(const struct fields *f, const char *key)
{
	json_t *value = json_object_get(f->object, key);
	return json_is_null(value) ? NULL : value;
}

static bool is_blank(json_t *value)
{
	return !value || json_is_null(value) || json_is_false(value) ||
	       (json_is_number(value) && json_number_value(value) == 0) ||
	       (json_is_string(value) && !json_string_length(value)) ||
	       (json_is_array(value) && !json_array_size(value));
}

/* Engines spell out settings that the user left alone, as in "blockIO": {"weight": 0}. */
static bool asks_for_anything(json_t *value)
{
	const char *key;
	json_t *inner;
	json_object_foreach(value, key, inner)
	{
		if (!is_blank(inner))
			return true;
	}
	return !json_is_object(value) && !is_blank(value);
}

void fields_refuse_any(const struct fields *f, const char *const *keys)
{
	for (; *keys; keys++)
		if (asks_for_anything(member(f, *keys)))
			field_refuse(f, *keys, "glovebox does not support this setting; leave it out");
}

static json_t *typed(const struct fields *f, const char *key, json_type type, const char *name)
{
	json_t *value = member(f, key);
	if (!value || json_typeof(value) == type)
		return value;
	field_refuse(f, key, "expected %s", name);
	return NULL;
}

struct fields field_object(const struct fields *f, const char *key)
{
	struct fields inner = {typed(f, key, JSON_OBJECT, "an object"), f->problem};
	snprintf(inner.path, sizeof inner.path, "%.60s%.30s.", f->path, key);
	return inner;
}

struct fields field_element(const struct fields *f, const char *key, size_t index)
{
	struct fields inner = {json_array_get(member(f, key), index), f->problem};
	snprintf(inner.path, sizeof inner.path, "%.40s%.30s[%zu].", f->path, key, index);
	if (!json_is_object(inner.object))
		field_refuse(f, key, "expected a list of objects");
	return inner;
}

json_t *field_array(const struct fields *f, const char *key)
{
	return typed(f, key, JSON_ARRAY, "a list");
}

json_t *field_strings(const struct fields *f, const char *key)
{
	json_t *array = field_array(f, key);
	for (size_t i = 0; i < json_array_size(array); i++) {
		if (!json_is_string(json_array_get(array, i))) {
			field_refuse(f, key, "expected a list of strings");
			return NULL;
		}
	}
	return array;
}

const char *field_string(const struct fields *f, const char *key)
{
	const char *text = json_string_value(typed(f, key, JSON_STRING, "a string"));
	return text && *text ? text : NULL;
}

const char *field_absolute_path(const struct fields *f, const char *key)
{
	const char *path = field_string(f, key);
	if (path && *path == '/')
		return path;
	field_refuse(f, key, "expected an absolute path");
	return "/";
}

bool field_flag(const struct fields *f, const char *key)
{
	json_t *value = member(f, key);
	if (value && !json_is_boolean(value))
		field_refuse(f, key, "expected true or false");
	return json_is_true(value);
}

bool json_whole_number(const json_t *value, int64_t least, int64_t most, int64_t *number)
{
	double real = json_number_value(value);
	if (!json_is_number(value) || real < -0x1p63)
		return false;
	*number = real >= 0x1p63 ? INT64_MAX : (int64_t)real;
	return (real >= 0x1p63 || (double)*number == real) && *number >= least && *number <= most;
}

int64_t field_number(const struct fields *f, const char *key, int64_t least, int64_t most, int64_t absent)
{
	json_t *value = member(f, key);
	int64_t number;
	if (value && json_whole_number(value, least, most, &number))
		return number;
	if (value)
		field_refuse(f, key, "expected a whole number from %ld to %ld", least, most);
	return absent;
}

const char **json_string_vector(const json_t *array)
{
	const char **vector = calloc(json_array_size(array) + 1, sizeof *vector);
	for (size_t i = 0; vector && i < json_array_size(array); i++)
		vector[i] = json_string_value(json_array_get(array, i));
	return vector;
}
