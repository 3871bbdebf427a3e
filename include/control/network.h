/*
 * network_protocol: what the monitor's network service and the sentry say to each other.
 *
 * Each message is one SOCK_SEQPACKET datagram: a network_message, then any payload.
 * Endpoints are as the guest sees them; only the monitor knows what they stand for on the host.
 *
 * Trust: the monitor checks every request as if the sentry had been taken over, and takes no descriptor from it.
 */
#pragma once
#include "kernel/address.h"

/* The made-up interface's addresses come from ranges that no network routes: RFC 7335, and one of RFC 4193. */
#define GUEST_IPV4 ip_from_v4(0xc0000002)
#define GATEWAY_IPV4 ip_from_v4(0xc0000001)
#define GUEST_IPV4_PREFIX 29
#define GUEST_IPV6 ((struct ip_address){{0xfd, 0x67, 0x6c, 0x6f, 0x76, 0x65, [15] = 2}})
#define GATEWAY_IPV6 ((struct ip_address){{0xfd, 0x67, 0x6c, 0x6f, 0x76, 0x65, [15] = 1}})
#define GUEST_IPV6_PREFIX 64
/* The name server of the guest's /etc/resolv.conf. */
#define RESOLVER_ENDPOINT ((struct endpoint){ip_from_v4(0x7f000035), 53})

#define NETWORK_MAX_DIALS 256
/* Connections are numbered from 1 to this. */
#define NETWORK_MAX_STREAMS 4096
#define NETWORK_MAX_PAYLOAD 65535
/* What each direction of a host socket may buffer. Linux doubles it for its own bookkeeping. */
#define NETWORK_MIN_BUFFER (32 * 1024U)
#define NETWORK_MAX_BUFFER (208 * 1024U)
#define NETWORK_PUBLISHED_BUFFER (48 * 1024U)
/* Once the sandbox is over, how long a peer may take none of what was sent to it, and what the user is told then. */
#define NETWORK_LAST_STALL_TIMEOUT (15 * NS_PER_SEC)
#define NETWORK_LOSS_FORMAT \
	"%zu bytes that the sandbox sent were lost, because their receivers did not take them in time"
#define LINK_QUEUE_BYTES (4 << 20)
#define LINK_MAX_ADDRESSES 8
#define LINK_MAX_ROUTES 32

enum network_mode {
	NETWORK_ISOLATED, /* no interface but loopback; the monitor still hears what was tried */
	NETWORK_RELAYED,  /* a made-up interface, behind which the monitor dials and accepts */
	NETWORK_LINKED,	  /* a real interface, under the packet stack */
};

struct link_prefix {
	struct ip_address ip;
	uint32_t bits; /* as users write them */
};

struct link_route {
	struct link_prefix destination;
	struct ip_address gateway;
};

struct link_settings {
	uint8_t mac[6];
	uint16_t mtu;
	uint32_t address_count, route_count;
	struct link_prefix addresses[LINK_MAX_ADDRESSES];
	struct link_route routes[LINK_MAX_ROUTES];
};

/* Sent with the channel. */
struct network_settings {
	uint32_t mode;
	struct link_settings link;
};

enum network_type {
	/* From the sentry. */
	NETWORK_DIAL = 1, /* slot, remote, buffer, timeouts. Answered by one DIALLED, until which the slot is taken */
	NETWORK_CANCEL,	  /* slot. The answer still comes */
	NETWORK_UNREACHABLE, /* remote: the guest had no route to it */
	NETWORK_RELEASE,     /* local.port: no socket has this UDP port any more */
	/* From either. */
	NETWORK_DATAGRAM, /* local, remote; payload */
	/* From the monitor. */
	NETWORK_DIALLED,       /* slot, error, stream; descriptor unless error: the connected socket */
	NETWORK_ACCEPTED,      /* local.port, remote, stream; descriptor: a connection to a published port */
	NETWORK_UNDELIVERABLE, /* local, remote, error; payload: how the datagram began */
	NETWORK_LINK,	       /* descriptor: frames, each after a virtio_net_hdr */
	/* From the sentry, which ends each stream that it was told of, even if the descriptor did not arrive. */
	NETWORK_CLOSE,	      /* stream: deliver what was sent, then close. Answered by CLOSED */
	NETWORK_RESET,	      /* stream: drop it. Answered by CLOSED */
	NETWORK_SET_TIMEOUTS, /* stream, timeouts */
	/* From the monitor. */
	NETWORK_CLOSED, /* stream: the host holds none of its bytes any more */
	/* From a sentry that is ending. The last one counts, so the monitor knows even if it has to kill the sentry. */
	NETWORK_UNACKNOWLEDGED, /* buffer: how many bytes the peers on a link have yet to take */
};

/* When a connection gives up on its peer. */
struct network_timeouts {
	uint32_t user_timeout_ms;
	uint16_t keep_idle_s, keep_interval_s; /* 0 without SO_KEEPALIVE */
	uint16_t keep_count, syn_count;
};

struct network_message {
	uint16_t type, slot;
	int32_t error; /* positive */
	uint32_t buffer;
	struct endpoint local, remote;
	uint16_t stream; /* 0: none */
	struct network_timeouts timeouts;
};
