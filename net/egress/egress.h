/*
 * egress: the sentry's side of the network beyond loopback. It cannot connect or bind, so it asks the monitor,
 * which hands over connected sockets, relays datagrams and answers DNS questions; or it hands over a whole link.
 *
 * Sleeping: never.
 */
#pragma once
#include "kernel/types.h"

/* Takes the channel to the monitor; settings is a struct network_settings. Returns 0 or a negative errno. */
MUST_CHECK int egress_attach(int fd, const void *settings, size_t size);
/* For link_flush. Returns false if the monitor cannot be told. */
bool egress_tell_unacknowledged(size_t bytes);
