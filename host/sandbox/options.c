#include "host/sandbox/options.h"

#include <limits.h>
#include <string.h>

#include "host/base/mask.h"
#include "host/base/units.h"
#include "host/base/users.h"
#include "host/image/store.h"
#include "host/net/service.h"
#include "host/sandbox/environment.h"
#include "host/workspace/secrets.h"
#include "host/workspace/service.h"
#include "lib/util.h"

#define MIN_MEMORY (8ULL << 20)
#define MAX_MEMORY (1ULL << 40)
#define MAX_PIDS 1000000
#define MIN_MILLICPUS 10
#define MAX_MILLICPUS (1024UL * MILLICPUS_PER_CPU)

/* One use of an option. */
struct given {
	struct run_options *options;
	const char *name, *value;
	struct problem *problem;
};

struct option_spec {
	const char *name;
	char letter;
	const char *value_name;			 /* NULL: it takes none */
	bool (*take)(const struct given *given); /* NULL: the name is promised, and not built yet */
	const char *help;
};

static bool reject(const struct given *given, const char *advice)
{
	return problem_set(given->problem, "--%s %s: %s", given->name, given->value, advice);
}

static bool take_platform(const struct given *given)
{
	given->options->sandbox.platform = given->value;
	return strcmp(given->value, "trap") == 0 || strcmp(given->value, "ptrace") == 0 ||
	       strcmp(given->value, "kvm") == 0 || reject(given, "no such platform; use trap, ptrace or kvm");
}

static bool take_language(const struct given *given)
{
	given->options->language = given->value;
	return true;
}

static bool take_input(const struct given *given)
{
	return words_add(&given->options->inputs, given->problem, "%s", given->value);
}

static bool take_out(const struct given *given)
{
	if (given->options->out)
		return reject(given, "there can be only one such folder");
	given->options->out = given->value;
	return true;
}

static bool take_report(const struct given *given)
{
	given->options->report = given->value;
	return true;
}

/* Drops repeated slashes and ".". Returns false for a path with "..", and for the root. */
static bool tidy_path(const char *path, size_t size, struct text *tidy)
{
	for (size_t at = 0, length; at < size; at += length + 1) {
		length = MIN(strcspn(path + at, "/"), size - at);
		if (length == 2 && memcmp(path + at, "..", 2) == 0)
			return false;
		if (length > 1 || (length == 1 && path[at] != '.'))
			text_printf(tidy, "/%.*s", (int)length, path + at);
	}
	return tidy->size && tidy->size < PATH_MAX && !tidy->failed;
}

/* Keeps shorter guest paths first, so that no mount hides one inside it. */
static bool add_mount(const struct given *given, struct shared_tree mount)
{
	struct sandbox_config *sandbox = &given->options->sandbox;
	if (sandbox->mount_count == MAX_MOUNTS)
		return reject(given, "too many mounts; share a folder that holds several");
	for (size_t i = 0; i < sandbox->mount_count; i++)
		if (strcmp(sandbox->mounts[i].guest, mount.guest) == 0)
			return reject(given, "another --mount has that guest path");
	size_t at = sandbox->mount_count++;
	for (; at && strlen(sandbox->mounts[at - 1].guest) > strlen(mount.guest); at--)
		sandbox->mounts[at] = sandbox->mounts[at - 1];
	sandbox->mounts[at] = mount;
	return true;
}

/* The guest path starts at the last ":/", so a host path may hold colons. */
static bool take_mount(const struct given *given)
{
	const char *guest = NULL;
	for (const char *at = given->value; (at = strstr(at, ":/")); at++)
		guest = at + 1;
	if (!guest || guest == given->value + 1)
		return reject(given, "write HOST:GUEST[:ro|rw] with an absolute guest path, as in data:/data");
	const char *mode = strchrnul(guest, ':');
	if (*mode && strcmp(mode, ":ro") != 0 && strcmp(mode, ":rw") != 0)
		return reject(given, "the mode after the guest path must be ro or rw");
	AUTO_TEXT struct text tidy = {0};
	if (!tidy_path(guest, mode - guest, &tidy))
		return reject(given, "the guest path must lie below / and hold no '..'");
	struct words *kept = &given->options->kept;
	return words_add(kept, given->problem, "%.*s", (int)(guest - 1 - given->value), given->value) &&
	       words_add(kept, given->problem, "%s", tidy.bytes) &&
	       add_mount(given,
			 (struct shared_tree){kept->all[kept->count - 2], words_last(kept), strcmp(mode, ":rw") == 0});
}

