/* The parts of Linux's file interface that libc spells differently, or that Debian 12's headers lack. */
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
