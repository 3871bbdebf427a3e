#include "sentry/procfs/node.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "fs/root/rootfs.h"
#include "runtime/charge.h"
#include "sentry/mm/mm.h"

/* Positions in a directory: the dots, then the table, then the family. */
enum { FIRST_CHILD = 2, FIRST_MEMBER = 256, MAX_MEMBER_DIGITS = 9 };

static const struct inode_ops directory_ops, file_node_ops, link_ops, magic_link_ops;
static const struct file_ops directory_file_ops;

static struct task *subject_task(const struct subject *subject)
{
	if (subject->is_thread) {
		struct task *t = task_find(subject->pids, subject->id);
		return t && t->start_time == subject->start_time ? t : NULL;
	}
	struct process *process = process_find(subject->pids, subject->id);
	return process && process->start_time == subject->start_time ? process->leader : NULL;
}

bool node_view(const struct node *node, struct view *view)
{
	const struct subject *subject = &node->subject;
	*view = (struct view){.entry = node->entry,
			      .is_thread = subject->is_thread,
			      .number = subject->number,
			      .outer_number = subject->outer_number};
	if (subject->pids)
		view->task = subject_task(subject);
	return view->task || !subject->pids;
}

bool view_admits_caller(const struct view *view)
{
	struct task *caller = current_task();
	return !(view->entry->flags & NEEDS_INSPECTION) || (caller && task_may_inspect(caller, view->task, true));
}

void entry_print(const struct view *view, struct text *out)
{
	const struct entry *entry = view->entry;
	if (entry->show)
		entry->show(view, out);
	else if (entry->text)
		text_append(out, entry->text, strlen(entry->text));
}

static const struct inode_ops *ops_for(const struct entry *entry)
{
	if (S_ISDIR(entry->mode))
		return &directory_ops;
	if (S_ISLNK(entry->mode))
		return entry->jump ? &magic_link_ops : &link_ops;
	return &file_node_ops;
}

static struct node *node_create(struct superblock *sb, const struct entry *entry, uint64_t ino)
{
	struct node *node = heap_alloc(sizeof *node);
	if (!node)
		return NULL;
	inode_init(&node->inode, sb, entry->mode, ops_for(entry));
	node->inode.ino = ino;
	if (S_ISDIR(entry->mode))
		node->inode.file_ops = &directory_file_ops;
	node->entry = entry;
	return node;
}

/* The same at each look-up, and in a listing. */
static uint64_t child_ino(const struct inode *directory, int64_t position)
{
	return (hash_word(position, directory->ino) >> 16) + 2;
}

/* A task's files are its effective user's, or root's while it may not be dumped. */
static void update(struct node *node, const struct view *view)
{
	struct task *t = view->task;
	if (t) {
		bool is_own = node->entry->mode == (S_IFDIR | 0555) || (t->mm && mm_image(t->mm)->dumpable == 1);
		node->inode.uid = is_own ? t->cred->euid : 0;
		node->inode.gid = is_own ? t->cred->egid : 0;
	}
	if (node->entry->refresh)
		node->entry->refresh(view, &node->inode);
}

static int refresh(struct inode *inode)
{
	struct view view;
	if (node_view(node_of(inode), &view))
		update(node_of(inode), &view);
	return 0;
}

static int permission(struct inode *inode, const struct cred *cred, int access)
{
	struct node *node = node_of(inode);
	struct view view;
	/* Root too: nothing would come of the write. */
	if (S_ISREG(inode->mode) && (access & W_OK) && !(inode->mode & S_IWUSR))
		return -EACCES;
	if (node_view(node, &view) && view.task) {
		struct task *caller = current_task();
		if ((node->entry->flags & OPEN_TO_SELF) && caller && caller->process == view.task->process)
			return 0;
		if (S_ISDIR(inode->mode) && !view_admits_caller(&view))
			return -EACCES;
		update(node, &view);
	}
	const struct entry *entry = node->entry;
	bool has_contents = entry->text || entry->show || entry->show_next || entry->move;
	if (S_ISREG(inode->mode) && (access & R_OK) && !has_contents) /* Not even for root, as with Linux's sysctls. */
		return -EACCES;
	return inode_mode_permission(inode, cred, access);
}

static int setattr(struct dentry *entry, const struct attributes *change)
{
	if (change->set & (ATTR_MODE | ATTR_UID | ATTR_GID))
		return -EPERM;
	inode_apply(entry->inode, change);
	return 0;
}

/* The number that name gives to a member, which may not exist; or -1. */
static long member_number(const struct family *family, const struct view *directory, const char *name)
{
	if (family->name) {
		long number = family->next(directory, 0);
		while (number >= 0 && strcmp(family->name(directory, number), name) != 0)
			number = family->next(directory, number + 1);
		return number;
	}
	size_t prefix = strlen(family->member.name);
	if (strncmp(name, family->member.name, prefix) != 0)
		return -1;
	const char *digits = name + prefix;
	size_t count = strspn(digits, "0123456789");
	if (count == 0 || count > MAX_MEMBER_DIGITS || digits[count] || (digits[0] == '0' && count > 1))
		return -1;
	return strtol(digits, NULL, 10);
}

/* Makes *subject, which is the directory's so far, the member's. Returns false if there is no such member. */
static bool bind_member(const struct family *family, const struct view *directory, long number, struct subject *subject)
{
	subject->outer_number = subject->number;
	subject->number = number;
	if (!family->find_task)
		return family->next(directory, number) == number;
	struct task *t = family->find_task(directory, number);
	if (!t)
		return false;
	subject->pids = t->process->pids;
	subject->id = t->tid;
	subject->is_thread = directory->task || t != t->process->leader;
	subject->start_time = subject->is_thread ? t->start_time : t->process->start_time;
	return true;
}

