#include "host/sandbox/options.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "host/base/command_line.h"
#include "host/base/mask.h"
#include "host/base/users.h"
#include "host/image/store.h"
#include "host/net/service.h"
#include "host/sandbox/environment.h"
#include "host/workspace/secrets.h"
#include "host/workspace/service.h"
#include "lib/units.h"
#include "lib/util.h"

#define MIN_MEMORY (8ULL << 20)
#define MAX_MEMORY (1ULL << 40)
#define MAX_PIDS 1000000
#define MIN_MILLICPUS 10
#define MAX_MILLICPUS (1024UL * MILLICPUS_PER_CPU)

#define FIELD(member) offsetof(struct run_options, member)

static bool reject(const struct option_use *use, const char *advice)
{
	return problem_set(use->problem, "--%s %s: %s", use->spec->name, use->value, advice);
}

static bool take_platform(const struct option_use *use)
{
	return strcmp(use->value, "trap") == 0 || strcmp(use->value, "ptrace") == 0 || strcmp(use->value, "kvm") == 0
		       ? take_text(use)
		       : reject(use, "no such platform; use trap, ptrace or kvm");
}

static bool take_out(const struct option_use *use)
{
	return *(const char **)use->field ? reject(use, "there can be only one such folder") : take_text(use);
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
static bool add_mount(const struct option_use *use, struct shared_tree mount)
{
	struct run_options *options = use->target;
	struct sandbox_config *sandbox = &options->sandbox;
	if (sandbox->mount_count == MAX_MOUNTS)
		return reject(use, "too many mounts; share a folder that holds several");
	for (size_t i = 0; i < sandbox->mount_count; i++)
		if (strcmp(sandbox->mounts[i].guest, mount.guest) == 0)
			return reject(use, "another --mount has that guest path");
	size_t at = sandbox->mount_count++;
	for (; at && strlen(sandbox->mounts[at - 1].guest) > strlen(mount.guest); at--)
		sandbox->mounts[at] = sandbox->mounts[at - 1];
	sandbox->mounts[at] = mount;
	return true;
}

/* The guest path starts at the last ":/", so a host path may hold colons. */
static bool take_mount(const struct option_use *use)
{
	struct run_options *options = use->target;
	const char *guest = NULL;
	for (const char *at = use->value; (at = strstr(at, ":/")); at++)
		guest = at + 1;
	if (!guest || guest == use->value + 1)
		return reject(use, "write HOST:GUEST[:ro|rw] with an absolute guest path, as in data:/data");
	const char *mode = strchrnul(guest, ':');
	if (*mode && strcmp(mode, ":ro") != 0 && strcmp(mode, ":rw") != 0)
		return reject(use, "the mode after the guest path must be ro or rw");
	AUTO_TEXT struct text tidy = {0};
	if (!tidy_path(guest, mode - guest, &tidy))
		return reject(use, "the guest path must lie below / and hold no '..'");
	struct words *kept = &options->kept;
	return words_add(kept, use->problem, "%.*s", (int)(guest - 1 - use->value), use->value) &&
	       words_add(kept, use->problem, "%s", tidy.bytes) &&
	       add_mount(use,
			 (struct shared_tree){kept->all[kept->count - 2], words_last(kept), strcmp(mode, ":rw") == 0});
}

bool options_add_workspace(struct run_options *options, struct shared_tree workspace, struct problem *problem)
{
	if (options->sandbox.workspace_count == MAX_WORKSPACES)
		return problem_set(problem, "a sandbox can have at most %d workspaces", MAX_WORKSPACES);
	options->sandbox.workspaces[options->sandbox.workspace_count++] = workspace;
	return true;
}

static bool take_workspace(const struct option_use *use)
{
	struct run_options *options = use->target;
	const char *name_end = strchrnul(use->value, ':');
	bool has_path = strncmp(name_end, ":/", 2) == 0;
	const char *mode = has_path ? strchrnul(name_end + 1, ':') : name_end;
	if (*mode && strcmp(mode, ":ro") != 0 && strcmp(mode, ":rw") != 0)
		return reject(use, "write NAME[:ro|rw], or NAME:/GUEST[:ro|rw] with an absolute guest path");
	AUTO_TEXT struct text tidy = {0};
	if (has_path && !tidy_path(name_end + 1, mode - name_end - 1, &tidy))
		return reject(use, "the guest path must lie below / and hold no '..'");
	struct words *kept = &options->kept;
	return words_add(kept, use->problem, "%.*s", (int)(name_end - use->value), use->value) &&
	       words_add(kept, use->problem, "%s", has_path ? tidy.bytes : "/workspace") &&
	       options_add_workspace(
		       options,
		       (struct shared_tree){kept->all[kept->count - 2], words_last(kept), strcmp(mode, ":rw") == 0},
		       use->problem);
}

static bool take_secret(const struct option_use *use)
{
	struct run_options *options = use->target;
	AUTO_TEXT struct text value = {0};
	AUTO_TEXT struct text setting = {0};
	if (options->skips_variables)
		return true;
	if (!secret_get(use->value, &value, use->problem))
		return false;
	text_printf(&setting, "%s=%s", use->value, value.bytes);
	if (setting.failed || !mask_add(value.bytes))
		return reject(use, strerror(ENOMEM));
	return environment_set(&options->environment, setting.bytes, use->problem);
}

static bool take_env(const struct option_use *use)
{
	struct run_options *options = use->target;
	return options->skips_variables || environment_set(&options->environment, use->value, use->problem);
}

static bool take_env_file(const struct option_use *use)
{
	struct run_options *options = use->target;
	return options->skips_variables || environment_load(&options->environment, use->value, use->problem);
}

static bool take_workdir(const struct option_use *use)
{
	struct run_options *options = use->target;
	struct words *kept = &options->kept;
	if (!words_add(kept, use->problem, "%s%s", use->value[0] == '/' ? "" : WORK_FOLDER "/", use->value))
		return false;
	options->workdir = words_last(kept);
	options->has_workdir = true;
	return strlen(words_last(kept)) < PATH_MAX || reject(use, strerror(ENAMETOOLONG));
}

static bool take_save_image(const struct option_use *use)
{
	return store_check_name(use->value, use->problem) && take_text(use);
}

static bool take_size(const struct option_use *use)
{
	return parse_size(use->value, use->field) || reject(use, "not a size; write it as 512M, 1.5G or bytes");
}

static bool take_memory(const struct option_use *use)
{
	const uint64_t *bytes = use->field;
	return take_size(use) && ((*bytes >= MIN_MEMORY && *bytes <= MAX_MEMORY) ||
				  reject(use, "give between 8M and 1T; a number without a unit is bytes"));
}

static bool take_disk(const struct option_use *use)
{
	const uint64_t *bytes = use->field;
	return take_size(use) &&
	       (*bytes >= 64 << 10 || reject(use, "give at least 64K; a number without a unit is bytes"));
}

static bool take_time(const struct option_use *use)
{
	return parse_time(use->value, use->field) || reject(use, "not a time; write it as 30, 500ms, 5m or 1h");
}

static bool take_cpus(const struct option_use *use)
{
	uint64_t millicpus;
	if (!parse_thousandths(use->value, &millicpus) || millicpus < MIN_MILLICPUS || millicpus > MAX_MILLICPUS)
		return reject(use, "give a number from 0.01 to 1024, such as 2 or 0.5");
	*(uint32_t *)use->field = millicpus;
	return true;
}

static bool take_pids(const struct option_use *use)
{
	uint64_t count;
	if (!parse_count(use->value, &count) || !count || count > MAX_PIDS)
		return reject(use, "give a whole number from 1 to 1000000");
	*(uint32_t *)use->field = count;
	return true;
}

static bool take_network(const struct option_use *use)
{
	struct run_options *options = use->target;
	return network_service_option(options->network, use->spec->name, use->value, use->problem);
}

// clang-format off
static const struct option_spec specs[] = {
	{"lang", 0, "NAME", "run the script as python, node or bash", take_text, FIELD(language)},
	{"image", 0, "NAME|DIR", "the root filesystem (the host's toolchain)", take_text, FIELD(image)},
	{"save-image", 0, "NAME", "on exit status 0, keep the root as an image", take_save_image, FIELD(save_image)},
	{"in", 0, "PATH", "copy a file or folder to /work/<its name>; repeatable", take_list, FIELD(inputs)},
	{"out", 0, "DIR", "copy what is in the guest's /out here at the end", take_out, FIELD(out)},
	{"mount", 0, "HOST:GUEST[:ro|rw]", "share a host folder or file (ro); repeatable", take_mount},
	{"workspace", 0, "NAME[:GUEST][:ro|rw]", "a lasting, encrypted folder (/workspace, ro); repeatable",
	 take_workspace},
	{"workspace-growth", 0, "SIZE", "how much each workspace may grow; 0 lifts it (16G)",
	 take_size, FIELD(sandbox.workspace_growth)},
	{"secret", 0, "NAME", "set the variable NAME to that stored secret; repeatable", take_secret},
	{"env", 'e', "NAME[=VALUE]", "set a variable; a bare name copies the host's value", take_env},
	{"env-file", 0, "FILE", "set the variables in a file of NAME=VALUE lines", take_env_file},
	{"workdir", 'w', "DIR", "the folder to start in (/work)", take_workdir},
	{"user", 'u', "USER[:GROUP]", "the guest's user, by name or number (root)", take_text, FIELD(user)},
	{"memory", 'm', "SIZE", "all memory, in-memory files included (1G)", take_memory, FIELD(sandbox.memory_bytes)},
	{"disk", 0, "SIZE", "in-memory files alone (three quarters of memory)", take_disk, FIELD(sandbox.disk_bytes)},
	{"cpus", 0, "N", "processors to keep busy at most; fractions too (all)", take_cpus, FIELD(sandbox.millicpus)},
	{"timeout", 0, "TIME", "wall-clock time; 0 lifts it (5m)", take_time, FIELD(sandbox.timeout)},
	{"cpu-time", 0, "TIME", "processor time, of all processes together (no limit)",
	 take_time, FIELD(sandbox.cpu_time)},
	{"pids", 0, "N", "processes and threads (1024)", take_pids, FIELD(sandbox.max_tasks)},
	{"max-output", 0, "SIZE", "standard output and error together; 0 lifts it (1G)",
	 take_size, FIELD(sandbox.max_output_bytes)},
	{"net", 0, "none|public", "public: all but private and local addresses (none)", take_network},
	{"allow-net", 0, "HOST[:PORT]", "allow a name, *.name, address or CIDR; repeatable", take_network},
	{"publish", 'p', "[ADDR:]HOSTPORT:PORT", "reach a guest's server from the host (127.0.0.1)", take_network},
	{"link", 0, "INTERFACE", "attach the guest to a veth or tap, with no policy", take_network},
	{"link-address", 0, "ADDR/BITS", "the guest's address on that link; repeatable", take_network},
	{"link-gateway", 0, "ADDR", "its default route", take_network},
	{"report", 0, "FILE", "write a JSON account of the run", take_text, FIELD(report)},
	{"trace", 0, NULL, "print each syscall, decoded", take_switch, FIELD(sandbox.trace)},
	{"platform", 0, "trap|ptrace|kvm", "how syscalls are caught (trap)", take_platform, FIELD(sandbox.platform)},
	{"no-rewrite", 0, NULL, "never patch the guest's syscall sites; slower",
	 take_switch, FIELD(sandbox.no_rewrite)},
	{"help", 'h', NULL, "show this", take_switch, FIELD(help)},
	{0},
};
// clang-format on

void options_print_help(FILE *to)
{
	option_print_help(to, specs, 4, 30);
}

static bool refuse(const struct option_use *use)
{
	if (use->spec)
		return problem_set(use->problem, "--%s needs a value: %s", use->spec->name, use->spec->value_name);
	return problem_set(use->problem, "unknown option %.*s; see 'glovebox run --help'", use->length, use->word);
}

static const struct option_table table = {specs, SYNTAX_GNU, refuse};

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
static bool take_options(struct run_options *options, char **words, ktime_t timeout, bool skips_variables,
			 struct problem *problem)
{
	*options = (struct run_options){
		.sandbox = {.platform = "trap",
			    .memory_bytes = 1 << 30,
			    .max_output_bytes = 1 << 30,
			    .max_tasks = 1024,
			    .timeout = timeout,
			    .workspace_growth = 16ULL << 30,
			    .user = GUEST_ROOT},
		.workdir = WORK_FOLDER,
		.network = network_service_create(),
		.workspaces = workspace_service_create(),
		.given = words,
		.skips_variables = skips_variables,
	};
	if (!options->network || !options->workspaces)
		return problem_set(problem, "cannot read the options: %m");
	options->sandbox.services[options->sandbox.service_count++] = options->network;
	options->sandbox.services[options->sandbox.service_count++] = options->workspaces;
	while (!options->help && is_option(*words))
		if (!option_take(&table, &words, &(struct option_use){options, problem}))
			return false;
	struct sandbox_config *sandbox = &options->sandbox;
	options->given_workspace_count = sandbox->workspace_count;
	if (!workspace_service_configure(options->workspaces, sandbox, problem))
		return false;
	if (sandbox->disk_bytes > sandbox->memory_bytes)
		return problem_set(problem, "--disk is more than --memory, which holds the files; raise --memory too");
	if (!sandbox->disk_bytes)
		sandbox->disk_bytes = sandbox->memory_bytes / 4 * 3;
	options->arguments = words;
	return !options->user || options->image || users_resolve(options->user, &sandbox->user, problem);
}

bool options_parse(struct run_options *options, char **words, struct problem *problem)
{
	return take_options(options, words, 300 * NS_PER_SEC, false, problem) &&
	       (options->help || take_program(options, options->arguments, problem));
}

static bool take_only_options(struct run_options *options, char **words, bool skips_variables, struct problem *problem)
{
	if (!take_options(options, words, 0, skips_variables, problem))
		return false;
	if (!options->help && options->arguments[0])
		return problem_set(problem,
				   "%s: a new sandbox takes only options; run commands in it with 'glovebox exec'",
				   options->arguments[0]);
	return !options->language || problem_set(problem, "--lang goes with 'glovebox run' and a script");
}

bool options_parse_staying_up(struct run_options *options, char **words, struct problem *problem)
{
	return take_only_options(options, words, false, problem);
}

bool options_parse_to_pass_on(struct run_options *options, char **words, struct problem *problem)
{
	return take_only_options(options, words, true, problem);
}

bool options_to_words(const struct run_options *options, struct words *words, struct problem *problem)
{
	const struct sandbox_config *sandbox = &options->sandbox;
	bool ok = true;
	for (char **word = options->given; ok && *word; word++)
		ok = words_add(words, problem, "%s", *word);
	for (size_t i = 0; ok && i < options->environment.count; i++)
		ok = words_add(words, problem, "--env=%s", options->environment.all[i]);
	for (size_t i = options->given_workspace_count; ok && i < sandbox->workspace_count; i++)
		ok = words_add(words, problem, "--workspace=%s:%s:%s", sandbox->workspaces[i].host,
			       sandbox->workspaces[i].guest, sandbox->workspaces[i].writable ? "rw" : "ro");
	/* Of these, the last use counts. */
	return ok && (!options->image || words_add(words, problem, "--image=%s", options->image)) &&
	       (!options->user || words_add(words, problem, "--user=%s", options->user)) &&
	       (!options->has_workdir || words_add(words, problem, "--workdir=%s", options->workdir)) &&
	       words_add(words, problem, "--workspace-growth=%" PRIu64, sandbox->workspace_growth);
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
