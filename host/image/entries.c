/* Applies libarchive's entries, from a tar or from a folder, to a draft. */
#include <archive_entry.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/words.h"
#include "host/image/import.h"
#include "lib/util.h"

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_NAME ".wh..wh..opq"

struct reading {
	struct import *import;
	struct archive *archive;
	struct archive_entry *entry;
	bool is_layer, is_folder;
};

/* An entry's path, cut in two. The name of the root is empty. */
struct place {
	char folder[PATH_MAX];
	const char *name;
};

static bool fail_to_read(const struct reading *reading)
{
	struct archive *archive = reading->archive;
	const char *reason = archive_error_string(archive) ?: "it ends early";
	if (!reading->is_folder)
		return draft_fail(&reading->import->draft, "the archive is damaged: %s", reason);
	return draft_fail(&reading->import->draft, "%s (%s)%s", reason, strerror(archive_errno(archive)),
			  archive_errno(archive) == EACCES ? "; have its owner pack it with tar, and import that" : "");
}

static bool split(struct draft *draft, const char *path, struct place *place)
{
	if (!path || strlen(path) >= sizeof place->folder - 2)
		return draft_fail(draft, "an entry's path is missing, or past the limit of %d bytes", PATH_MAX - 3);
	char *end = place->folder;
	for (const char *at = path; *at; at += strspn(at, "/")) {
		size_t length = strcspn(at, "/");
		if (length == 2 && starts_with(at, ".."))
			return draft_fail(draft, "the entry %.400s leaves the root by '..'", path);
		if (length > 1 || (length && *at != '.'))
			end = mempcpy(mempcpy(end, "/", 1), at, length);
		at += length;
	}
	*end = '\0';
	char *slash = strrchr(place->folder, '/');
	place->name = slash ? slash + 1 : "";
	if (slash)
		*slash = '\0';
	return true;
}

struct pruning {
	uint32_t layer;
	struct draft_node *to_visit;
};

static void prune_entry(struct draft_entry *entry, void *context)
{
	struct pruning *pruning = context;
	if (entry->layer != pruning->layer) {
		entry->node = NULL;
	} else if (S_ISDIR(entry->node->inode.mode)) {
		entry->node->next_to_visit = pruning->to_visit;
		pruning->to_visit = entry->node;
	}
}

/* A whiteout hides only what earlier layers made, wherever it stands in its own. */
static void apply_whiteout(struct draft *draft, struct draft_node *folder, const char *name)
{
	struct pruning pruning = {draft->layer};
	struct draft_entry *entry = draft_find(folder, name + strlen(WHITEOUT_PREFIX));
	if (strcmp(name, OPAQUE_NAME) == 0) {
		folder->next_to_visit = NULL;
		pruning.to_visit = folder;
	} else if (entry) {
		prune_entry(entry, &pruning);
	}
	for (struct draft_node *node; (node = pruning.to_visit);) {
		pruning.to_visit = node->next_to_visit;
		if (node->pruned_in != draft->layer)
			draft_for_each(node, prune_entry, &pruning);
		node->pruned_in = draft->layer;
	}
}

static bool add_hard_link(struct draft *draft, struct draft_node *folder, const char *name, const char *target)
{
	struct place place = {.name = ""};
	if (!split(draft, target, &place))
		return false;
	struct draft_node *holder = draft_resolve(draft, draft->root, place.folder, false);
	struct draft_entry *existing = holder ? draft_find(holder, place.name) : NULL;
	if (!existing || S_ISDIR(existing->node->inode.mode))
		return draft_fail(draft, "%s is a hard link to %.400s, which is no file of the image", name, target);
	return draft_link(draft, folder, name, existing->node);
}

static bool sandbox_keeps(const char *xattr)
{
	return starts_with(xattr, "user.") || starts_with(xattr, "trusted.") ||
	       (starts_with(xattr, "security.") && strcmp(xattr, "security.selinux") != 0);
}

static uint32_t id_in_image(const struct reading *reading, la_int64_t id, uint32_t invoker)
{
	if (reading->is_folder && id == invoker)
		return 0;
	return id < 0 || id > UINT32_MAX ? UINT32_MAX : id;
}

static bool describe(const struct reading *reading, struct draft_node *node)
{
	struct archive_entry *entry = reading->entry;
	struct image_inode inode = {
		.mode = archive_entry_mode(entry),
		.uid = id_in_image(reading, archive_entry_uid(entry), geteuid()),
		.gid = id_in_image(reading, archive_entry_gid(entry), getegid()),
		.mtime = archive_entry_mtime(entry),
		.mtime_ns = archive_entry_mtime_nsec(entry),
		.size = archive_entry_size(entry),
		.data = archive_entry_rdev(entry),
	};
	AUTO_TEXT struct text xattrs = {0}, target = {0};
	if (S_ISLNK(inode.mode)) {
		inode.mode |= ACCESSPERMS;
		text_printf(&target, "%s", archive_entry_symlink(entry) ?: "");
	}
	archive_entry_xattr_reset(entry);
	for (struct image_xattr xattr;
	     archive_entry_xattr_next(entry, &xattr.name, &xattr.value, &xattr.size) == ARCHIVE_OK;)
		if (sandbox_keeps(xattr.name))
			image_xattr_append(&xattrs, &xattr);
	return draft_describe(&reading->import->draft, node, &inode, &xattrs, &target);
}

