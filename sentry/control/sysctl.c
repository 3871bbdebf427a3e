/* A configuration's sysctls, which hold for the whole pod. */
#include <stdio.h>
#include <string.h>

#include "fs/vfs/vfs.h"
#include "sentry/control/container.h"

enum { VALUE_BYTES = 128 };

/* A setting that is fixed may still be asked for with the value that it has. */
static bool has_value(const char *path, const char *value)
{
	AUTO_FILE struct file *file = NULL;
	char present[VALUE_BYTES] = "";
	ssize_t size = vfs_open(NULL, path, O_RDONLY, 0, &file) ?: file_read_at(file, present, sizeof present, 0);
	if (size <= 0 || strlen(value) != size - 1)
		return false;
	for (ssize_t i = 0; i < size - 1; i++)
		if (value[i] != present[i] && !(value[i] == ' ' && present[i] == '\t'))
			return false;
	return true;
}

int pod_set_sysctl(char *assignment)
{
	char *value = assignment, *name = strsep(&value, "="), path[PATH_MAX];
	if (!value || snprintf(path, sizeof path, "/proc/sys/%s", name) >= sizeof path)
		return -EINVAL;
	for (char *dot = path; (dot = strchr(dot, '.'));)
		*dot = '/';
	if (has_value(path, value))
		return 0;
	AUTO_FILE struct file *file = NULL;
	ssize_t size = vfs_open(NULL, path, O_WRONLY, 0, &file) ?: file_write_at(file, value, strlen(value), 0);
	return (int)MIN(size, 0);
}
