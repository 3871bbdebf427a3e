/* A meter without a clock, whose readings the test sets. */
#include "runtime/cpu_time.h"

#include <stdlib.h>

#include "tests/support/harness.h"

static struct cpu_meter meter = {.accounts = LIST_INIT(meter.accounts)};

static void run_for(struct cpu_account *account, ktime_t wall_time)
{
	cpu_account_start(account, 1);
	cpu_account_stop(account, 1 + wall_time);
}

TEST(cpu_time_pays_short_runs_before_long_ones)
{
	struct cpu_account brief = {.meter = &meter}, slow = brief, slower = brief;
	for (int i = 0; i < 100; i++)
		run_for(&brief, 10 * NS_PER_US);
	run_for(&slow, 100 * NS_PER_MS);
	run_for(&slower, 300 * NS_PER_MS);
	meter.reading = 41 * NS_PER_MS;
	EXPECT_EQ(cpu_account_read(&brief), NS_PER_MS);
	EXPECT_EQ(cpu_account_read(&slow), 10 * NS_PER_MS);
	EXPECT_EQ(cpu_account_read(&slower), 30 * NS_PER_MS);
	EXPECT_EQ(meter.surplus, 0);
}

TEST(cpu_time_is_neither_made_up_nor_lost)
{
	enum { ACCOUNTS = 5 };
	struct cpu_account accounts[ACCOUNTS];
	ktime_t claimed[ACCOUNTS] = {0}, last[ACCOUNTS] = {0};
	unsigned seed = 1;
	for (int i = 0; i < ACCOUNTS; i++)
		accounts[i] = (struct cpu_account){.meter = &meter};
	for (int step = 0; step < 10000; step++) {
		int chosen = rand_r(&seed) % ACCOUNTS;
		ktime_t wall_time = rand_r(&seed) % NS_PER_MS;
		run_for(&accounts[chosen], wall_time);
		claimed[chosen] += wall_time;
		meter.reading += rand_r(&seed) % NS_PER_MS;
		if (rand_r(&seed) % 4)
			continue;
		ktime_t sum = 0;
		for (int i = 0; i < ACCOUNTS; i++) {
			ktime_t used = cpu_account_read(&accounts[i]);
			ASSERT(used >= last[i] && used <= claimed[i]);
			sum += last[i] = used;
		}
		ASSERT_EQ(sum + meter.surplus, meter.reading);
	}
}