static int add_child(struct node *directory, const struct entry *entry, int64_t position, const struct subject *subject,
		     struct inode **found)
{
	struct node *child = node_create(directory->inode.sb, entry, child_ino(&directory->inode, position));
	if (!child)
		return -ENOMEM;
	child->subject = *subject;
	*found = &child->inode;
	return refresh(*found);
}

static int lookup(struct inode *dir, const char *name, struct inode **found)
{
	struct node *directory = node_of(dir);
	struct view view;
	if (!node_view(directory, &view))
		return -ENOENT;
	const struct entry *children = directory->entry->children;
	for (int i = 0; children && children[i].name; i++)
		if (strcmp(children[i].name, name) == 0)
			return add_child(directory, &children[i], FIRST_CHILD + i, &directory->subject, found);

	const struct family *family = directory->entry->family;
	struct subject subject = directory->subject;
	long number = family ? member_number(family, &view, name) : -1;
	if (number < 0 || !bind_member(family, &view, number, &subject))
		return -ENOENT;
	return add_child(directory, &family->member, FIRST_MEMBER + number, &subject, found);
}

static bool revalidate(struct inode *dir, struct dentry *entry)
{
	struct node *directory = node_of(dir), *child = node_of(entry->inode);
	const struct family *family = directory->entry->family;
	struct view view;
	if (!node_view(directory, &view))
		return false;
	if (!family || child->entry != &family->member)
		return true;
	struct subject now = directory->subject, *then = &child->subject;
	return bind_member(family, &view, then->number, &now) && now.pids == then->pids &&
	       now.is_thread == then->is_thread && now.start_time == then->start_time;
}

static bool list_one(struct file *file, struct dir_sink *sink, const char *name, uint32_t mode, int64_t position)
{
	if (!sink->add(sink, name, strlen(name), child_ino(file->inode, position), IFTODT(mode), position + 1))
		return false;
	file->position = position + 1;
	return true;
}

static void list_members(struct file *file, struct dir_sink *sink, const struct family *family, const struct view *view)
{
	long number = MAX(file->position - FIRST_MEMBER, 0);
	for (; number < INT32_MAX && (number = family->next(view, number)) >= 0; number++) {
		char numbered[32];
		if (!family->name)
			snprintf(numbered, sizeof numbered, "%s%ld", family->member.name, number);
		const char *name = family->name ? family->name(view, number) : numbered;
		if (!list_one(file, sink, name, family->member.mode, FIRST_MEMBER + number))
			return;
	}
}

static int list(struct file *file, struct dir_sink *sink)
{
	const struct node *directory = node_of(file->inode);
	struct view view;
	if (!node_view(directory, &view))
		return -ENOENT;
	if (!dir_list_dots(file, sink))
		return 0;
	const struct entry *children = directory->entry->children;
	for (int i = 0; children && children[i].name; i++)
		if (FIRST_CHILD + i >= file->position &&
		    !list_one(file, sink, children[i].name, children[i].mode, FIRST_CHILD + i))
			return 0;
	if (directory->entry->family)
		list_members(file, sink, directory->entry->family, &view);
	return 0;
}

static int read_link(struct inode *inode, struct text *target)
{
	struct view view;
	size_t before = target->size;
	if (node_view(node_of(inode), &view))
		entry_print(&view, target);
	if (target->failed)
		return -ENOMEM;
	return target->size > before ? 0 : -ENOENT;
}

static int jump(struct inode *inode, struct path *to)
{
	const struct node *node = node_of(inode);
	struct view view;
	if (!node_view(node, &view))
		return -ENOENT;
	return view_admits_caller(&view) ? node->entry->jump(&view, to) : -EACCES;
}

static const struct file_ops directory_file_ops = {.list = list, .seek = dir_seek};
static const struct inode_ops directory_ops = {
	.lookup = lookup, .revalidate = revalidate, .refresh = refresh, .permission = permission, .setattr = setattr};
static const struct inode_ops file_node_ops = {
	.open = contents_open, .refresh = refresh, .permission = permission, .setattr = setattr};
static const struct inode_ops link_ops = {.readlink = read_link, .refresh = refresh, .setattr = setattr};
static const struct inode_ops magic_link_ops = {.jump = jump, .refresh = refresh, .setattr = setattr};

bool file_is_node_directory(const struct file *file)
{
	return file->ops == &directory_file_ops;
}

static void destroy_superblock(struct superblock *sb)
{
	heap_free(sb);
}

int nodes_mount(const char *target, const char *type, uint32_t magic, const struct entry *root, unsigned mount_flags)
{
	struct superblock *sb = heap_alloc(sizeof *sb);
	if (!sb)
		return -ENOMEM;
	superblock_init(sb, type, magic);
	sb->destroy = destroy_superblock;
	struct node *node = node_create(sb, root, 1);
	if (!node || superblock_set_root(sb, &node->inode) < 0) {
		heap_free(sb);
		return -ENOMEM;
	}
	int error = rootfs_mount(target, sb, mount_flags | MOUNT_NOSUID | MOUNT_NODEV | MOUNT_NOEXEC);
	if (!error)
		refcount_put(&sb->mounts); /* It goes with its last mount, as when a container ends. */
	return error;
}
