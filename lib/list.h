/*
 * list: a circular, intrusive, doubly linked list. The head and the links have one type.
 *
 * A removed link points at itself, so removing it again is harmless and list_empty tells if it is linked.
 * A link is checked against its neighbours before it is written through, so a corrupt one cannot direct a write.
 */
#pragma once
#include "lib/log.h"

struct list {
	struct list *next, *prev;
};

#define LIST_INIT(head) \
	{ \
		&(head), &(head) \
	}

static inline void list_init(struct list *head)
{
	head->next = head->prev = head;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_check(const struct list *link)
{
	if (unlikely(link->next->prev != link || link->prev->next != link))
		panic("a list is corrupt");
}

static inline void list_insert_between(struct list *prev, struct list *next, struct list *link)
{
	if (unlikely(prev->next != next || next->prev != prev || link == prev || link == next))
		panic("a list is corrupt, or a link was added twice");
	*link = (struct list){.next = next, .prev = prev};
	prev->next = next->prev = link;
}

static inline void list_prepend(struct list *head, struct list *link)
{
	list_insert_between(head, head->next, link);
}

static inline void list_append(struct list *head, struct list *link)
{
	list_insert_between(head->prev, head, link);
}

static inline void list_remove(struct list *link)
{
	list_check(link);
	link->prev->next = link->next;
	link->next->prev = link->prev;
	list_init(link);
}

/* Moves every element of from to the end of to. */
static inline void list_splice(struct list *to, struct list *from)
{
	if (list_empty(from))
		return;
	list_check(to);
	list_check(from);
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	list_init(from);
}

static inline void *list_element(const struct list *head, struct list *link, size_t offset)
{
	return link == head ? NULL : (char *)link - offset;
}

/* These give NULL past the end. */
#define list_first(head, type, member) ((type *)list_element(head, (head)->next, offsetof(type, member)))
#define list_last(head, type, member) ((type *)list_element(head, (head)->prev, offsetof(type, member)))
#define list_next(head, item, type, member) ((type *)list_element(head, (item)->member.next, offsetof(type, member)))

/* Declares item. The body may remove or free item, but no other element. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration.
#define list_for_each(item, head, type, member) \
	for (type *item = list_first(head, type, member), *item##_next; \
	     (item) && (item##_next = list_next(head, item, type, member), true); (item) = item##_next)
// NOLINTEND(bugprone-macro-parentheses)
