/* fs: the parts of Linux's file interface that libc spells differently, or that Debian 12's headers lack. */
#pragma once
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>

#define LINUX_O_LARGEFILE 0100000 /* libc's is 0 */
#define LINUX_O_TMPFILE 020000000 /* libc's includes O_DIRECTORY */
#define LINUX_ST_VALID 0x20

#ifndef MFD_NOEXEC_SEAL
#define MFD_NOEXEC_SEAL 0x08U
#define MFD_EXEC 0x10U
#endif
#ifndef F_SEAL_EXEC
#define F_SEAL_EXEC 0x20
#endif

#define LINUX_SYS_FCHMODAT2 452
#define LINUX_STATX_MNT_ID_UNIQUE 0x4000U

#define LINUX_AT_HANDLE_MNT_ID_UNIQUE 0x001
#define LINUX_AT_HANDLE_CONNECTABLE 0x002
#define LINUX_AT_HANDLE_FID 0x200
#define LINUX_FILEID_INO64_GEN 0x81

struct linux_cachestat_range {
	uint64_t offset, size;
};

struct linux_cachestat {
	uint64_t cached, dirty, in_writeback, evicted, recently_evicted;
};

struct linux_ustat {
	int32_t free_blocks;
	uint64_t free_inodes;
	char name[6], pack[6];
};

struct linux_xattr_args {
	uint64_t value;
	uint32_t size, flags;
};

struct linux_file_attr {
	uint64_t flags;
	uint32_t extent_size, extent_count, project, copy_extent_size;
};

#define LINUX_LSMT_ROOT UINT64_MAX
#define LINUX_LISTMOUNT_REVERSE 1

struct linux_mnt_id_req {
	uint32_t size, namespace_fd;
	uint64_t mount_id, parameter, namespace_id;
};

enum linux_statmount_part {
	LINUX_STATMOUNT_SB_BASIC = 0x01,
	LINUX_STATMOUNT_MNT_BASIC = 0x02,
	LINUX_STATMOUNT_MNT_ROOT = 0x08,
	LINUX_STATMOUNT_MNT_POINT = 0x10,
	LINUX_STATMOUNT_FS_TYPE = 0x20,
};

/* Strings follow it. The fields that name one hold its offset from there. */
struct linux_statmount {
	uint32_t size, options;
	uint64_t mask;
	uint32_t device_major, device_minor;
	uint64_t magic;
	uint32_t sb_flags, type;
	uint64_t id, parent_id;
	uint32_t old_id, old_parent_id;
	uint64_t attributes, propagation, peer_group, master, propagate_from;
	uint32_t root, point;
	uint64_t newer[50];
};

/* The head of a getdents64 record. The name follows at once, then padding to 8 bytes. */
struct linux_dirent64 {
	uint64_t ino;
	int64_t next_position;
	uint16_t size;
	uint8_t type;
	char name[];
};

/* The head of a getdents record. The type is the record's last byte. */
struct linux_dirent {
	uint64_t ino;
	int64_t next_position;
	uint16_t size;
	char name[];
};
