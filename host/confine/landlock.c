#include "host/confine/landlock.h"

#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Rights that are newer than some hosts' headers, by the version that brought them. */
#define V1_FILE_RIGHTS ((1ULL << 13) - 1)
#define V2_REFER (1ULL << 13)
#define V3_TRUNCATE (1ULL << 14)
#define V4_TCP_BIND_AND_CONNECT 3ULL
#define V5_DEVICE_IOCTL (1ULL << 15)
#define V6_SCOPE_SOCKETS_AND_SIGNALS 3ULL

struct ruleset_attributes {
	uint64_t files, network, scopes;
};

static long version(void)
{
	return syscall(SYS_landlock_create_ruleset, NULL, 0L, (long)LANDLOCK_CREATE_RULESET_VERSION);
}

/* Version 1 forbids every rename between folders, which writable mounts need. */
bool landlock_is_offered(void)
{
	return version() >= 2;
}

static uint64_t file_rights(long level)
{
	return V1_FILE_RIGHTS | V2_REFER | (level >= 3 ? V3_TRUNCATE : 0) | (level >= 5 ? V5_DEVICE_IOCTL : 0);
}

bool landlock_begin(int *ruleset)
{
	*ruleset = -1;
	if (!landlock_is_offered())
		return true;
	long level = version();
	struct ruleset_attributes denied = {
		.files = file_rights(level),
		.network = level >= 4 ? V4_TCP_BIND_AND_CONNECT : 0,
		.scopes = level >= 6 ? V6_SCOPE_SOCKETS_AND_SIGNALS : 0,
	};
	*ruleset = (int)syscall(SYS_landlock_create_ruleset, &denied, sizeof denied, 0L);
	return *ruleset >= 0;
}

bool landlock_allow(int ruleset, int tree, bool is_folder, enum landlock_grant grant)
{
	if (ruleset < 0)
		return true;
	uint64_t rights = LANDLOCK_ACCESS_FS_READ_FILE | (is_folder ? LANDLOCK_ACCESS_FS_READ_DIR : 0);
	if (grant == LANDLOCK_RUN)
		rights |= LANDLOCK_ACCESS_FS_EXECUTE;
	if (grant == LANDLOCK_WRITE)
		rights |= LANDLOCK_ACCESS_FS_WRITE_FILE | V3_TRUNCATE;
	if (grant == LANDLOCK_WRITE && is_folder)
		rights |= LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR |
			  LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_MAKE_FIFO |
			  LANDLOCK_ACCESS_FS_MAKE_SOCK | V2_REFER;
	struct landlock_path_beneath_attr rule = {.allowed_access = rights & file_rights(version()), .parent_fd = tree};
	return syscall(SYS_landlock_add_rule, (long)ruleset, (long)LANDLOCK_RULE_PATH_BENEATH, &rule, 0L) == 0;
}

bool landlock_enforce(int ruleset)
{
	return ruleset < 0 || syscall(SYS_landlock_restrict_self, (long)ruleset, 0L) == 0;
}
