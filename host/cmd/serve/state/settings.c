#include "host/cmd/serve/state/settings.h"

#include <string.h>

#include "host/base/units.h"
#include "host/sandbox/options.h"
#include "lib/util.h"

#define MEBIBYTE (1024 * 1024ULL)
#define NS_PER_MILLISECOND 1000000
#define MAX_SECONDS (3650 * 86400ULL)

struct serve_settings serve_settings = {
	.listen = "127.0.0.1:3000",
	.max_sandboxes = 256,
	.max_per_tenant = NOT_GIVEN,
	.max_memory_used = NOT_GIVEN,
	.max_storage = NOT_GIVEN,
	.volume_growth = 16 * 1024 * MEBIBYTE,
	.max_connections = 4096,
	.max_body = 8 * MEBIBYTE,
	.max_upload = 1024 * MEBIBYTE,
	.default_seconds = 300,
	.max_seconds = 86400,
	.client_timeout_ms = 60000,
};

static bool parse_milliseconds(const char *text, uint64_t *milliseconds)
{
	ktime_t time = 0;
	bool is_time = parse_time(text, &time);
	*milliseconds = time / NS_PER_MILLISECOND;
	return is_time;
}

static bool parse_seconds(const char *text, uint64_t *seconds)
{
	bool is_time = parse_milliseconds(text, seconds);
	*seconds = (*seconds + 999) / 1000;
	return is_time;
}

static const struct setting {
	const char *name, *value_name, *help;
	const char **text;
	uint64_t *number;
	bool (*parse)(const char *text, uint64_t *number);
	uint64_t least, most;
	bool *flag;
	struct words *list;
} settings[] = {
	{"--listen", "ADDR:PORT", "where to listen; port 0 takes a free one (127.0.0.1:3000)", &serve_settings.listen},
	{"--keys", "FILE", "tenants, as lines of NAME KEY", &serve_settings.keys_file},
	{"--domain", "NAME[:PORT]", "what getHost's names end in (localhost and the port)", &serve_settings.domain},
	{"--public-ports", "", "guests' ports need no token, also with --domain or beyond loopback",
	 .flag = &serve_settings.public_ports},
	{"--adopt", "WORKSPACE", "make a volume of it, for the tenant that its name gives; repeatable",
	 .list = &serve_settings.adopted},
	{"--timeout", "TIME", "a sandbox's life, if its request names none (5m)", NULL, &serve_settings.default_seconds,
	 parse_seconds, 1, MAX_SECONDS},
	{"--max-timeout", "TIME", "the longest that a request may name (24h)", NULL, &serve_settings.max_seconds,
	 parse_seconds, 1, MAX_SECONDS},
	{"--max-sandboxes", "N", "sandboxes at once (256)", NULL, &serve_settings.max_sandboxes, parse_count, 1,
	 INT32_MAX},
	{"--max-per-tenant", "N", "one tenant's sandboxes at once; 0 lifts it (a fair share)", NULL,
	 &serve_settings.max_per_tenant, parse_count, 0, INT32_MAX},
	{"--max-memory", "SIZE", "the --memory of all sandboxes together; 0 lifts it (0)", NULL,
	 &serve_settings.max_memory, parse_size, 0, INT64_MAX},
	{"--max-memory-used", "SIZE", "what all sandboxes really use; 0 lifts it (with several tenants, the host's)",
	 NULL, &serve_settings.max_memory_used, parse_size, 0, INT64_MAX},
	{"--max-storage", "SIZE", "all volumes together; 0 lifts it (with several tenants, their disk)", NULL,
	 &serve_settings.max_storage, parse_size, 0, INT64_MAX},
	{"--workspace-growth", "SIZE", "how much a volume may grow in one sandbox; 0 lifts it (16G)", NULL,
	 &serve_settings.volume_growth, parse_size, 0, INT64_MAX},
	{"--max-body", "SIZE", "a request's JSON (8M)", NULL, &serve_settings.max_body, parse_size, 1, INT32_MAX},
	{"--max-upload", "SIZE", "a request's files, or its body for a guest's port (1G)", NULL,
	 &serve_settings.max_upload, parse_size, 1, INT64_MAX},
	{"--max-connections", "N", "clients' connections at once (4096)", NULL, &serve_settings.max_connections,
	 parse_count, 1, INT32_MAX},
	{"--client-timeout", "TIME", "how long a client may keep the service waiting (1m)", NULL,
	 &serve_settings.client_timeout_ms, parse_milliseconds, 1, INT32_MAX},
};

static bool is_option(const char *word, const char *name)
{
	size_t length = strlen(name);
	return strncmp(word, name, length) == 0 && (name[1] != '-' || !word[length] || word[length] == '=');
}

static bool take(const struct setting *setting, const char *value, struct problem *problem)
{
	if (setting->flag)
		return (*setting->flag = !value) || problem_set(problem, "%s takes no value", setting->name);
	if (!value || !*value)
		return problem_set(problem, "%s needs a value: %s %s", setting->name, setting->name,
				   setting->value_name);
	if (setting->list)
		return words_add(setting->list, problem, "%s", value);
	if (setting->text)
		*setting->text = value;
	else if (!setting->parse(value, setting->number) || *setting->number < setting->least ||
		 *setting->number > setting->most)
		return problem_set(problem, "%s %s: that is no %s, or is out of range; see 'glovebox serve --help'",
				   setting->name, value, setting->value_name);
	return true;
}

static bool take_sandbox_option(const char *word, struct problem *problem)
{
	static const char *const for_one_sandbox[] = {"--out", "--report", "--save-image", "--publish", "-p", "--link"};
	for (size_t i = 0; i < ARRAY_SIZE(for_one_sandbox); i++)
		if (is_option(word, for_one_sandbox[i]))
			return problem_set(problem, "%s suits one sandbox, not all of a service's; leave it out",
					   for_one_sandbox[i]);
	serve_settings.names_workspace |= is_option(word, "--workspace");
	return words_add(&serve_settings.sandbox_options, problem, "%s", word);
}

static bool check_sandbox_options(struct problem *problem)
{
	struct run_options options;
	bool ok = options_parse_staying_up(&options, serve_settings.sandbox_options.all ?: (char *[]){NULL}, problem);
	serve_settings.help = options.help;
	serve_settings.names_user = options.user != NULL;
	serve_settings.names_image = options.image != NULL;
	serve_settings.names_workdir = options.has_workdir;
	options_free(&options);
	return ok;
}

bool settings_parse(char **words, struct problem *problem)
{
	while (*words) {
		const char *word = *words++, *equals = strchr(word, '=');
		const struct setting *setting = NULL;
		for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
			if (is_option(word, settings[i].name))
				setting = &settings[i];
		if (!(setting ? take(setting,
				     equals	     ? equals + 1
				     : setting->flag ? NULL
						     : *words++,
				     problem)
			      : take_sandbox_option(word, problem)))
			return false;
	}
	serve_settings.default_seconds = MIN(serve_settings.default_seconds, serve_settings.max_seconds);
	return check_sandbox_options(problem);
}

void settings_print_help(FILE *to)
{
	fputs("Serves sandboxes to the E2B SDKs.\n\n"
	      "Usage: glovebox serve [OPTIONS]\n\n"
	      "The key is GLOVEBOX_API_KEY, or those in --keys; with neither, one is made and printed.\n"
	      "The options of 'glovebox run', such as --memory, --cpus and --allow-net, apply to each sandbox.\n\n",
	      to);
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		fprintf(to, "  %s %-*s %s\n", settings[i].name, 24 - (int)strlen(settings[i].name),
			settings[i].value_name, settings[i].help);
}
