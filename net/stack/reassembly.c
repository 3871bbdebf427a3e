/*
 * Puts IP fragments back together. A fragment that overlaps another without repeating it ends its whole
 * packet (RFC 5722). When the table is full the oldest packet gives way.
 */
#include "net/stack/internal.h"
#include "runtime/charge.h"

#define MAX_REASSEMBLIES 32
#define REASSEMBLY_TIME (30 * NS_PER_SEC)
#define UNIT 8
#define MAX_UNITS ((IP_MAX_BYTES + UNIT) / UNIT)

struct reassembly {
	struct list link;
	struct stack_timer timer;
	struct packet packet; /* the headers' fields only */
	uint32_t id;
	bool has_last;
	size_t size, units_held; /* size is the highest end so far */
	uint8_t held[MAX_UNITS / 8];
	uint8_t *bytes;
};

static void discard(struct stack *stack, struct reassembly *whole)
{
	stack_timer_arm(stack, &whole->timer, NO_DEADLINE);
	queue_remove(&stack->reassemblies, &whole->link);
	heap_free(whole->bytes);
	heap_free(whole);
}

void reassemblies_destroy(struct stack *stack)
{
	list_for_each (whole, &stack->reassemblies.items, struct reassembly, link)
		discard(stack, whole);
}

static void give_up(struct stack *stack, struct stack_timer *timer)
{
	stack->counters.dropped++;
	discard(stack, container_of(timer, struct reassembly, timer));
}

static struct reassembly *find_or_start(struct stack *stack, const struct packet *packet, uint32_t id)
{
	list_for_each (whole, &stack->reassemblies.items, struct reassembly, link)
		if (whole->id == id && ip_equal(&whole->packet.source, &packet->source) &&
		    ip_equal(&whole->packet.destination, &packet->destination) &&
		    (whole->packet.protocol == packet->protocol || !ip_is_v4(&packet->source)))
			return whole;
	if (stack->reassemblies.count == MAX_REASSEMBLIES)
		give_up(stack, &list_first(&stack->reassemblies.items, struct reassembly, link)->timer);
	struct reassembly *whole = heap_alloc(sizeof *whole);
	if (!whole)
		return NULL;
	whole->packet = *packet;
	whole->packet.original = whole->packet.payload = (struct cursor){0};
	whole->packet.hints = (struct frame_hints){0};
	whole->id = id;
	whole->timer.fire = give_up;
	stack_timer_arm(stack, &whole->timer, stack->now + REASSEMBLY_TIME);
	queue_append(&stack->reassemblies, &whole->link);
	return whole;
}

/* Returns 0, -EINVAL if the fragment contradicts the others, or -ENOMEM. */
static int add_fragment(struct reassembly *whole, const struct fragment *fragment, struct cursor bytes)
{
	size_t end = fragment->offset + bytes.left;
	if ((whole->has_last && end > whole->size) || (!fragment->more && end < whole->size))
		return -EINVAL;
	size_t first = fragment->offset / UNIT, count = (bytes.left + UNIT - 1) / UNIT, seen = 0;
	for (size_t unit = first; unit < first + count; unit++) {
		seen += whole->held[unit / 8] >> unit % 8 & 1;
		whole->held[unit / 8] |= 1 << unit % 8;
	}
	if (seen)
		return seen == count ? 0 : -EINVAL;
	if (end > whole->size) {
		uint8_t *grown = heap_resize(whole->bytes, end);
		if (!grown)
			return -ENOMEM;
		whole->bytes = grown;
		whole->size = end;
	}
	memcpy(whole->bytes + fragment->offset, bytes.at, bytes.left);
	whole->units_held += count;
	whole->has_last |= !fragment->more;
	return 0;
}

void reassembly_input(struct stack *stack, const struct packet *packet, const struct fragment *fragment)
{
	size_t size = packet->payload.left;
	if (!size || (fragment->more && size % UNIT) || size > IP_MAX_BYTES - fragment->offset) {
		stack->counters.malformed++;
		return;
	}
	struct reassembly *whole = find_or_start(stack, packet, fragment->id);
	int result = whole ? add_fragment(whole, fragment, packet->payload) : -ENOMEM;
	if (result < 0) {
		stack->counters.malformed += result == -EINVAL;
		stack->counters.dropped += result == -ENOMEM;
		if (whole)
			discard(stack, whole);
		return;
	}
	if (!fragment->offset)
		whole->packet.protocol = packet->protocol;
	if (whole->has_last && whole->units_held * UNIT >= whole->size) {
		whole->packet.payload = cursor_over(whole->bytes, whole->size);
		ip_deliver(stack, &whole->packet);
		discard(stack, whole);
	}
}
