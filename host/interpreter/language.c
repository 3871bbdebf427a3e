#include "host/interpreter/language.h"

#include <strings.h>

#include "host/client/client.h"

#define EMBED(name, file) \
	extern const char(name)[]; \
	__asm__(".pushsection .rodata\n" #name ": .ascii \"GLOVEBOX_DRIVER=\"\n" \
		".incbin \"host/interpreter/drivers/" file "\"\n.byte 0\n.popsection")

EMBED(python_driver, "driver.py");
EMBED(javascript_driver, "driver.js");
EMBED(bash_driver, "driver.sh");

static const struct language languages[] = {
	/* -u reaches the C library's streams too. The working folder leaves the path, lest it hide the driver's
	   imports. */
	{"python",
	 {"py", "python3"},
	 {"python3", "-u", "-c",
	  "import sys; sys.path[:] = filter(None, sys.path); import os; "
	  "exec(compile(os.environ.pop('GLOVEBOX_DRIVER'), '<driver>', 'exec'))"},
	 python_driver},
	{"javascript", {"js", "node"}, {"node", "-e", "eval(process.env.GLOVEBOX_DRIVER)"}, javascript_driver},
	{"bash", {"sh", "shell"}, {"bash", "-c", "eval \"$GLOVEBOX_DRIVER\""}, bash_driver},
};

const struct language *language_find(const char *name, struct glovebox_error *error)
{
	for (const struct language *language = languages; language < languages + ARRAY_SIZE(languages); language++)
		if (!name || !strcasecmp(name, language->name) || !strcasecmp(name, language->aliases[0]) ||
		    !strcasecmp(name, language->aliases[1]))
			return language;
	library_fail(error, EINVAL, "there is no language '%s'; use python, javascript or bash", name);
	return NULL;
}
