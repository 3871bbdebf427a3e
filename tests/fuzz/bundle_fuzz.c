/*
 * Any bytes as a bundle's config.json. What is accepted must be fit to send to a sentry; the rest gets one line.
 *
 * Covers: host/container/config.c host/container/config_mounts.c host/container/config_process.c
 * Options: -max_len=8192
 */
#include <string.h>

#include "host/base/descriptor.h"
#include "host/container/config.h"
#include "host/container/container.h"
#include "tests/fuzz/fuzz.h"

static void check_accepted(const struct container_config *config)
{
	const struct process_spec *process = &config->process;
	FUZZ_CHECK(config->root && *config->root && *process->workdir == '/');
	FUZZ_CHECK(json_is_string(json_array_get(process->arguments, 0)));
	FUZZ_CHECK(process->group_count <= SPAWN_MAX_GROUPS && process->spawn.uid != UINT32_MAX);
	FUZZ_CHECK(memchr(config->create.host_name, 0, POD_NAME_BYTES));
	for (int resource = 0; resource < SPAWN_RLIMITS; resource++)
		FUZZ_CHECK(process->spawn.rlimits[resource].soft <= process->spawn.rlimits[resource].hard);
	for (size_t i = 0; i < config->mount_count; i++) {
		const struct mount_spec *mount = &config->mounts[i];
		FUZZ_CHECK(mount->destination && !mount->source == (mount->settings.kind != POD_MOUNT_HOST));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct problem problem = {0};
	struct container_config config = {0};
	json_t *document = container_parse_json(data, size, "config.json", &problem);
	bool ok = document && config_parse(document, &config, &problem);
	AUTO_CLOSE int program = ok && config.seccomp.object ? config_compile_seccomp(&config.seccomp) : -1;
	if (ok && (program >= 0 || !config.seccomp.object))
		check_accepted(&config);
	else
		FUZZ_CHECK(problem.exit_code && problem.line[0] && !strchr(problem.line, '\n'));
	config_free(&config);
	json_decref(document);
	return 0;
}
