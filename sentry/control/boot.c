/* From the sentry's first message to its seccomp filter. Any failure here ends the sentry. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "fs/dev/devices.h"
#include "fs/hostfs/watch.h"
#include "fs/memfs/memfs.h"
#include "fs/root/rootfs.h"
#include "fs/workspace/workspace.h"
#include "lib/log.h"
#include "net/egress/egress.h"
#include "runtime/charge.h"
#include "sentry/control/container.h"
#include "sentry/exec/spawn.h"
#include "sentry/mm/mm.h"
#include "sentry/procfs/procfs.h"
#include "sentry/tty/console.h"

/* The filesystems' share of the host descriptors; the rest are for streams and connections. */
#define MAX_FILE_DESCRIPTORS 2048
#define DESCRIPTOR_TABLE_SIZE 4096

struct world sandbox_world;
static unsigned filter_features;

static const struct {
	const char *path;
	uint32_t mode;
	bool for_user;
	uint32_t only_with; /* a flag of the settings */
} directories[] = {
	{"/root", 0700},      {"/home", 0755},
	{"/tmp", 01777},      {"/var", 0755},
	{"/run", 0755},	      {"/proc", 0555},
	{"/sys", 0555},	      {"/work", 0755, true},
	{"/out", 0755, true}, {STOCK_HOME, 0755, true, CONFIGURE_HOME},
};

static void check(int error, const char *step)
{
	if (error == -ENOMEM || error == -ENOSPC)
		boot_fail("cannot %s: %s; raise --memory or --disk", step, strerror(-error));
	if (error)
		boot_fail("cannot %s: %s", step, strerror(-error));
}

static void require(bool well_formed)
{
	if (!well_formed)
		boot_fail("the monitor broke the control protocol; are both programs from one build?");
}

static void print_trace(const char *line, size_t length)
{
	log_line("%.*s", (int)length - 1, line);
}

/* Growing a descriptor table waits for an RCU grace period once it is shared, so it is grown now. */
static void grow_descriptor_table(uint32_t count)
{
	int highest = fcntl(SENTRY_CONTROL_FD, F_DUPFD_CLOEXEC, (int)count - 1);
	if (highest >= 0)
		close(highest);
}

void boot_machine(void)
{
	struct message message;
	struct control_configure *settings = &sandbox_world.settings;
	require(control_receive(&message) && message.header.type == CONTROL_CONFIGURE);
	cursor_copy(&message.rest, settings, sizeof *settings);
	require(!message.rest.bad && !message.rest.left && message.fd_count <= 1 &&
		memchr(settings->platform, 0, sizeof settings->platform));

	uint32_t file_descriptors = MIN(settings->max_descriptors / 2, MAX_FILE_DESCRIPTORS);
	grow_descriptor_table(MIN(settings->max_descriptors, DESCRIPTOR_TABLE_SIZE));
	rootfs_set_descriptor_budget(file_descriptors);
	charge_set_limit(settings->memory_bytes);
	memory_pressure_init();
	memfs_set_disk_limit(settings->disk_bytes);
	int error = pool_init(settings->memory_bytes);
	if (error)
		boot_fail("cannot set the sandbox's memory aside: %s; lower --memory, or lift ulimit -v and -f",
			  strerror(-error));
	int device = message.fd_count ? message_take_fd(&message) : -1;
	const char *obstacle = platform_start(settings->platform, !(settings->flags & CONFIGURE_NO_REWRITE), device);
	if (obstacle)
		boot_fail("%s", obstacle);
	check(mm_init(), "start the memory manager");
	FIBER_LOCAL(struct task_settings, tasks);
	*tasks = (struct task_settings){
		.task_limit = settings->max_tasks,
		.cpus = MIN(MAX(settings->cpus, 1), MAX_CPUS),
		.trace = settings->flags & CONFIGURE_TRACE ? print_trace : NULL,
	};
	tasks_configure(tasks);
	filter_features = (strcmp(settings->platform, "ptrace") == 0 ? FILTER_PTRACE : 0) |
			  (device >= 0 ? FILTER_KVM : 0) | (settings->flags & CONFIGURE_NETWORK ? FILTER_NETWORK : 0);
}

static bool exists(const char *path)
{
	AUTO_PATH struct path found = {0};
	return vfs_lookup(NULL, path, 0, &found) == 0;
}

