/*
 * policy: where a sandbox may connect, and which names it may look up. Pure functions of the user's rules.
 *
 * Addresses are the host's view: what the monitor would really dial.
 */
#pragma once
#include "host/base/problem.h"
#include "kernel/address.h"

#define HOST_LOOPBACK_NAME "host.glovebox.internal"
#define NAME_BYTES 254

struct rule {
	enum { RULE_NAME, RULE_SUBDOMAINS, RULE_NETWORK } kind;
	char name[NAME_BYTES];
	struct ip_address network;
	unsigned bits; /* of the mapped form */
	uint16_t port; /* 0: all */
};

/* A zeroed policy allows nothing. */
struct policy {
	bool allows_public;
	struct rule *rules;
	size_t rule_count;
	struct policy *narrower; /* if set, it must allow too. It has none of its own */
};

struct destination {
	struct ip_address ip;
	uint16_t port;	   /* 0 asks whether any port is allowed */
	bool is_own;	   /* an address of one of the host's interfaces */
	uint8_t link_bits; /* if it is a neighbour on one of the host's links: that network's prefix, in the mapped form
			    */
	const char *name;  /* one that the monitor itself resolved to ip, or NULL */
};

/* text is the value of --allow-net. */
MUST_CHECK bool policy_add_rule(struct policy *policy, const char *text, struct problem *problem);
/* Replaces the narrower policy. Each rule is "public" or as above; the list ends with NULL. No list removes it. */
MUST_CHECK bool policy_narrow(struct policy *policy, const char *const *rules, struct problem *problem);
void policy_free(struct policy *policy);

/* Whether --net public would cover it. */
bool is_public(const struct destination *destination);
/* name is in lower case, without a final dot. */
bool policy_allows_lookup(const struct policy *policy, const char *name);
bool policy_allows(const struct policy *policy, const struct destination *destination);

enum address_class {
	ADDRESS_PUBLIC,
	ADDRESS_RESTRICTED, /* private, loopback, link-local and the like: only a rule inside that range opens it */
	ADDRESS_FORBIDDEN,  /* not one host's address: no rule opens it */
};

/* A NAT64 gateway passes a connection on to the IPv4 address inside, so that is the one to judge. */
struct ip_address final_address(const struct ip_address *ip);
enum address_class address_class(const struct ip_address *ip);
/* Letters in lower case, digits, hyphens and underscores, in labels of 1 to 63. */
bool is_host_name(const char *name);
/* Whether name lies below domain. */
bool is_subdomain(const char *name, const char *domain);
