#include "host/archive/inodes.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct member {
	uint64_t key[2], number;
};

static int compare(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct member, number));
}

uint64_t inodes_find(const struct inodes *inodes, uint64_t device, uint64_t inode)
{
	struct member **found = tfind(&(struct member){{device, inode}}, &inodes->tree, compare);
	return found ? (*found)->number : 0;
}

uint64_t inodes_add(struct inodes *inodes, uint64_t device, uint64_t inode)
{
	struct member *member = malloc(sizeof *member);
	if (!member)
		return 0;
	*member = (struct member){{device, inode}, inodes->count + 1};
	struct member **found = tsearch(member, &inodes->tree, compare);
	if (found && *found == member)
		return ++inodes->count;
	free(member);
	return found ? (*found)->number : 0;
}

void inodes_free(struct inodes *inodes)
{
	tdestroy(inodes->tree, free);
}