static void make_directories(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(directories); i++) {
		if (directories[i].only_with & ~sandbox_world.settings.flags)
			continue;
		if (!exists(directories[i].path))
			check(rootfs_add_directory(directories[i].path, directories[i].mode),
			      "make the sandbox's folders");
		if (!directories[i].for_user)
			continue;
		AUTO_PATH struct path directory = {0};
		struct attributes owner = {ATTR_UID | ATTR_GID, .uid = sandbox_world.settings.uid,
					   .gid = sandbox_world.settings.gid};
		check(vfs_lookup(NULL, directories[i].path, 0, &directory) ?: vfs_setattr(&directory, &owner),
		      "give the user a folder");
	}
}

static void mount_kernel_filesystems(void)
{
	AUTO_PATH struct path dev = {0};
	check(devices_register() ?: rootfs_mount_memory("/dev", 0755, MOUNT_NOSUID) ?: vfs_lookup(NULL, "/dev", 0, &dev) ?: devices_populate(&dev), "make /dev");
	check(rootfs_mount_memory("/dev/shm", 01777, MOUNT_NOSUID | MOUNT_NODEV), "mount /dev/shm");
	check(devpts_mount("/dev/pts"), "mount /dev/pts");
	check(procfs_mount("/proc"), "mount /proc");
	check(sysfs_mount("/sys"), "mount /sys");
}

static void take_root(struct message *message)
{
	require(!sandbox_world.mounts && message->fd_count <= 1);
	sandbox_world.uts = uts_namespace_create(SANDBOX_HOST_NAME);
	sandbox_world.pids = sandbox_world.uts ? pid_namespace_create(sandbox_world.uts) : NULL;
	check(sandbox_world.pids ? rootfs_create(&sandbox_world.mounts) : -ENOMEM, "make the root");
	rootfs_set_owners(geteuid(), getegid(), sandbox_world.settings.uid, sandbox_world.settings.gid);
	struct control_root body;
	bool is_default = !message->rest.left;
	cursor_copy(&message->rest, &body, sizeof body); /* All zeros without --image. */
	if (body.is_image)
		check(rootfs_graft_image("/", message_take_fd(message)), "read the image");
	else if (message->fd_count && is_default)
		check(rootfs_graft_public("/", true, message_take_fd(message)), "make the root");
	else if (message->fd_count)
		check(rootfs_graft("/", message_take_fd(message)), "make the root");
	make_directories();
	mount_kernel_filesystems();
}

static void take_mount(struct message *message)
{
	struct control_mount body;
	char path[PATH_MAX];
	cursor_copy(&message->rest, &body, sizeof body);
	require(message_take_text(message, path, sizeof path) && sandbox_world.mounts && message->fd_count == 1);
	int error = rootfs_mount_host(path, message_take_fd(message), body.writable);
	if (error)
		boot_fail("--mount: cannot mount on %s: %s", path, strerror(-error));
	filter_features |= FILTER_MOUNTS | (body.writable ? FILTER_WRITABLE_MOUNTS : 0);
}

static void take_channel(struct message *message)
{
	struct control_channel body;
	cursor_copy(&message->rest, &body, sizeof body);
	require(!message->rest.bad && message->fd_count == 1);
	if (body.kind == CHANNEL_WORKSPACE) {
		require(sandbox_world.mounts);
		check(workspace_attach(message_take_fd(message), message->rest, sandbox_world.settings.uid,
				       sandbox_world.settings.gid),
		      "mount the workspace");
		return;
	}
	if (body.kind == CHANNEL_HOST_WATCH) {
		host_watch_attach(message_take_fd(message));
		return;
	}
	require(body.kind == CHANNEL_NETWORK);
	check(egress_attach(message_take_fd(message), message->rest.at, message->rest.left), "start the network");
}

static void seal(void)
{
	if (sandbox_world.settings.flags & CONFIGURE_POD)
		filter_features |= FILTER_POD | FILTER_MOUNTS | FILTER_WRITABLE_MOUNTS | FILTER_NETWORK;
	check(filter_install(filter_features), "install the sentry's seccomp filter");
	container_make_zero();
}

const struct world *boot_world(void)
{
	for (struct message message;; message_release(&message)) {
		if (!control_receive(&message))
			_exit(EXIT_GLOVEBOX_FAILED);
		switch (message.header.type) {
		case CONTROL_ROOT:
			take_root(&message);
			break;
		case CONTROL_NODE:
			require(sandbox_world.mounts);
			check(boot_add_node(&message), "make the sandbox's files");
			break;
		case CONTROL_MOUNT:
			take_mount(&message);
			break;
		case CONTROL_CHANNEL:
			take_channel(&message);
			break;
		default:
			require(message.header.type == CONTROL_SEAL && !message.fd_count && sandbox_world.mounts);
			seal();
			return &sandbox_world;
		}
	}
}