static bool take_workspace(const struct given *given)
{
	const char *name_end = strchrnul(given->value, ':');
	bool has_path = strncmp(name_end, ":/", 2) == 0;
	const char *mode = has_path ? strchrnul(name_end + 1, ':') : name_end;
	if (*mode && strcmp(mode, ":ro") != 0 && strcmp(mode, ":rw") != 0)
		return reject(given, "write NAME[:ro|rw], or NAME:/GUEST[:ro|rw] with an absolute guest path");
	AUTO_TEXT struct text tidy = {0};
	if (has_path && !tidy_path(name_end + 1, mode - name_end - 1, &tidy))
		return reject(given, "the guest path must lie below / and hold no '..'");
	struct words *kept = &given->options->kept;
	given->options->sandbox.has_workspaces = true;
	return words_add(kept, given->problem, "%.*s", (int)(name_end - given->value), given->value) &&
	       workspace_service_add(given->options->workspaces, words_last(kept), has_path ? tidy.bytes : "/workspace",
				     strcmp(mode, ":rw") == 0, given->problem);
}

static bool take_secret(const struct given *given)
{
	AUTO_TEXT struct text value = {0};
	AUTO_TEXT struct text setting = {0};
	if (!secret_get(given->value, &value, given->problem))
		return false;
	text_printf(&setting, "%s=%s", given->value, value.bytes);
	if (setting.failed || !mask_add(value.bytes))
		return reject(given, strerror(ENOMEM));
	return environment_set(&given->options->environment, setting.bytes, given->problem);
}

static bool take_env(const struct given *given)
{
	return environment_set(&given->options->environment, given->value, given->problem);
}

static bool take_env_file(const struct given *given)
{
	return environment_load(&given->options->environment, given->value, given->problem);
}

static bool take_workdir(const struct given *given)
{
	struct words *kept = &given->options->kept;
	if (!words_add(kept, given->problem, "%s%s", given->value[0] == '/' ? "" : WORK_FOLDER "/", given->value))
		return false;
	given->options->workdir = words_last(kept);
	given->options->has_workdir = true;
	return strlen(words_last(kept)) < PATH_MAX || reject(given, strerror(ENAMETOOLONG));
}

static bool take_user(const struct given *given)
{
	given->options->user = given->value;
	return true;
}

static bool take_image(const struct given *given)
{
	given->options->image = given->value;
	return true;
}

static bool take_save_image(const struct given *given)
{
	given->options->save_image = given->value;
	return store_check_name(given->value, given->problem);
}

static bool take_size(const struct given *given, uint64_t *bytes)
{
	return parse_size(given->value, bytes) || reject(given, "not a size; write it as 512M, 1.5G or bytes");
}

static bool take_memory(const struct given *given)
{
	uint64_t *bytes = &given->options->sandbox.memory_bytes;
	return take_size(given, bytes) && ((*bytes >= MIN_MEMORY && *bytes <= MAX_MEMORY) ||
					   reject(given, "give between 8M and 1T; a number without a unit is bytes"));
}

static bool take_disk(const struct given *given)
{
	uint64_t *bytes = &given->options->sandbox.disk_bytes;
	return take_size(given, bytes) &&
	       (*bytes >= 64 << 10 || reject(given, "give at least 64K; a number without a unit is bytes"));
}

static bool take_workspace_growth(const struct given *given)
{
	uint64_t bytes;
	if (!take_size(given, &bytes))
		return false;
	workspace_service_limit_growth(given->options->workspaces, bytes);
	return true;
}

static bool take_max_output(const struct given *given)
{
	return take_size(given, &given->options->sandbox.max_output_bytes);
}

static bool take_time(const struct given *given, ktime_t *time)
{
	return parse_time(given->value, time) || reject(given, "not a time; write it as 30, 500ms, 5m or 1h");
}

static bool take_timeout(const struct given *given)
{
	return take_time(given, &given->options->sandbox.timeout);
}

static bool take_cpu_time(const struct given *given)
{
	return take_time(given, &given->options->sandbox.cpu_time);
}

static bool take_cpus(const struct given *given)
{
	uint64_t millicpus;
	if (!parse_thousandths(given->value, &millicpus) || millicpus < MIN_MILLICPUS || millicpus > MAX_MILLICPUS)
		return reject(given, "give a number from 0.01 to 1024, such as 2 or 0.5");
	given->options->sandbox.millicpus = millicpus;
	return true;
}

