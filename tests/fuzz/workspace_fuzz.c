/*
 * Sends the monitor a sentry's workspace requests, then checks that the tree is whole and that none of it has leaked.
 *
 * Covers: host/workspace/requests.c host/workspace/names.c host/workspace/contents.c host/workspace/index.c
 * Covers: host/workspace/records.c
 * Options: -max_len=2048
 */
#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "host/workspace/nodes.h"
#include "host/workspace/requests.h"
#include "lib/cursor.h"
#include "lib/util.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_NODES = 512, WIDE = 0xff, LARGE = 0xf0 };

static struct session session;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	setenv("GLOVEBOX_HOME", fuzz_scratch(), 1);
	unsetenv("GLOVEBOX_KEY_FILE");
	FUZZ_CHECK(workspace_create("w", &(struct problem){0}));
	return 0;
}

/* Mostly small, so that it names a node that exists. */
static uint64_t take_number(struct cursor *input)
{
	uint8_t first = cursor_u8(input);
	return first == WIDE ? cursor_le64(input) : first >= LARGE ? cursor_le16(input) * 8UL : first % 8;
}

static void send_request(struct cursor *input)
{
	struct workspace_request *request = &session.request.head;
	*request = (struct workspace_request){cursor_u8(input) % (WORKSPACE_ALLOCATE + 2)};
	request->flags = cursor_u8(input) % 4;
	request->node = take_number(input);
	request->argument = take_number(input);
	request->status.size = take_number(input);
	request->status.mode = cursor_u8(input) << 9;
	size_t size = take_number(input);
	size = MIN(size, sizeof session.request.data + 1);
	size_t given = MIN(size, MIN(input->left, 8));
	memset(session.request.data, 'x', MIN(size, sizeof session.request.data));
	cursor_copy(input, session.request.data, given);
	FUZZ_CHECK(session_serve(&session, sizeof *request + size) <= sizeof session.reply);
	const struct objects *objects = &session.workspace->objects;
	if (request->operation == WORKSPACE_RESERVE && !session.reply.head.error)
		FUZZ_CHECK(objects->reserved_end >= objects->end + session.promised);
}

static void count_names(uint64_t folder, uint32_t links[MAX_NODES]) // NOLINT(misc-no-recursion)
{
	links[folder] += 2;
	for (struct entry entry = {0}; node_next_entry(session.workspace, folder, &entry) == 0;) {
		struct node_status status;
		FUZZ_CHECK(node_lookup(session.workspace, folder, entry.name, &status) == 0);
		FUZZ_CHECK(entry.type == IFTODT(status.mode));
		links[S_ISDIR(status.mode) ? folder : status.number]++;
		FUZZ_CHECK(!S_ISDIR(status.mode) || (status.parent == folder && !links[status.number]));
		if (S_ISDIR(status.mode))
			count_names(status.number, links);
	}
}

static void check_tree(struct workspace *workspace)
{
	uint32_t links[MAX_NODES] = {0};
	FUZZ_CHECK(nodes_forget_all(workspace) == 0);
	count_names(WORKSPACE_ROOT, links);
	for (uint64_t node = WORKSPACE_ROOT; node < workspace->next_number; node++) {
		struct node_status status = {0};
		FUZZ_CHECK(node_stat(workspace, node, &status) == (links[node] ? 0 : -ENOENT));
		FUZZ_CHECK(status.links == links[node]);
	}
	for (struct entry entry = {0}; node_next_entry(workspace, WORKSPACE_ROOT, &entry) == 0;)
		FUZZ_CHECK(workspace_remove(workspace, entry.name, WORKSPACE_RECURSIVE) == 0);
	FUZZ_CHECK(node_write_xattrs(workspace, WORKSPACE_ROOT, NULL, 0) == 0);
	FUZZ_CHECK(index_flush(&workspace->index) == 0 && workspace->objects.stored_bytes == 2 * PAGE_BYTES);
	FUZZ_CHECK(!workspace->index.changed_pages);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over(data, size);
	bool writable = cursor_u8(&input) != 0;
	session = (struct session){workspace_open("w", writable, &(struct problem){0})};
	FUZZ_CHECK(session.workspace);
	uint64_t generation = session.workspace->objects.generation;
	session_limit_growth(&session, 1 << 20);
	while (input.left && session.workspace->next_number < MAX_NODES)
		send_request(&input);
	if (!writable)
		FUZZ_CHECK(!session.workspace->changed);
	else if (session.workspace->objects.error != -EDQUOT)
		check_tree(session.workspace);
	bool has_committed = session.workspace->objects.generation != generation;
	workspace_close(session.workspace);
	if (has_committed) /* each input starts from an empty workspace */
		FUZZ_CHECK(workspace_delete("w", &(struct problem){0}) && workspace_create("w", &(struct problem){0}));
	return 0;
}
