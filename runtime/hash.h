/*
 * hash: an intrusive hash table that grows with its contents. The caller compares keys.
 *
 * Trust:  hash_bytes and hash_word are keyed with a secret, so a guest cannot aim for one bucket.
 * Memory: buckets are charged. Insertion never fails: without memory the chains grow instead.
 * A zeroed table is empty.
 */
#pragma once
#include "lib/util.h"

struct hash_node {
	struct hash_node *next;
	uint64_t hash;
};

struct hash_table {
	struct hash_node **buckets; /* NULL while `only` serves */
	struct hash_node *only;
	size_t mask, count;
};

/* Picks the secret. Call it before the first hash. */
void hash_seed(const uint64_t secret[2]);
uint64_t hash_bytes(const void *bytes, size_t size, uint64_t salt);
uint64_t hash_word(uint64_t word, uint64_t salt);

void hash_insert(struct hash_table *table, struct hash_node *node, uint64_t hash);
void hash_remove(struct hash_table *table, struct hash_node *node);
/* Frees the buckets, not the nodes. */
void hash_destroy(struct hash_table *table);

/* The nodes with one hash value, then NULL. */
struct hash_node *hash_first(const struct hash_table *table, uint64_t hash);
struct hash_node *hash_next(const struct hash_node *node);
