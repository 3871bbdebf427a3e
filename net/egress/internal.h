/* internal: what the channel and the streams of egress share. The contract is egress.h's. */
#pragma once
#include "control/network.h"
#include "net/interface/transport.h"

/* The made-up interface; NULL unless traffic is relayed. */
extern struct interface *egress_interface;

/* egress.c. Returns 0, -EAGAIN while the channel is full, -EMSGSIZE or -ENETDOWN. */
int egress_request(const struct network_message *message, const void *payload, size_t size);

/* stream.c. stream_dialled and stream_accepted take fd, which may be -1. */
int stream_connect(const struct next_hop *hop, const struct endpoint *local, const struct endpoint *remote,
		   const struct connection_options *options, struct connection **connection);
/* Sends the requests that wait for a slot, or for room in the channel. */
void streams_send_requests(void);
/* The host holds nothing more of this stream, or of any. */
void stream_closed(uint16_t id);
void streams_forget_closing(void);
void stream_dialled(const struct network_message *message, int fd);
void stream_accepted(const struct network_message *message, int fd);
