/* Paths: holding them, naming them, and the table of mounts. */
#include <string.h>

#include "fs/vfs/walk.h"
#include "runtime/charge.h"

struct path path_get(const struct path *path)
{
	refcount_get(&path->mount->refs);
	dentry_get(path->dentry);
	return *path;
}

void path_put(struct path *path)
{
	dentry_put(path->dentry);
	mount_put(path->mount);
	*path = (struct path){0};
}

/* Goes up to root, writing the name backwards from end if that is set. Returns the name's length. */
static size_t trace_name(const struct path *root, struct path at, char *end, bool *reached)
{
	size_t length = 0;
	while (!(*reached = path_equal(&at, root))) {
		if (at.dentry == at.mount->root && at.mount->point.mount) {
			at = at.mount->point;
			continue;
		}
		if (at.dentry == at.mount->root || !at.dentry->parent)
			break;
		length += at.dentry->length + 1;
		if (end) {
			*(end - length) = '/';
			memcpy(end - length + 1, at.dentry->name, at.dentry->length);
		}
		at.dentry = at.dentry->parent;
	}
	return length;
}

bool path_print_from(const struct path *root, const struct path *path, struct text *out)
{
	bool reached;
	size_t length = trace_name(root, *path, NULL, &reached);
	if (!length) {
		text_append(out, "/", 1);
		return reached;
	}
	AUTO_FREE char *name = heap_alloc_raw(length);
	if (name)
		text_append(out, name, trace_name(root, *path, name + length, &reached));
	else
		out->failed = true;
	return reached;
}

void path_print(const struct path *path, struct text *out)
{
	if (path->mount->sb->print_name) {
		path->mount->sb->print_name(path->dentry, out);
		return;
	}
	path_print_from(&vfs_context()->root, path, out);
	if (!path->dentry->linked)
		text_printf(out, " (deleted)");
}

void mount_print_root(const struct mount *mount, struct text *out)
{
	struct mount whole = {.root = mount->sb->root};
	path_print_from(&(struct path){&whole, whole.root}, &(struct path){&whole, mount->root}, out);
}

/* Uses octal escapes for what would break a line of fields. */
static void print_escaped(const struct text *name, struct text *out)
{
	out->failed |= name->failed;
	for (size_t i = 0; i < name->size; i++) {
		size_t plain = strcspn(name->bytes + i, " \t\n\\");
		text_append(out, name->bytes + i, plain);
		if ((i += plain) < name->size)
			text_printf(out, "\\%03o", name->bytes[i]);
	}
}

static void print_options(const struct mount *mount, struct text *out)
{
	text_printf(out, " %s%s%s%s%s", mount->flags & MOUNT_READ_ONLY ? "ro" : "rw",
		    mount->flags & MOUNT_NOSUID ? ",nosuid" : "", mount->flags & MOUNT_NODEV ? ",nodev" : "",
		    mount->flags & MOUNT_NOEXEC ? ",noexec" : "",
		    mount->flags & MOUNT_NOATIME       ? ",noatime"
		    : mount->flags & MOUNT_STRICTATIME ? ""
						       : ",relatime");
}

static void print_mount_info(struct mount *mount, const char *point, struct text *out)
{
	const struct superblock *sb = mount->sb;
	uint32_t parent_id = mount->point.mount ? mount->point.mount->id : 1;
	text_printf(out, "%u %u %u:%u ", mount->id, parent_id, major(sb->device), minor(sb->device));
	AUTO_TEXT struct text root = {0};
	mount_print_root(mount, &root);
	print_escaped(&root, out);
	text_printf(out, " %s", point);
	print_options(mount, out);
	text_printf(out, " - %s %s %s\n", sb->type, sb->type, sb->read_only ? "ro" : "rw");
}

static void print_mount(const struct path *root, struct mount *mount, enum mount_table format, struct text *out)
{
	AUTO_TEXT struct text name = {0};
	AUTO_TEXT struct text point = {0};
	if (!path_print_from(root, &(struct path){mount, mount->root}, &name))
		return;
	print_escaped(&name, &point);
	if (point.failed) {
		out->failed = true;
	} else if (format == MOUNT_TABLE_MOUNTINFO) {
		print_mount_info(mount, point.bytes, out);
	} else {
		text_printf(out, "%s %s %s", mount->sb->type, point.bytes, mount->sb->type);
		print_options(mount, out);
		text_printf(out, " 0 0\n");
	}
}

void mount_table_print(const struct path *root, enum mount_table format, struct text *out)
{
	AUTO_PATH struct path held = path_get(root);
	uint32_t ids[MAX_MOUNTS];
	size_t count = mount_list_ids(held.mount->namespace, ids);
	for (size_t i = 0; i < count && !out->failed; i++, fiber_yield_if_due()) {
		struct mount *mount = mount_by_id(held.mount->namespace, ids[i]);
		if (mount)
			print_mount(&held, mount, format, out);
	}
}
