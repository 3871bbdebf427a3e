/* Applies the policy to the guest's requests, remembers which names led to which addresses, and keeps the denials. */
#include <stdio.h>
#include <stdlib.h>

#include "host/mask.h"
#include "host/net/network.h"

#define MAX_RESOLVED 4096
#define MAX_DENIALS 256
#define MAX_HINTS 5
#define TARGET_BYTES (NAME_BYTES + 16)

struct resolved {
	struct ip_address ip;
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

/* Tries each name known for the address, and leaves the last one in destination->name. */
static bool allows_by_any_name(const struct network *network, struct destination *destination)
{
	bool allowed = policy_allows(&network->policy, destination);
	for (size_t i = 0; !allowed && i < MIN(network->resolved_count, MAX_RESOLVED); i++) {
		if (!ip_equal(&network->resolved[i].ip, &destination->ip))
			continue;
		destination->name = network->resolved[i].name;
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
	destination->is_own = ip_is_loopback(&final) || host_owns(&final);
	return !destination->is_own || policy_allows(&network->policy, destination);
}

bool gate_admit(struct network *network, const char *protocol, const struct endpoint *in_guest,
		struct host_address *on_host)
{
	struct destination destination = {.ip = ip_on_host(&in_guest->ip), .port = in_guest->port};
	if (destination.port && allows(network, &destination)) {
		*on_host = host_address_of(&(struct endpoint){destination.ip, destination.port});
		return true;
	}
	enum address_class class = address_class(&destination.ip);
	struct ip_text address = describe(&destination.ip);
	bool by_name = destination.name && class == ADDRESS_PUBLIC && !destination.is_own;
	char target[TARGET_BYTES];
	snprintf(target, sizeof target, "%s:%u", by_name ? destination.name : address.text, destination.port);
	deny(network, protocol, target, "", class == ADDRESS_FORBIDDEN || !destination.port ? NULL : target);
	return false;
}

bool gate_admit_answer(struct network *network, const char *name, const struct ip_address *on_host)
{
	if (!allows(network, &(struct destination){.ip = *on_host, .name = name}))
		return false;
	for (size_t i = 0; i < MIN(network->resolved_count, MAX_RESOLVED); i++)
		if (ip_equal(&network->resolved[i].ip, on_host) && !strcmp(network->resolved[i].name, name))
			return true;
	if (!network->resolved && !(network->resolved = calloc(MAX_RESOLVED, sizeof *network->resolved)))
		return false;
	struct resolved *slot = &network->resolved[network->resolved_count++ % MAX_RESOLVED];
	slot->ip = *on_host;
	snprintf(slot->name, sizeof slot->name, "%s", name);
	return true;
}

void gate_free(struct network *network)
{
	free(network->resolved);
	json_decref(network->denials);
}
