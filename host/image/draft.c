#include "host/image/draft.h"

#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/image/path_walk.h"
#include "lib/util.h"

bool draft_fail(struct draft *draft, const char *format, ...)
{
	char reason[sizeof draft->problem->line];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(reason, sizeof reason, format, arguments);
	va_end(arguments);
	return problem_set(draft->problem, "%s: %s", draft->label, reason);
}

bool draft_fail_to_write(struct draft *draft)
{
	bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
	return draft_fail(draft, "cannot store the image: %m%s",
			  is_full ? "; make room, or point GLOVEBOX_HOME at a larger disk" : "");
}

bool draft_init(struct draft *draft, int folder, const char *label, struct problem *problem)
{
	*draft = (struct draft){.folder = folder, .label = label, .problem = problem, .base_folder = -1};
	draft->root = draft_add_node(draft);
	return draft->root;
}

void draft_free(struct draft *draft)
{
	for (struct draft_node *node; (node = draft->last_made);) {
		draft->last_made = node->next_made;
		tdestroy(node->entries, free);
		text_free(&node->xattrs);
		text_free(&node->target);
		free(node);
	}
	text_free(&draft->settings);
	free(draft->base);
	draft->base = NULL;
}

static bool count_one(struct draft *draft, uint64_t *count)
{
	return ++*count <= IMAGE_MAX_NAMES ||
	       draft_fail(draft, "more than %d files, which is the limit for an image", IMAGE_MAX_NAMES);
}

static bool count_metadata(struct draft *draft, size_t size)
{
	draft->metadata_bytes += size;
	return draft->metadata_bytes <= IMAGE_MAX_METADATA_BYTES ||
	       draft_fail(draft, "more than %d MiB of names and attributes, which is the limit for an image",
			  IMAGE_MAX_METADATA_BYTES >> 20);
}

static void *allocate(struct draft *draft, size_t size)
{
	void *block = calloc(1, size);
	if (!block)
		draft_fail(draft, "out of memory");
	return block;
}

struct draft_node *draft_add_node(struct draft *draft)
{
	struct draft_node *node = count_one(draft, &draft->nodes) ? allocate(draft, sizeof *node) : NULL;
	if (!node)
		return NULL;
	node->inode.mode = S_IFDIR | 0755;
	node->next_made = draft->last_made;
	return draft->last_made = node;
}

static void move_text(struct text *to, struct text *from)
{
	text_free(to);
	*to = *from;
	*from = (struct text){0};
}

bool draft_describe(struct draft *draft, struct draft_node *node, const struct image_inode *inode, struct text *xattrs,
		    struct text *target)
{
	if (xattrs->failed || target->failed)
		return draft_fail(draft, "out of memory");
	struct image_inode kept = {
		.mode = inode->mode,
		.uid = inode->uid,
		.gid = inode->gid,
		.mtime = inode->mtime,
		.mtime_ns = inode->mtime_ns,
		.size = S_ISREG(inode->mode) ? inode->size : target->size,
		.data = S_ISCHR(inode->mode) || S_ISBLK(inode->mode) ? inode->data : 0,
	};
	draft->content_bytes -= S_ISREG(node->inode.mode) ? node->inode.size : 0;
	if (S_ISREG(kept.mode) && kept.size > IMAGE_MAX_CONTENT_BYTES - draft->content_bytes)
		return draft_fail(draft, "more than %llu GiB of files, which is the limit for an image",
				  IMAGE_MAX_CONTENT_BYTES >> 30);
	draft->content_bytes += S_ISREG(kept.mode) ? kept.size : 0;
	if (!image_xattrs_are_valid(xattrs))
		return draft_fail(draft, "a file's extended attributes are malformed, or past the limit of %d KiB",
				  IMAGE_MAX_XATTR_BYTES >> 10);
	if (!image_inode_is_valid(&kept) || (target->size && strlen(target->bytes) != target->size))
		return draft_fail(draft, "a file has an impossible type, owner, time or link target");
	node->inode = kept;
	node->is_base = false;
	move_text(&node->xattrs, xattrs);
	move_text(&node->target, target);
	return count_metadata(draft, node->xattrs.size + node->target.size);
}

