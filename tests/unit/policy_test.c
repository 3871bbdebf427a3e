/* The network policy and the DNS parser, as pure functions: no test here sends anything. */
#include <stdlib.h>

#include "host/net/addresses.h"
#include "host/net/dns.h"
#include "lib/util.h"
#include "tests/support/harness.h"

static struct policy policy;

static void allow(const char *rule)
{
	struct problem problem = {0};
	if (!policy_add_rule(&policy, rule, &problem))
		test_fail(__FILE__, __LINE__, "%s", problem.line);
}

static bool judge(const char *address, struct destination destination)
{
	ASSERT(ip_parse(address, &destination.ip));
	return policy_allows(&policy, &destination);
}

static bool allows(const char *address, uint16_t port)
{
	return judge(address, (struct destination){.port = port});
}

static const char not_public[] =
	"0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.255.0.1 168.63.129.16 169.254.169.254 "
	"172.16.0.1 172.31.255.255 192.0.0.1 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 240.0.0.1 255.255.255.255 "
	":: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::127.0.0.1 "
	"64:ff9b::169.254.169.254 64:ff9b:1::1 2001::1 2002:7f00:1:: fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
static const char public[] = "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 "
			     "223.255.255.255 ::ffff:1.1.1.1 64:ff9b::1.1.1.1 2001:200::1 2606:4700::1";

static void expect_each(const char *addresses, struct destination destination, bool allowed)
{
	char *rest = strdupa(addresses);
	for (const char *address; (address = strsep(&rest, " "));)
		if (judge(address, destination) != allowed)
			test_fail(__FILE__, __LINE__, "%s is misjudged", address);
}

static void expect_only_public(struct destination destination, bool allowed)
{
	expect_each(not_public, destination, false);
	expect_each(public, destination, allowed);
}

TEST(policy_allows_nothing_by_default)
{
	expect_only_public((struct destination){.port = 443, .name = "example.com"}, false);
	EXPECT(!policy_allows_lookup(&policy, "example.com"));
}

TEST(policy_public_leaves_out_every_special_range_and_the_host)
{
	policy.allows_public = true;
	expect_only_public((struct destination){.port = 443}, true);
	expect_only_public((struct destination){.port = 443, .is_own = true}, false);
	EXPECT(policy_allows_lookup(&policy, "example.com"));
	EXPECT(!policy_allows_lookup(&policy, "exa?mple.com"));
}

TEST(policy_a_name_opens_only_its_public_addresses_and_port)
{
	allow("Example.COM.:443");
	expect_only_public((struct destination){.port = 443, .name = "example.com"}, true);
	expect_only_public((struct destination){.port = 80, .name = "example.com"}, false);
	expect_only_public((struct destination){.port = 443, .name = "example.com", .is_own = true}, false);
	expect_only_public((struct destination){.port = 443, .name = "www.example.com"}, false);
	expect_only_public((struct destination){.port = 443}, false);
	allow("10.0.0.1:443");
	EXPECT(judge("10.0.0.1", (struct destination){.port = 443, .name = "example.com"}));
	EXPECT(!judge("10.0.0.1", (struct destination){.port = 22, .name = "example.com"}));
}

TEST(policy_a_wildcard_covers_subdomains_only)
{
	allow("*.example.com");
	EXPECT(policy_allows_lookup(&policy, "a.example.com"));
	EXPECT(policy_allows_lookup(&policy, "a.b.example.com"));
	const char *const others[] = {"example.com",  "badexample.com", "a.example.com.evil.org",
				      ".example.com", "a?example.com",	"?.example.com"};
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		EXPECT(!policy_allows_lookup(&policy, others[i]));
}

TEST(policy_a_wide_network_does_not_sweep_in_special_ranges)
{
	allow("0.0.0.0/0");
	allow("[::/0]:443");
	allow("64.0.0.0/2");
	expect_only_public((struct destination){.port = 443}, true);
	EXPECT(!allows("2606:4700::1", 80));
	EXPECT(!policy_allows_lookup(&policy, "example.com"));
}

