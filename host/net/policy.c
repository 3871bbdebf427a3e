#include "host/net/policy.h"

#include <ctype.h>
#include <stdlib.h>

#include "host/net/addresses.h"
#include "lib/util.h"

#define MAX_LABEL_BYTES 63
#define IP_BITS 128

struct range {
	struct ip_address network;
	uint8_t bits;
	enum address_class class;
};

#define V4(a, b, c, d, bits) {{[10] = 0xff, 0xff, a, b, c, d}}, IP_V4_PREFIX + (bits)

/* From IANA's registries of special-purpose addresses. The first match counts. */
static const struct range ranges[] = {
	{V4(0, 0, 0, 0, 8), ADDRESS_FORBIDDEN},		/* Linux takes 0.0.0.0 for the host itself */
	{V4(10, 0, 0, 0, 8), ADDRESS_RESTRICTED},	/* private */
	{V4(100, 64, 0, 0, 10), ADDRESS_RESTRICTED},	/* carrier-grade NAT, and many VPNs */
	{V4(127, 0, 0, 0, 8), ADDRESS_RESTRICTED},	/* loopback */
	{V4(168, 63, 129, 16, 32), ADDRESS_RESTRICTED}, /* Azure's host agent, on a public address */
	{V4(169, 254, 0, 0, 16), ADDRESS_RESTRICTED},	/* link-local, and the clouds' metadata services */
	{V4(172, 16, 0, 0, 12), ADDRESS_RESTRICTED},	/* private */
	{V4(192, 0, 0, 0, 29), ADDRESS_FORBIDDEN},	/* the sandbox's made-up link */
	{V4(192, 0, 0, 0, 24), ADDRESS_RESTRICTED},	/* protocol assignments */
	{V4(192, 0, 2, 0, 24), ADDRESS_RESTRICTED},	/* documentation */
	{V4(192, 88, 99, 0, 24), ADDRESS_RESTRICTED},	/* 6to4 relays */
	{V4(192, 168, 0, 0, 16), ADDRESS_RESTRICTED},	/* private */
	{V4(198, 18, 0, 0, 15), ADDRESS_RESTRICTED},	/* benchmarking */
	{V4(198, 51, 100, 0, 24), ADDRESS_RESTRICTED},	/* documentation */
	{V4(203, 0, 113, 0, 24), ADDRESS_RESTRICTED},	/* documentation */
	{V4(224, 0, 0, 0, 3), ADDRESS_FORBIDDEN},	/* multicast, reserved and broadcast */
	{V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},
	{{{[15] = 1}}, 128, ADDRESS_RESTRICTED},			 /* loopback */
	{{{0}}, 96, ADDRESS_FORBIDDEN},					 /* unspecified, and IPv4-compatible */
	{{{0, 0x64, 0xff, 0x9b, 0, 1}}, 48, ADDRESS_RESTRICTED},	 /* a site's own NAT64 */
	{{{0x20, 0x01}}, 23, ADDRESS_RESTRICTED},			 /* protocol assignments, Teredo among them */
	{{{0x20, 0x01, 0x0d, 0xb8}}, 32, ADDRESS_RESTRICTED},		 /* documentation */
	{{{0x20, 0x02}}, 16, ADDRESS_RESTRICTED},			 /* 6to4, which wraps any IPv4 address */
	{{{0x3f, 0xff}}, 20, ADDRESS_RESTRICTED},			 /* documentation */
	{{{0x20}}, 3, ADDRESS_PUBLIC},					 /* global unicast */
	{{{0xfd, 0x67, 0x6c, 0x6f, 0x76, 0x65}}, 64, ADDRESS_FORBIDDEN}, /* the sandbox's made-up link */
	{{{0xfc}}, 7, ADDRESS_RESTRICTED},				 /* unique local */
	{{{0xfe, 0xc0}}, 10, ADDRESS_RESTRICTED},			 /* site-local */
};

