#include "host/cmd/shim/options.h"

#include <fcntl.h>
#include <stdio.h>
#include <strings.h>

#include "host/base/descriptor.h"
#include "host/cmd/shim/wire.h"

#define OPTIONS_TYPE "runtimeoptions.v1.Options"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\r"
#define MAX_FILE_BYTES 65536

static char *skip_blanks(char *text)
{
	return text + strspn(text, BLANKS);
}

static bool is_at_end(char *text)
{
	text = skip_blanks(text);
	return !*text || *text == '#';
}

/* Leaves the name in line, and returns the value without its quotes, or NULL. */
static char *split_setting(char *line)
{
	char *name_end = line + strcspn(line, BLANKS "="), *equals = skip_blanks(name_end);
	if (*equals != '=')
		return NULL;
	char *value = skip_blanks(equals + 1);
	bool is_quoted = *value == '"' || *value == '\'';
	char *end = is_quoted ? strchr(value + 1, *value) : value + strcspn(value, BLANKS "#");
	if (!end || !is_at_end(end + is_quoted))
		return NULL;
	*name_end = *end = '\0';
	return value + is_quoted;
}

/* containerd passes its own settings along. The form of a cgroup's path already tells whether it is systemd's. */
static bool is_needless(const char *name)
{
	return !strcasecmp(name, "TypeUrl") || !strcasecmp(name, "ConfigPath") || !strcasecmp(name, "SystemdCgroup");
}

bool shim_options_parse(char *text, const char *label, struct shim_options *options, struct problem *problem)
{
	if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		text += strlen(BYTE_ORDER_MARK);
	for (int number = 1; text; number++) {
		char *line = skip_blanks(strsep(&text, "\n"));
		if (is_at_end(line))
			continue;
		const char *value = split_setting(line);
		if (!value)
			return problem_set(problem, "%s, line %d: write a setting as in: platform = \"trap\"", label,
					   number);
		if (is_needless(line))
			continue;
		if (strcasecmp(line, "platform") != 0)
			return problem_set(problem, "%s, line %d: no option is called %.100s; the only one is platform",
					   label, number, line);
		if (snprintf(options->platform, sizeof options->platform, "%s", value) >= sizeof options->platform)
			return problem_set(problem, "%s, line %d: no platform is called %.100s", label, number, value);
	}
	return true;
}

bool shim_options_read(const Pb__Any *given, struct shim_options *options, struct problem *problem)
{
	if (!given || !strstr(given->type, OPTIONS_TYPE))
		return true;
	AUTO_MESSAGE Pb__Options *source = wire_unpack(&pb__options__descriptor, given->value);
	AUTO_TEXT struct text text = {0};
	if (!source)
		return problem_set(problem, "the runtime's options are malformed");
	if (*source->path) {
		if (!read_file_at(AT_FDCWD, source->path, &text, MAX_FILE_BYTES))
			return problem_set(problem, "cannot read the runtime's options in %s: %m", source->path);
	} else if (source->body.len) {
		text_append(&text, source->body.data, source->body.len);
	}
	return !text.size ||
	       shim_options_parse(text.bytes, *source->path ? source->path : "the runtime's options", options, problem);
}
