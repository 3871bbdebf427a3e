#include "host/net/service.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "host/base/descriptor.h"
#include "host/confine/launch.h"
#include "host/net/network.h"

static struct network *network_of(struct service *service)
{
	return container_of(service, struct network, service);
}

static bool is_relayed(const struct network *network)
{
	return network->policy.allows_public || network->policy.rule_count || !list_empty(&network->published);
}

static bool start_link(struct network *network, struct problem *problem)
{
	if (!network->link_name)
		return problem_set(problem, "--link-address and --link-gateway need --link INTERFACE");
	if (is_relayed(network))
		return problem_set(problem, "--link gives the sandbox a whole interface, to which no policy applies: "
					    "leave out --net, --allow-net and --publish");
	network->settings.mode = NETWORK_LINKED;
	int fd = link_open(network->link_name, &network->settings.link, problem);
	if (fd < 0 || !channel_start(network, problem)) {
		close_fd(&fd);
		return false;
	}
	channel_send(network, &(struct network_message){.type = NETWORK_LINK}, fd);
	return true;
}

static bool start(struct service *service, struct monitor *monitor, struct problem *problem)
{
	struct network *network = network_of(service);
	network->monitor = monitor;
	network->events = monitor_events(monitor);
	if (network->link_name || network->settings.link.address_count || network->settings.link.route_count)
		return start_link(network, problem);
	network->settings.mode = is_relayed(network) ? NETWORK_RELAYED : NETWORK_ISOLATED;
	network->max_streams = MIN(descriptor_share(launch_descriptor_limit()), NETWORK_MAX_STREAMS);
	struct rlimit descriptors; /* The monitor holds one for each connection. */
	if (is_relayed(network) && !getrlimit(RLIMIT_NOFILE, &descriptors))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});
	return publish_start(network, problem) && channel_start(network, problem);
}

static void finish(struct service *service)
{
	struct network *network = network_of(service);
	publish_free(network);
	channel_drain(network);
	resolver_free(network);
	relay_free(network);
	dials_free(network);
	network->is_over = true;
	streams_close_all(network);
}

static bool is_delivering(struct service *service)
{
	return network_of(service)->stream_count;
}

static size_t count_lost(const struct network *network)
{
	return network->lost_earlier + network->lost_at_end;
}

static bool stop_delivering(struct service *service, struct problem *loss)
{
	struct network *network = network_of(service);
	streams_free(network);
	if (count_lost(network))
		problem_set(loss, NETWORK_LOSS_FORMAT, count_lost(network));
	return !network->lost_at_end;
}

static void report(struct service *service, json_t *report)
{
	json_t *list = json_array(), *denial;
	const char *key;
	json_object_foreach(network_of(service)->denials, key, denial)
	{
		json_array_append(list, denial);
	}
	json_object_set_new(report, "denied_connections", list);
	json_object_set_new(report, "undelivered_bytes", json_integer((json_int_t)count_lost(network_of(service))));
}

static void destroy(struct service *service)
{
	struct network *network = network_of(service);
	channel_close(network);
	resolver_free(network);
	publish_free(network);
	relay_free(network);
	dials_free(network);
	streams_free(network);
	gate_free(network);
	policy_free(&network->policy);
	free(network->link_name);
	munmap(network, sizeof *network);
}

struct service *network_service_create(void)
{
	static const struct service_ops ops = {.start = start,
					       .finish = finish,
					       .is_delivering = is_delivering,
					       .stop_delivering = stop_delivering,
					       .report = report,
					       .destroy = destroy};
	/* calloc would touch every page of its tables, which most sandboxes never use. */
	struct network *network =
		mmap(NULL, sizeof *network, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (network == MAP_FAILED)
		return NULL;
	network->service.ops = &ops;
	network->channel.fd = -1;
	list_init(&network->outbox);
	list_init(&network->held);
	list_init(&network->flows);
	list_init(&network->published);
	return &network->service;
}

static bool set_mode(struct network *network, const char *value, struct problem *problem)
{
	network->policy.allows_public = !strcmp(value, "public");
	return network->policy.allows_public || !strcmp(value, "none") ||
	       problem_set(problem, "--net '%s': expected none or public; --allow-net opens single hosts", value);
}

static bool set_link(struct network *network, const char *value, struct problem *problem)
{
	if (network->link_name)
		return problem_set(problem, "--link can be given only once");
	network->link_name = strdup(value);
	return network->link_name || problem_set(problem, "--link: %m");
}

static bool take_option(struct network *network, const char *name, const char *value, struct problem *problem)
{
	if (!strcmp(name, "net"))
		return set_mode(network, value, problem);
	if (!strcmp(name, "allow-net"))
		return policy_add_rule(&network->policy, value, problem);
	if (!strcmp(name, "publish"))
		return publish_add(network, value, problem);
	if (!strcmp(name, "link"))
		return set_link(network, value, problem);
	if (!strcmp(name, "link-address"))
		return link_add_address(&network->settings.link, value, problem);
	if (!strcmp(name, "link-gateway"))
		return link_add_gateway(&network->settings.link, value, problem);
	return problem_set(problem, "--%s is not a network option", name);
}

bool network_service_option(struct service *service, const char *name, const char *value, struct problem *problem)
{
	struct network *network = network_of(service);
	bool taken = take_option(network, name, value, problem);
	service->configure_flags = is_relayed(network) || network->link_name ? CONFIGURE_NETWORK : 0;
	return taken;
}

bool network_service_narrow(struct service *service, const char *const *rules, struct problem *problem)
{
	struct network *network = network_of(service);
	if (network->link_name)
		return problem_set(problem, "no policy applies to a sandbox with --link");
	if (!policy_narrow(&network->policy, rules, problem))
		return false;
	dials_apply_policy(network);
	streams_apply_policy(network);
	relay_apply_policy(network);
	return true;
}
