#include "host/vault/key.h"

#include <fcntl.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/descriptor.h"
#include "host/state.h"
#include "host/vault/sealed.h"

#define KEY_FOLDER "keys"
#define KEY_NAME "key"
#define KEY_FAMILY "glovebox-key-"
#define KEY_PREFIX KEY_FAMILY "1:"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define DERIVATION_CONTEXT "glovebox"

enum { FOR_FILES = 1, FOR_OBJECTS, FOR_ID };
enum { KEY_DIGITS = 2 * KEY_BYTES };

/* Of two commands that both make one, the second keeps the first's. */
static bool create_key(const char *path, struct problem *problem)
{
	AUTO_CLOSE int folder = state_open(STATE_CONFIG, KEY_FOLDER, problem);
	if (folder < 0)
		return false;
	uint8_t key[KEY_BYTES];
	char line[sizeof KEY_PREFIX + KEY_DIGITS] = KEY_PREFIX;
	randombytes_buf(key, sizeof key);
	sodium_bin2hex(line + strlen(KEY_PREFIX), KEY_DIGITS + 1, key, sizeof key);
	line[sizeof line - 1] = '\n';
	int error = file_publish(folder, KEY_NAME, line, sizeof line, false);
	sodium_memzero(key, sizeof key);
	sodium_memzero(line, sizeof line);
	if (!error || error == -EEXIST)
		error = folder_sync_with_parents(folder);
	return !error || problem_set(problem, "cannot make the key %s: %s", path, strerror(-error));
}

static const char *skip(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

static bool derive(struct vault_key *key, const char *text, struct problem *problem)
{
	text = skip(skip(text, BYTE_ORDER_MARK), KEY_PREFIX);
	if (skip(text, KEY_FAMILY) != text)
		return problem_set(problem, "the key %s has a newer format; upgrade glovebox", key->path);
	uint8_t master[KEY_BYTES];
	size_t size;
	bool valid = sodium_hex2bin(master, sizeof master, text, strlen(text), " \t\r\n", &size, NULL) == 0 &&
		     size == sizeof master;
	if (valid) {
		crypto_kdf_derive_from_key(key->files, sizeof key->files, FOR_FILES, DERIVATION_CONTEXT, master);
		crypto_kdf_derive_from_key(key->objects, sizeof key->objects, FOR_OBJECTS, DERIVATION_CONTEXT, master);
		crypto_kdf_derive_from_key(key->id, sizeof key->id, FOR_ID, DERIVATION_CONTEXT, master);
	}
	sodium_memzero(master, sizeof master);
	return valid ||
	       problem_set(problem,
			   "%s is not a key: it must hold 64 hexadecimal digits, as from 'openssl rand -hex 32'",
			   key->path);
}

static bool read_key(struct vault_key *key, int fd, struct problem *problem)
{
	char text[256] = "";
	size_t size = 0;
	ssize_t more;
	while ((more = TEMP_FAILURE_RETRY(read(fd, text + size, sizeof text - 1 - size))) > 0)
		size += more;
	bool ok = more < 0 ? problem_set(problem, "cannot read the key %s: %m", key->path) : derive(key, text, problem);
	sodium_memzero(text, sizeof text);
	return ok;
}

static bool load_named(struct vault_key *key, const char *path, struct problem *problem)
{
	snprintf(key->path, sizeof key->path, "%s", path);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	return fd < 0 ? problem_set(problem, "GLOVEBOX_KEY_FILE=%s: %m", path) : read_key(key, fd, problem);
}

static bool load_own(struct vault_key *key, bool may_create, struct problem *problem)
{
	if (!state_path(STATE_CONFIG, KEY_FOLDER "/" KEY_NAME, key->path, problem))
		return false;
	if (may_create && access(key->path, F_OK) < 0 && !create_key(key->path, problem))
		return false;
	AUTO_CLOSE int fd = open(key->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return problem_set(problem, "cannot open the key %s: %m; put it back, or name it in GLOVEBOX_KEY_FILE",
				   key->path);
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		return problem_set(problem, "other users have access to the key; run: chmod 600 %s", key->path);
	return read_key(key, fd, problem);
}

static struct vault_key *load(bool may_create, struct problem *problem)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	/* This memory is never swapped out. */
	struct vault_key *key = sodium_init() < 0 ? NULL : sodium_malloc(sizeof *key);
	if (!key) {
		problem_set(problem, "cannot start libsodium: %m");
		return NULL;
	}
	const char *named = getenv("GLOVEBOX_KEY_FILE");
	if (named && *named ? load_named(key, named, problem) : load_own(key, may_create, problem))
		return key;
	sodium_free(key);
	return NULL;
}

const struct vault_key *key_load(bool may_create, struct problem *problem)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct vault_key *loaded;
	pthread_mutex_lock(&lock);
	const struct vault_key *key = loaded = loaded ?: load(may_create, problem);
	pthread_mutex_unlock(&lock);
	return key;
}
