/*
 * An inner page's item holds the lowest key that its child may have. Pages split when they are too large, and a
 * small one merges with its neighbour. Recursion is as deep as the tree, which grows a level only by splitting its top.
 */
#include "host/workspace/index.h"

#include <stdlib.h>

#include "lib/cursor.h"
#include "lib/util.h"

enum {
	PAGE_SIZE_LIMIT = 8192,
	PAGE_HEADER_BYTES = 1,
	ITEM_HEADER_BYTES = 4,
	MAX_ITEMS = PAGE_SIZE_LIMIT / 12,
	MAX_PAGES = 1024,
};

struct item {
	struct page *child; /* if it is in memory; the value is then out of date */
	uint16_t key_size, value_size;
	uint8_t bytes[];
};

struct page {
	struct object_ref stored; /* none once it has changed */
	uint8_t level;		  /* 0 for a leaf */
	size_t count, size;
	struct item *items[MAX_ITEMS + 1];
};

static size_t item_size(const struct item *item)
{
	return ITEM_HEADER_BYTES + item->key_size + item->value_size;
}

static struct object_ref *child_ref(struct item *item)
{
	return (struct object_ref *)(item->bytes + item->key_size);
}

static struct item *item_create(struct index *index, const void *key, size_t key_size, const void *value, size_t size)
{
	struct item *item = malloc(sizeof *item + key_size + size);
	if (!item) {
		objects_fail(index->objects, -ENOMEM);
		return NULL;
	}
	*item = (struct item){.key_size = key_size, .value_size = size};
	memcpy(item->bytes, key, key_size);
	memcpy(item->bytes + key_size, value, size);
	return item;
}

static struct page *page_create(struct index *index, uint8_t level)
{
	struct page *page = calloc(1, sizeof *page);
	if (!page) {
		objects_fail(index->objects, -ENOMEM);
		return NULL;
	}
	page->level = level;
	page->size = PAGE_HEADER_BYTES;
	index->page_count++;
	index->changed_pages++;
	return page;
}

static void page_free(struct index *index, struct page *page) // NOLINT(misc-no-recursion)
{
	if (!page)
		return;
	for (size_t i = 0; i < page->count; i++) {
		page_free(index, page->items[i]->child);
		free(page->items[i]);
	}
	index->page_count--;
	index->changed_pages -= !page->stored.size;
	free(page);
}

static void mark_changed(struct index *index, struct page *page)
{
	index->changed_pages += page->stored.size != 0;
	object_release(index->objects, &page->stored);
}

static void insert_at(struct page *page, size_t at, struct item *item)
{
	memmove(page->items + at + 1, page->items + at, (page->count++ - at) * sizeof(void *));
	page->items[at] = item;
	page->size += item_size(item);
}

static struct item *take_from(struct page *page, size_t at)
{
	struct item *item = page->items[at];
	memmove(page->items + at, page->items + at + 1, (--page->count - at) * sizeof(void *));
	page->size -= item_size(item);
	return item;
}

static void move_tail(struct page *from, size_t first, struct page *to)
{
	for (size_t i = first; i < from->count; i++) {
		insert_at(to, to->count, from->items[i]);
		from->size -= item_size(from->items[i]);
	}
	from->count = first;
}

static bool parse_item(struct index *index, struct page *page, struct cursor *bytes)
{
	size_t key_size = cursor_le16(bytes);
	size_t size = cursor_le16(bytes);
	struct cursor key = cursor_take(bytes, key_size);
	struct cursor value = cursor_take(bytes, size);
	if (bytes->bad || page->count == MAX_ITEMS || key_size > MAX_KEY_BYTES ||
	    (page->level ? size != sizeof(struct object_ref) : size > MAX_VALUE_BYTES))
		return false;
	struct item *item = item_create(index, key.at, key_size, value.at, size);
	if (item)
		insert_at(page, page->count, item);
	return item;
}

