#include "host/cmd/serve/api/caller.h"

#include <stdlib.h>
#include <string.h>

#include "host/cmd/serve/http/wire.h"

bool find_caller(struct request *request, struct caller *caller)
{
	struct glovebox_error error;
	const char *header = http_header(request, "Authorization") ?: "", *name = http_query(request, "username");
	*caller = (struct caller){request->sandbox->handle, .account = request->sandbox->user};
	char *decoded = NULL;
	/* A signature covers only the name in the query. */
	if (!name && !http_query(request, "signature") && strncasecmp(header, "Basic ", strlen("Basic ")) == 0) {
		name = decoded = decode_base64(header + strlen("Basic "), &(size_t){0});
		if (!decoded)
			return reply_error(request, 401, "the Authorization header is not base64");
		*strchrnul(decoded, ':') = '\0';
	}
	int result = 0;
	if (name && *name && strcmp(name, caller->account.name) != 0) {
		result = glovebox_find_user(caller->sandbox, name, &caller->account, &error);
		caller->user = caller->account.name;
	}
	free(decoded);
	return !result || reply_failure(request, &error);
}

static bool append_parts(char path[PATH_MAX], size_t *size, const char *parts)
{
	for (size_t length; *parts; parts += length + (parts[length] == '/')) {
		length = strcspn(parts, "/");
		if (length == 2 && strncmp(parts, "..", 2) == 0) {
			const char *slash = memrchr(path, '/', *size);
			*size = slash ? slash - path : 0;
		} else if (length > 1 || (length && *parts != '.')) {
			if (length + 1 >= PATH_MAX - *size)
				return false;
			path[*size] = '/';
			memcpy(path + *size + 1, parts, length);
			*size += length + 1;
		}
	}
	return true;
}

bool resolve_caller_path(struct request *request, const struct caller *caller, const char *given, char path[PATH_MAX])
{
	size_t size = 0;
	given = given ?: "";
	bool is_home = given[0] == '~' && (!given[1] || given[1] == '/');
	if ((given[0] != '/' && !append_parts(path, &size, caller->account.home)) ||
	    !append_parts(path, &size, given + is_home))
		return reply_error(request, 400, "the path is longer than %d bytes", PATH_MAX - 1);
	if (!size)
		path[size++] = '/';
	path[size] = '\0';
	return true;
}