/* Unassigned space, multicast, and link-local addresses, which mean nothing without one of the host's links. */
static const struct range other_ipv6 = {.class = ADDRESS_FORBIDDEN};
static const struct ip_address nat64 = {{0, 0x64, 0xff, 0x9b}};

struct ip_address final_address(const struct ip_address *ip)
{
	return ip_shares_prefix(ip, &nat64, IP_V4_PREFIX) ? ip_from_v4(ip_to_v4(ip)) : *ip;
}

static const struct range *range_of(const struct ip_address *ip)
{
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		if (ip_shares_prefix(ip, &ranges[i].network, ranges[i].bits))
			return &ranges[i];
	return &other_ipv6;
}

enum address_class address_class(const struct ip_address *ip)
{
	struct ip_address final = final_address(ip);
	return !ip_equal(&final, ip) && ip_is_loopback(&final) ? ADDRESS_FORBIDDEN : range_of(&final)->class;
}

bool is_host_name(const char *name)
{
	if (strlen(name) >= NAME_BYTES)
		return false;
	for (;; name++) {
		size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");
		name += size;
		if (!size || size > MAX_LABEL_BYTES || *name != '.')
			return size && size <= MAX_LABEL_BYTES && !*name;
	}
}

bool is_subdomain(const char *name, const char *domain)
{
	size_t size = strlen(name), tail = strlen(domain);
	return size > tail + 1 && name[size - tail - 1] == '.' && !strcmp(name + size - tail, domain);
}

static bool covers_name(const struct rule *rule, const char *name)
{
	return (rule->kind == RULE_NAME && !strcmp(name, rule->name)) ||
	       (rule->kind == RULE_SUBDOMAINS && is_subdomain(name, rule->name));
}

static bool rules_allow_lookup(const struct policy *policy, const char *name)
{
	if (!is_host_name(name))
		return false;
	for (size_t i = 0; i < policy->rule_count; i++)
		if (covers_name(&policy->rules[i], name))
			return true;
	return policy->allows_public;
}

bool policy_allows_lookup(const struct policy *policy, const char *name)
{
	return rules_allow_lookup(policy, name) && (!policy->narrower || rules_allow_lookup(policy->narrower, name));
}

bool is_public(const struct destination *destination)
{
	return address_class(&destination->ip) == ADDRESS_PUBLIC && !destination->is_own && !destination->link_bits;
}

static bool rules_allow(const struct policy *policy, const struct destination *destination)
{
	enum address_class class = address_class(&destination->ip);
	if (class == ADDRESS_FORBIDDEN)
		return false;
	/* A wide rule such as 0.0.0.0/0 must not sweep the host's neighbours in, nor any network the host itself. */
	struct ip_address ip = final_address(&destination->ip);
	unsigned least_bits = class == ADDRESS_PUBLIC ? destination->link_bits : range_of(&ip)->bits;
	if (destination->is_own && !ip_is_loopback(&ip))
		least_bits = IP_BITS;

	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct rule *rule = &policy->rules[i];
		if (rule->port && destination->port && rule->port != destination->port)
			continue;
		if (rule->kind == RULE_NETWORK && ip_is_v4(&rule->network) == ip_is_v4(&ip) &&
		    rule->bits >= least_bits && ip_shares_prefix(&ip, &rule->network, rule->bits))
			return true;
		if (is_public(destination) && destination->name && covers_name(rule, destination->name))
			return true;
	}
	return is_public(destination) && policy->allows_public;
}

bool policy_allows(const struct policy *policy, const struct destination *destination)
{
	return rules_allow(policy, destination) && (!policy->narrower || rules_allow(policy->narrower, destination));
}

static bool append(struct policy *policy, const struct rule *rule, struct problem *problem)
{
	struct rule *rules = reallocarray(policy->rules, policy->rule_count + 1, sizeof *rules);
	if (!rules)
		return problem_set(problem, "--allow-net: %m");
	rules[policy->rule_count++] = *rule;
	policy->rules = rules;
	return true;
}

