#include "host/sandbox/environment.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "host/base/descriptor.h"
#include "host/base/text_file.h"

#define MAX_FILE_BYTES (1 << 20)
#define MAX_VARIABLES 16384
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define BLANKS " \t\r"

static char **find(const struct words *environment, const char *name, size_t length)
{
	for (size_t i = 0; i < environment->count; i++)
		if (strncmp(environment->all[i], name, length) == 0 && environment->all[i][length] == '=')
			return &environment->all[i];
	return NULL;
}

/* A NULL value stands for the host's. */
static bool put(struct words *environment, const char *name, size_t length, const char *value, struct problem *problem)
{
	if (!value) {
		char *whole_name = strndup(name, length);
		if (!whole_name)
			return problem_set(problem, "out of memory");
		value = getenv(whole_name);
		free(whole_name);
	}
	if (!value)
		return true;
	if (environment->count == MAX_VARIABLES)
		return problem_set(problem, "more than %d environment variables; pass data with --in", MAX_VARIABLES);
	if (!words_add(environment, problem, "%.*s=%s", (int)length, name, value))
		return false;
	char **first = find(environment, name, length), **added = &environment->all[environment->count - 1];
	if (first != added) {
		free(*first);
		*first = *added;
		*added = NULL;
		environment->count--;
	}
	return true;
}

bool environment_set(struct words *environment, const char *setting, struct problem *problem)
{
	size_t length = strcspn(setting, "=");
	if (!length)
		return problem_set(problem, "--env: the name is missing; write NAME=VALUE or NAME");
	return put(environment, setting, length, setting[length] ? setting + length + 1 : NULL, problem);
}

bool environment_default(struct words *environment, const char *name, const char *value, struct problem *problem)
{
	return find(environment, name, strlen(name)) || put(environment, name, strlen(name), value, problem);
}

bool environment_complete(struct words *environment, const char *home, const char *terminal_type,
			  struct problem *problem)
{
	return environment_default(environment, "PATH", DEFAULT_PATH, problem) &&
	       environment_default(environment, "HOME", home, problem) &&
	       environment_default(environment, "LANG", "C.UTF-8", problem) &&
	       (!terminal_type || environment_default(environment, "TERM", terminal_type, problem));
}

const char *environment_terminal_type(void)
{
	return getenv("TERM") ?: "xterm";
}

static bool is_line_end(const char *at)
{
	at += strspn(at, BLANKS);
	return !*at || *at == '\n' || *at == '#';
}

/* Returns what follows the closing quote, or NULL if there is none. */
static const char *read_quoted(const char *at, struct text *value)
{
	static const char escapes[] = "\"\\$`n", meanings[] = "\"\\$`\n";
	char quote = *at++;
	for (; *at != quote; at++) {
		if (!*at)
			return NULL;
		const char *escape = quote == '"' && *at == '\\' && at[1] ? strchr(escapes, at[1]) : NULL;
		text_append(value, escape ? &meanings[escape - escapes] : at, 1);
		at += escape != NULL;
	}
	return at + 1;
}

/* Up to a comment or the line's end, without the blanks before it. */
static const char *read_bare(const char *at, struct text *value)
{
	size_t size = 0;
	for (size_t i = 0; at[i] && at[i] != '\n' && !(at[i] == '#' && strchr(BLANKS, at[i - 1])); i++)
		if (!strchr(BLANKS, at[i]))
			size = i + 1;
	text_append(value, at, size);
	return at + size;
}

/* Quoted parts may follow one another, as in a shell's 'it'\''s'. */
static const char *read_value(const char *at, struct text *value)
{
	if (*at != '"' && *at != '\'')
		return read_bare(at, value);
	while (at && (*at == '"' || *at == '\'' || (at[0] == '\\' && at[1] == '\''))) {
		if (*at == '\\') {
			text_append(value, "'", 1);
			at += 2;
		} else {
			at = read_quoted(at, value);
		}
	}
	return at;
}

/* Moves *position to the end of the setting's last line. Returns NULL, or what is wrong. */
static const char *load_setting(struct words *environment, const char **position, struct problem *problem)
{
	const char *name = *position + strspn(*position, BLANKS);
	if (strncmp(name, "export", 6) == 0 && name[6] && strchr(BLANKS, name[6]))
		name += 6 + strspn(name + 6, BLANKS);
	size_t length = strcspn(name, "=\n#\"':" BLANKS);
	const char *at = name + length + strspn(name + length, BLANKS);
	bool has_value = *at == '=';
	if (!length || (!has_value && !is_line_end(at)))
		return "write NAME=VALUE, or NAME to copy the host's value";
	AUTO_TEXT struct text value = {0};
	if (has_value)
		at = read_value(at + 1 + strspn(at + 1, BLANKS), &value);
	if (!at)
		return "the closing quote is missing";
	if (!is_line_end(at))
		return "text follows the closing quote; put the whole value in quotes";
	*position = at;
	const char *given = value.size ? value.bytes : "";
	return !value.failed && put(environment, name, length, has_value ? given : NULL, problem) ? NULL
												  : "out of memory";
}

static unsigned line_number(const char *start, const char *at)
{
	unsigned line = 1;
	for (; start < at; start++)
		line += *start == '\n';
	return line;
}

bool environment_load(struct words *environment, const char *path, struct problem *problem)
{
	AUTO_TEXT struct text contents = {0};
	if (!read_file_at(AT_FDCWD, path, &contents, MAX_FILE_BYTES))
		return problem_set(problem, "--env-file %s: %m", path);
	text_file_clean(&contents);
	if (contents.failed || (contents.size && strlen(contents.bytes) != contents.size))
		return problem_set(problem, "--env-file %s: not a text file; save it as UTF-8", path);
	for (const char *at = contents.bytes; at; at = *at ? at + 1 : NULL) {
		const char *fault = is_line_end(at) ? NULL : load_setting(environment, &at, problem);
		if (fault)
			return problem_set(problem, "--env-file %s, line %u: %s", path, line_number(contents.bytes, at),
					   fault);
		at = strchrnul(at, '\n');
	}
	return true;
}
