/* What a container's limits become in the host's cgroups of version 2, on plain files that stand in for them. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/container/cgroups.h"
#include "host/container/container.h"
#include "tests/support/harness.h"

static void put(const char *name, const char *contents)
{
	AUTO_CLOSE int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
	ASSERT(write_all(fd, contents, strlen(contents)));
}

static bool holds(const char *name, const char *expected)
{
	AUTO_CLOSE int fd = open(name, O_RDONLY);
	AUTO_TEXT struct text contents = {0};
	return read_all(fd, &contents, 100) && strcmp(contents.bytes ?: "", expected) == 0;
}

static bool limit(const char *text, struct problem *problem)
{
	struct resources resources;
	json_t *document = container_parse_json(text, strlen(text), "resources", problem);
	json_t *place = json_pack("{ss}", "", ".");
	config_read_resources(&(struct fields){document, problem}, &resources);
	bool ok = !problem->exit_code && cgroups_limit(place, &resources, problem);
	json_decref(place);
	json_decref(document);
	return ok;
}

TEST(limits_are_written_with_room_for_the_sentry)
{
	static const char *const names[] = {"memory.max", "cpu.max", "cpu.weight", "pids.max", "cpuset.cpus", NULL};
	for (const char *const *name = names; *name; name++)
		put(*name, "");
	EXPECT(limit("{\"memory\": {\"limit\": 134217728}, \"pids\": {\"limit\": 10},"
		     " \"cpu\": {\"quota\": 5000, \"period\": 20000, \"shares\": 1024, \"cpus\": \"0-1\"}}",
		     &(struct problem){0}));
	EXPECT(holds("memory.max", "268435456"));
	EXPECT(holds("cpu.max", "5000 20000"));
	EXPECT(holds("cpu.weight", "100"));
	EXPECT(holds("pids.max", "296"));
	EXPECT(holds("cpuset.cpus", "0-1"));
}

TEST(an_update_keeps_what_it_leaves_out_and_lifts_with_minus_one)
{
	put("cpu.max", "5000 20000");
	put("memory.max", "");
	EXPECT(limit("{\"cpu\": {\"period\": 30000}, \"memory\": {\"limit\": -1}}", &(struct problem){0}));
	EXPECT(holds("cpu.max", "5000 30000"));
	EXPECT(holds("memory.max", "max"));
}

TEST(a_missing_controller_is_named)
{
	struct problem problem = {0};
	EXPECT(!limit("{\"pids\": {\"limit\": 10}}", &problem));
	EXPECT(strstr(problem.line, "pids.max"));
}

TEST(a_path_in_systemds_form_is_expanded)
{
	json_t *place = cgroups_locate("kubepods-burstable-pod1.slice:cri-containerd:abc", &(struct problem){0});
	const char *folder = json_string_value(json_object_iter_value(json_object_iter(place)));
	bool is_mounted = folder;
	EXPECT(!is_mounted || strstr(folder, "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1.slice/"
					     "cri-containerd-abc.scope"));
	json_decref(place);
	if (!is_mounted)
		test_skip("no cgroups are mounted");
}
