/*
 * The sentry's filter forbids it to put setuid and setgid bits on the host, so hostfs keeps them in memory. An image
 * that is committed, or a container that is restarted, needs them on the host. So the proxy process of the container's
 * first process is asked to set them, which it does where that is safe (host/container/set_id_bits.c).
 */
#include <linux/magic.h>

#include "fs/hostfs/hostfs.h"
#include "fs/vfs/vfs.h"
#include "sentry/control/request.h"

void container_keep_set_id_bits(const struct path *path)
{
	struct inode *inode = path_inode(path);
	if (inode->sb->magic != HOSTFS_SUPER_MAGIC || !S_ISREG(inode->mode) || !current_task() || hostfs_refresh(inode))
		return;
	struct pod_set_id_bits body = {hostfs_inode(inode)->node->ino,
				       inode->mode & ~hostfs_inode(inode)->host_mode & (S_ISUID | S_ISGID)};
	struct container *container = container_with_mounts(path->mount->namespace);
	if (!body.bits || !container || !container->first || container->cgroup->unstarted)
		return;
	AUTO_TEXT struct text name = {0};
	struct mount *root = container->mounts->root;
	if (!path_print_from(&(struct path){root, root->root}, path, &name) || name.failed || name.size >= PATH_MAX)
		return;
	container_get(container);
	mutex_lock(&container->asking);
	container->awaits_answer = !container->has_ended;
	if (container->awaits_answer &&
	    request_reply_with_strings(container->owner, &body, sizeof body, (const char *[]){name.bytes}, 1) < 0)
		container->awaits_answer = false;
	while (container->awaits_answer && !container->has_ended)
		waitq_park(&container->answers);
	mutex_unlock(&container->asking);
	container_put(container);
	(void)!hostfs_refresh(inode);
}
