/*
 * Commits, and the room for them.
 *
 * A commit has to be a state that the guest was really in. It first takes away the mappings through which the guest
 * could write unseen. Then, without sleeping, it submits every dirty chunk and inode and the COMMIT itself. The guest
 * goes on at once: later changes queue up behind, and a chunk cannot change until its own WRITE is answered.
 *
 * A change in the cache has been promised to the guest, so it claims credit for its worst case when it is made. Most of
 * that comes back with a commit, as does the room of whatever was removed or replaced. So a refusal by the monitor
 * becomes ENOSPC only after a commit has not helped.
 */
#include "fs/workspace/internal.h"
#include "runtime/clock.h"

#define COMMIT_DELAY (3 * NS_PER_SEC)
enum { MIN_GRANT = 512 << 10, MAX_GRANT = 8 << 20, MAX_ROOM_TRIES = 16 };

static void commit_when_due(struct timer *timer)
{
	commit_soon(container_of(timer, struct remote_fs, commit_timer));
}

void commit_later(struct remote_fs *fs)
{
	fs->has_changes = true;
	if (!timer_is_armed(&fs->commit_timer))
		timer_arm(&fs->commit_timer, deadline_after(COMMIT_DELAY), commit_when_due);
}

void commit_soon(struct remote_fs *fs)
{
	fs->commit_is_due = true;
	fiber_wake(fs->flusher);
}

/* Makes the next change ask the monitor first. */
static void give_up_credit(struct remote_fs *fs)
{
	fs->surplus += MAX(fs->credit, 0);
	fs->credit = MIN(fs->credit, 0);
	fs->grant_size = MIN_GRANT;
}

static int commit(struct remote_fs *fs, enum workspace_operation operation, bool for_room)
{
	AUTO_UNLOCK struct mutex *held = mutex_lock(&fs->committing);
	if (fs->is_settled || (operation == WORKSPACE_COMMIT && !fs->has_changes && !for_room))
		return 0;
	cache_freeze(fs);
	for (struct remote_inode *dirty; (dirty = list_first(&fs->dirty_inodes, struct remote_inode, link));) {
		if (dirty->request.is_pending)
			break; /* dirty again, because it is still mapped: all have had their turn */
		remote_inode_write_back(dirty);
	}
	fs->is_settled = operation == WORKSPACE_SETTLE;
	if (for_room || fs->is_settled)
		give_up_credit(fs);
	struct call call = call_about(operation, NULL);
	call.request.head.argument = fs->surplus;
	fs->surplus = 0;
	fs->has_changes = fs->commit_is_due = false;
	timer_cancel(&fs->commit_timer);
	if (fs->dirty_count)
		commit_later(fs);
	int error = call_make(fs, &call);
	if (error) {
		fs->has_changes = true;
		give_up_credit(fs);
	}
	if (error == -ENOSPC) /* another program took the room for the root, and may give it back */
		commit_later(fs);
	return error;
}

int commit_now(struct remote_fs *fs)
{
	return commit(fs, WORKSPACE_COMMIT, false);
}

/* The monitor tells the user of a failure. */
void commit_last(struct remote_fs *fs)
{
	commit(fs, WORKSPACE_SETTLE, false);
}

static void run_flusher(void *argument)
{
	for (struct remote_fs *fs = argument;;) {
		remote_inodes_free_dead(fs);
		if (!fs->commit_is_due) {
			fiber_park();
			continue;
		}
		fs->commit_is_due = false;
		commit(fs, WORKSPACE_COMMIT, false); /* the next fsync repeats one that failed */
	}
}

int commits_start(struct remote_fs *fs)
{
	list_init(&fs->dirty_inodes);
	list_init(&fs->dead_inodes);
	list_init(&fs->exposed_chunks);
	mutex_init(&fs->committing);
	fs->grant_size = MIN_GRANT;
	fs->flusher = fiber_start(run_flusher, fs);
	return fs->flusher ? 0 : -ENOMEM;
}

/* After a refusal. Others may have claimed the room that the last commit made, and not all of it for good. */
static bool commit_for_room(struct remote_fs *fs, unsigned tries)
{
	bool may_help = !tries || ((fs->has_changes || fs->committing.held) && tries < MAX_ROOM_TRIES);
	return may_help && commit(fs, WORKSPACE_COMMIT, true) == 0;
}

int credit_wait(struct remote_fs *fs, int64_t cost, enum workspace_need need, enum waiting waiting)
{
	cost += WORKSPACE_UPDATE_COST;
	for (unsigned tries = 0; !fs->is_settled && fs->credit < cost;) {
		struct call call = call_about(WORKSPACE_RESERVE, NULL);
		call.request.head.flags = need;
		call.request.head.argument = MIN(cost - fs->credit, MAX_GRANT);
		call.request.head.status.size = fs->grant_size;
		channel_submit(&fs->channel, &call.request);
		int error = call_wait(fs, &call, waiting);
		if (error && (error != -ENOSPC || waiting == MUST_BLOCK || !commit_for_room(fs, tries++)))
			return error;
		if (!error) {
			fs->credit += (int64_t)call.reply.value;
			fs->grant_size = MIN(2 * fs->grant_size, MAX_GRANT);
		}
	}
	return fs->is_settled ? -EROFS : 0;
}

int call_change(struct remote_fs *fs, struct call *call)
{
	for (unsigned tries = 0;; tries++) {
		int error = call_make(fs, call);
		/* The guest has not seen it succeed until now, so no earlier fsync had to cover it. */
		if (!error)
			commit_later(fs);
		if (error != -ENOSPC || !commit_for_room(fs, tries))
			return error;
	}
}

void note_lost_write(struct remote_inode *self, int error)
{
	struct remote_fs *fs = remote_fs(&self->inode);
	fs->lost_write = self->lost_write = error;
	give_up_credit(fs);
}
