/* Learnt addresses expire and are renewed. The test plays the clock, the resolver and the routes, and sends nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "host/net/network.h"
#include "host/net/routes.h"
#include "tests/support/harness.h"

#define NAME "example.test"

static time_t seconds = 1000;
static struct network network;
static struct endpoint server = {.port = 443};
static int lookups, admitted, denied;

int clock_gettime(clockid_t clock, struct timespec *time)
{
	*time = (struct timespec){seconds};
	return 0;
}

void host_locate(const struct ip_address *ip, struct destination *destination)
{
	destination->is_own = false;
}

void resolver_renew(struct network *unused, const char *name, bool is_v4)
{
	EXPECT(is_v4 && !strcmp(name, NAME));
	lookups++;
}

void channel_serve(struct network *unused, const struct network_message *request, struct cursor payload)
{
	struct grant grant;
	if (!renewal_hold(&network, request, payload))
		++*(gate_admit(&network, "tcp", &request->remote, &grant) ? &admitted : &denied);
}

static void dial(void)
{
	channel_serve(&network, &(struct network_message){NETWORK_DIAL, .remote = server}, (struct cursor){0});
}

static void learn(void)
{
	struct problem problem = {0};
	ASSERT(freopen("hints", "w", stderr));
	list_init(&network.held);
	ASSERT(policy_add_rule(&network.policy, NAME, &problem) && ip_parse("11.0.0.1", &server.ip));
	ASSERT(gate_admit_answer(&network, NAME, &server.ip));
}

TEST(renewal_closes_an_address_that_its_name_has_lost)
{
	learn();
	seconds += 299;
	dial();
	EXPECT(admitted == 1 && !lookups);
	seconds += 2;
	dial();
	dial();
	EXPECT(admitted == 1 && !denied && lookups == 1);
	renewal_release(&network, NAME, true);
	dial();
	EXPECT(admitted == 1 && denied == 3 && lookups == 1);
}

TEST(renewal_keeps_an_address_that_its_name_still_has)
{
	learn();
	seconds += 86400;
	dial();
	ASSERT(gate_admit_answer(&network, NAME, &server.ip));
	renewal_release(&network, NAME, true);
	dial();
	EXPECT(admitted == 2 && !denied && lookups == 1);
}

TEST(renewal_is_not_needed_by_an_old_connection_under_narrower_rules)
{
	struct problem problem = {0};
	struct grant grant;
	learn();
	ASSERT(gate_admit(&network, "tcp", &server, &grant));
	seconds += 86400;
	ASSERT(policy_narrow(&network.policy, (const char *[]){NAME ":443", NULL}, &problem));
	EXPECT(gate_still_admits(&network, "tcp", &grant));
	ASSERT(policy_narrow(&network.policy, (const char *[]){"other.test", NULL}, &problem));
	EXPECT(!gate_still_admits(&network, "tcp", &grant));
	dial();
	EXPECT(denied == 1 && !lookups);
}