static bool take_pids(const struct given *given)
{
	uint64_t count;
	if (!parse_count(given->value, &count) || !count || count > MAX_PIDS)
		return reject(given, "give a whole number from 1 to 1000000");
	given->options->sandbox.max_tasks = count;
	return true;
}

static bool take_network(const struct given *given)
{
	return network_service_option(given->options->network, given->name, given->value, given->problem);
}

static bool take_trace(const struct given *given)
{
	given->options->sandbox.trace = true;
	return true;
}

static bool take_no_rewrite(const struct given *given)
{
	given->options->sandbox.no_rewrite = true;
	return true;
}

static bool take_help(const struct given *given)
{
	given->options->help = true;
	return true;
}

// clang-format off
static const struct option_spec specs[] = {
	{"lang", 0, "NAME", take_language, "run the script as python, node or bash"},
	{"image", 0, "NAME|DIR", take_image, "the root filesystem (the host's toolchain)"},
	{"save-image", 0, "NAME", take_save_image, "on exit status 0, keep the root as an image"},
	{"in", 0, "PATH", take_input, "copy a file or folder to /work/<its name>; repeatable"},
	{"out", 0, "DIR", take_out, "copy what is in the guest's /out here at the end"},
	{"mount", 0, "HOST:GUEST[:ro|rw]", take_mount, "share a host folder or file (ro); repeatable"},
	{"workspace", 0, "NAME[:GUEST][:ro|rw]", take_workspace, "a lasting, encrypted folder (/workspace, ro); repeatable"},
	{"workspace-growth", 0, "SIZE", take_workspace_growth, "how much each workspace may grow; 0 lifts it (16G)"},
	{"secret", 0, "NAME", take_secret, "set the variable NAME to that stored secret; repeatable"},
	{"env", 'e', "NAME[=VALUE]", take_env, "set a variable; a bare name copies the host's value"},
	{"env-file", 0, "FILE", take_env_file, "set the variables in a file of NAME=VALUE lines"},
	{"workdir", 'w', "DIR", take_workdir, "the folder to start in (/work)"},
	{"user", 'u', "USER[:GROUP]", take_user, "the guest's user, by name or number (root)"},
	{"memory", 'm', "SIZE", take_memory, "all memory, in-memory files included (1G)"},
	{"disk", 0, "SIZE", take_disk, "in-memory files alone (three quarters of memory)"},
	{"cpus", 0, "N", take_cpus, "processors to keep busy at most; fractions too (all)"},
	{"timeout", 0, "TIME", take_timeout, "wall-clock time; 0 lifts it (5m)"},
	{"cpu-time", 0, "TIME", take_cpu_time, "processor time, of all processes together (no limit)"},
	{"pids", 0, "N", take_pids, "processes and threads (1024)"},
	{"max-output", 0, "SIZE", take_max_output, "standard output and error together; 0 lifts it (1G)"},
	{"net", 0, "none|public", take_network, "public: all but private and local addresses (none)"},
	{"allow-net", 0, "HOST[:PORT]", take_network, "allow a name, *.name, address or CIDR; repeatable"},
	{"publish", 'p', "[ADDR:]HOSTPORT:PORT", take_network, "reach a guest's server from the host (127.0.0.1)"},
	{"link", 0, "INTERFACE", take_network, "attach the guest to a veth or tap, with no policy"},
	{"link-address", 0, "ADDR/BITS", take_network, "the guest's address on that link; repeatable"},
	{"link-gateway", 0, "ADDR", take_network, "its default route"},
	{"report", 0, "FILE", take_report, "write a JSON account of the run"},
	{"trace", 0, NULL, take_trace, "print each syscall, decoded"},
	{"platform", 0, "trap|ptrace|kvm", take_platform, "how syscalls are caught (trap)"},
	{"no-rewrite", 0, NULL, take_no_rewrite, "never patch the guest's syscall sites; slower"},
	{"help", 'h', NULL, take_help, "show this"},
};
// clang-format on

void options_print_help(FILE *to)
{
	for (const struct option_spec *spec = specs; spec < specs + ARRAY_SIZE(specs); spec++) {
		if (!spec->take)
			continue;
		char letter[] = {'-', spec->letter, ',', '\0'}, usage[64];
		snprintf(usage, sizeof usage, "--%s %s", spec->name, spec->value_name ? spec->value_name : "");
		fprintf(to, "  %3s %-31s%s\n", spec->letter ? letter : "", usage, spec->help);
	}
}

