#include "host/cmd/shim/address.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/words.h"

#define PARENT_FOLDER "/run/containerd"
#define FOLDER PARENT_FOLDER "/s"

/* The runtime's name is in the hash, so that another runtime's shim for the same id is never taken for ours. */
struct sockaddr_un shim_address(const char *daemon, const char *namespace, const char *group)
{
	const char *parts[] = {"glovebox", daemon, namespace, group};
	crypto_hash_sha256_state state;
	uint8_t hash[crypto_hash_sha256_BYTES];
	crypto_hash_sha256_init(&state);
	for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
		crypto_hash_sha256_update(&state, (const uint8_t *)parts[i], strlen(parts[i]) + 1);
	crypto_hash_sha256_final(&state, hash);
	struct sockaddr_un address = {AF_UNIX, FOLDER "/"};
	sodium_bin2hex(address.sun_path + sizeof FOLDER, sizeof address.sun_path - sizeof FOLDER, hash, sizeof hash);
	return address;
}

int shim_dial(const char *path)
{
	struct sockaddr_un address = {AF_UNIX};
	path = skip_prefix(path, SHIM_ADDRESS_PREFIX);
	errno = ENAMETOOLONG;
	if (snprintf(address.sun_path, sizeof address.sun_path, "%s", path) >= sizeof address.sun_path)
		return -1;
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
		close_fd(&fd);
	return fd;
}

static int lock_folder(void)
{
	int folder = open(FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder >= 0 && TEMP_FAILURE_RETRY(flock(folder, LOCK_EX)) < 0)
		close_fd(&folder);
	return folder;
}

/* Returns whether the name is free now. */
static bool clear(const char *path)
{
	AUTO_CLOSE int probe = shim_dial(path);
	return probe < 0 && (errno == ENOENT || (errno == ECONNREFUSED && unlink(path) == 0));
}

void shim_remove_if_dead(const char *path)
{
	AUTO_CLOSE int lock = lock_folder();
	if (lock >= 0)
		clear(path);
}

bool shim_listen(const struct sockaddr_un *address, int *listener, struct problem *problem)
{
	mkdir(PARENT_FOLDER, 0711);
	mkdir(FOLDER, 0700);
	AUTO_CLOSE int lock = lock_folder();
	*listener = -1;
	if (lock < 0)
		return problem_set(problem, "cannot open " FOLDER ": %m");
	if (!clear(address->sun_path))
		return true;
	*listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (*listener >= 0 && fchmod(*listener, 0600) == 0 &&
	    bind(*listener, (const struct sockaddr *)address, sizeof *address) == 0 &&
	    listen(*listener, SOMAXCONN) == 0)
		return true;
	close_fd(listener);
	return problem_set(problem, "cannot listen on %s: %m", address->sun_path);
}
