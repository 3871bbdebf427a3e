/*
 * tree: an intrusive, balanced (AVL) search tree, ordered by a 64-bit key. It never allocates.
 *
 * Equal keys are allowed and keep their order of insertion. A key may change in place if the order holds.
 * A zeroed tree is empty.
 */
#pragma once
#include "lib/util.h"

struct tree_node {
	struct tree_node *child[2], *parent;
	uint64_t key;
	int height; /* 0 while in no tree */
};

struct tree {
	struct tree_node *root;
	/* Optional: recomputes a summary of node's subtree from its children's. */
	void (*summarise)(struct tree_node *node);
};

void tree_insert(struct tree *tree, struct tree_node *node, uint64_t key);
void tree_remove(struct tree *tree, struct tree_node *node);
/* Redoes the summaries from node up, after a change to what they read. */
void tree_refresh(struct tree *tree, struct tree_node *node);

/* These give NULL where there is no such node. */
struct tree_node *tree_find(const struct tree *tree, uint64_t key); /* the first with that key */
struct tree_node *tree_at_or_after(const struct tree *tree, uint64_t key);
struct tree_node *tree_at_or_before(const struct tree *tree, uint64_t key);
struct tree_node *tree_first(const struct tree *tree);
struct tree_node *tree_next(struct tree_node *node);
struct tree_node *tree_prev(struct tree_node *node);

static inline void *tree_element(struct tree_node *node, size_t offset)
{
	return node ? (char *)node - offset : NULL;
}

/* container_of that passes NULL through. */
#define tree_entry(node, type, member) ((type *)tree_element(node, offsetof(type, member)))
