#include "host/cmd/serve/state/tenants.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "host/base/descriptor.h"
#include "host/base/text_file.h"

#define KEY_VARIABLE "GLOVEBOX_API_KEY"
#define BLANKS " \t\r"
#define MAX_FILE_BYTES (1024 * 1024UL)

static struct tenant *tenants;
static size_t count;

size_t tenant_count(void)
{
	return count;
}

void random_token(char *token, size_t size)
{
	randombytes_buf(token, size);
	for (size_t i = 0; i < size; i++)
		token[i] = "0123456789abcdef"[token[i] & 15];
	token[size - 1] = '\0';
}

bool token_matches(const char *shown, const char *token)
{
	size_t length = strlen(token);
	return shown && strnlen(shown, length + 1) == length && sodium_memcmp(shown, token, length) == 0;
}

const struct tenant *tenant_with_key(const char *key)
{
	const struct tenant *found = NULL;
	unsigned char digest[crypto_hash_sha256_BYTES];
	if (!key)
		return NULL;
	crypto_hash_sha256(digest, (const unsigned char *)key, strlen(key));
	for (size_t i = 0; i < count; i++)
		if (sodium_memcmp(digest, tenants[i].key_digest, sizeof digest) == 0)
			found = &tenants[i];
	return found;
}

const struct tenant *tenant_named(const char *name, size_t length)
{
	for (size_t i = 0; i < count; i++)
		if (strlen(tenants[i].name) == length && memcmp(tenants[i].name, name, length) == 0)
			return &tenants[i];
	return NULL;
}

static char *unquote(char *word)
{
	size_t length = strlen(word);
	if (length < 3 || !strchr("\"'", *word) || word[length - 1] != *word)
		return word;
	word[length - 1] = '\0';
	return word + 1;
}

/* Returns what is wrong, or NULL. That never shows the name, which by mistake may be a key. */
static const char *add_tenant(const char *name, char *key)
{
	key = unquote(key);
	if (strlen(name) > MAX_TENANT_NAME || name[strspn(name, NAME_CHARACTERS)] || *name == '-')
		return "a name is up to 32 letters, digits, '_' and '-', and comes before its key";
	for (const char *at = key; *at; at++)
		if (*at <= ' ' || *at > '~')
			return "a key is printable ASCII without spaces";
	if (strchr("\"'`", *key) || strchr("\"'`,;", key[strlen(key) - 1]))
		return "the key has a stray quote, comma or semicolon; remove it";
	/* Taken as they stand, these would make a tenant whose key can be guessed, or is not the one that was meant. */
	if (strcasecmp(key, "key") == 0 || strcasestr(key, "api_key") || strcasecmp(key, "api-key") == 0)
		return "that is a heading or a variable's name; write only the tenant's name and its key";
	if (tenant_named(name, strlen(name)) || tenant_with_key(key))
		return "another tenant has that name or key";
	struct tenant *more = reallocarray(tenants, count + 1, sizeof *tenants);
	if (!more)
		return "out of memory";
	tenants = more;
	struct tenant *tenant = &tenants[count];
	tenant->index = count++;
	memcpy(tenant->name, name, strlen(name) + 1);
	crypto_hash_sha256(tenant->key_digest, (const unsigned char *)key, strlen(key));
	return NULL;
}

static bool load_file(const char *file, struct problem *problem)
{
	AUTO_TEXT struct text contents = {0};
	if (!read_file_at(AT_FDCWD, file, &contents, MAX_FILE_BYTES))
		return problem_set(problem, "--keys: cannot read %s: %m", file);
	text_file_clean(&contents);
	if (contents.failed)
		return problem_set(problem, "out of memory");
	if (contents.size && memchr(contents.bytes, '\0', contents.size))
		return problem_set(problem, "--keys %s is not text; save it as UTF-8", file);
	char *rest = contents.bytes;
	for (unsigned number = 1; rest; number++) {
		char *words, *name = strtok_r(strsep(&rest, "\n"), BLANKS, &words);
		if (!name || *name == '#')
			continue;
		char *key = strtok_r(NULL, BLANKS, &words), *extra = strtok_r(NULL, BLANKS, &words);
		const char *mistake = !key || *key == '#' || (extra && *extra != '#') ? "write NAME KEY"
										      : add_tenant(unquote(name), key);
		if (mistake)
			return problem_set(problem, "--keys %s, line %u: %s", file, number, mistake);
	}
	return count || problem_set(problem, "--keys %s holds no key; write lines of NAME KEY", file);
}

bool tenants_load(const char *file, const char **made_key, struct problem *problem)
{
	static char made[sizeof "e2b_" + 40] = "e2b_";
	char *key = strdupa(getenv(KEY_VARIABLE) ?: "");
	*made_key = NULL;
	if (!*key && !file) {
		random_token(made + strlen("e2b_"), sizeof made - strlen("e2b_"));
		*made_key = key = made;
	}
	const char *mistake = *key ? add_tenant(DEFAULT_TENANT, key) : NULL;
	if (mistake)
		return problem_set(problem, KEY_VARIABLE ": %s", mistake);
	unsetenv(KEY_VARIABLE);
	return !file || load_file(file, problem);
}
