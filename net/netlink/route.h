/*
 * route: answers NETLINK_ROUTE requests from the table of interfaces. Private to net/.
 *
 * Trust: a request is any bytes. Sleeping: never.
 */
#pragma once
#include <linux/netlink.h>

#include "lib/cursor.h"

/* No message of ours is longer. */
#define NETLINK_MESSAGE_BYTES 1024

struct netlink_message {
	struct nlmsghdr header;
	uint8_t body[NETLINK_MESSAGE_BYTES - NLMSG_HDRLEN];
};

/* Takes the messages of an answer, and sets their sequence number, port and flags. */
struct netlink_sink {
	void (*add)(struct netlink_sink *sink, struct netlink_message *message);
	bool is_dump;
};

/* Returns 0 or a negative errno. */
MUST_CHECK int netlink_route_answer(uint16_t type, struct cursor request, struct netlink_sink *sink);
