/*
 * rootfs: builds a sandbox's tree of files at boot.
 *
 * Paths are absolute, in the caller's root, and missing directories on the way are made. No umask applies.
 * Functions give 0 or a negative errno.
 * Trust:     a host descriptor is a directory (O_PATH serves), or a regular file that is really open: for reading,
 *            and for writing too if it is a writable mount. Nothing above it is ever reached.
 * Ownership: host descriptors are taken over, even on failure.
 * Sleeping:  whatever takes a path may sleep, as any look-up may.
 */
#pragma once
#include "fs/vfs/vfs.h"

/* Makes an empty in-memory root. The first one is also the root of every fiber that is no task's. */
MUST_CHECK int rootfs_create(struct mount_namespace **namespace);

/*
 * Says how host owners show. Files of host_uid and host_gid, the invoking user as the sentry sees it, belong to the
 * guest's user on host mounts. The overflow id always shows as root. Call it before any graft or host mount.
 */
void rootfs_set_owners(uint32_t host_uid, uint32_t host_gid, uint32_t guest_uid, uint32_t guest_gid);
/* How many host descriptors the filesystems may hold. The default, 512, fits the usual RLIMIT_NOFILE. */
void rootfs_set_descriptor_budget(uint32_t count);

/* Shows a host tree in an empty directory, as part of the in-memory filesystem: changes stay in memory. */
MUST_CHECK int rootfs_graft(const char *path, int host_fd);
/* The same, with every owner as on the host. */
MUST_CHECK int rootfs_graft_with_owners(const char *path, int host_fd);
/* The same for a directory or a regular file of the default world, where only what every host user may read opens. */
MUST_CHECK int rootfs_graft_public(const char *path, bool is_directory, int host_fd);
/* The same for the stored image that a host directory holds. */
MUST_CHECK int rootfs_graft_image(const char *path, int host_fd);
/* Takes a detached mount over, even on failure. */
MUST_CHECK int rootfs_attach(const char *path, struct mount *mount);
/* Mounts a new in-memory file, so that it is no part of the filesystem below. A symbolic link is covered too. */
MUST_CHECK int rootfs_cover_file(const char *path, const char *contents);
/* Shares a host tree or file: changes pass both ways. It is always nosuid and nodev. */
MUST_CHECK int rootfs_mount_host(const char *path, int host_fd, bool writable);
/* Mounts a new in-memory filesystem. mode is its root's permission bits. */
MUST_CHECK int rootfs_mount_memory(const char *path, uint32_t mode, unsigned mount_flags);
/* Mounts a filesystem that has its root set, such as proc. It lasts for good. */
MUST_CHECK int rootfs_mount(const char *path, struct superblock *sb, unsigned mount_flags);

MUST_CHECK int rootfs_make_parents(const char *path);
/* A directory that exists just gets the mode. */
MUST_CHECK int rootfs_add_directory(const char *path, uint32_t mode);
