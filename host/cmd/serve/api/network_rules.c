/* A request's network rules. They can only take away from what the operator's options allow. */
#include <stdlib.h>
#include <string.h>

#include "host/cmd/serve/api/routes.h"
#include "lib/util.h"

static bool is_set(const json_t *value)
{
	return json_is_true(value) || json_string_length(value) || json_array_size(value) || json_object_size(value);
}

static bool is_flag(const json_t *value)
{
	return !value || json_is_null(value) || json_is_boolean(value);
}

static bool is_text_list(const json_t *list)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!json_is_string(json_array_get(list, i)))
			return false;
	return !list || json_is_null(list) || json_is_array(list);
}

static bool is_everywhere(const char *rule)
{
	return strcmp(rule, "0.0.0.0/0") == 0 || strcmp(rule, "::/0") == 0;
}

/* A client cannot tell that a rule was ignored, so what is not enforced is refused. */
static bool check_rules(struct request *request, const json_t *internet_access, const json_t *network)
{
	static const char *const missing[] = {"rules", "egressProxy", "dnsServers", "maskRequestHost", "httpsPorts"};
	const json_t *denied = json_object_get(network, "denyOut");
	if ((network && !json_is_null(network) && !json_is_object(network)) || !is_flag(internet_access) ||
	    !is_flag(json_object_get(network, "allowPublicTraffic")) || !is_text_list(denied) ||
	    !is_text_list(json_object_get(network, "allowOut")))
		return reply_error(request, 400,
				   "allowOut and denyOut must be lists of strings, and flags true or false");
	for (size_t i = 0; i < ARRAY_SIZE(missing); i++)
		if (is_set(json_object_get(network, missing[i])))
			return reply_error(request, 501, "glovebox does not offer network.%s", missing[i]);
	bool denies_all = json_is_false(internet_access) || !json_array_size(denied);
	for (size_t i = 0; i < json_array_size(denied); i++)
		denies_all |= is_everywhere(json_string_value(json_array_get(denied, i)));
	return denies_all ||
	       reply_error(request, 501, "denyOut can only deny 0.0.0.0/0; name what is allowed in allowOut");
}

bool apply_network_rules(struct request *request, const json_t *internet_access, const json_t *network,
			 struct glovebox *sandbox)
{
	bool is_sound = check_rules(request, internet_access, network);
	if (!is_sound || !sandbox)
		return is_sound;
	const json_t *allowed = json_object_get(network, "allowOut");
	bool narrows = json_is_false(internet_access) || is_set(json_object_get(network, "denyOut")) || is_set(allowed);
	const char **rules = calloc(json_array_size(allowed) + 1, sizeof *rules);
	if (!rules)
		return reply_unread(request, -ENOMEM);
	for (size_t i = 0; i < json_array_size(allowed); i++) {
		rules[i] = json_string_value(json_array_get(allowed, i));
		if (is_everywhere(rules[i]))
			rules[i] = "public";
	}
	struct glovebox_error error;
	int result = glovebox_narrow_network(sandbox, narrows ? rules : NULL, &error);
	free(rules);
	return !result || reply_failure(request, &error);
}
