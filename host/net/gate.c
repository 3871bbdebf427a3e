/* Applies the policy to the guest's requests, remembers which names led to which addresses, and keeps the denials. */
#include <stdio.h>
#include <stdlib.h>

#include "host/base/mask.h"
#include "host/net/network.h"
#include "host/net/routes.h"

#define MAX_RESOLVED 4096
/* Longer than the caches of curl, Java and browsers, which ignore a record's own time to live. */
#define RESOLVED_LIFETIME (300 * NS_PER_SEC)
#define RENEWAL_INTERVAL (5 * NS_PER_SEC)
#define MAX_DENIALS 256
#define MAX_HINTS 5
#define TARGET_BYTES (NAME_BYTES + 16)

struct resolved {
	struct ip_address ip;
	ktime_t expires, next_renewal;
	char name[NAME_BYTES];
};

/* rule is the value of --allow-net that would have let it through, or NULL if there is none. */
static void deny(struct network *network, const char *protocol, const char *target, const char *why, const char *rule)
{
	char option[TARGET_BYTES + 16] = "";
	if (!network->denials)
		network->denials = json_object();
	json_t *count = json_object_get(json_object_get(network->denials, target), "count");
	if (count)
		json_integer_set(count, json_integer_value(count) + 1);
	size_t distinct = json_object_size(network->denials);
	if (count || !network->denials || distinct == MAX_DENIALS)
		return;
	if (rule)
		snprintf(option, sizeof option, "--allow-net %s", rule);
	char shown[TARGET_BYTES];
	printable(shown, sizeof shown, target, strlen(target));
	mask_apply(option, strlen(option));
	json_object_set_new(network->denials, target,
			    json_pack("{s:s, s:s, s:i, s:s?}", "destination", shown, "protocol", protocol, "count", 1,
				      "allow_with", rule ? option : NULL));
	if (distinct < MAX_HINTS)
		tell_user("denied network access to %s%s; %s%s", target, why,
			  rule ? "to allow it, add " : "no option allows it", option);
	else if (distinct == MAX_HINTS)
		tell_user("more network access was denied; --report FILE lists it");
}

static struct ip_text describe(const struct ip_address *on_host)
{
	struct ip_address loopback = HOST_LOOPBACK_IPV4;
	if (ip_equal(on_host, &loopback) || ip_equal(on_host, &IP_V6_LOOPBACK))
		return (struct ip_text){HOST_LOOPBACK_NAME};
	return ip_format(on_host);
}

void gate_deny_name(struct network *network, const char *name, const struct ip_address *on_host)
{
	if (!on_host) {
		deny(network, "dns", name, "", is_host_name(name) && *name != '-' ? name : NULL);
		return;
	}
	char why[TARGET_BYTES], rule[TARGET_BYTES];
	snprintf(why, sizeof why, ", whose address %s is not public", ip_format(on_host).text);
	snprintf(rule, sizeof rule, "%s:PORT", describe(on_host).text);
	deny(network, "dns", name, why, address_class(on_host) == ADDRESS_FORBIDDEN ? NULL : rule);
}

static size_t count_resolved(const struct network *network)
{
	return MIN(network->resolved_count, MAX_RESOLVED);
}

/* Tries each name that the address has now, and leaves the last one in destination->name. */
static bool allows_by_any_name(const struct network *network, struct destination *destination)
{
	bool allowed = policy_allows(&network->policy, destination);
	ktime_t now = events_now();
	for (size_t i = 0; !allowed && i < count_resolved(network); i++) {
		const struct resolved *known = &network->resolved[i];
		if (!ip_equal(&known->ip, &destination->ip) || known->expires <= now)
			continue;
		destination->name = known->name;
		allowed = policy_allows(&network->policy, destination);
	}
	return allowed;
}

/* Asks the host about the address only where the answer matters. */
static bool allows(const struct network *network, struct destination *destination)
{
	if (!allows_by_any_name(network, destination))
		return false;
	struct ip_address final = final_address(&destination->ip);
	destination->is_own = ip_is_loopback(&final);
	if (!destination->is_own)
		host_locate(&final, destination);
	return policy_allows(&network->policy, destination);
}