TEST(policy_a_private_network_opens_its_members_but_not_the_host)
{
	allow("10.1.0.0/16:5432");
	allow("fd12::/32");
	allow("::ffff:192.168.7.0/120");
	EXPECT(allows("10.1.255.1", 5432) && allows("::ffff:10.1.0.1", 5432) && allows("10.1.0.1", 0));
	EXPECT(!allows("10.2.0.1", 5432) && !allows("10.1.0.1", 5433));
	EXPECT(allows("fd12::9", 1) && !allows("fd13::9", 1));
	EXPECT(allows("192.168.7.9", 1) && !allows("192.168.8.9", 1));
	EXPECT(!judge("10.1.0.5", (struct destination){.port = 5432, .is_own = true}));
	allow("10.1.0.5");
	EXPECT(judge("10.1.0.5", (struct destination){.port = 5432, .is_own = true}));
}

TEST(policy_a_neighbour_on_the_hosts_link_is_not_public)
{
	struct destination neighbour = {.port = 443, .name = "example.com", .link_bits = IP_V4_PREFIX + 24};
	policy.allows_public = true;
	allow("example.com");
	allow("11.0.0.0/16");
	EXPECT(!judge("11.0.0.7", neighbour) && allows("11.0.0.7", 443));
	allow("11.0.0.0/24");
	EXPECT(judge("11.0.0.7", neighbour));
	allow("10.0.0.0/8");
	EXPECT(judge("10.0.0.7", neighbour));
	neighbour.link_bits = 64;
	allow("2606::/16");
	EXPECT(!judge("2606:4700::1", neighbour));
}

TEST(policy_the_hosts_loopback_opens_by_port)
{
	allow(HOST_LOOPBACK_NAME ":8000");
	EXPECT(allows("127.0.0.1", 8000) && allows("::1", 8000));
	EXPECT(!allows("127.0.0.1", 8001) && !allows("127.0.0.2", 8000) && !allows("0.0.0.0", 8000));
	EXPECT(!allows("64:ff9b::127.0.0.1", 8000));
}

TEST(policy_refuses_a_mistaken_rule_and_says_why)
{
	const char *const cases[][2] = {
		{"", "expected"},
		{"a b", "expected"},
		{"a.example.com,b.example.com", "expected one"},
		{"a..com", "expected"},
		{"a.*.com", "expected"},
		{"10.0.0.256", "expected"},
		{"10.0.0.0/33", "expected"},
		{"127.1", "expected"},
		{"example.com:0", "port"},
		{"example.com:65536", "port"},
		{"example.com:", "port"},
		{"example.com:-1", "port"},
		{"[::1", "port"},
		{"*", "--net public"},
		{"https://example.com/simple", "not a URL"},
		{"bücher.example.com", "xn--"},
		{"localhost:80", HOST_LOOPBACK_NAME},
		{"0.0.0.0:80", HOST_LOOPBACK_NAME},
		{"224.0.0.1", "no single host"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct problem problem = {0};
		if (policy_add_rule(&policy, cases[i][0], &problem) || !strstr(problem.line, cases[i][1]))
			test_fail(__FILE__, __LINE__, "'%s' gave: %s", cases[i][0], problem.line);
	}
	EXPECT_EQ(policy.rule_count, 0);
}

TEST(guest_and_host_addresses_map_both_ways)
{
	const char *const addresses[] = {"127.0.0.1", "127.0.1.1", "::1", "10.0.0.1", "2606:4700::1"};
	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		struct ip_address on_host;
		ASSERT(ip_parse(addresses[i], &on_host));
		struct ip_address in_guest = ip_in_guest(&on_host), back = ip_on_host(&in_guest);
		EXPECT(!ip_is_loopback(&in_guest) && ip_equal(&back, &on_host));
	}
}

static const char query[] = "ID\1\0\0\1\0\0\0\0\0\0\3W.w\7Example\0\0\1\0\1";

