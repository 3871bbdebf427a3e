/* The stack's life, addresses and timers, and Ethernet input. */
#include "net/stack/internal.h"
#include "runtime/charge.h"

struct stack *stack_create(const struct stack_config *config)
{
	struct stack *stack = heap_alloc(sizeof *stack);
	if (!stack)
		return NULL;
	stack->config = *config;
	stack->wake_requested = NO_DEADLINE;
	stack->timestamp_offset = config->ops->random(config->owner);
	stack->next_ipv4_id = config->ops->random(config->owner);
	list_init(&stack->neighbours_by_use.items);
	list_init(&stack->reassemblies.items);
	list_init(&stack->all_connections);
	list_init(&stack->touched_connections);
	list_init(&stack->half_open.items);
	list_init(&stack->time_wait.items);
	return stack;
}

void stack_destroy(struct stack *stack)
{
	tcp_destroy_all(stack);
	reassemblies_destroy(stack);
	neighbours_destroy(stack);
	heap_free(stack);
}

const struct stack_counters *stack_counters(const struct stack *stack)
{
	return &stack->counters;
}

int stack_add_address(struct stack *stack, const struct ip_address *ip, unsigned prefix)
{
	if (stack->address_count == STACK_MAX_ADDRESSES)
		return -ENOSPC;
	stack->addresses[stack->address_count++] = (struct interface_address){*ip, prefix};
	return 0;
}

bool stack_owns(const struct stack *stack, const struct ip_address *ip)
{
	for (size_t i = 0; i < stack->address_count; i++)
		if (ip_equal(&stack->addresses[i].ip, ip))
			return true;
	return false;
}

bool stack_is_broadcast(const struct stack *stack, const struct ip_address *ip)
{
	if (!ip_is_v4(ip))
		return false;
	for (size_t i = 0; i < stack->address_count; i++) {
		const struct interface_address *own = &stack->addresses[i];
		if (ip_is_v4(&own->ip) && own->prefix < 31 &&
		    ip_to_v4(ip) == (ip_to_v4(&own->ip) | UINT32_MAX >> own->prefix))
			return true;
	}
	return ip_to_v4(ip) == INADDR_BROADCAST;
}

const struct ip_address *stack_source_for(const struct stack *stack, const struct ip_address *peer)
{
	const struct ip_address *fallback = NULL;
	for (size_t i = 0; i < stack->address_count; i++) {
		const struct interface_address *own = &stack->addresses[i];
		if (ip_is_v4(&own->ip) != ip_is_v4(peer))
			continue;
		if (ip_shares_prefix(&own->ip, peer, own->prefix + (ip_is_v4(peer) ? IP_V4_PREFIX : 0)))
			return &own->ip;
		if (!fallback)
			fallback = &own->ip;
	}
	return fallback;
}

void stack_read_clock(struct stack *stack)
{
	stack->now = stack->config.ops->now(stack->config.owner);
}

static void request_wake(struct stack *stack, ktime_t deadline)
{
	if (deadline >= stack->wake_requested)
		return;
	stack->wake_requested = deadline;
	stack->config.ops->wake_at(stack->config.owner, deadline);
}

void stack_timer_arm(struct stack *stack, struct stack_timer *timer, ktime_t deadline)
{
	if (timer->node.height)
		tree_remove(&stack->timers, &timer->node);
	if (deadline == NO_DEADLINE)
		return;
	/* Never due at once, so that stack_advance always ends. */
	deadline = MAX(deadline, stack->now + 1);
	tree_insert(&stack->timers, &timer->node, deadline);
	request_wake(stack, deadline);
}

void stack_advance(struct stack *stack)
{
	stack_read_clock(stack);
	struct tree_node *next;
	while ((next = tree_first(&stack->timers)) && (ktime_t)next->key <= stack->now) {
		struct stack_timer *timer = container_of(next, struct stack_timer, node);
		tree_remove(&stack->timers, next);
		timer->fire(stack, timer);
	}
	tcp_settle_touched(stack);
	stack->wake_requested = NO_DEADLINE;
	next = tree_first(&stack->timers);
	if (next)
		request_wake(stack, (ktime_t)next->key);
}

void stack_flush(struct stack *stack)
{
	stack_read_clock(stack);
	tcp_settle_touched(stack);
}

void stack_input(struct stack *stack, const void *frame, size_t size, struct frame_hints hints)
{
	stack_read_clock(stack);
	struct cursor bytes = cursor_over(frame, size);
	uint8_t destination[MAC_BYTES];
	cursor_copy(&bytes, destination, MAC_BYTES);
	cursor_take(&bytes, MAC_BYTES);
	uint16_t ethertype = cursor_be16(&bytes);
	bool for_us = (destination[0] & 1) || !memcmp(destination, stack->config.mac, MAC_BYTES);

	if (bytes.bad)
		stack->counters.malformed++;
	else if (for_us && ethertype == ETHERTYPE_ARP)
		arp_input(stack, bytes);
	else if (for_us && (ethertype == ETHERTYPE_IPV4 || ethertype == ETHERTYPE_IPV6))
		ip_input(stack, bytes, ethertype, hints);
	else
		stack->counters.ignored++;
}
