/* network: what the parts of the network service share. All tables are bounded, and nothing here blocks. */
#pragma once
#include "host/monitor/service.h"
#include "host/net/addresses.h"
#include "host/net/policy.h"
#include "lib/cursor.h"

struct dial;
struct host_stream;
struct resolver;

/* Why a connection or flow was allowed, so that narrower rules can judge it again. */
struct grant {
	struct host_address address;
	struct destination destination; /* without its name */
	char name[NAME_BYTES];		/* that led to it, or empty */
};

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
	struct host_stream *streams[NETWORK_MAX_STREAMS + 1]; /* by id */
	size_t stream_count, max_streams;
	size_t lost_earlier, lost_at_end; /* bytes that the guest sent */
	bool is_over;			  /* the sentry is gone */
	struct list held;		  /* requests that wait for a renewal */
	struct list flows;		  /* least recently used first */
	size_t flow_count;
	struct list published;
	struct resolver *resolver; /* made at the first lookup */
	struct resolved *resolved; /* a ring */
	size_t resolved_count;
	json_t *denials;
};

/* channel.c */
MUST_CHECK bool channel_start(struct network *network, struct problem *problem);
/* Ends the sandbox if no honest sentry would make this request. Does nothing once the channel is closed. */
void channel_serve(struct network *network, const struct network_message *request, struct cursor payload);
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
			   struct grant *grant);
/* Whether the rules of now would allow it too. Otherwise notes the denial. */
MUST_CHECK bool gate_still_admits(struct network *network, const char *protocol, const struct grant *grant);
/* The name to look up again if only its age keeps an address closed, or NULL. Valid until the next answer. */
const char *gate_expired_name(struct network *network, const struct endpoint *on_host);
/* The name was looked up again. Its addresses that are still expired stay closed for a while. */
void gate_note_renewal(struct network *network, const char *name, bool is_v4);
/* Whether the guest may be told that name has this address. If so, name's rules apply to it for a while. */
MUST_CHECK bool gate_admit_answer(struct network *network, const char *name, const struct ip_address *on_host);
/* on_host is the address that was withheld, or NULL if the name was never looked up. */
void gate_deny_name(struct network *network, const char *name, const struct ip_address *on_host);
void gate_free(struct network *network);

/* dial.c */
void dial_start(struct network *network, const struct network_message *request);
void dial_cancel(struct network *network, uint16_t slot);
void dials_free(struct network *network);
void dials_apply_policy(struct network *network);

/* streams.c */
/* These set what the sentry cannot, on a TCP socket that will be handed to it. */
void stream_prepare(int fd, uint32_t buffer);
void stream_set_timeouts(int fd, const struct network_timeouts *timeouts);
/* Takes fd and sends it with the message, or returns false. grant is NULL for an accepted connection. */
MUST_CHECK bool stream_hand_over(struct network *network, struct network_message message, int fd,
				 const struct grant *grant);
/* Serves NETWORK_CLOSE, NETWORK_RESET or NETWORK_SET_TIMEOUTS. Returns false if the sentry has no such stream. */
MUST_CHECK bool stream_serve(struct network *network, const struct network_message *request);
void streams_apply_policy(struct network *network);
/* Begins to close them all in order. stream_count falls as they end. */
void streams_close_all(struct network *network);
/* Resets those that are left. */
void streams_free(struct network *network);

/* renewal.c */
/* Takes a dial or datagram if its address must first be looked up again, and serves it afterwards. */
MUST_CHECK bool renewal_hold(struct network *network, const struct network_message *request, struct cursor payload);
void renewal_release(struct network *network, const char *name, bool is_v4);

/* relay.c */
void relay_send(struct network *network, const struct network_message *message, struct cursor payload);
void relay_release(struct network *network, uint16_t port);
void relay_apply_policy(struct network *network);
void relay_free(struct network *network);

/* publish.c */
MUST_CHECK bool publish_add(struct network *network, const char *text, struct problem *problem);
MUST_CHECK bool publish_start(struct network *network, struct problem *problem);
void publish_free(struct network *network);

/* resolver.c */
void resolver_query(struct network *network, const struct endpoint *asker, struct cursor query);
/* Calls renewal_release at its end, which may be at once. */
void resolver_renew(struct network *network, const char *name, bool is_v4);
void resolver_free(struct network *network);

/* link.c */
MUST_CHECK bool link_add_address(struct link_settings *link, const char *text, struct problem *problem);
MUST_CHECK bool link_add_gateway(struct link_settings *link, const char *text, struct problem *problem);
/* Sets *fd to a packet socket on an Ethernet interface, or returns false with errno set. Close it even then. */
MUST_CHECK bool link_attach(const char *name, int *fd);
/* Opens a veth or tap of our network namespace, and fills in a MAC address and the MTU. Returns -1 on failure. */
MUST_CHECK int link_open(const char *name, struct link_settings *link, struct problem *problem);
