/*
 * --cpu-time and --cpus. The sandbox earns processor time at the rate of --cpus, and is stopped while it is in debt,
 * so whatever it takes between two looks is paid back.
 */
#include <signal.h>
#include <unistd.h>

#include "host/monitor/internal.h"
#include "lib/clock.h"

#define LOOK_INTERVAL (20 * NS_PER_MS)
/* An idle sandbox saves up its earnings of at most this long. */
#define SAVING_TIME (100 * NS_PER_MS)

void monitor_freeze(struct monitor *monitor, bool frozen)
{
	if (monitor->sealed && monitor->death.active)
		kill(-monitor->sentry, frozen ? SIGSTOP : SIGCONT);
	monitor->throttle.frozen = frozen;
}

static ktime_t earnings(const struct sandbox_config *config, ktime_t time)
{
	return time / MILLICPUS_PER_CPU * config->millicpus;
}

/* Returns how long the next look can wait. */
static ktime_t settle_account(struct monitor *monitor, ktime_t used, ktime_t now)
{
	struct throttle *throttle = &monitor->throttle;
	const struct sandbox_config *config = monitor->config;
	ktime_t balance = throttle->balance + earnings(config, now - throttle->looked_at) - used;
	throttle->balance = MIN(balance, earnings(config, SAVING_TIME));
	throttle->looked_at = now;
	/* The stop is repeated, as a sentry that was taken over could continue its stubs while it arrives. */
	if (balance < 0 || throttle->frozen)
		monitor_freeze(monitor, balance < 0);
	return balance < 0 ? MIN(-balance / config->millicpus * MILLICPUS_PER_CPU, SAVING_TIME) : LOOK_INTERVAL;
}

/* How long the sandbox needs to use up --cpu-time with all of the host's processors. */
static ktime_t time_to_exhaustion(const struct monitor *monitor)
{
	const struct throttle *throttle = &monitor->throttle;
	return MAX((monitor->config->cpu_time - throttle->meter.total) / throttle->host_cpus, LOOK_INTERVAL);
}

static void look(struct event_alarm *alarm)
{
	struct monitor *monitor = container_of(alarm, struct monitor, throttle.alarm);
	const struct sandbox_config *config = monitor->config;
	struct meter *meter = &monitor->throttle.meter;
	ktime_t before = meter->total, now = events_now();
	if (!meter_read(meter)) {
		monitor_fail(monitor, "cannot measure the sandbox's processor time: %m");
	} else if (config->cpu_time && meter->total >= config->cpu_time) {
		monitor_end(monitor, ENDING_CPU_TIME);
	} else {
		ktime_t pause = config->millicpus ? settle_account(monitor, meter->total - before, now)
						  : time_to_exhaustion(monitor);
		events_set_alarm(monitor->events, alarm, ktime_add(now, pause));
	}
}

bool throttle_start(struct monitor *monitor)
{
	const struct sandbox_config *config = monitor->config;
	struct throttle *throttle = &monitor->throttle;
	if (!config->cpu_time && !config->millicpus)
		return true;
	if (!meter_open(&throttle->meter, monitor->sentry, &monitor->outcome.problem))
		return false;
	throttle->host_cpus = MAX(sysconf(_SC_NPROCESSORS_CONF), 1);
	throttle->looked_at = monitor->start_time;
	throttle->balance = earnings(config, SAVING_TIME);
	throttle->alarm.ring = look;
	events_set_alarm(monitor->events, &throttle->alarm, monitor->start_time + LOOK_INTERVAL);
	return true;
}

void throttle_stop(struct monitor *monitor)
{
	struct throttle *throttle = &monitor->throttle;
	events_cancel_alarm(&throttle->alarm);
	if (throttle->meter.processes && meter_read(&throttle->meter))
		monitor->outcome.cpu_time = throttle->meter.total;
	meter_close(&throttle->meter);
	if (throttle->frozen)
		monitor_freeze(monitor, false);
}