static bool add_host_loopback(struct policy *policy, uint16_t port, struct problem *problem)
{
	struct rule v4 = {.kind = RULE_NETWORK, .network = HOST_LOOPBACK_IPV4, .bits = IP_BITS, .port = port}, v6 = v4;
	v6.network = IP_V6_LOOPBACK;
	return append(policy, &v4, problem) && append(policy, &v6, problem);
}

/* Returns what is wrong with it, or NULL. */
static const char *parse_name(char *host, struct rule *rule)
{
	size_t size = strlen(host);
	if (size && host[size - 1] == '.')
		host[size - 1] = '\0';
	for (char *at = host; *at; at++) {
		if (!isascii(*at))
			return "write an international name in its xn-- form";
		*at = (char)tolower(*at);
	}
	if (!strcmp(host, "*"))
		return "to allow every public address, use --net public";
	rule->kind = strncmp(host, "*.", 2) ? RULE_NAME : RULE_SUBDOMAINS;
	const char *name = rule->kind == RULE_NAME ? host : host + 2, *dot = strrchr(name, '.');
	const char *last_label = dot ? dot + 1 : name;
	if (!is_host_name(name) || !last_label[strspn(last_label, "0123456789")])
		return "expected one name, *.name, address or CIDR, with an optional :PORT";
	if (!strcmp(name, "localhost") || is_subdomain(name, "localhost"))
		return "the sandbox has a localhost of its own; the host's is " HOST_LOOPBACK_NAME;
	memcpy(rule->name, name, strlen(name) + 1);
	return NULL;
}

static const char *parse_rule(const char *text, struct rule *rule)
{
	char host[NAME_BYTES + 8];
	if (strstr(text, "://"))
		return "give a host and port, not a URL, as in example.com:443";
	if (!split_host_and_port(text, host, sizeof host, &rule->port))
		return "expected HOST or HOST:PORT, with a port from 1 to 65535";
	struct link_prefix prefix;
	if (!prefix_parse(host, &prefix))
		return parse_name(host, rule);
	rule->kind = RULE_NETWORK;
	rule->bits = prefix.bits + (ip_is_v4(&prefix.ip) ? IP_V4_PREFIX : 0);
	rule->network = rule->bits >= IP_V4_PREFIX ? final_address(&prefix.ip) : prefix.ip;
	if (rule->bits == IP_BITS && address_class(&prefix.ip) == ADDRESS_FORBIDDEN)
		return "no single host can be reached there; the host's loopback is " HOST_LOOPBACK_NAME;
	return NULL;
}

bool policy_add_rule(struct policy *policy, const char *text, struct problem *problem)
{
	struct rule rule = {0};
	const char *mistake = parse_rule(text, &rule);
	if (mistake)
		return problem_set(problem, "--allow-net '%s': %s", text, mistake);
	if (rule.kind == RULE_NAME && !strcmp(rule.name, HOST_LOOPBACK_NAME))
		return add_host_loopback(policy, rule.port, problem);
	return append(policy, &rule, problem);
}

static void free_narrower(struct policy *narrower)
{
	if (narrower)
		free(narrower->rules);
	free(narrower);
}

bool policy_narrow(struct policy *policy, const char *const *rules, struct problem *problem)
{
	struct policy *narrower = rules ? calloc(1, sizeof *narrower) : NULL;
	if (rules && !narrower)
		return problem_set(problem, "out of memory");
	for (; rules && *rules; rules++) {
		if (!strcmp(*rules, "public")) {
			narrower->allows_public = true;
		} else if (!policy_add_rule(narrower, *rules, problem)) {
			free_narrower(narrower);
			return false;
		}
	}
	free_narrower(policy->narrower);
	policy->narrower = narrower;
	return true;
}

void policy_free(struct policy *policy)
{
	free_narrower(policy->narrower);
	free(policy->rules);
	*policy = (struct policy){0};
}
