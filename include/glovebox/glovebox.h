/*
 * libglovebox: runs programs that you do not trust, in sandboxes that have their own Linux kernel.
 *
 *	struct glovebox_error error;
 *	struct glovebox_config config = {.size = sizeof config, .options = (const char *[]){"-m", "256M", NULL}};
 *	struct glovebox *sandbox = glovebox_create(&config, &error);
 *	struct glovebox_command command = {.size = sizeof command, .arguments = (const char *[]){"uname", NULL}};
 *	struct glovebox_result *result = glovebox_run(sandbox, &command, NULL, 0, &error);
 *	fputs(result->output, stdout);
 *	glovebox_result_free(result);
 *	glovebox_close(sandbox);
 *
 * Build with `pkg-config --cflags --libs glovebox`. Each sandbox is looked after by a process of its own, its keeper.
 * That is the glovebox program: $GLOVEBOX_PROGRAM, else the one built or installed with libglovebox.so, else the one
 * beside your program, else the one in PATH. The library starts no thread, handles and raises no signal, prints nothing
 * and leaves no zombie. Its descriptors are close-on-exec.
 *
 * Errors.    A function that fails returns NULL or a negative errno, and fills in `error` unless that is NULL.
 *            ESHUTDOWN always means that the sandbox has ended.
 * Structs.   Those that begin with `size` may grow at their end. Where you provide one, set size to its sizeof, and
 *            zero the rest: zero is the default of every member.
 * Threads.   Any number of threads may use one sandbox or process at once, until one of them closes it. A file or a
 *            watch is for one thread at a time. Processes, files and watches may be closed after their sandbox.
 * Waiting.   Calls block until they have their answer, or until the sandbox ends. A wait_ms of -1 has no limit.
 * Users.     A guest user is "USER[:GROUP]", by number or by a name in the guest's /etc/passwd and /etc/group.
 *            NULL is the sandbox's --user. An unknown one is ESRCH.
 * Paths.     A relative guest path starts at the sandbox's --workdir.
 * Trust.     Output, file names and contents come from the guest. They are any bytes, so escape them before you show
 *            them. Error messages are already safe to print.
 */
#ifndef GLOVEBOX_H
#define GLOVEBOX_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define GLOVEBOX_VERSION "0.1.0"
/* The version of the library in use. */
const char *glovebox_version(void);

struct glovebox_error {
	int code;	    /* a positive errno */
	int exit_code;	    /* what the command line exits with: 125, or 126 and 127 for a command */
	char message[1024]; /* one line of UTF-8 */
};

/* ---- Sandboxes ---- */

struct glovebox;

#define GLOVEBOX_ID_SIZE 33 /* lower-case letters and digits, and a NUL */

enum glovebox_create_flags {
	/*
	 * The sandbox stays up until it is destroyed or times out, and any process of your user can open it by its id.
	 * Otherwise it is owned: only this handle reaches it, it has no file, and it ends when the handle is closed or
	 * your process ends, however that happens.
	 */
	GLOVEBOX_NAMED = 1,
	/* The sandbox's own log, such as the stack of a guest that crashed, goes to your standard error. */
	GLOVEBOX_LOG = 2,
};

struct glovebox_config {
	size_t size;
	/*
	 * The options of `glovebox run`, word by word, ending with NULL. They appear on no command line. There is no
	 * --timeout unless you give one. --max-output counts for each command. --out and --report are written at the
	 * end.
	 */
	const char *const *options;
	uint64_t flags;
};

/* Returns once the sandbox is ready for commands. A wrong option is EINVAL. config may be NULL. */
struct glovebox *glovebox_create(const struct glovebox_config *config, struct glovebox_error *error);
/* Opens a named sandbox. ENOENT if there is none. */
struct glovebox *glovebox_open(const char *id, struct glovebox_error *error);
/* Returns the ids of your named sandboxes, ending with NULL. One free() releases them all. */
char **glovebox_list(struct glovebox_error *error);
/* Lasts as long as the handle. */
const char *glovebox_id(const struct glovebox *sandbox);