static void deny_destination(struct network *network, const char *protocol, const struct destination *destination)
{
	struct ip_text address = describe(&destination->ip);
	bool by_name = destination->name && is_public(destination);
	bool is_hopeless = address_class(&destination->ip) == ADDRESS_FORBIDDEN || !destination->port;
	char target[TARGET_BYTES];
	snprintf(target, sizeof target, "%s:%u", by_name ? destination->name : address.text, destination->port);
	deny(network, protocol, target, "", is_hopeless ? NULL : target);
}

bool gate_admit(struct network *network, const char *protocol, const struct endpoint *in_guest, struct grant *grant)
{
	struct destination destination = {.ip = ip_on_host(&in_guest->ip), .port = in_guest->port};
	if (!destination.port || !allows(network, &destination)) {
		deny_destination(network, protocol, &destination);
		return false;
	}
	*grant = (struct grant){host_address_of(&(struct endpoint){destination.ip, destination.port}), destination};
	grant->destination.name = NULL;
	/* Narrower rules may name what a wide rule let through, so keep the newest name even if none was needed. */
	ktime_t newest = events_now();
	for (size_t i = 0; !destination.name && i < count_resolved(network); i++) {
		const struct resolved *known = &network->resolved[i];
		if (ip_equal(&known->ip, &destination.ip) && known->expires > newest) {
			newest = known->expires;
			memcpy(grant->name, known->name, sizeof grant->name);
		}
	}
	if (destination.name)
		snprintf(grant->name, sizeof grant->name, "%s", destination.name);
	return true;
}

bool gate_still_admits(struct network *network, const char *protocol, const struct grant *grant)
{
	struct destination destination = grant->destination;
	destination.name = *grant->name ? grant->name : NULL;
	if (allows_by_any_name(network, &destination))
		return true;
	deny_destination(network, protocol, &destination);
	return false;
}

const char *gate_expired_name(struct network *network, const struct endpoint *on_host)
{
	struct destination destination = {.ip = on_host->ip, .port = on_host->port};
	if (allows_by_any_name(network, &destination))
		return NULL;
	const struct resolved *newest = NULL;
	for (size_t i = 0; i < count_resolved(network); i++) {
		const struct resolved *known = &network->resolved[i];
		destination.name = known->name;
		if (ip_equal(&known->ip, &on_host->ip) && (!newest || known->expires > newest->expires) &&
		    policy_allows(&network->policy, &destination))
			newest = known;
	}
	return newest && newest->next_renewal <= events_now() ? newest->name : NULL;
}

void gate_note_renewal(struct network *network, const char *name, bool is_v4)
{
	for (size_t i = 0; i < count_resolved(network); i++)
		if (ip_is_v4(&network->resolved[i].ip) == is_v4 && !strcmp(network->resolved[i].name, name))
			network->resolved[i].next_renewal = events_now() + RENEWAL_INTERVAL;
}

bool gate_admit_answer(struct network *network, const char *name, const struct ip_address *on_host)
{
	if (!allows(network, &(struct destination){.ip = *on_host, .name = name}))
		return false;
	if (!network->resolved && !(network->resolved = calloc(MAX_RESOLVED, sizeof *network->resolved)))
		return false;
	struct resolved *slot = NULL;
	for (size_t i = 0; !slot && i < count_resolved(network); i++)
		if (ip_equal(&network->resolved[i].ip, on_host) && !strcmp(network->resolved[i].name, name))
			slot = &network->resolved[i];
	if (!slot)
		slot = &network->resolved[network->resolved_count++ % MAX_RESOLVED];
	*slot = (struct resolved){.ip = *on_host, .expires = events_now() + RESOLVED_LIFETIME};
	snprintf(slot->name, sizeof slot->name, "%s", name);
	return true;
}

void gate_free(struct network *network)
{
	free(network->resolved);
	json_decref(network->denials);
}