/* Sets *value if the word holds one, as --name=value and -xvalue do. */
static const struct option_spec *find_spec(const char *word, const char **value)
{
	bool is_long = word[1] == '-';
	size_t length = is_long ? strcspn(word, "=") : 2;
	*value = word[length] ? word + length + (word[length] == '=') : NULL;
	for (const struct option_spec *spec = specs; spec < specs + ARRAY_SIZE(specs); spec++)
		if (is_long ? strlen(spec->name) == length - 2 && memcmp(spec->name, word + 2, length - 2) == 0
			    : spec->letter == word[1])
			return spec;
	return NULL;
}

/* Takes the option at *words, and moves past it. */
static bool take_option(struct run_options *options, char ***words, struct problem *problem)
{
	const char *word = *(*words)++, *value;
	const struct option_spec *spec = find_spec(word, &value);
	if (!spec)
		return problem_set(problem, "unknown option %.*s; see 'glovebox run --help'", (int)strcspn(word, "="),
				   word);
	if (!spec->take)
		return problem_set(problem, "--%s is not built yet", spec->name);
	if (!spec->value_name && value)
		return problem_set(problem, "--%s takes no value", spec->name);
	if (spec->value_name && !value && **words && strncmp(**words, "--", 2) != 0)
		value = *(*words)++;
	if (spec->value_name && (!value || !*value))
		return problem_set(problem, "--%s needs a value: %s", spec->name, spec->value_name);
	return spec->take(&(struct given){options, spec->name, value, problem});
}

static bool take_program(struct run_options *options, char **words, struct problem *problem)
{
	bool is_command = *words && strcmp(*words, "--") == 0;
	if (!words[is_command])
		return problem_set(problem,
				   "nothing to run: give a SCRIPT, or a command after '--'; see 'glovebox run --help'");
	if (is_command && options->language)
		return problem_set(problem, "--lang goes with a script or '-', not with a command after '--'");
	options->script = is_command ? NULL : words[0];
	options->arguments = words + 1;
	return true;
}

/* Leaves options->arguments at the first word that is no option. */
static bool take_options(struct run_options *options, char **words, ktime_t timeout, struct problem *problem)
{
	*options = (struct run_options){
		.sandbox = {.platform = "trap",
			    .memory_bytes = 1 << 30,
			    .max_output_bytes = 1 << 30,
			    .max_tasks = 1024,
			    .timeout = timeout,
			    .user = GUEST_ROOT},
		.workdir = WORK_FOLDER,
		.network = network_service_create(),
		.workspaces = workspace_service_create(),
	};
	if (!options->network || !options->workspaces)
		return problem_set(problem, "cannot read the options: %m");
	options->sandbox.services[options->sandbox.service_count++] = options->network;
	options->sandbox.services[options->sandbox.service_count++] = options->workspaces;
	while (!options->help && *words && (*words)[0] == '-' && (*words)[1] && strcmp(*words, "--") != 0)
		if (!take_option(options, &words, problem))
			return false;
	struct sandbox_config *sandbox = &options->sandbox;
	if (sandbox->disk_bytes > sandbox->memory_bytes)
		return problem_set(problem, "--disk is more than --memory, which holds the files; raise --memory too");
	if (!sandbox->disk_bytes)
		sandbox->disk_bytes = sandbox->memory_bytes / 4 * 3;
	options->arguments = words;
	return !options->user || options->image || users_resolve(options->user, &sandbox->user, problem);
}

bool options_parse(struct run_options *options, char **words, struct problem *problem)
{
	return take_options(options, words, 300 * NS_PER_SEC, problem) &&
	       (options->help || take_program(options, options->arguments, problem));
}

bool options_parse_staying_up(struct run_options *options, char **words, struct problem *problem)
{
	if (!take_options(options, words, 0, problem))
		return false;
	if (!options->help && options->arguments[0])
		return problem_set(problem,
				   "%s: a new sandbox takes only options; run commands in it with 'glovebox exec'",
				   options->arguments[0]);
	return !options->language || problem_set(problem, "--lang goes with 'glovebox run' and a script");
}

void options_free(struct run_options *options)
{
	if (options->network)
		options->network->ops->destroy(options->network);
	if (options->workspaces)
		options->workspaces->ops->destroy(options->workspaces);
	words_free(&options->environment);
	words_free(&options->inputs);
	words_free(&options->kept);
}
