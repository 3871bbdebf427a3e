/*
 * service: the monitor's side of a sandbox's network. It decides, resolves, dials, accepts and relays, and
 * reports what it denied. Every sandbox has one: with no option given, it denies all.
 *
 * Trust: the sentry may have been taken over. See include/control/network.h.
 */
#pragma once
#include "host/monitor/service.h"

/* NULL without memory. */
MUST_CHECK struct service *network_service_create(void);
/* name is one of net, allow-net, publish, link, link-address and link-gateway. */
MUST_CHECK bool network_service_option(struct service *service, const char *name, const char *value,
				       struct problem *problem);
/* See policy_narrow. Connections and UDP flows that the new rules do not allow are cut. */
MUST_CHECK bool network_service_narrow(struct service *service, const char *const *rules, struct problem *problem);