/* How a process or a sandbox ended. */
struct glovebox_end {
	size_t size;
	int exit_code; /* as `glovebox run` would exit; 0 for a sandbox that was destroyed */
	int signal;    /* the one that killed a process, or 0 */
	/* "exited", "signaled", "timeout", "cpu-time", "memory", "output", "destroyed" or "failed" */
	char reason[32];
	char message[1024]; /* one line about a limit or a failure, or "" */
};

/*
 * Kills all that runs in the sandbox, waits until it is gone, and leaves the handle to be closed. It may have ended
 * already. Fails if something was lost, as when --out could not be written. Unless report is NULL, *report gets the
 * JSON that --report writes, or NULL if there is none; free() it, also after a failure.
 */
int glovebox_destroy(struct glovebox *sandbox, char **report, struct glovebox_error *error);
/* Frees the handle, after destroying an owned sandbox. Accepts NULL. */
void glovebox_close(struct glovebox *sandbox);

/* A descriptor that polls as readable once the sandbox has ended. Do not read or close it. */
int glovebox_end_fd(const struct glovebox *sandbox);
/* Waits for the sandbox's end and tells why it came. EAGAIN if it is still up. */
int glovebox_wait(struct glovebox *sandbox, int wait_ms, struct glovebox_end *end, struct glovebox_error *error);

struct glovebox_info {
	size_t size;
	int64_t created_ms, deadline_ms; /* since 1970; a deadline of 0 is none */
	uint64_t memory_limit, disk_limit;
	uint32_t commands; /* those still running */
	pid_t keeper;	   /* on the host */
	char platform[16];
};

struct glovebox_usage {
	size_t size;
	uint64_t cpu_ns, syscalls;
	uint64_t memory_bytes, peak_memory_bytes; /* in-memory files included */
	uint64_t disk_bytes;			  /* in-memory files alone */
	uint32_t processes, cpus;		  /* that the guest has, and sees */
};

int glovebox_info(struct glovebox *sandbox, struct glovebox_info *info, struct glovebox_error *error);
int glovebox_usage(struct glovebox *sandbox, struct glovebox_usage *usage, struct glovebox_error *error);
/* The sandbox ends this long from now; 0 lifts its timeout. */
int glovebox_set_timeout(struct glovebox *sandbox, uint64_t milliseconds, struct glovebox_error *error);
/*
 * From now on a connection must be allowed both by the sandbox's options and by these rules, which replace those
 * of an earlier call. A rule is "public" or a value of --allow-net; the list ends with NULL. An empty list allows
 * nothing, and a NULL one leaves only the options. Open connections that are no longer allowed are reset.
 */
int glovebox_narrow_network(struct glovebox *sandbox, const char *const *rules, struct glovebox_error *error);

/*
 * Connects to a TCP port on the guest's loopback address, whatever the network options. Returns a stream socket for you
 * to close, on which shutdown() works. ECONNREFUSED if nothing listens there.
 */
int glovebox_connect(struct glovebox *sandbox, uint16_t port, struct glovebox_error *error);

/* ---- Processes ---- */

struct glovebox_process;

enum glovebox_stream_kind {
	GLOVEBOX_NOTHING, /* empty input, or output that is dropped */
	GLOVEBOX_PIPE,	  /* for glovebox_process_read and glovebox_process_write */
	GLOVEBOX_FD,	  /* a descriptor of yours. The guest never holds it, and you may close it after the call */
};

struct glovebox_stream {
	int kind, fd;
};

enum glovebox_command_flags {
	/* The process goes on when its handle is closed or your process ends. Otherwise its group is then killed. */
	GLOVEBOX_DETACHED = 1,
	/* All three streams are a new terminal, which you write as stream 0 and read as stream 1. */
	GLOVEBOX_TERMINAL = 2,
	/*
	 * The streams stay open for as long as the process's children hold them. Otherwise they end with the process:
	 * children may outlive it, but what they write later is dropped.
	 */
	GLOVEBOX_FOLLOW_CHILDREN = 4,
};

struct glovebox_command {
	size_t size;
	const char *const *arguments;	/* ends with NULL. The first is looked for along the guest's PATH */
	const char *const *environment; /* NAME=VALUE, ending with NULL; adds to the sandbox's */
	const char *workdir, *user;
	struct glovebox_stream streams[3];
	uint64_t flags;
	uint64_t timeout_ms; /* then its group is killed, with the reason "timeout" */
	uint64_t max_output; /* bytes; past them it is killed, with the reason "output". 0: the sandbox's */
	uint32_t rows, columns;
};

