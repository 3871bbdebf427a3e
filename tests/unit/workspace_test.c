/* The workspace store against models of it, with seeded operations. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/workspace/nodes.h"
#include "host/workspace/requests.h"
#include "lib/util.h"
#include "tests/support/harness.h"

static struct problem problem;
static struct session session;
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
		ASSERT_EQ(index_seek(index, &after, 0, &record), number < KEYS ? 0 : -ENOENT);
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
	uint8_t value[MAX_VALUE_BYTES];
	index->max_pages = 80;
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
		EXPECT_EQ(index->changed_pages, 0);
		index_destroy(index);
		expect_records(index, sizes);
	}
	EXPECT_EQ(workspace->objects.stored_bytes, 2 * PAGE_BYTES);
	workspace_close(workspace);
}

enum { FOLDERS = 3, FILES = 9, MAX_SIZE = 200000 };

struct model {
	bool has_folder[FOLDERS];
	struct {
		bool exists;
		size_t size;
		char bytes[MAX_SIZE];
	} files[FILES];
};

static void expect_model(struct workspace *workspace, const struct model *model)
{
	static char bytes[MAX_SIZE + 1];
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
	static char bytes[MAX_SIZE / 2];
	__auto_type file = &model->files[number];
	size_t offset = below(2) * below(MAX_SIZE / 2), size = 1 + below(below(2) ? 2000 : sizeof bytes);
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
	memset(file->bytes + file->size, 0, MAX_SIZE - file->size);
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
	EXPECT_EQ(workspace->objects.stored_bytes, 2 * PAGE_BYTES);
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
	EXPECT(workspace->index.page_count <= 3);
	uint64_t before = workspace->objects.end;
	EXPECT_EQ(workspace_write(workspace, "many/more", 0, "x", 1, 0), 0);
	ASSERT(workspace_commit(workspace, &problem));
	EXPECT(workspace->objects.end - before <= 96 << 10);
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

static uint64_t rewrite_and_commit(struct workspace *workspace, unsigned times)
{
	static char bytes[8192];
	for (unsigned i = 0; i < times; i++) {
		memset(bytes, (int)(1 + below(255)), sizeof bytes);
		ASSERT_EQ(workspace_write(workspace, "hot", 0, bytes, sizeof bytes, 0), 0);
		ASSERT(workspace_commit(workspace, &problem));
	}
	return workspace->objects.garbage.size / sizeof(struct garbage);
}

TEST(a_reader_holds_back_only_the_garbage_of_its_own_state)
{
	struct workspace *workspace = create_workspace();
	char first, byte;
	rewrite_and_commit(workspace, 1);
	struct workspace *old = open_workspace(false), *recent = NULL;
	ASSERT_EQ(workspace_read(workspace, "hot", 0, &first, 1), 1);
	for (unsigned round = 0; round < 10; round++) {
		struct workspace *next = open_workspace(false);
		workspace_close(recent);
		recent = next;
		EXPECT(rewrite_and_commit(workspace, 3) <= 4);
		EXPECT_EQ(workspace_read(recent, "hot", 0, &byte, 1), 1);
	}
	EXPECT(workspace_read(old, "hot", 0, &byte, 1) == 1 && byte == first);
	workspace_close(old);
	workspace_close(recent);
	EXPECT(workspace->objects.garbage.size);
	EXPECT(workspace_commit(workspace, &problem) && !workspace->objects.garbage.size);
	workspace_close(workspace);
}

TEST(packs_that_hold_nothing_are_removed)
{
	struct workspace *workspace = create_workspace();
	for (unsigned pack = 1; pack <= 12; pack++) {
		workspace->objects.end = pack * (64ULL << 20) - 3 * PAGE_BYTES; /* as after thousands of commits */
		ASSERT_EQ(objects_reserve(&workspace->objects, 1 << 20), 0);
		rewrite_and_commit(workspace, 2);
	}
	workspace_close(workspace);
	for (unsigned pack = 0; pack <= 13; pack++) {
		char path[64];
		snprintf(path, sizeof path, "workspaces/w/pack-%u", pack);
		EXPECT_EQ(access(path, F_OK) == 0, pack == 12);
	}
}

static void damage_block(uint64_t address)
{
	int pack = open("workspaces/w/pack-0", O_WRONLY);
	ASSERT_EQ(pwrite(pack, "damaged!", 8, (off_t)address + 100), 8);
	close(pack);
}

