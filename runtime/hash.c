#include "runtime/hash.h"

#include <string.h>

#include "runtime/charge.h"

enum { FIRST_BUCKETS = 8 };

static uint64_t key[2] = {0x9e3779b97f4a7c15, 0xd1b54a32d192ed03};

void hash_seed(const uint64_t secret[2])
{
	key[0] = secret[0];
	key[1] = secret[1];
}

/* A full multiplication, folded. Both factors hold a secret, so neither can be made zero on purpose. */
static uint64_t mix(uint64_t word, uint64_t state)
{
	unsigned __int128 product = (unsigned __int128)(word ^ key[0]) * (state ^ key[1]);
	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_word(uint64_t word, uint64_t salt)
{
	return mix(0, mix(word, salt));
}

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t salt)
{
	const uint8_t *at = bytes;
	uint64_t state = salt, word = 0;
	size_t left = size;
	for (; left >= sizeof word; left -= sizeof word, at += sizeof word) {
		memcpy(&word, at, sizeof word);
		state = mix(word, state);
	}
	for (word = 0; left; left--)
		word = word << 8 | at[left - 1];
	return mix(size, mix(word, state));
}

static struct hash_node **chain(struct hash_table *table, uint64_t hash)
{
	return table->buckets ? &table->buckets[hash & table->mask] : &table->only;
}

static void push(struct hash_table *table, struct hash_node *node)
{
	struct hash_node **head = chain(table, node->hash);
	node->next = *head;
	*head = node;
}

static void rehash(struct hash_table *table, size_t bucket_count)
{
	struct hash_table resized = {.mask = bucket_count - 1, .count = table->count};
	resized.buckets = heap_array(bucket_count, sizeof(void *));
	if (!resized.buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		for (struct hash_node *node = *chain(table, i), *next; node; node = next) {
			next = node->next;
			push(&resized, node);
		}
	}
	heap_free(table->buckets);
	*table = resized;
}

void hash_insert(struct hash_table *table, struct hash_node *node, uint64_t hash)
{
	if (++table->count > MAX(table->mask + 1, FIRST_BUCKETS / 2))
		rehash(table, table->buckets ? 2 * (table->mask + 1) : FIRST_BUCKETS);
	node->hash = hash;
	push(table, node);
}

void hash_remove(struct hash_table *table, struct hash_node *node)
{
	struct hash_node **link = chain(table, node->hash);
	while (*link != node)
		link = &(*link)->next;
	*link = node->next;
	if (--table->count < table->mask / 8 && table->mask >= 1023)
		rehash(table, (table->mask + 1) / 2);
}

void hash_destroy(struct hash_table *table)
{
	heap_free(table->buckets);
	*table = (struct hash_table){0};
}

static struct hash_node *first_match(struct hash_node *node, uint64_t hash)
{
	while (node && node->hash != hash)
		node = node->next;
	return node;
}

struct hash_node *hash_first(const struct hash_table *table, uint64_t hash)
{
	return first_match(table->buckets ? table->buckets[hash & table->mask] : table->only, hash);
}

struct hash_node *hash_next(const struct hash_node *node)
{
	return first_match(node->next, node->hash);
}