static bool copy_contents(const struct reading *reading, struct draft_node *node)
{
	struct import *import = reading->import;
	uint64_t size = node->inode.size;
	/* A pipe's size is not known yet, so there the stream's own count has to do. */
	if (import->knows_size && !archive_entry_sparse_count(reading->entry) && !import_has_room(import, size))
		return false;
	AUTO_CLOSE int fd = draft_create_contents(&import->draft, node);
	while (fd >= 0) {
		const void *bytes;
		size_t count;
		la_int64_t offset;
		int result = archive_read_data_block(reading->archive, &bytes, &count, &offset);
		if (result != ARCHIVE_OK)
			return result == ARCHIVE_EOF || fail_to_read(reading);
		if (offset < 0 || offset > size || count > size - offset)
			return draft_fail(&import->draft, "%.400s holds more than its size",
					  archive_entry_pathname(reading->entry));
		if (!draft_put_contents(&import->draft, fd, bytes, count, offset))
			break;
		if (reading->is_folder)
			progress_show(&import->progress, import->unpacked_bytes += count);
	}
	return false;
}

static bool apply_entry(const struct reading *reading)
{
	struct draft *draft = &reading->import->draft;
	struct place place = {.name = ""};
	if (!split(draft, archive_entry_pathname(reading->entry), &place))
		return false;
	bool is_folder = archive_entry_filetype(reading->entry) == AE_IFDIR;
	struct draft_node *folder = draft_resolve(draft, draft->root, place.folder, true);
	if (!folder)
		return false;
	if (!place.name[0])
		return is_folder ? describe(reading, folder) : draft_fail(draft, "its root is not a folder");
	if (reading->is_layer && starts_with(place.name, WHITEOUT_PREFIX)) {
		apply_whiteout(draft, folder, place.name);
		return true;
	}
	const char *linked_to = archive_entry_hardlink(reading->entry);
	if (linked_to)
		return add_hard_link(draft, folder, place.name, linked_to);
	const struct draft_entry *old = is_folder ? draft_find(folder, place.name) : NULL;
	struct draft_node *node = old && S_ISDIR(old->node->inode.mode) ? old->node : draft_add_node(draft);
	return node && describe(reading, node) && draft_link(draft, folder, place.name, node) &&
	       (!S_ISREG(node->inode.mode) || !node->inode.size || copy_contents(reading, node));
}

/* A warning says that a name is not in the locale's encoding. In the C locale its bytes then pass unchanged. */
static bool next_entry(struct reading *reading)
{
	int result = archive_read_next_header(reading->archive, &reading->entry);
	return result == ARCHIVE_OK || result == ARCHIVE_WARN || (result != ARCHIVE_EOF && fail_to_read(reading));
}

bool import_entries(struct import *import, struct archive *tar, bool is_layer)
{
	struct reading reading = {import, tar, .is_layer = is_layer};
	while (next_entry(&reading) && apply_entry(&reading))
		continue;
	return !import->draft.problem->exit_code;
}

static void read_folder(struct reading *reading, struct archive_entry_linkresolver *links)
{
	struct stat own;
	if (fstat(reading->import->draft.folder, &own) < 0)
		draft_fail_to_write(&reading->import->draft);
	while (!reading->import->draft.problem->exit_code && next_entry(reading)) {
		if (archive_entry_dev(reading->entry) == own.st_dev &&
		    archive_entry_ino64(reading->entry) == own.st_ino)
			continue;
		if (archive_read_disk_can_descend(reading->archive))
			archive_read_disk_descend(reading->archive);
		struct archive_entry *spare;
		archive_entry_linkify(links, &reading->entry, &spare);
		apply_entry(reading);
	}
}

bool import_folder(struct import *import, int folder)
{
	struct reading reading = {import, archive_read_disk_new(), .is_folder = true};
	struct archive_entry_linkresolver *links = archive_entry_linkresolver_new();
	if (!reading.archive || !links || fchdir(folder) < 0) {
		draft_fail(&import->draft, "%m");
	} else {
		archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR);
		archive_read_disk_set_behavior(reading.archive, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
									ARCHIVE_READDISK_NO_ACL |
									ARCHIVE_READDISK_NO_FFLAGS);
		if (archive_read_disk_open(reading.archive, ".") == ARCHIVE_OK)
			read_folder(&reading, links);
		else
			fail_to_read(&reading);
	}
	archive_entry_linkresolver_free(links);
	archive_read_free(reading.archive);
	return !import->draft.problem->exit_code;
}