/* Returns once the program is loaded. ENOENT with exit_code 127 if it is not found. */
struct glovebox_process *glovebox_spawn(struct glovebox *sandbox, const struct glovebox_command *command,
					struct glovebox_error *error);
/* Its pid in the guest. */
pid_t glovebox_process_pid(const struct glovebox_process *process);
/* A process that has ended is no error. */
int glovebox_process_signal(struct glovebox_process *process, int signal, int whole_group,
			    struct glovebox_error *error);

/* A descriptor to poll for a pipe or the terminal, or -1. It stays the handle's. */
int glovebox_process_stream_fd(const struct glovebox_process *process, int stream);
/* Reads stream 1 or 2. Returns the count, 0 at the end, or EAGAIN. A terminal needs a size of at least 4096. */
ssize_t glovebox_process_read(struct glovebox_process *process, int stream, void *bytes, size_t size, int wait_ms,
			      struct glovebox_error *error);
/* Writes to stream 0. Returns the count, which may be short, or EAGAIN, or EPIPE. */
ssize_t glovebox_process_write(struct glovebox_process *process, const void *bytes, size_t size, int wait_ms,
			       struct glovebox_error *error);
/* Ends the input pipe. */
int glovebox_process_close_input(struct glovebox_process *process, struct glovebox_error *error);
int glovebox_process_resize(struct glovebox_process *process, uint16_t rows, uint16_t columns,
			    struct glovebox_error *error);

/* A descriptor that polls as readable once the process has ended. Do not read or close it. */
int glovebox_process_end_fd(const struct glovebox_process *process);
/*
 * Waits for its end; EAGAIN if it still runs. By then its output is in your GLOVEBOX_FD descriptors, unless it follows
 * its children; pipes and a terminal may have more to read. If the sandbox ended first, `end` tells why that was.
 */
int glovebox_process_wait(struct glovebox_process *process, int wait_ms, struct glovebox_end *end,
			  struct glovebox_error *error);
/* Accepts NULL. */
void glovebox_process_close(struct glovebox_process *process);

struct glovebox_result {
	char *output, *errors; /* each is followed by a NUL */
	size_t output_size, errors_size;
	struct glovebox_end end;
};

/*
 * Runs a command with the given input to its end, and collects what it wrote: at most 64 MiB, unless the command has a
 * max_output. Its streams and flags must be zero. A command that fails, or is killed, still has a result.
 */
struct glovebox_result *glovebox_run(struct glovebox *sandbox, const struct glovebox_command *command,
				     const void *input, size_t input_size, struct glovebox_error *error);
void glovebox_result_free(struct glovebox_result *result);

/* ---- Files. Each call acts as a guest user, with that user's rights, and runs no program in the guest. ---- */

struct glovebox_user {
	size_t size;
	uint32_t uid, gid;
	char name[256]; /* the number, if it has none */
	char home[4096];
};

int glovebox_find_user(struct glovebox *sandbox, const char *user, struct glovebox_user *found,
		       struct glovebox_error *error);

/* A symbolic link is described itself. */
struct glovebox_entry {
	size_t size;
	uint64_t bytes;
	int64_t modified;     /* seconds since 1970 */
	uint32_t modified_ns; /* and the rest */
	uint32_t mode;	      /* as st_mode */
	uint32_t target_mode; /* that of what a link leads to; 0 if it is no link, or leads nowhere */
	uint32_t uid, gid;
	char name[256];
	char owner[256], group[256]; /* the numbers, if they have no names */
	char target[4096];	     /* of a link */
};

int glovebox_stat(struct glovebox *sandbox, const char *user, const char *path, struct glovebox_entry *entry,
		  struct glovebox_error *error);
/* Calls visit for each entry but "." and "..", in no order. If visit returns other than 0, it stops with ECANCELED. */
int glovebox_list_folder(struct glovebox *sandbox, const char *user, const char *path,
			 int (*visit)(const struct glovebox_entry *entry, void *argument), void *argument,
			 struct glovebox_error *error);
