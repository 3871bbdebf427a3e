#include "host/sandbox/root.h"

#include <stdio.h>

#include "host/image/save.h"
#include "host/sandbox/environment.h"

static bool add_variables(const struct image *image, struct words *environment, struct problem *problem)
{
	for (const char *variable = image->variables; *variable; variable += strlen(variable) + 1) {
		const char *value = strchr(variable, '=') + 1;
		AUTO_TEXT struct text name = {0};
		text_append(&name, variable, value - 1 - variable);
		if (name.failed || !environment_default(environment, name.bytes, value, problem))
			return problem_set(problem, "out of memory");
	}
	return true;
}

bool root_prepare(struct image *image, struct run_options *options, struct problem *problem)
{
	if (!options->image)
		return true;
	if (!image_acquire(image, options->image, problem))
		return false;
	struct sandbox_config *sandbox = &options->sandbox;
	sandbox->root = image->version.path;
	sandbox->root_is_image = image->has_index;
	if (image->workdir && !options->has_workdir)
		options->workdir = image->workdir;
	return image_resolve_user(image, options->user ?: image->user ?: "0", &sandbox->user, problem) &&
	       add_variables(image, &options->environment, problem);
}

void root_save(struct image *image, const struct run_options *options, const struct job *job, struct monitor *monitor)
{
	char script[PATH_MAX];
	const char *left_out[3] = {"/out"};
	if (job->item_count && !job->items[0].host_path) {
		snprintf(script, sizeof script, "%s/%s", job->folder, job->items[0].name);
		left_out[1] = script;
	}
	image_save(monitor, &(struct image_save){options->save_image, image, left_out});
}
