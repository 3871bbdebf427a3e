/*
 * The input is what a sentry sends to save an image over a small base. If it is accepted, the result must be sound.
 *
 * Covers: host/image/save_stream.c host/image/draft.c host/image/draft_write.c
 * Options: -max_len=2048
 */
#include <fcntl.h>
#include <sys/stat.h>

#include "host/base/descriptor.h"
#include "host/image/save_stream.h"
#include "lib/util.h"
#include "tests/fuzz/fuzz.h"

static size_t receive(void *context, void *bytes, size_t size)
{
	struct cursor *rest = context;
	size = MIN(size, rest->left);
	cursor_copy(rest, bytes, size);
	return size;
}

static int make_folder(int parent, const char *name)
{
	FUZZ_CHECK(mkdirat(parent, name, 0755) == 0);
	return openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* Inode 2 is /folder, and 3 is /folder/file. */
static void write_base(int folder)
{
	struct problem problem = {0};
	struct draft draft;
	FUZZ_CHECK(draft_init(&draft, folder, "base", &problem));
	struct draft_node *holder = draft_resolve(&draft, draft.root, "folder", true), *file = draft_add_node(&draft);
	struct image_inode inode = {S_IFREG | 0644, .size = 4};
	FUZZ_CHECK(draft_describe(&draft, file, &inode, &(struct text){0}, &(struct text){0}));
	AUTO_CLOSE int fd = draft_create_contents(&draft, file);
	FUZZ_CHECK(fd >= 0 && draft_link(&draft, holder, "file", file) && draft_write(&draft));
	draft_free(&draft);
}

static void load(struct draft *draft, int folder)
{
	AUTO_CLOSE int fd = openat(folder, IMAGE_INDEX_NAME, O_RDONLY | O_CLOEXEC);
	struct image_index index;
	FUZZ_CHECK(image_index_open(&index, fd) == 0 && draft_load_base(draft, &index, folder));
	image_index_close(&index);
}

static void check_result(int folder)
{
	struct problem problem = {0};
	struct draft draft;
	FUZZ_CHECK(draft_init(&draft, -1, "result", &problem));
	load(&draft, folder);
	for (const struct draft_node *node = draft.last_made; node; node = node->next_made) {
		struct stat status;
		if (node->is_base)
			FUZZ_CHECK(fstatat(folder, image_file_name(node->inode.data).text, &status, 0) == 0 &&
				   status.st_size == node->inode.size);
	}
	draft_free(&draft);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int scratch = open(fuzz_scratch(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO_CLOSE int base = make_folder(scratch, "base"), saved = make_folder(scratch, "saved");
	write_base(base);
	struct problem problem = {0};
	struct draft draft;
	struct cursor rest = cursor_over(data, size);
	FUZZ_CHECK(draft_init(&draft, saved, "save", &problem));
	load(&draft, base);
	if (save_stream_apply(&draft, &(struct save_source){receive, &rest, size}) && draft_write(&draft))
		check_result(saved);
	else
		FUZZ_CHECK(problem.exit_code);
	draft_free(&draft);
	return 0;
}
