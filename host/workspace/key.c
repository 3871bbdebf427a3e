#include "host/workspace/key.h"

#include <fcntl.h>
#include <fts.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/state.h"
#include "host/base/words.h"
#include "host/workspace/locks.h"
#include "host/workspace/sealed.h"
#include "host/workspace/secrets.h"
#include "host/workspace/workspace.h"
#include "lib/util.h"

#define KEY_FOLDER "keys"
#define KEY_NAME "key"
#define KEY_FAMILY "glovebox-key-"
#define KEY_PREFIX KEY_FAMILY "1:"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define DERIVATION_CONTEXT "glovebox"

enum { FOR_FILES = 1, FOR_OBJECTS, FOR_ID };
enum { KEY_DIGITS = 2 * KEY_BYTES };

struct survey {
	char example[PATH_MAX]; /* of an encrypted file; empty if there is none */
	bool uses_key, uses_other_key;
};

/* Looks through what is stored until it finds a file that the key sealed. key may be NULL. */
static bool survey(const struct user_key *key, struct survey *found, struct problem *problem)
{
	static const char *const folders[] = {SECRETS_FOLDER, WORKSPACES_FOLDER, VOLUMES_FOLDER};
	char paths[ARRAY_SIZE(folders)][PATH_MAX], *roots[ARRAY_SIZE(folders) + 1] = {0};
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (!state_path(STATE_DATA, folders[i], roots[i] = paths[i], problem))
			return false;
	FTS *walk = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, NULL);
	if (!walk)
		return problem_set(problem, "cannot look for encrypted data: %m");
	for (const FTSENT *file; !found->uses_key && (file = fts_read(walk));) {
		/* What cannot be looked into, such as a link to a disk that is not mounted, may hold data. */
		bool is_data = file->fts_info == FTS_F || file->fts_info == FTS_DNR || file->fts_info == FTS_SLNONE;
		if (!is_data || file->fts_name[0] == '.' ||
		    (strcmp(file->fts_name, LOCK_FILE) == 0 && file->fts_level > 1))
			continue;
		if (!found->uses_other_key)
			snprintf(found->example, sizeof found->example, "%s", file->fts_path);
		uint8_t id[KEY_ID_BYTES];
		if (key && sealed_key_id(file->fts_path, id))
			*(memcmp(id, key->id, sizeof id) == 0 ? &found->uses_key : &found->uses_other_key) = true;
	}
	fts_close(walk);
	return true;
}

/* Of two commands that both make one, the second keeps the first's. */
static bool create_key(const char *path, struct problem *problem)
{
	struct survey found = {0};
	if (!survey(NULL, &found, problem))
		return false;
	if (found.example[0])
		return access(path, F_OK) == 0 ||
		       problem_set(problem,
				   "the key %s is missing, and %s needs it; put it back, name it in GLOVEBOX_KEY_FILE, "
				   "or remove all workspaces, volumes and secrets to start afresh",
				   path, found.example);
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

static bool derive(struct user_key *key, const char *text, struct problem *problem)
{
	text = skip_prefix(skip_prefix(text, BYTE_ORDER_MARK), KEY_PREFIX);
	if (starts_with(text, KEY_FAMILY))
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

static bool read_key(struct user_key *key, int fd, struct problem *problem)
{
	char text[256] = "";
	size_t size = 0;
	ssize_t more;
	key->is_from_pipe = lseek(fd, 0, SEEK_CUR) < 0;
	while ((more = TEMP_FAILURE_RETRY(read(fd, text + size, sizeof text - 1 - size))) > 0)
		size += more;
	bool ok = more < 0 ? problem_set(problem, "cannot read the key %s: %m", key->path) : derive(key, text, problem);
	sodium_memzero(text, sizeof text);
	return ok;
}

static bool load_named(struct user_key *key, const char *path, struct problem *problem)
{
	snprintf(key->path, sizeof key->path, "%s", path);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	return fd < 0 ? problem_set(problem, "GLOVEBOX_KEY_FILE=%s: %m", path) : read_key(key, fd, problem);
}

static bool load_own(struct user_key *key, bool may_create, struct problem *problem)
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

static struct user_key *load(bool may_create, struct problem *problem)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	/* This memory is never swapped out. */
	struct user_key *key = sodium_init() < 0 ? NULL : sodium_malloc(sizeof *key);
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

/* A service outlives its reading of the key. What it encrypted after the file was lost would be lost too. */
static bool is_still_stored(const struct user_key *key, struct problem *problem)
{
	struct user_key *now = key->is_from_pipe ? NULL : load(false, problem);
	bool is_same = key->is_from_pipe || (now && memcmp(now->id, key->id, sizeof key->id) == 0);
	sodium_free(now);
	return is_same || problem_set(problem, "the key %s has changed since glovebox started; put it back, or restart",
				      key->path);
}

static bool suits_stored_data(const struct user_key *key, struct problem *problem)
{
	struct survey found = {0};
	return survey(key, &found, problem) &&
	       (found.uses_key || !found.uses_other_key ||
		problem_set(problem,
			    "%s was encrypted with another key than %s; put that one back or name it in "
			    "GLOVEBOX_KEY_FILE, or give this one a GLOVEBOX_HOME of its own",
			    found.example, key->path));
}

const struct user_key *key_load(bool for_new_data, struct problem *problem)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct user_key *loaded;
	pthread_mutex_lock(&lock);
	const struct user_key *earlier = loaded, *key = loaded = loaded ?: load(for_new_data, problem);
	pthread_mutex_unlock(&lock);
	if (!key || !for_new_data)
		return key;
	return (!earlier || is_still_stored(key, problem)) && suits_stored_data(key, problem) ? key : NULL;
}
