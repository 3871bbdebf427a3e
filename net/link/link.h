/*
 * link: puts the packet stack between a host descriptor that carries frames and the socket layer.
 *
 * The descriptor is a packet socket on a veth, or a tap. Each frame follows a virtio_net_hdr, through which both
 * sides leave checksums and segmentation undone. It is only ever read and written.
 * Sleeping: only link_flush.
 */
#pragma once
#include "kernel/types.h"

struct link_settings;

/* Makes the interface, with its addresses and routes. Returns 0 or a negative errno. */
MUST_CHECK int link_configure(const struct link_settings *settings);
/* Takes the descriptor. Until then, frames are lost. */
void link_start(int fd);
/*
 * Sleeps until peers have what the guest sent, or take no more of it. Fine without a link. It tells how many bytes are
 * left whenever that changes, and logs a loss that it could not tell.
 */
void link_flush(bool (*tell)(size_t bytes));