TEST(dns_a_dot_inside_a_label_is_no_dot)
{
	struct dns_question question;
	struct dns_reply reply;
	ASSERT(dns_parse_query(cursor_over(query, sizeof query - 1), &question, &reply));
	EXPECT_STREQ(question.name, "w?w.example");
	EXPECT(!memcmp(reply.bytes, "ID\x81\x80", 4));
	size_t added = 0;
	while (dns_reply_add_address(&reply, &IP_V6_LOOPBACK))
		added++;
	EXPECT_EQ(added, (DNS_REPLY_BYTES - (sizeof query - 1)) / 28);
}

TEST(dns_survives_cut_and_mutated_queries)
{
	struct dns_question question;
	struct dns_reply reply;
	for (size_t size = 0; size < sizeof query - 1; size++)
		EXPECT(!dns_parse_query(cursor_over(query, size), &question, &reply));
	unsigned seed = 1, parsed = 0;
	for (int round = 0; round < 20000; round++) {
		uint8_t bytes[600];
		for (size_t i = 0; i < sizeof bytes; i++)
			bytes[i] = i < sizeof query ? query[i] : rand_r(&seed) % 64;
		uint8_t changed = rand_r(&seed);
		bytes[rand_r(&seed) % sizeof query] = changed;
		if (dns_parse_query(cursor_over(bytes, sizeof bytes), &question, &reply)) {
			EXPECT(strlen(question.name) < NAME_BYTES && reply.size <= DNS_REPLY_BYTES);
			parsed++;
		}
	}
	EXPECT(parsed > 0);
}

#define MX_QUESTION "\4corp\4test\0\0\x0f\0\1"
#define MX_RECORD "\xc0\x0c\0\x0f\0\1\0\0\0\x1e\0\x09\0\x0a\4mail\xc0\x0c"
#define CANARY "\x0a\x4d\x58\x63"
#define A_RECORD "\xc0\x0c\0\1\0\1\0\0\0\x1e\0\4" CANARY
#define HTTPS_RECORD "\xc0\x0c\0\x41\0\1\0\0\0\x1e\0\x0b\0\1\0\0\4\0\4" CANARY
static const char mx_query[] = "ID\1\0\0\1\0\0\0\0\0\0" MX_QUESTION;
static const char mx_answer[] =
	"zz\x81\x80\0\1\0\3\0\1\0\1" MX_QUESTION A_RECORD HTTPS_RECORD MX_RECORD A_RECORD A_RECORD;

TEST(dns_records_are_passed_on_without_any_address)
{
	static const char wanted[] = "ID\x81\x80\0\1\0\1\0\0\0\0" MX_QUESTION MX_RECORD;
	struct dns_question question;
	struct dns_reply reply;
	uint8_t out[sizeof wanted - 1];
	struct cursor answer = cursor_over(mx_answer, sizeof mx_answer - 1);
	ASSERT(dns_parse_query(cursor_over(mx_query, sizeof mx_query - 1), &question, &reply));
	ASSERT_EQ(dns_copy_records(&reply, answer, out, sizeof out), sizeof out);
	EXPECT(!memcmp(out, wanted, sizeof out));
	EXPECT_EQ(dns_copy_records(&reply, answer, out, sizeof out - 1), 0);
}

TEST(dns_survives_mutated_answers)
{
	struct dns_question question;
	struct dns_reply reply;
	ASSERT(dns_parse_query(cursor_over(mx_query, sizeof mx_query - 1), &question, &reply));
	unsigned seed = 1, copied = 0;
	for (int round = 0; round < 50000; round++) {
		uint8_t bytes[sizeof mx_answer], out[128];
		memcpy(bytes, mx_answer, sizeof bytes);
		for (int change = 0; change < 3; change++) {
			uint8_t value = rand_r(&seed) % 4 ? rand_r(&seed) % 96 : 0xc0;
			bytes[rand_r(&seed) % sizeof bytes] = value;
		}
		size_t size = dns_copy_records(&reply, cursor_over(bytes, sizeof bytes), out, sizeof out);
		EXPECT(size <= sizeof out);
		copied += size != 0;
	}
	EXPECT(copied > 0);
}
