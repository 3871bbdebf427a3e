#include "lib/tree.h"

enum { LEFT, RIGHT };

static int height(const struct tree_node *node)
{
	return node ? node->height : 0;
}

static void recompute(struct tree *tree, struct tree_node *node)
{
	node->height = 1 + MAX(height(node->child[LEFT]), height(node->child[RIGHT]));
	if (tree->summarise)
		tree->summarise(node);
}

/* Hangs replacement, which may be NULL, where old hangs. */
static void replace(struct tree *tree, const struct tree_node *old, struct tree_node *replacement)
{
	struct tree_node *parent = old->parent;
	if (parent)
		parent->child[parent->child[RIGHT] == old] = replacement;
	else
		tree->root = replacement;
	if (replacement)
		replacement->parent = parent;
}

static void adopt(struct tree_node *parent, int side, struct tree_node *child)
{
	parent->child[side] = child;
	if (child)
		child->parent = parent;
}

/* Lifts node's child on that side above it, and returns the child. */
static struct tree_node *rotate(struct tree *tree, struct tree_node *node, int side)
{
	struct tree_node *lifted = node->child[side];
	replace(tree, node, lifted);
	adopt(node, side, lifted->child[!side]);
	adopt(lifted, !side, node);
	recompute(tree, node);
	recompute(tree, lifted);
	return lifted;
}

void tree_refresh(struct tree *tree, struct tree_node *node)
{
	for (; node; node = node->parent) {
		int lean = height(node->child[RIGHT]) - height(node->child[LEFT]);
		if (lean >= -1 && lean <= 1) {
			recompute(tree, node);
			continue;
		}
		int side = lean > 0;
		struct tree_node *tall = node->child[side];
		if (height(tall->child[!side]) > height(tall->child[side]))
			rotate(tree, tall, !side);
		node = rotate(tree, node, side);
	}
}

void tree_insert(struct tree *tree, struct tree_node *node, uint64_t key)
{
	struct tree_node *parent = NULL, **slot = &tree->root;
	while (*slot) {
		parent = *slot;
		slot = &parent->child[key >= parent->key];
	}
	*node = (struct tree_node){.parent = parent, .key = key};
	*slot = node;
	tree_refresh(tree, node);
}

static struct tree_node *outermost(struct tree_node *node, int side)
{
	while (node && node->child[side])
		node = node->child[side];
	return node;
}

void tree_remove(struct tree *tree, struct tree_node *node)
{
	struct tree_node *lowest_changed = node->parent;
	if (node->child[LEFT] && node->child[RIGHT]) {
		struct tree_node *heir = outermost(node->child[RIGHT], LEFT);
		lowest_changed = heir->parent == node ? heir : heir->parent;
		replace(tree, heir, heir->child[RIGHT]);
		replace(tree, node, heir);
		adopt(heir, LEFT, node->child[LEFT]);
		adopt(heir, RIGHT, node->child[RIGHT]);
	} else {
		replace(tree, node, node->child[!node->child[LEFT]]);
	}
	node->height = 0;
	tree_refresh(tree, lowest_changed);
}

struct tree_node *tree_at_or_after(const struct tree *tree, uint64_t key)
{
	struct tree_node *best = NULL;
	for (struct tree_node *node = tree->root; node; node = node->child[node->key < key])
		if (node->key >= key)
			best = node;
	return best;
}

struct tree_node *tree_at_or_before(const struct tree *tree, uint64_t key)
{
	struct tree_node *best = NULL;
	for (struct tree_node *node = tree->root; node; node = node->child[node->key <= key])
		if (node->key <= key)
			best = node;
	return best;
}

struct tree_node *tree_find(const struct tree *tree, uint64_t key)
{
	struct tree_node *node = tree_at_or_after(tree, key);
	return node && node->key == key ? node : NULL;
}

struct tree_node *tree_first(const struct tree *tree)
{
	return outermost(tree->root, LEFT);
}

static struct tree_node *neighbour(struct tree_node *node, int side)
{
	if (node->child[side])
		return outermost(node->child[side], !side);
	while (node->parent && node->parent->child[side] == node)
		node = node->parent;
	return node->parent;
}

struct tree_node *tree_next(struct tree_node *node)
{
	return neighbour(node, RIGHT);
}

struct tree_node *tree_prev(struct tree_node *node)
{
	return neighbour(node, LEFT);
}