int draft_create_contents(struct draft *draft, struct draft_node *node)
{
	node->inode.data = ++draft->files;
	int fd = openat(draft->folder, image_file_name(node->inode.data).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			0444);
	if (fd >= 0 && ftruncate(fd, (off_t)node->inode.size) < 0)
		close_fd(&fd);
	if (fd < 0)
		draft_fail_to_write(draft);
	return fd;
}

bool draft_put_contents(struct draft *draft, int fd, const void *bytes, size_t size, uint64_t offset)
{
	const char *at = bytes;
	if (!size || (!at[0] && memcmp(at, at + 1, size - 1) == 0))
		return true;
	for (size_t done = 0; done < size;) {
		ssize_t count = pwrite(fd, at + done, size - done, (off_t)(offset + done));
		if (count < 0)
			return draft_fail_to_write(draft);
		done += count;
	}
	return true;
}

static int compare_entries(const void *a, const void *b)
{
	return strcmp(((const struct draft_entry *)a)->name, ((const struct draft_entry *)b)->name);
}

static struct draft_entry *find_slot(const struct draft_node *folder, const char *name)
{
	struct draft_entry **found = tfind(&(struct draft_entry){name}, &folder->entries, compare_entries);
	return found ? *found : NULL;
}

struct draft_entry *draft_find(const struct draft_node *folder, const char *name)
{
	struct draft_entry *entry = find_slot(folder, name);
	return entry && entry->node ? entry : NULL;
}

static struct draft_entry *add_slot(struct draft *draft, struct draft_node *folder, const char *name)
{
	size_t size = strlen(name) + 1;
	struct draft_entry *entry = count_metadata(draft, size) ? allocate(draft, sizeof *entry + size) : NULL;
	if (!entry)
		return NULL;
	entry->name = memcpy(entry + 1, name, size);
	if (tsearch(entry, &folder->entries, compare_entries))
		return entry;
	free(entry);
	draft_fail(draft, "out of memory");
	return NULL;
}

bool draft_link(struct draft *draft, struct draft_node *folder, const char *name, struct draft_node *node)
{
	if (!image_name_is_valid(name, strlen(name)))
		return draft_fail(draft, "'%.300s' cannot be a file's name", name);
	struct draft_entry *entry =
		count_one(draft, &draft->names) ? find_slot(folder, name) ?: add_slot(draft, folder, name) : NULL;
	if (!entry)
		return false;
	entry->node = node;
	entry->layer = draft->layer;
	return true;
}

struct visitor {
	void (*visit)(struct draft_entry *entry, void *context);
	void *context;
};

static void visit_slot(const void *slot, VISIT order, void *argument)
{
	const struct visitor *visitor = argument;
	struct draft_entry *entry = *(struct draft_entry *const *)slot;
	if ((order == postorder || order == leaf) && entry->node)
		visitor->visit(entry, visitor->context);
}

void draft_for_each(const struct draft_node *folder, void (*visit)(struct draft_entry *entry, void *context),
		    void *context)
{
	twalk_r(folder->entries, visit_slot, &(struct visitor){visit, context});
}

static struct draft_node *step(struct draft *draft, struct draft_node *folder, const char *name, bool make)
{
	struct draft_entry *entry = draft_find(folder, name);
	if (entry && make)
		entry->layer = draft->layer;
	if (entry || !make)
		return entry ? entry->node : NULL;
	struct draft_node *made = draft_add_node(draft);
	return made && draft_link(draft, folder, name, made) ? made : NULL;
}

struct draft_node *draft_resolve(struct draft *draft, struct draft_node *root, const char *path, bool make)
{
	struct draft_node *trail[PATH_WALK_MAX_DEPTH];
	trail[0] = root;
	struct path_walk walk;
	for (path_walk_start(&walk, path); path_walk_next(&walk);) {
		struct draft_node *node = step(draft, trail[walk.depth], walk.name, make);
		if (!node)
			return NULL;
		if (S_ISLNK(node->inode.mode))
			path_walk_follow(&walk, node->target.bytes);
		else if (make && !S_ISDIR(node->inode.mode))
			walk.error = ENOTDIR;
		else
			trail[path_walk_enter(&walk)] = node;
	}
	if (walk.error && make)
		draft_fail(draft, "cannot make the folder %.400s: %s", path, strerror(walk.error));
	return walk.error ? NULL : trail[walk.depth];
}
