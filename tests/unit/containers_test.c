#include <stdlib.h>

#include "lib/cursor.h"
#include "lib/text.h"
#include "lib/tree.h"
#include "runtime/charge.h"
#include "runtime/hash.h"
#include "tests/support/harness.h"

enum { ITEMS = 600, STEPS = 20000, KEYS = 400 };

TEST(tree_stays_sorted_and_balanced)
{
	static struct tree_node nodes[ITEMS];
	struct tree tree = {0};
	unsigned seed = 1;
	int count = 0;
	for (int step = 0; step < STEPS; step++) {
		struct tree_node *node = &nodes[rand_r(&seed) % ITEMS];
		count += node->height ? -1 : 1;
		if (node->height)
			tree_remove(&tree, node);
		else
			tree_insert(&tree, node, rand_r(&seed) % KEYS);
		uint64_t key = rand_r(&seed) % KEYS, previous = 0;
		struct tree_node *after = NULL, *before = NULL;
		int seen = 0;
		for (node = tree_first(&tree); node; previous = node->key, node = tree_next(node), seen++) {
			ASSERT(node->key >= previous);
			before = node->key <= key ? node : before;
			after = !after && node->key >= key ? node : after;
		}
		ASSERT_EQ(seen, count);
		ASSERT(tree_at_or_after(&tree, key) == after && tree_at_or_before(&tree, key) == before);
		ASSERT(!tree.root || tree.root->height <= 13);
	}
}

static bool holds(struct hash_table *table, struct hash_node *wanted, uint64_t hash)
{
	struct hash_node *node = hash_first(table, hash);
	while (node && node != wanted)
		node = hash_next(node);
	return node;
}

TEST(hash_finds_everything_even_without_memory_to_grow)
{
	static struct hash_node nodes[5000];
	struct hash_table table = {0};
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		charge_set_limit(i > 3000 ? 0 : SIZE_MAX);
		hash_insert(&table, &nodes[i], hash_word(i / 2, 0));
	}
	charge_set_limit(SIZE_MAX);
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		ASSERT(holds(&table, &nodes[i], hash_word(i / 2, 0)));
		hash_remove(&table, &nodes[i]);
		ASSERT(!holds(&table, &nodes[i], hash_word(i / 2, 0)));
	}
	hash_destroy(&table);
	EXPECT_EQ(charge_usage()->used, 0);
	EXPECT(hash_bytes("a", 1, 0) != hash_bytes("a\0", 2, 0));
}

TEST(cursor_failure_is_sticky)
{
	struct cursor c = cursor_over("\1\2\3", 3);
	EXPECT_EQ(cursor_be16(&c), 0x102);
	EXPECT_EQ(cursor_le16(&c), 0);
	EXPECT_EQ(cursor_u8(&c), 0);
	EXPECT(c.bad);
}

TEST(text_escapes_and_stops_at_the_limit)
{
	AUTO_TEXT struct text text = {0};
	text_printf(&text, "%d:", 7);
	text_append_escaped(&text, "a\"\n\033\0", 5);
	EXPECT_STREQ(text.bytes, "7:a\\\"\\n\\x1b\\x00");
	charge_set_limit(4096);
	text_printf(&text, "%9000d", 1);
	text_append(&text, "x", 1);
	EXPECT(text.failed);
	EXPECT_STREQ(text.bytes, "7:a\\\"\\n\\x1b\\x00");
	EXPECT(!heap_array(SIZE_MAX / 2, 4) && !heap_alloc(SIZE_MAX));
}