static struct page *page_load(struct index *index, const struct object_ref *ref)
{
	const uint8_t *plain = object_read(index->objects, ref);
	if (!plain)
		return NULL;
	struct cursor bytes = cursor_over(plain, ref->size);
	struct page *page = page_create(index, cursor_u8(&bytes));
	bool valid = page && ref->size <= PAGE_SIZE_LIMIT;
	while (valid && bytes.left)
		valid = parse_item(index, page, &bytes);
	if (valid && (page->count || !page->level)) {
		page->stored = *ref;
		index->changed_pages--;
		return page;
	}
	page_free(index, page);
	index->objects->read_error = -EBADMSG;
	return NULL;
}

static int page_flush(struct index *index, struct page *page) // NOLINT(misc-no-recursion)
{
	if (page->stored.size)
		return 0;
	uint8_t bytes[PAGE_SIZE_LIMIT] = {page->level}, *at = bytes + PAGE_HEADER_BYTES;
	for (size_t i = 0; i < page->count; i++) {
		struct item *item = page->items[i];
		int error = item->child ? page_flush(index, item->child) : 0;
		if (error)
			return error;
		if (item->child)
			*child_ref(item) = item->child->stored;
		uint16_t sizes[] = {htole16(item->key_size), htole16(item->value_size)};
		at = mempcpy(mempcpy(at, sizes, sizeof sizes), item->bytes, item->key_size + item->value_size);
	}
	int error = object_write(index->objects, bytes, page->size, true, &page->stored);
	index->changed_pages -= !error;
	return error;
}

uint64_t index_flush_bytes(const struct index *index)
{
	return index->changed_pages * 2 * PAGE_SIZE_LIMIT;
}

int index_flush(struct index *index)
{
	int error = index->objects->error ?: index->top ? page_flush(index, index->top) : 0;
	if (!error && index->top)
		index->stored = index->top->stored;
	return error;
}

/* Every operation starts here, which is where memory is given back. NULL on failure. */
static struct page *top_page(struct index *index)
{
	if (index->page_count > index->max_pages && (index->top->stored.size || !index->objects->error)) {
		if (page_flush(index, index->top))
			return NULL;
		index->stored = index->top->stored;
		index_destroy(index);
	}
	if (!index->top)
		index->top = index->stored.size ? page_load(index, &index->stored) : page_create(index, 0);
	return index->top;
}

static struct page *child_at(struct index *index, struct page *page, size_t at)
{
	struct item *item = page->items[at];
	return item->child = item->child ?: page_load(index, child_ref(item));
}

static int compare(const struct item *item, const struct index_key *key)
{
	return memcmp(item->bytes, key->bytes, MIN(item->key_size, key->size)) ?: item->key_size - (int)key->size;
}