enum { SMALL_FILES = 300 };

/* Gives the addresses between which the index lies. */
static void create_small_files(uint64_t *start, uint64_t *end)
{
	struct workspace *workspace = create_workspace();
	for (unsigned i = 0; i < SMALL_FILES; i++) {
		char path[32];
		snprintf(path, sizeof path, "%u", i);
		ASSERT_EQ(workspace_write(workspace, path, 0, path, sizeof path, 0), 0);
	}
	*start = workspace->objects.end;
	ASSERT(workspace_commit(workspace, &problem));
	*end = workspace->objects.end;
	workspace_close(workspace);
}

static unsigned count_unreadable(struct workspace *workspace)
{
	unsigned count = 0;
	for (unsigned i = 0; i < SMALL_FILES; i++) {
		char path[32], bytes[32];
		snprintf(path, sizeof path, "%u", i);
		ssize_t size = workspace_read(workspace, path, 0, bytes, sizeof bytes);
		ASSERT(size == -EIO || (size == sizeof bytes && strcmp(bytes, path) == 0));
		count += size < 0;
	}
	return count;
}

TEST(no_one_block_of_the_index_is_needed)
{
	uint64_t start, end;
	create_small_files(&start, &end);
	int pack = open("workspaces/w/pack-0", O_RDWR);
	for (uint64_t address = start; address < end; address += PAGE_BYTES) {
		char sound[PAGE_BYTES];
		ASSERT_EQ(pread(pack, sound, sizeof sound, (off_t)address), sizeof sound);
		damage_block(address);
		struct workspace *workspace = open_workspace(false);
		EXPECT_EQ(count_unreadable(workspace), 0);
		workspace_close(workspace);
		ASSERT_EQ(pwrite(pack, sound, sizeof sound, (off_t)address), sizeof sound);
	}
	close(pack);
}

TEST(losing_both_copies_of_a_leaf_spares_the_other_files)
{
	uint64_t start, end;
	create_small_files(&start, &end);
	for (unsigned block = 0; block < 6; block++)
		damage_block(align_down((start + end) / 2, PAGE_BYTES) + block * PAGE_BYTES);
	struct workspace *workspace = open_workspace(true);
	unsigned lost = count_unreadable(workspace), removed = 0;
	EXPECT(lost > 0 && lost < SMALL_FILES / 2);
	for (unsigned i = 0; i < SMALL_FILES; i++) {
		char path[32];
		snprintf(path, sizeof path, "%u", i);
		removed += workspace_remove(workspace, path, 0) == 0;
	}
	EXPECT(removed >= SMALL_FILES - lost);
	EXPECT_EQ(workspace_write(workspace, "new", 0, "x", 1, 0), 0);
	ASSERT(workspace_commit(workspace, &problem));
	workspace_close(workspace);
	workspace = open_workspace(false);
	EXPECT_EQ(workspace_read(workspace, "new", 0, &(char){0}, 1), 1);
	workspace_close(workspace);
}

static int64_t ask(struct workspace_request request, size_t size)
{
	session.request.head = request;
	session_serve(&session, sizeof request + size);
	return session.reply.head.error;
}

TEST(a_sentry_that_writes_without_asking_cannot_fill_the_disk)
{
	session.workspace = create_workspace();
	session_limit_growth(&session, 1 << 20);
	memset(session.request.data, 0, 2);
	ASSERT_EQ(ask((struct workspace_request){WORKSPACE_CREATE, .status.mode = S_IFREG}, 2), 0);
	struct workspace_request write = {WORKSPACE_WRITE, .node = session.reply.head.status.number};
	struct workspace_request reserve = {WORKSPACE_RESERVE, NEED_TO_FREE, .argument = 8 << 20};
	unsigned granted = 0;
	while (granted < 10 && ask(reserve, 0) == 0)
		granted++;
	EXPECT(granted < 10);
	memset(session.request.data, 'x', sizeof session.request.data);
	while (write.argument < 32 << 20 && ask(write, sizeof session.request.data) == 0)
		write.argument += sizeof session.request.data;
	EXPECT_EQ(session.reply.head.error, -ENOSPC);
	EXPECT_EQ(ask((struct workspace_request){WORKSPACE_COMMIT}, 0), -ENOSPC);
	workspace_close(session.workspace);
}
