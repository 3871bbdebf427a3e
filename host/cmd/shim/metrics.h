/* metrics: the sentry's accounting of a container, in the form that this host's cgroups would give. */
#pragma once
#include "control/pod.h"
#include "lib/text.h"
#include "task.pb-c.h"

/* The result's value lies in storage. */
Pb__Any shim_metrics(const struct pod_stats *stats, struct text *storage);
