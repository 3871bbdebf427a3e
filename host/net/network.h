/* network: what the parts of the network service share. All tables are bounded, and nothing here blocks. */
#pragma once
#include "host/monitor/service.h"
#include "host/net/addresses.h"
#include "host/net/policy.h"
#include "lib/cursor.h"

struct dial;
struct resolver;

struct network {
	struct service service;
	struct monitor *monitor;
	struct events *events;
	struct policy policy;
	char *link_name;
	struct network_settings settings;

	struct event_watch channel;
	struct list outbox;
	size_t outbox_count;
	uint8_t payload[NETWORK_MAX_PAYLOAD]; /* of the datagram in hand */

	struct dial *dials[NETWORK_MAX_DIALS];
	struct list flows; /* least recently used first */
	size_t flow_count;
	struct list published;
	struct resolver *resolver; /* made at the first lookup */
	struct resolved *resolved; /* a ring */
	size_t resolved_count;
	json_t *denials;
};

/* channel.c */
MUST_CHECK bool channel_open(struct network *network, struct problem *problem);
/* Serves what the sentry left behind. */
void channel_drain(struct network *network);
void channel_close(struct network *network);
/* Takes fd, unless it is -1. The message waits if the channel is full. */
void channel_send(struct network *network, const struct network_message *message, int fd);
/* Sends a datagram or its error, or loses it if the channel is full. */
void channel_offer(struct network *network, const struct network_message *message, const void *payload, size_t size);

/* gate.c */
/* Turns the guest's endpoint into the host's, if the policy allows it. Otherwise notes the denial. */
MUST_CHECK bool gate_admit(struct network *network, const char *protocol, const struct endpoint *in_guest,
			   struct host_address *on_host);
/* Whether the guest may be told that name has this address. If so, name's rules apply to it from now on. */
MUST_CHECK bool gate_admit_answer(struct network *network, const char *name, const struct ip_address *on_host);
/* on_host is the address that was withheld, or NULL if the name was never looked up. */
void gate_deny_name(struct network *network, const char *name, const struct ip_address *on_host);
void gate_free(struct network *network);

/* dial.c */
void dial_start(struct network *network, const struct network_message *request);
void dial_cancel(struct network *network, uint16_t slot);
void dials_free(struct network *network);
/* Sets what the sentry cannot, on a TCP socket that will be handed to it. */
void prepare_stream(int fd, uint32_t buffer);

/* relay.c */
void relay_send(struct network *network, const struct network_message *message, struct cursor payload);
void relay_release(struct network *network, uint16_t port);
void relay_free(struct network *network);

/* publish.c */
MUST_CHECK bool publish_add(struct network *network, const char *text, struct problem *problem);
MUST_CHECK bool publish_start(struct network *network, struct problem *problem);
void publish_free(struct network *network);

/* resolver.c */
void resolver_query(struct network *network, const struct endpoint *asker, struct cursor query);
void resolver_free(struct network *network);

/* link.c */
MUST_CHECK bool link_add_address(struct link_settings *link, const char *text, struct problem *problem);
MUST_CHECK bool link_add_gateway(struct link_settings *link, const char *text, struct problem *problem);
/* Sets *fd to a packet socket on an Ethernet interface, or returns false with errno set. Close it even then. */
MUST_CHECK bool link_attach(const char *name, int *fd);
/* Opens a veth or tap of our network namespace, and fills in a MAC address and the MTU. Returns -1 on failure. */
MUST_CHECK int link_open(const char *name, struct link_settings *link, struct problem *problem);
