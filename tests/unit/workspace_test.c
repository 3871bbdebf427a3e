/* The workspace store against models of it, with seeded operations. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/vault/nodes.h"
#include "host/vault/requests.h"
#include "lib/util.h"
#include "tests/harness.h"

static struct problem problem;
static uint64_t seed = 1;

static uint32_t below(uint32_t limit)
{
	seed = seed * 6364136223846793005 + 1442695040888963407;
	return (seed >> 33) % limit;
}

static struct workspace *open_workspace(bool writable)
{
	struct workspace *workspace = workspace_open("w", writable, &problem);
	EXPECT_STREQ(problem.line, "");
	ASSERT(workspace);
	return workspace;
}

static struct workspace *create_workspace(void)
{
	char here[PATH_MAX];
	ASSERT(getcwd(here, sizeof here));
	setenv("GLOVEBOX_HOME", here, 1);
	unsetenv("GLOVEBOX_KEY_FILE");
	ASSERT(workspace_create("w", &problem));
	return open_workspace(true);
}

static uint64_t pack_bytes(void)
{
	struct stat status;
	ASSERT_EQ(stat("workspaces/w/pack-0", &status), 0);
	return status.st_size;
}

enum { KEYS = 1500 };

static struct index_key numbered_key(uint32_t number)
{
	char name[NAME_MAX + 1];
	return record_key(100, RECORD_ENTRY, name, snprintf(name, sizeof name, "%05u%*s", number, number % 250, ""));
}

static void expect_records(struct index *index, const uint16_t sizes[KEYS])
{
	struct record record = {.key = record_key(100, RECORD_ENTRY, "", 0)};
	for (uint32_t number = 0; number <= KEYS; number++) {
		if (number < KEYS && !sizes[number])
			continue;
		struct index_key after = record.key, key = numbered_key(number);
		after.bytes[after.size++] = 0;
		ASSERT_EQ(index_seek(index, &after, &record), number < KEYS ? 0 : -ENOENT);
		if (number == KEYS)
			break;
		ASSERT(record.key.size == key.size && memcmp(record.key.bytes, key.bytes, key.size) == 0);
		ASSERT(record.size == sizes[number] && record.value[record.size - 1] == (uint8_t)number);
	}
}

TEST(the_index_follows_a_model_as_it_grows_and_empties)
{
	struct workspace *workspace = create_workspace();
	struct index *index = &workspace->index;
	uint16_t sizes[KEYS] = {0};
	uint8_t value[MOST_VALUE_BYTES];
	index->most_pages = 80;
	for (unsigned round = 0; round < 6; round++) {
		for (unsigned i = 0; i < KEYS; i++) {
			uint32_t number = round == 5 ? i : below(KEYS);
			struct index_key key = numbered_key(number);
			sizes[number] = below(5) >= round ? 1 + below(sizeof value) : 0;
			memset(value, (int)number, sizeof value);
			ASSERT_EQ(sizes[number] ? index_put(index, &key, value, sizes[number])
						: index_delete(index, &key),
				  0);
		}
		ASSERT_EQ(index_flush(index), 0);
		index_destroy(index);
		expect_records(index, sizes);
	}
	EXPECT_EQ(workspace->objects.stored_bytes, PAGE_BYTES);
	workspace_close(workspace);
}

enum { FOLDERS = 3, FILES = 9, MOST_SIZE = 200000 };

struct model {
	bool has_folder[FOLDERS];
	struct {
		bool exists;
		size_t size;
		char bytes[MOST_SIZE];
	} files[FILES];
};

static void expect_model(struct workspace *workspace, const struct model *model)
{
	static char bytes[MOST_SIZE + 1];
	for (unsigned i = 0; i < FILES; i++) {
		char path[32];
		snprintf(path, sizeof path, "/%u/in/%u", i % FOLDERS, i);
		ssize_t size = workspace_read(workspace, path, 0, bytes, sizeof bytes);
		ASSERT_EQ(size, model->files[i].exists ? (ssize_t)model->files[i].size : -ENOENT);
		ASSERT(size < 0 || memcmp(bytes, model->files[i].bytes, size) == 0);
	}
}

static void write_some(struct workspace *workspace, struct model *model, unsigned number, const char *path)
{
	static char bytes[MOST_SIZE / 2];
	__auto_type file = &model->files[number];
	size_t offset = below(2) * below(MOST_SIZE / 2), size = 1 + below(below(2) ? 2000 : sizeof bytes);
	unsigned flags = below(4);
	memset(bytes, (int)below(4), size);
	bytes[below(size)] = 'x';
	bool has_folder = model->has_folder[number % FOLDERS] |= flags & WORKSPACE_MAKE_PARENTS;
	ASSERT_EQ(workspace_write(workspace, path, offset, bytes, size, flags), has_folder ? 0 : -ENOENT);
	if (!has_folder)
		return;
	memcpy(file->bytes + offset, bytes, size);
	file->exists = true;
	file->size = flags & WORKSPACE_TRUNCATE ? offset + size : MAX(file->size, offset + size);
	memset(file->bytes + file->size, 0, MOST_SIZE - file->size);
}

static void change_something(struct workspace *workspace, struct model *model)
{
	unsigned number = below(FILES), folder = number % FOLDERS, action = below(12);
	char path[32];
	snprintf(path, sizeof path, action ? "%u/in/%u" : "%u", folder, number);
	if (action == 0) {
		ASSERT_EQ(workspace_remove(workspace, path, WORKSPACE_RECURSIVE),
			  model->has_folder[folder] ? 0 : -ENOENT);
		model->has_folder[folder] = false;
		for (unsigned i = folder; i < FILES; i += FOLDERS)
			memset(&model->files[i], 0, sizeof model->files[i]);
	} else if (action == 1) {
		ASSERT_EQ(workspace_remove(workspace, path, 0), model->files[number].exists ? 0 : -ENOENT);
		memset(&model->files[number], 0, sizeof model->files[number]);
	} else {
		write_some(workspace, model, number, path);
	}
}

TEST(commits_aborts_and_an_old_reader_follow_a_model)
{
	static struct model now, committed, being_read;
	struct workspace *workspace = create_workspace(), *reader = open_workspace(false);
	for (unsigned round = 0; round < 24; round++) {
		for (unsigned i = 0; i < 20; i++)
			change_something(workspace, &now);
		expect_model(workspace, &now);
		if (below(3)) {
			ASSERT(workspace_commit(workspace, &problem));
			committed = now;
		} else {
			workspace_close(workspace);
			workspace = open_workspace(true);
			now = committed;
		}
		if (round % 5 == 4) {
			expect_model(reader, &being_read);
			workspace_close(reader);
			reader = open_workspace(false);
			being_read = committed;
		}
	}
	for (unsigned i = 0; i < FOLDERS; i++)
		EXPECT_EQ(workspace_remove(workspace, (char[]){(char)('0' + i), 0}, WORKSPACE_RECURSIVE),
			  now.has_folder[i] ? 0 : -ENOENT);
	EXPECT(workspace_commit(workspace, &problem));
	EXPECT_EQ(workspace->objects.stored_bytes, PAGE_BYTES);
	workspace_close(reader);
	workspace_close(workspace);
}

static bool count(void *context, const char *name, const struct node_status *status)
{
	++*(int *)context;
	return true;
}

static void *fill_folder(void *workspace)
{
	for (int i = 0; i < 1000; i++) {
		char path[32];
		snprintf(path, sizeof path, "many/%d-%d", gettid(), i);
		EXPECT_EQ(workspace_write(workspace, path, 0, path, strlen(path), WORKSPACE_MAKE_PARENTS), 0);
	}
	return NULL;
}

TEST(threads_fill_a_folder_and_one_change_then_costs_a_few_pages)
{
	struct workspace *workspace = create_workspace();
	pthread_t threads[3];
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		ASSERT_EQ(pthread_create(&threads[i], NULL, fill_folder, workspace), 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	int names = 0;
	EXPECT_EQ(workspace_list(workspace, "many", count, &names), 0);
	EXPECT_EQ(names, 3000);
	ASSERT(workspace_commit(workspace, &problem));
	workspace_close(workspace);

	workspace = open_workspace(true);
	EXPECT_EQ(workspace->index.page_count, 0);
	uint64_t before = pack_bytes();
	EXPECT_EQ(workspace_write(workspace, "many/more", 0, "x", 1, 0), 0);
	ASSERT(workspace_commit(workspace, &problem));
	EXPECT(pack_bytes() - before <= 64 << 10);
	workspace_close(workspace);
}

TEST(paths_fail_as_a_filesystem_would)
{
	struct workspace *workspace = create_workspace();
	struct node_status status;
	EXPECT_EQ(workspace_mkdir(workspace, "a/b", 0700, 0), -ENOENT);
	EXPECT_EQ(workspace_mkdir(workspace, "/a//./b/", 0700, WORKSPACE_MAKE_PARENTS), 0);
	EXPECT_EQ(workspace_mkdir(workspace, "a", 0700, 0), -EEXIST);
	EXPECT_EQ(workspace_write(workspace, "a", 0, "x", 1, 0), -EISDIR);
	EXPECT_EQ(workspace_write(workspace, "a/f", 0, "x", 1, 0), 0);
	EXPECT_EQ(workspace_write(workspace, "a/f", INT64_MAX, "x", 1, 0), -EFBIG);
	EXPECT_EQ(workspace_stat(workspace, "a/f/g", &status), -ENOTDIR);
	EXPECT_EQ(workspace_stat(workspace, "a/../a", &status), -EINVAL);
	EXPECT_EQ(workspace_remove(workspace, "a", 0), -ENOTEMPTY);
	EXPECT_EQ(workspace_remove(workspace, "/", WORKSPACE_RECURSIVE), -EBUSY);
	EXPECT_EQ(workspace_set_access(workspace, "a/f", 0600, 7, UINT32_MAX), 0);
	EXPECT_EQ(workspace_stat(workspace, "a/f", &status), 0);
	EXPECT(status.mode == (S_IFREG | 0600) && status.uid == 7 && status.gid == 0 && status.size == 1);
	EXPECT(!workspace_open("w", true, &problem) && errno == EBUSY);
	workspace_close(workspace);
}

TEST(the_monitor_refuses_every_change_to_a_read_only_workspace)
{
	workspace_close(create_workspace());
	static struct session session;
	session.workspace = open_workspace(false);
	memcpy(session.request.data, "a\0b", 4);
	for (uint32_t operation = WORKSPACE_CREATE; operation <= WORKSPACE_FORGET; operation++) {
		session.request.head =
			(struct workspace_request){operation, .node = WORKSPACE_ROOT, .status.mode = S_IFREG};
		session_serve(&session, sizeof session.request.head + 4);
		EXPECT_EQ(session.reply.head.error, -EROFS);
	}
	workspace_close(session.workspace);
}
