/*
 * --cpu-time and --cpus. The sandbox earns processor time at the rate of --cpus, and is stopped while it is in debt,
 * so whatever it takes between two looks is paid back. An idle one is left alone for as long as all of the host's
 * processors would need to use up what it has just left unspent.
 */
#include <signal.h>
#include <unistd.h>

#include "host/monitor/internal.h"

#define LOOK_INTERVAL (20 * NS_PER_MS)
/* An idle sandbox saves up its earnings of at most this long. */
#define SAVING_TIME (100 * NS_PER_MS)
/* Unspent earnings of at most this long put the next look off. It is also the longest stop that can come of that. */
#define TRUSTED_TIME (2 * NS_PER_SEC)
#define EXIT_TIME NS_PER_SEC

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

static ktime_t time_to_overdraft(const struct monitor *monitor)
{
	const struct throttle *throttle = &monitor->throttle;
	ktime_t excess = throttle->host_cpus * MILLICPUS_PER_CPU - monitor->config->millicpus;
	return excess > 0 ? MAX(throttle->unspent / excess * MILLICPUS_PER_CPU, LOOK_INTERVAL) : NO_DEADLINE;
}

/* Returns how long the next look can wait. */
static ktime_t settle_account(struct monitor *monitor, ktime_t used, ktime_t now)
{
	struct throttle *throttle = &monitor->throttle;
	const struct sandbox_config *config = monitor->config;
	ktime_t gain = earnings(config, now - throttle->looked_at) - used, balance = throttle->balance + gain;
	bool was_in_debt = MIN(throttle->balance, balance) < 0;
	throttle->unspent = was_in_debt ? 0 : MIN(MAX(throttle->unspent + gain, 0), earnings(config, TRUSTED_TIME));
	throttle->balance = MIN(balance, earnings(config, SAVING_TIME));
	throttle->looked_at = now;
	/* The stop is repeated, as a sentry that was taken over could continue its stubs while it arrives. */
	if (balance < 0 || throttle->frozen)
		monitor_freeze(monitor, balance < 0);
	return balance < 0 ? MIN(-balance / config->millicpus * MILLICPUS_PER_CPU, SAVING_TIME)
			   : time_to_overdraft(monitor);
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
		ktime_t pause = config->millicpus ? settle_account(monitor, meter->total - before, now) : NO_DEADLINE;
		if (config->cpu_time)
			pause = MIN(pause, time_to_exhaustion(monitor));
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

/* The sentry may wait long for a slow reader of its output, but that takes no processor time. */
static void look_at_exit(struct event_alarm *alarm)
{
	struct monitor *monitor = container_of(alarm, struct monitor, throttle.alarm);
	struct throttle *throttle = &monitor->throttle;
	struct meter *meter = &throttle->meter;
	if ((meter->processes || meter_open(meter, monitor->sentry, &(struct problem){0})) && meter_read(meter))
		throttle->deadline = throttle->deadline ?: meter->total + EXIT_TIME;
	if (throttle->deadline && meter->total > throttle->deadline)
		kill(monitor->sentry, SIGKILL);
	else
		events_set_alarm(monitor->events, alarm, events_now() + EXIT_TIME);
}

void throttle_watch_exit(struct monitor *monitor)
{
	struct event_alarm *alarm = &monitor->throttle.alarm;
	if (!alarm->ring) /* There are no limits. */
		return;
	alarm->ring = look_at_exit;
	events_set_alarm(monitor->events, alarm, events_now() + EXIT_TIME);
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