/* In a leaf, the first item at or after the key. In an inner page, the child in which the key belongs. */
static size_t position_of(const struct page *page, const struct index_key *key, bool *is_there)
{
	size_t low = 0, high = page->count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (compare(page->items[middle], key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	*is_there = low < page->count && compare(page->items[low], key) == 0;
	return page->level && !*is_there && low ? low - 1 : low;
}

// NOLINTNEXTLINE(misc-no-recursion)
static int seek_in(struct index *index, struct page *page, const struct index_key *key, size_t shared,
		   struct record *found)
{
	if (!page)
		return -EIO;
	bool is_there;
	for (size_t first = position_of(page, key, &is_there), at = first; at < page->count; at++) {
		const struct item *item = page->items[at];
		bool is_later = !page->level || at > first;
		if (is_later && (item->key_size < shared || memcmp(item->bytes, key->bytes, shared) != 0))
			break;
		if (!page->level) {
			found->key.size = item->key_size;
			found->size = item->value_size;
			memcpy(found->key.bytes, item->bytes, item->key_size);
			memcpy(found->value, item->bytes + item->key_size, item->value_size);
			return 0;
		}
		int error = seek_in(index, child_at(index, page, at), key, shared, found);
		if (error != -ENOENT)
			return error;
	}
	return -ENOENT;
}

int index_seek(struct index *index, const struct index_key *key, size_t shared, struct record *found)
{
	return seek_in(index, top_page(index), key, shared, found);
}

int index_get(struct index *index, const struct index_key *key, struct record *found)
{
	int error = index_seek(index, key, key->size, found);
	if (error)
		return error;
	return found->key.size == key->size ? 0 : -ENOENT;
}

static bool is_too_large(const struct page *page)
{
	return page->size > PAGE_SIZE_LIMIT || page->count >= MAX_ITEMS;
}

static int split_child(struct index *index, struct page *parent, size_t at)
{
	struct page *left = parent->items[at]->child;
	size_t middle = 0;
	for (size_t size = 0; size < left->size / 2; middle++)
		size += item_size(left->items[middle]);
	const struct item *first = left->items[middle];
	struct item *link = item_create(index, first->bytes, first->key_size, &left->stored, sizeof left->stored);
	if (!link || !(link->child = page_create(index, left->level))) {
		free(link);
		return -ENOMEM;
	}
	move_tail(left, middle, link->child);
	insert_at(parent, at + 1, link);
	return 0;
}

/* The right page always joins the left, so a page's first key stays the one that its parent has for it. */
static int merge_child(struct index *index, struct page *parent, size_t at)
{
	at -= at > 0;
	struct page *left = child_at(index, parent, at), *right = child_at(index, parent, at + 1);
	if (!left || !right)
		return index->objects->error; /* a damaged neighbour is left alone */
	if (left->size + right->size - PAGE_HEADER_BYTES > PAGE_SIZE_LIMIT || left->count + right->count >= MAX_ITEMS)
		return 0;
	mark_changed(index, left);
	mark_changed(index, right);
	move_tail(right, 0, left);
	page_free(index, right);
	free(take_from(parent, at + 1));
	return 0;
}

/* Replaces the key's item with *item, which it then takes over, or with nothing. */
// NOLINTNEXTLINE(misc-no-recursion)
static int change(struct index *index, struct page *page, const struct index_key *key, struct item **item)
{
	if (!page)
		return -EIO;
	bool is_there;
	size_t at = position_of(page, key, &is_there);
	mark_changed(index, page);
	if (!page->level) {
		if (is_there)
			free(take_from(page, at));
		if (*item)
			insert_at(page, at, *item);
		*item = NULL;
		return 0;
	}
	struct page *child = child_at(index, page, at);
	int error = change(index, child, key, item);
	if (error)
		return error;
	if (is_too_large(child))
		return split_child(index, page, at);
	return child->size < PAGE_SIZE_LIMIT / 4 && page->count > 1 ? merge_child(index, page, at) : 0;
}

static int add_level(struct index *index)
{
	struct item *link = item_create(index, "", 0, &index->stored, sizeof index->stored);
	struct page *top = link ? page_create(index, index->top->level + 1) : NULL;
	if (!top) {
		free(link);
		return -ENOMEM;
	}
	link->child = index->top;
	insert_at(top, 0, link);
	index->top = top;
	return split_child(index, top, 0);
}

static int drop_levels(struct index *index)
{
	while (index->top->level && index->top->count == 1) {
		struct page *top = index->top, *only = child_at(index, top, 0);
		if (!only)
			return index->objects->error;
		mark_changed(index, top);
		top->items[0]->child = NULL;
		page_free(index, top);
		index->top = only;
	}
	return 0;
}

static int replace(struct index *index, const struct index_key *key, struct item *item)
{
	int error = index->objects->error ?: change(index, top_page(index), key, &item);
	free(item);
	if (error)
		return error;
	return is_too_large(index->top) ? add_level(index) : drop_levels(index);
}

int index_put(struct index *index, const struct index_key *key, const void *value, size_t size)
{
	struct item *item = item_create(index, key->bytes, key->size, value, size);
	return item ? replace(index, key, item) : -ENOMEM;
}

int index_delete(struct index *index, const struct index_key *key)
{
	return replace(index, key, NULL);
}

void index_init(struct index *index, struct objects *objects, const struct object_ref *stored)
{
	*index = (struct index){.objects = objects, .stored = *stored, .max_pages = MAX_PAGES};
}

void index_destroy(struct index *index)
{
	page_free(index, index->top);
	index->top = NULL;
}
