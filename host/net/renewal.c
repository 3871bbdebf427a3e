/*
 * Holds a request for an address that was learnt too long ago, while its name is looked up again.
 *
 * Many programs resolve a name once and use the address for days. That keeps working for as long as the name still
 * has the address.
 */
#include <stdlib.h>

#include "host/net/network.h"

#define MAX_HELD_DATAGRAMS 32

struct held_request {
	struct list link;
	struct network_message message;
	char name[NAME_BYTES];
	size_t size;
	uint8_t payload[];
};

static bool awaits(const struct held_request *held, const char *name, bool is_v4)
{
	struct ip_address on_host = ip_on_host(&held->message.remote.ip);
	return ip_is_v4(&on_host) == is_v4 && !strcmp(held->name, name);
}

bool renewal_hold(struct network *network, const struct network_message *request, struct cursor payload)
{
	struct ip_address on_host = ip_on_host(&request->remote.ip);
	const char *name = gate_expired_name(network, &(struct endpoint){on_host, request->remote.port});
	if (!name)
		return false;
	bool is_asked = false;
	size_t alike = 0;
	list_for_each (other, &network->held, struct held_request, link) {
		is_asked |= awaits(other, name, ip_is_v4(&on_host));
		alike += other->message.type == request->type;
	}
	bool is_datagram = request->type == NETWORK_DATAGRAM;
	bool has_room = alike < (is_datagram ? MAX_HELD_DATAGRAMS : NETWORK_MAX_DIALS);
	struct held_request *held = has_room ? malloc(sizeof *held + payload.left) : NULL;
	if (!held)
		return is_datagram; /* lost, as in any full queue */
	*held = (struct held_request){.message = *request, .size = payload.left};
	memcpy(held->name, name, strlen(name) + 1);
	if (held->size)
		memcpy(held->payload, payload.at, held->size);
	list_append(&network->held, &held->link);
	if (!is_asked)
		resolver_renew(network, name, ip_is_v4(&on_host));
	return true;
}

void renewal_release(struct network *network, const char *name, bool is_v4)
{
	struct list due = LIST_INIT(due);
	gate_note_renewal(network, name, is_v4);
	list_for_each (held, &network->held, struct held_request, link) {
		if (awaits(held, name, is_v4)) {
			list_remove(&held->link);
			list_append(&due, &held->link);
		}
	}
	list_for_each (held, &due, struct held_request, link) {
		list_remove(&held->link);
		channel_serve(network, &held->message, cursor_over(held->payload, held->size));
		free(held);
	}
}
