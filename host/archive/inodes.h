/* inodes: a set of files, numbered from 1 in the order of their adding. A zeroed one is empty. */
#pragma once
#include "kernel/types.h"

struct inodes {
	void *tree;
	uint64_t count;
};

/* These return the file's number; 0 if it is not there, or without memory. */
uint64_t inodes_find(const struct inodes *inodes, uint64_t device, uint64_t inode);
uint64_t inodes_add(struct inodes *inodes, uint64_t device, uint64_t inode);
void inodes_free(struct inodes *inodes);
