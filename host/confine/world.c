/* The default world: the host's toolchain folders, and an /etc with only made-up and public files. */
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/protocol.h"
#include "host/base/users.h"
#include "host/confine/builder.h"
#include "lib/util.h"

static const char *const toolchain[] = {"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"};

/* All in /etc, and none a place where people keep tokens or keys. Each costs a start some 20 microseconds. */
static const char *const public_files[] = {
	"/etc/alternatives",	"/etc/ld.so.cache",    "/etc/fonts",
	"/etc/matplotlibrc",	"/etc/mime.types",     "/etc/protocols",
	"/etc/services",	"/etc/debian_version", "/etc/maven/m2.conf",
	"/etc/maven/logging",	"/etc/ssl/certs",      "/etc/ssl/openssl.cnf",
	"/etc/pki/ca-trust",	"/etc/pki/tls/certs",  "/etc/ca-certificates/extracted",
	"/etc/crypto-policies",
};

/* Folders in /etc that are named after a version, and that links in /usr lead to. */
static const char *const public_patterns[] = {"java-*-openjdk", "python3.*"};

static const struct {
	const char *path, *contents;
	bool is_for_network;
} made_up_files[] = {
	{"/etc/hostname", SANDBOX_HOST_NAME "\n", true},
	{"/etc/hosts",
	 "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t" SANDBOX_HOST_NAME "\n", true},
	{"/etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n"},
	{"/etc/pam.d/other", /* There are no passwords, so root may become anyone and nobody else may. */
	 "auth sufficient pam_rootok.so\nauth required pam_deny.so\naccount required pam_permit.so\n"
	 "password required pam_deny.so\nsession required pam_permit.so\n"},
	{"/etc/resolv.conf", "nameserver 127.0.0.53\n", true},
	{"/etc/skel/.profile", ""}, /* adduser fails without the folder */
	{"/etc/timezone", "Etc/UTC\n"},
};

static const struct {
	const char *path, *target;
} made_up_links[] = {
	{"/etc/localtime", "/usr/share/zoneinfo/Etc/UTC"},
	{"/etc/mtab", "/proc/self/mounts"},
	{"/etc/os-release", "../usr/lib/os-release"},
};

/*
 * Gives the status of what path leads to, if everyone may pass through the folders above both. The first
 * `checked` bytes name a folder that is known to be open to all, and no link.
 */
static bool is_reachable(const char *path, size_t checked, bool follows_links, struct stat *status)
{
	char part[PATH_MAX];
	bool has_link = false;
	for (const char *end = path + checked; *end;) {
		end = strchrnul(end + 1, '/');
		*(char *)mempcpy(part, path, end - path) = '\0';
		if (lstat(part, status) < 0 || (*end && !(status->st_mode & S_IXOTH)))
			return false;
		has_link |= S_ISLNK(status->st_mode);
	}
	return !has_link || (follows_links && realpath(path, part) && is_reachable(part, 0, false, status));
}

/* Shows what the host has at path, if it has anything and lets everyone read it, in the same place. */
static bool show(const struct builder *builder, const char *path, size_t checked, struct problem *problem)
{
	struct stat status;
	if (!is_reachable(path, checked, true, &status) || !(status.st_mode & S_IROTH) ||
	    !(S_ISDIR(status.st_mode) || S_ISREG(status.st_mode)))
		return true;
	return builder->show(builder, path, S_ISDIR(status.st_mode)) ||
	       problem_set(problem, "cannot show %s in the sandbox: %m", path);
}

static bool show_toolchain(const struct builder *builder, struct problem *problem)
{
	for (size_t i = 0; i < ARRAY_SIZE(toolchain); i++) {
		char target[PATH_MAX];
		ssize_t length = readlink(toolchain[i], target, sizeof target - 1);
		if (length < 0) {
			if (errno == EINVAL && !show(builder, toolchain[i], 0, problem))
				return false;
			continue;
		}
		target[length] = '\0';
		if (!builder->link(builder, toolchain[i], target))
			return problem_set(problem, "cannot show %s in the sandbox: %m", toolchain[i]);
	}
	return true;
}

static bool is_public_name(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(public_patterns); i++)
		if (name[0] == public_patterns[i][0] && fnmatch(public_patterns[i], name, 0) == 0)
			return true;
	return false;
}

static bool show_public_files(const struct builder *builder, struct problem *problem)
{
	struct stat status;
	bool is_open = lstat("/etc", &status) == 0 && S_ISDIR(status.st_mode) && status.st_mode & S_IXOTH;
	size_t checked = is_open ? strlen("/etc") : 0;
	bool ok = true;
	for (size_t i = 0; ok && i < ARRAY_SIZE(public_files); i++)
		ok = show(builder, public_files[i], checked, problem);
	DIR *etc = opendir("/etc");
	if (!etc)
		return ok;
	for (const struct dirent *entry; ok && (entry = readdir(etc));) {
		if (!is_public_name(entry->d_name))
			continue;
		char path[PATH_MAX];
		snprintf(path, sizeof path, "/etc/%s", entry->d_name);
		ok = show(builder, path, checked, problem);
	}
	closedir(etc);
	return ok;
}

static bool make_etc(const struct builder *builder, const struct guest_user *user)
{
	AUTO_TEXT struct text passwd = {0}, group = {0};
	users_print_passwd(&passwd, user);
	users_print_group(&group, user);
	bool ok = !passwd.failed && !group.failed && builder->file(builder, "/etc/passwd", passwd.bytes) &&
		  builder->file(builder, "/etc/group", group.bytes);
	for (size_t i = 0; ok && i < ARRAY_SIZE(made_up_files); i++)
		ok = builder->file(builder, made_up_files[i].path, made_up_files[i].contents);
	for (size_t i = 0; ok && i < ARRAY_SIZE(made_up_links); i++)
		ok = builder->link(builder, made_up_links[i].path, made_up_links[i].target);
	return ok;
}

bool world_lay_out_network(const struct builder *builder)
{
	for (size_t i = 0; i < ARRAY_SIZE(made_up_files); i++)
		if (made_up_files[i].is_for_network &&
		    !builder->file(builder, made_up_files[i].path, made_up_files[i].contents))
			return false;
	return true;
}

bool world_lay_out_made_up(const struct builder *builder, struct problem *problem)
{
	return make_etc(builder, &builder->launch->config->user) ||
	       problem_set(problem, "cannot make the sandbox's /etc: %m");
}

bool world_lay_out_host(const struct builder *builder, struct problem *problem)
{
	return show_toolchain(builder, problem) && show_public_files(builder, problem);
}
