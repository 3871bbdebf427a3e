/* netlink: blocking requests to the host's routing tables. Functions return false with errno set. */
#pragma once
#include <linux/rtnetlink.h>

#include "lib/text.h"

/* Appends every message of a dump, such as RTM_GETADDR. */
MUST_CHECK bool netlink_dump(int socket, uint16_t type, struct text *messages);
/* Sends a message from a dump back, as a request of this type, and waits for the answer. */
bool netlink_replay(int socket, struct nlmsghdr *message, uint16_t type, uint16_t flags);
/* Walks messages: start with *offset at 0. NULL at the end. */
struct nlmsghdr *netlink_next(const struct text *messages, size_t *offset);
/* The value of an attribute after a header of header_size bytes, if it has at least `least` bytes. Else NULL. */
const void *netlink_attribute(const struct nlmsghdr *message, size_t header_size, uint16_t type, size_t least);
