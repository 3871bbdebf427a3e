/*
 * destination: the host files and folders that a copy makes for the user.
 *
 * A new file gets its name only once it is whole, so a copy that fails or is killed spoils no older file. Until then it
 * has no name at all, or a hidden one on a filesystem that cannot do without. No call follows a link at a file's name.
 * Failure is -1 or false, with errno set.
 */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "kernel/types.h"

struct hidden_name {
	char text[32];
};

struct new_file {
	int fd, folder;
	struct hidden_name hidden; /* empty while it has none */
};

/* Makes the folder and its parents if need be, checks that it is writable, and opens it with O_PATH. */
MUST_CHECK int open_new_folder(const char *path);

/* Write to file->fd. The folder is borrowed. */
MUST_CHECK bool new_file_begin(struct new_file *file, int folder, mode_t mode);
/* Replaces anything of that name but a folder. */
MUST_CHECK bool new_file_publish(struct new_file *file, const char *name);
/* Drops a file that was not published. Accepts an fd of -1, and keeps errno. */
void new_file_close(struct new_file *file);
#define AUTO_NEW_FILE __attribute__((cleanup(new_file_close)))

/* For links, which cannot be without a name. */
struct hidden_name hidden_name(void);
