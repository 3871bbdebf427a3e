/*
 * fields: reads the members of a JSON object by type. A member that is null counts as absent.
 *
 * Failure is sticky: the first mistake sets the problem, naming the member, and reads go on with their defaults.
 */
#pragma once
#include <jansson.h>

#include "host/base/problem.h"

struct fields {
	json_t *object; /* NULL reads as empty */
	struct problem *problem;
	char path[96]; /* how the user finds it: "linux.resources." */
};

/* Sets the problem to "PATH.KEY: ...". Returns false. */
__attribute__((format(printf, 3, 4))) bool field_refuse(const struct fields *f, const char *key, const char *format,
							...);
/* Refuses each of these, a list that ends with NULL, that asks for anything. */
void fields_refuse_any(const struct fields *f, const char *const *keys);

struct fields field_object(const struct fields *f, const char *key);
/* The object at an index of the array under key. */
struct fields field_element(const struct fields *f, const char *key, size_t index);
/* These give NULL where there is none, or for a string an empty one. */
json_t *field_array(const struct fields *f, const char *key);
json_t *field_strings(const struct fields *f, const char *key);
const char *field_string(const struct fields *f, const char *key);
const char *field_absolute_path(const struct fields *f, const char *key); /* required */
bool field_flag(const struct fields *f, const char *key);
/* A number above INT64_MAX reads as that. */
int64_t field_number(const struct fields *f, const char *key, int64_t least, int64_t most, int64_t absent);
MUST_CHECK bool json_whole_number(const json_t *value, int64_t least, int64_t most, int64_t *number);
/* The strings of an array and then NULL, for free(). NULL without memory. */
MUST_CHECK const char **json_string_vector(const json_t *array);
