/* options: tables of the socket options that are one stored int. Private to net/. Sleeping: never. */
#pragma once
#include "net/socket/socket.h"

enum option_kind {
	OPTION_FLAG = 1, /* any value but 0 is stored as 1 */
	OPTION_RANGE,	 /* a value outside [lowest, highest] is -EINVAL */
	OPTION_RESET,	 /* the same, and -1 stores `usual` */
};

/* A table ends with a zeroed row. */
struct int_option {
	int name;
	size_t offset;
	enum option_kind kind;
	int lowest, highest, usual;
};

/* store is the struct that the offsets are in. These return -ENOPROTOOPT for a name not in the table. */
MUST_CHECK int int_option_set(const struct int_option *table, void *store, int name, int number);
MUST_CHECK int int_option_get(const struct int_option *table, const void *store, int name, struct option_value *value);

/* Returns 0, or -EINVAL if the value is shorter than an int. */
MUST_CHECK int option_read_int(struct option_value value, int *number);
/* These store as much as fits, and return 0. */
int option_write(struct option_value *value, const void *bytes, size_t size);
int option_write_int(struct option_value *value, int number);
