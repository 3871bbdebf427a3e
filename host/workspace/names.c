/* Folders and the names in them. Nodes that have no name are listed under node 0, until they are forgotten. */
#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>

#include "host/workspace/nodes.h"
#include "lib/cursor.h"

enum { NAMELESS_LIST = 0, MAX_LINKS = 65000, FOLDER_SIZE = 4096 };

static struct index_key entry_key(uint64_t folder, const char *name)
{
	return record_key(folder, RECORD_ENTRY, name, strlen(name));
}

static struct index_key nameless_key(uint64_t node)
{
	return record_key(NAMELESS_LIST, RECORD_ENTRY, &node, sizeof node);
}

static uint64_t number_in(const struct record *record)
{
	struct cursor value = cursor_over(record->value, record->size);
	return cursor_le64(&value);
}

static int put_entry(struct workspace *workspace, struct index_key key, const struct node_status *status)
{
	uint8_t value[sizeof status->number + 1];
	memcpy(value, &status->number, sizeof status->number);
	value[sizeof status->number] = IFTODT(status->mode);
	return record_put(workspace, &key, value, sizeof value);
}

static int delete_entry(struct workspace *workspace, struct index_key key)
{
	return record_delete(workspace, &key);
}

static int check_name(const char *name)
{
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	return !*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ? -EINVAL : 0;
}

static int check_folder(struct workspace *workspace, uint64_t folder)
{
	struct node_status status;
	return node_stat(workspace, folder, &status) ?: !S_ISDIR(status.mode) ? -ENOTDIR : !status.links ? -ENOENT : 0;
}

/* A name that is not there gives number 0. */
static int find(struct workspace *workspace, uint64_t folder, const char *name, struct node_status *status)
{
	*status = (struct node_status){0};
	int error = check_name(name) ?: check_folder(workspace, folder);
	if (error)
		return error;
	struct index_key key = entry_key(folder, name);
	struct record record;
	error = index_get(&workspace->index, &key, &record);
	return error == -ENOENT ? 0 : error ?: node_stat(workspace, number_in(&record), status);
}

int node_lookup(struct workspace *workspace, uint64_t folder, const char *name, struct node_status *status)
{
	return find(workspace, folder, name, status) ?: status->number ? 0 : -ENOENT;
}

static int check_free(struct workspace *workspace, uint64_t folder, const char *name)
{
	struct node_status status;
	return find(workspace, folder, name, &status) ?: status.number ? -EEXIST : 0;
}

int node_next_entry(struct workspace *workspace, uint64_t folder, struct entry *entry)
{
	struct index_key key = record_key(folder, RECORD_ENTRY, entry->name, strlen(entry->name) + 1);
	struct record record;
	int error = folder == NAMELESS_LIST ? -ENOENT : record_from(workspace, &key, &record);
	if (error)
		return error;
	struct cursor value = cursor_over(record.value, record.size);
	entry->number = cursor_le64(&value);
	entry->type = cursor_u8(&value);
	*(char *)mempcpy(entry->name, record.key.bytes + KEY_HEAD_BYTES, record.key.size - KEY_HEAD_BYTES) = '\0';
	return 0;
}

static int touch_folder(struct workspace *workspace, uint64_t folder, int more_subfolders, struct node_time now)
{
	struct node_status status;
	int error = node_stat(workspace, folder, &status);
	if (error)
		return error;
	status.links += more_subfolders;
	status.mtime = status.ctime = now;
	return node_save(workspace, &status);
}

/* Saves the node too. */
static int attach(struct workspace *workspace, uint64_t folder, const char *name, struct node_status *status,
		  struct node_time now)
{
	status->parent = S_ISDIR(status->mode) ? folder : 0;
	status->ctime = now;
	int error = node_save(workspace, status) ?: put_entry(workspace, entry_key(folder, name), status);
	return error ?: touch_folder(workspace, folder, S_ISDIR(status->mode), now);
}

static int detach(struct workspace *workspace, uint64_t folder, const char *name, const struct node_status *status,
		  struct node_time now)
{
	return delete_entry(workspace, entry_key(folder, name))
		       ?: touch_folder(workspace, folder, -S_ISDIR(status->mode), now);
}

static int save_nameless(struct workspace *workspace, struct node_status *status)
{
	status->links = 0;
	return node_save(workspace, status) ?: put_entry(workspace, nameless_key(status->number), status);
}

static int check_new_node(uint32_t mode, const char *name, const char *link_target)
{
	if (mode & ~(S_IFMT | ALLPERMS))
		return -EINVAL;
	if (S_ISLNK(mode))
		return !*name || !*link_target ? -EINVAL : strlen(link_target) >= PATH_MAX ? -ENAMETOOLONG : 0;
	bool is_special = S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode);
	return S_ISREG(mode) || (*name && (S_ISDIR(mode) || is_special)) ? 0 : -EINVAL;
}