/* Makes its parents too. Returns 1 if it made the folder, and 0 if that was there. */
int glovebox_make_folder(struct glovebox *sandbox, const char *user, const char *path, struct glovebox_error *error);
/* As rename(2). */
int glovebox_rename(struct glovebox *sandbox, const char *user, const char *from, const char *to,
		    struct glovebox_error *error);
/* Removes a file, a link, or a folder with all that it holds. */
int glovebox_remove(struct glovebox *sandbox, const char *user, const char *path, struct glovebox_error *error);

struct glovebox_file;

/* These take plain files only: a folder is EISDIR and anything else EINVAL. entry may be NULL. */
struct glovebox_file *glovebox_file_open(struct glovebox *sandbox, const char *user, const char *path,
					 struct glovebox_entry *entry, struct glovebox_error *error);
/*
 * Begins new contents for a file, which gets them at a close that succeeds and is unchanged until then. An old file
 * keeps its owner and permissions, and a link is followed. A new one gets mode (0: 0644), and any missing parents.
 */
struct glovebox_file *glovebox_file_create(struct glovebox *sandbox, const char *user, const char *path, uint32_t mode,
					   struct glovebox_error *error);
/* Returns the count, or 0 at the end. */
ssize_t glovebox_file_read(struct glovebox_file *file, void *bytes, size_t size, struct glovebox_error *error);
/* Writes everything. A failure, such as ENOSPC, may show only at a later write or at the close. */
int glovebox_file_write(struct glovebox_file *file, const void *bytes, size_t size, struct glovebox_error *error);
/* Frees the handle, also on failure. Accepts NULL. After a success, what was written is synced. */
int glovebox_file_close(struct glovebox_file *file, struct glovebox_error *error);
/* Frees the handle, and drops what was written. Accepts NULL. */
void glovebox_file_discard(struct glovebox_file *file);

struct glovebox_watch;

enum glovebox_change {
	GLOVEBOX_CREATED = 1, /* or moved here */
	GLOVEBOX_WRITTEN,
	GLOVEBOX_REMOVED,
	GLOVEBOX_RENAMED, /* the old name */
	GLOVEBOX_CHANGED, /* its mode, owner or times */
	GLOVEBOX_MISSED,  /* events came faster than they were read, and some are lost */
};

struct glovebox_event {
	size_t size;
	int change, is_folder;
	char path[4096]; /* below the watched folder */
};

/* Sees what the guest and these calls change from its return on, but not what the host changes in a --mount. */
struct glovebox_watch *glovebox_watch_open(struct glovebox *sandbox, const char *user, const char *folder,
					   int recursive, struct glovebox_error *error);
/* A descriptor that polls as readable when glovebox_watch_next has something to say. Do not read or close it. */
int glovebox_watch_fd(const struct glovebox_watch *watch);
/* EAGAIN if nothing happened in time; ENOENT once the folder is gone. */
int glovebox_watch_next(struct glovebox_watch *watch, int wait_ms, struct glovebox_event *event,
			struct glovebox_error *error);
/* Accepts NULL. */
void glovebox_watch_close(struct glovebox_watch *watch);

/*
 * A file or a tree, copied as by `cp -r`: into the destination if that is a folder, else under its name. A source that
 * ends in "/." gives only what it holds. A file that exists is replaced only by a whole one. Holes and hard links are
 * kept. Symbolic links go in as they are, and come out if they stay inside the tree; setuid bits never do. A file that
 * fails spares the rest, and the call then fails with the first such error.
 */
struct glovebox_copy {
	size_t size;
	const char *host_path, *guest_path, *user;
	/* That may come out. 0: the sandbox's memory limit, or nine tenths of the disk's free space if that is more. */
	uint64_t max_bytes;
	/* The callbacks may be NULL, and their strings are safe to print. This one is told the bytes copied so far. */
	void (*progress)(uint64_t bytes, void *argument);
	/* Hears of each FIFO, socket and device, and each link that leads out of the tree. They are no failure. */
	void (*left_out)(const char *path, void *argument);
	void *argument;
	/* Gets a line for the user on each of those, with code 0, and on each failure, with its errno. */
	void (*not_copied)(int code, const char *message, void *argument);
};

int glovebox_put(struct glovebox *sandbox, const struct glovebox_copy *copy, struct glovebox_error *error);
int glovebox_get(struct glovebox *sandbox, const struct glovebox_copy *copy, struct glovebox_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
