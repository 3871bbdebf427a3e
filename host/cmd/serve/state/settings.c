#include "host/cmd/serve/state/settings.h"

#include <stdio.h>
#include <string.h>

#include "host/base/command_line.h"
#include "lib/units.h"
#include "lib/util.h"

#define MEBIBYTE (1024 * 1024ULL)
#define MAX_SECONDS (3650 * 86400ULL)
#define FIELD(member) offsetof(struct serve_settings, member)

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

static bool check_number(const struct option_use *use, bool is_number)
{
	const struct option_spec *spec = use->spec;
	const uint64_t *number = use->field;
	return (is_number && *number >= spec->least && *number <= spec->most) ||
	       problem_set(use->problem, "--%s %s: that is no %s, or is out of range; see 'glovebox serve --help'",
			   spec->name, use->value, spec->value_name);
}

static bool take_count(const struct option_use *use)
{
	return check_number(use, parse_count(use->value, use->field));
}

static bool take_size(const struct option_use *use)
{
	return check_number(use, parse_size(use->value, use->field));
}

static bool take_milliseconds(const struct option_use *use)
{
	ktime_t time = 0;
	bool is_time = parse_time(use->value, &time);
	*(uint64_t *)use->field = time / NS_PER_MS;
	return check_number(use, is_time);
}

static bool take_seconds(const struct option_use *use)
{
	ktime_t time = 0;
	bool is_time = parse_time(use->value, &time);
	*(uint64_t *)use->field = (time / NS_PER_MS + 999) / 1000;
	return check_number(use, is_time);
}

static const struct option_spec specs[] = {
	{"listen", 0, "ADDR:PORT", "where to listen; port 0 takes a free one (127.0.0.1:3000)", take_text,
	 FIELD(listen)},
	{"keys", 0, "FILE", "tenants, as lines of NAME KEY", take_text, FIELD(keys_file)},
	{"domain", 0, "NAME[:PORT]", "what getHost's names end in (localhost and the port)", take_text, FIELD(domain)},
	{"public-ports", 0, NULL, "guests' ports need no token, also with --domain or beyond loopback", take_switch,
	 FIELD(public_ports)},
	{"adopt", 0, "WORKSPACE", "make a volume of it, for the tenant that its name gives; repeatable", take_list,
	 FIELD(adopted)},
	{"timeout", 0, "TIME", "a sandbox's life, if its request names none (5m)", take_seconds, FIELD(default_seconds),
	 1, MAX_SECONDS},
	{"max-timeout", 0, "TIME", "the longest that a request may name (24h)", take_seconds, FIELD(max_seconds), 1,
	 MAX_SECONDS},
	{"max-sandboxes", 0, "N", "sandboxes at once (256)", take_count, FIELD(max_sandboxes), 1, INT32_MAX},
	{"max-per-tenant", 0, "N", "one tenant's sandboxes at once; 0 lifts it (a fair share)", take_count,
	 FIELD(max_per_tenant), 0, INT32_MAX},
	{"max-memory", 0, "SIZE", "the --memory of all sandboxes together; 0 lifts it (0)", take_size,
	 FIELD(max_memory), 0, INT64_MAX},
	{"max-memory-used", 0, "SIZE", "what all sandboxes really use; 0 lifts it (with several tenants, the host's)",
	 take_size, FIELD(max_memory_used), 0, INT64_MAX},
	{"max-storage", 0, "SIZE", "all volumes together; 0 lifts it (with several tenants, their disk)", take_size,
	 FIELD(max_storage), 0, INT64_MAX},
	{"workspace-growth", 0, "SIZE", "how much a volume may grow in one sandbox; 0 lifts it (16G)", take_size,
	 FIELD(volume_growth), 0, INT64_MAX},
	{"max-body", 0, "SIZE", "a request's JSON (8M)", take_size, FIELD(max_body), 1, INT32_MAX},
	{"max-upload", 0, "SIZE", "a request's files, or its body for a guest's port (1G)", take_size,
	 FIELD(max_upload), 1, INT64_MAX},
	{"max-connections", 0, "N", "clients' connections at once (4096)", take_count, FIELD(max_connections), 1,
	 INT32_MAX},
	{"client-timeout", 0, "TIME", "how long a client may keep the service waiting (1m)", take_milliseconds,
	 FIELD(client_timeout_ms), 1, INT32_MAX},
	{0},
};

static bool refuse(const struct option_use *use)
{
	const struct option_spec *spec = use->spec;
	return problem_set(use->problem, "--%s needs a value: --%s %s", spec->name, spec->name, spec->value_name);
}

/* Takes one of the service's own options, or sets a word aside for the sandboxes. */
static bool take_word(char ***words, struct problem *problem)
{
	static const struct option_spec unsuited[] = {{"out"},		{"report"}, {"save-image"},
						      {"publish", 'p'}, {"link"},   {0}};
	static const struct option_table own = {specs, SYNTAX_GNU_GREEDY, refuse};
	const char *word = **words;
	if (option_find(&own, word))
		return option_take(&own, words, &(struct option_use){&serve_settings, problem});
	if (option_find(&(struct option_table){unsuited}, word))
		return problem_set(problem, "%.*s suits one sandbox, not all of a service's; leave it out",
				   word[1] == '-' ? (int)strcspn(word, "=") : 2, word);
	return words_add(&serve_settings.sandbox_words, problem, "%s", *(*words)++);
}

bool settings_parse(char **words, struct problem *problem)
{
	struct run_options *options = &serve_settings.options;
	while (*words)
		if (!take_word(&words, problem))
			return false;
	if (!options_parse_staying_up(options, serve_settings.sandbox_words.all ?: words, problem))
		return false;
	serve_settings.help = options->help;
	words_free(&options->environment); /* Each sandbox reads its files and secrets afresh. */
	options->sandbox.workspace_growth = serve_settings.volume_growth;
	serve_settings.default_seconds = MIN(serve_settings.default_seconds, serve_settings.max_seconds);
	return options->help || !serve_settings.max_memory ||
	       serve_settings.max_memory >= options->sandbox.memory_bytes ||
	       problem_set(problem, "--max-memory is less than one sandbox's --memory; change either");
}

void settings_print_help(FILE *to)
{
	fputs("Serves sandboxes to the E2B SDKs.\n\n"
	      "Usage: glovebox serve [OPTIONS]\n\n"
	      "The key is GLOVEBOX_API_KEY, or those in --keys; with neither, one is made and printed.\n"
	      "The options of 'glovebox run', such as --memory, --cpus and --allow-net, apply to each sandbox.\n\n",
	      to);
	option_print_help(to, specs, 0, 25);
}