int node_create(struct workspace *workspace, uint64_t folder, const char *name, const char *link_target,
		struct node_status *status)
{
	int error = workspace_may_change(workspace) ?: check_new_node(status->mode, name, link_target);
	if (!error && *name)
		error = check_free(workspace, folder, name);
	if (error)
		return error;
	status->number = workspace->next_number++;
	status->links = S_ISDIR(status->mode) ? 2 : 1;
	status->size = S_ISDIR(status->mode) ? FOLDER_SIZE : 0;
	status->parent = status->stored_bytes = 0;
	if (!*name)
		return save_nameless(workspace, status);
	if (S_ISLNK(status->mode))
		error = contents_write(workspace, status, 0, link_target, strlen(link_target));
	return error ?: attach(workspace, folder, name, status, status->ctime);
}

int node_link(struct workspace *workspace, uint64_t folder, const char *name, uint64_t node, struct node_time now)
{
	struct node_status status;
	int error = workspace_may_change(workspace) ?: check_free(workspace, folder, name);
	error = error ?: node_stat(workspace, node, &status);
	if (error)
		return error;
	if (S_ISDIR(status.mode) || status.links >= MAX_LINKS)
		return S_ISDIR(status.mode) ? -EPERM : -EMLINK;
	if (!status.links++)
		error = delete_entry(workspace, nameless_key(node));
	return error ?: attach(workspace, folder, name, &status, now);
}

int node_remove(struct workspace *workspace, uint64_t folder, const char *name, struct node_time now)
{
	struct node_status status;
	int error = workspace_may_change(workspace) ?: node_lookup(workspace, folder, name, &status);
	if (error)
		return error;
	error = S_ISDIR(status.mode) ? node_next_entry(workspace, status.number, &(struct entry){0}) : -ENOENT;
	if (error != -ENOENT)
		return error ?: -ENOTEMPTY;
	/* Every other page that this changes has been read by now, so damage cannot stop it halfway. */
	struct index_key key = nameless_key(status.number);
	if (index_get(&workspace->index, &key, &(struct record){0}) == -EIO)
		return -EIO;
	error = detach(workspace, folder, name, &status, now);
	if (error)
		return error;
	status.ctime = now;
	return S_ISDIR(status.mode) || --status.links == 0 ? save_nameless(workspace, &status)
							   : node_save(workspace, &status);
}

/* A folder cannot move into itself. */
static int check_outside(struct workspace *workspace, uint64_t folder, const struct node_status *moved)
{
	struct node_status at = {.parent = folder};
	int error = 0;
	while (S_ISDIR(moved->mode) && !error && at.parent)
		error = at.parent == moved->number ? -EINVAL : node_stat(workspace, at.parent, &at);
	return error;
}

int node_rename(struct workspace *workspace, uint64_t from_folder, const char *from_name, uint64_t to_folder,
		const char *to_name, unsigned flags, struct node_time now)
{
	bool exchange = flags == RENAME_EXCHANGE;
	if (flags && !exchange && flags != RENAME_NOREPLACE)
		return -EINVAL;
	struct node_status from, to;
	int error = workspace_may_change(workspace) ?: node_lookup(workspace, from_folder, from_name, &from);
	error = error ?: find(workspace, to_folder, to_name, &to) ?: check_outside(workspace, to_folder, &from);
	if (error)
		return error;
	if (to.number ? flags == RENAME_NOREPLACE : exchange)
		return exchange ? -ENOENT : -EEXIST;
	if (from.number == to.number)
		return 0;
	if (exchange)
		error = check_outside(workspace, from_folder, &to) ?: detach(workspace, to_folder, to_name, &to, now);
	else if (to.number && S_ISDIR(from.mode) != S_ISDIR(to.mode))
		error = S_ISDIR(to.mode) ? -EISDIR : -ENOTDIR;
	else if (to.number)
		error = node_remove(workspace, to_folder, to_name, now);
	error = error ?: detach(workspace, from_folder, from_name, &from, now);
	if (!error && exchange)
		error = attach(workspace, from_folder, from_name, &to, now);
	return error ?: attach(workspace, to_folder, to_name, &from, now);
}

/* What a damaged index page refers to cannot be found, and keeps its space. The node goes all the same. */
int node_forget(struct workspace *workspace, uint64_t node)
{
	struct node_status status;
	int error = workspace_may_change(workspace) ?: node_stat(workspace, node, &status);
	if (error || status.links)
		return error;
	(void)!contents_erase(workspace, &status, 0, status.size);
	(void)!node_write_xattrs(workspace, node, NULL, 0);
	return delete_entry(workspace, nameless_key(node))
		       ?: delete_entry(workspace, record_key(node, RECORD_STATUS, "", 0));
}

int nodes_forget_all(struct workspace *workspace)
{
	struct index_key key = entry_key(NAMELESS_LIST, "");
	for (struct record record; !workspace->objects.error && record_from(workspace, &key, &record) == 0;) {
		if (objects_reserve(&workspace->objects, index_flush_bytes(&workspace->index) + WORKSPACE_WRITE_COST))
			break;
		(void)!node_forget(workspace, number_in(&record));
		key = record.key;
		key.bytes[key.size++] = 0;
	}
	return workspace->objects.error;
}
