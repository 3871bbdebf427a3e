/* Reads and writes a node's file. An open file holds one record of text at a time, made afresh from offset 0. */
#include <ctype.h>
#include <stdlib.h>

#include "runtime/charge.h"
#include "sentry/procfs/node.h"

enum { MAX_STORED_BYTES = 256 };

struct reader {
	struct text record;
	uint64_t start; /* the record's offset in the file */
	uint64_t cursor;
	bool is_last;
	uint32_t exec_count; /* of the task's process, when the file was opened */
};

/* Returns 1 with a view, 0 if what the file was opened on has been replaced by exec, or -ESRCH. */
static int view_through(struct file *file, struct view *view)
{
	const struct node *node = node_of(file->inode);
	const struct reader *reader = file->state;
	if (!node_view(node, view))
		return -ESRCH;
	return !(node->entry->flags & NEEDS_INSPECTION) || view->task->process->exec_count == reader->exec_count;
}

static void rewind_reader(struct reader *reader)
{
	text_free(&reader->record);
	*reader = (struct reader){.exec_count = reader->exec_count};
}

/* Returns as view_through does, or -ENOMEM. */
static int next_record(struct file *file)
{
	const struct entry *entry = node_of(file->inode)->entry;
	struct reader *reader = file->state;
	struct view view;
	int result = view_through(file, &view);
	if (result <= 0)
		return result;
	reader->start += reader->record.size;
	reader->record.size = 0;
	if (entry->show_next) {
		reader->is_last = !entry->show_next(&view, &reader->cursor, &reader->record);
	} else {
		/* A long listing yields, and another thread may read the same file meanwhile. */
		struct text whole = {0};
		entry_print(&view, &whole);
		rewind_reader(reader);
		reader->record = whole;
		reader->is_last = true;
	}
	if (!reader->record.failed)
		return 1;
	rewind_reader(reader);
	return -ENOMEM;
}

static ssize_t read_record(struct file *file, struct iter *to, uint64_t offset)
{
	struct reader *reader = file->state;
	if (offset == 0 || offset < reader->start)
		rewind_reader(reader);
	while (offset >= reader->start + reader->record.size) {
		int result = reader->is_last ? 0 : next_record(file);
		if (result <= 0)
			return result;
		if (offset >= reader->start + reader->record.size)
			fiber_yield_if_due();
	}
	if (offset < reader->start) /* Another thread read on meanwhile. */
		return -ERESTARTNOINTR;
	size_t skipped = offset - reader->start;
	return iter_put(to, reader->record.bytes + skipped, reader->record.size - skipped);
}

static ssize_t move_piece(struct file *file, struct iter *buffer, uint64_t offset, bool write)
{
	const struct entry *entry = node_of(file->inode)->entry;
	if (!entry->move)
		return read_record(file, buffer, offset);
	struct view view;
	return view_through(file, &view) > 0 ? entry->move(&view, buffer, offset, write) : 0;
}

static ssize_t move_all(struct file *file, struct iter *buffer, int64_t *position, bool write)
{
	const struct task *caller = current_task();
	ssize_t total = 0;
	while (buffer->left && !(caller && caller->killed)) {
		ssize_t moved = move_piece(file, buffer, *position, write);
		if (moved <= 0)
			return total ? total : moved;
		total += moved;
		*position += moved;
		fiber_yield_if_due();
	}
	return total;
}

static ssize_t contents_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	return move_all(file, to, position, false);
}

static ssize_t contents_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	const struct entry *entry = node_of(file->inode)->entry;
	if (entry->move)
		return move_all(file, from, position, true);
	if (!entry->store)
		return -EINVAL;
	char text[MAX_STORED_BYTES] = {0};
	ssize_t size = from->left;
	if (iter_get(from, text, sizeof text - 1) < MIN(size, (ssize_t)sizeof text - 1))
		return -EFAULT;
	struct view view;
	if (view_through(file, &view) <= 0)
		return -ESRCH;
	int error = entry->store(&view, text);
	return error ? error : size;
}

static int64_t contents_seek(struct file *file, int64_t offset, int whence)
{
	return whence == SEEK_SET || whence == SEEK_CUR ? file_seek_within(file, offset, whence, 0) : -EINVAL;
}

static void contents_release(struct file *file)
{
	struct reader *reader = file->state;
	text_free(&reader->record);
	heap_free(reader);
}

int contents_open(struct file *file)
{
	static const struct file_ops ops = {
		.read = contents_read, .write = contents_write, .seek = contents_seek, .release = contents_release};
	const struct node *node = node_of(file->inode);
	struct view view;
	if (!node_view(node, &view))
		return -ESRCH;
	if (!view_admits_caller(&view))
		return -EACCES;
	struct reader *reader = heap_alloc(sizeof *reader);
	if (!reader)
		return -ENOMEM;
	if (view.task)
		reader->exec_count = view.task->process->exec_count;
	file->state = reader;
	file->ops = &ops;
	return 0;
}

int parse_integer(const char *text, long least, long most, long *value)
{
	char *end;
	*value = strtol(text, &end, 0);
	if (end == text || *value < least || *value > most)
		return -EINVAL;
	while (isspace((unsigned char)*end))
		end++;
	return *end ? -EINVAL : 0;
}
