/* The names of unix sockets. A path leads to an inode that points back; abstract names are in a table. */
#include "fs/vfs/vfs.h"
#include "net/unix/unix.h"
#include "runtime/random.h"

#define NAME_OFFSET offsetof(struct sockaddr_un, sun_path)
#define AUTOBIND_DIGITS 5
#define AUTOBIND_NAMES (1U << 4 * AUTOBIND_DIGITS)

static struct hash_table abstract_names;

static int parse_name(const struct socket_address *address, struct unix_name *name)
{
	if (address->size <= NAME_OFFSET || address->size > sizeof(struct sockaddr_un) || address->family != AF_UNIX)
		return -EINVAL;
	*name = (struct unix_name){.size = address->size - NAME_OFFSET};
	memcpy(name->bytes, address->bytes + NAME_OFFSET, name->size);
	if (name->bytes[0])
		name->size = strlen(name->bytes) + 1;
	return 0;
}

void unix_address(const struct unix_socket *self, struct socket_address *address)
{
	address->family = AF_UNIX;
	memcpy(address->bytes + NAME_OFFSET, self->name.bytes, self->name.size);
	address->size = NAME_OFFSET + self->name.size;
}

/* Each type of socket has abstract names of its own. */
static struct unix_socket *find_abstract(const struct unix_name *name, int type)
{
	uint64_t hash = hash_bytes(name->bytes, name->size, type);
	for (struct hash_node *node = hash_first(&abstract_names, hash); node; node = hash_next(node)) {
		struct unix_socket *bound = container_of(node, struct unix_socket, by_name);
		if (bound->socket.type == type && bound->name.size == name->size &&
		    !memcmp(bound->name.bytes, name->bytes, name->size))
			return bound;
	}
	return NULL;
}

static int bind_abstract(struct unix_socket *self, const struct unix_name *name)
{
	if (self->name.size)
		return -EINVAL;
	if (find_abstract(name, self->socket.type))
		return -EADDRINUSE;
	self->name = *name;
	self->is_in_table = true;
	hash_insert(&abstract_names, &self->by_name, hash_bytes(name->bytes, name->size, self->socket.type));
	return 0;
}

static int bind_path(struct unix_socket *self, const struct unix_name *name)
{
	if (self->name.size) {
		AUTO_PATH struct path existing = {0};
		return vfs_lookup(NULL, name->bytes, 0, &existing) ? -EINVAL : -EADDRINUSE;
	}
	uint32_t mode = self->socket.file ? self->socket.file->inode->mode & ALLPERMS : ACCESSPERMS;
	int error = vfs_mknod(NULL, name->bytes, S_IFSOCK | mode, 0, &self->node);
	if (error)
		return error == -EEXIST ? -EADDRINUSE : error;
	self->name = *name;
	path_inode(&self->node)->bound_socket = self;
	return 0;
}

static int autobind(struct unix_socket *self)
{
	AUTO_UNLOCK struct mutex *held = mutex_lock(&self->bind_lock);
	if (self->name.size)
		return 0;
	uint32_t first = random_u64();
	for (uint32_t i = 0; i < AUTOBIND_NAMES; i++) {
		struct unix_name name = {.size = 1 + AUTOBIND_DIGITS};
		for (int digit = 0; digit < AUTOBIND_DIGITS; digit++)
			name.bytes[AUTOBIND_DIGITS - digit] = "0123456789abcdef"[(first + i) >> 4 * digit & 0xf];
		if (!bind_abstract(self, &name))
			return 0;
		fiber_yield_if_due();
	}
	return -ENOSPC;
}

int unix_name_for_credentials(struct unix_socket *self)
{
	return self->socket.options.pass_credentials && !self->name.size ? autobind(self) : 0;
}

int unix_bind(struct socket *socket, const struct socket_address *address)
{
	struct unix_socket *self = unix_of(socket);
	if (address->size == NAME_OFFSET && address->family == AF_UNIX)
		return autobind(self);
	struct unix_name name;
	int error = parse_name(address, &name);
	if (error)
		return error;
	AUTO_UNLOCK struct mutex *held = mutex_lock(&self->bind_lock);
	return name.bytes[0] ? bind_path(self, &name) : bind_abstract(self, &name);
}

void unix_unbind(struct unix_socket *self)
{
	if (self->is_in_table)
		hash_remove(&abstract_names, &self->by_name);
	if (self->node.dentry && path_inode(&self->node)->bound_socket == self)
		path_inode(&self->node)->bound_socket = NULL;
	path_put(&self->node);
}

static int find_path(const char *name, struct unix_socket **found)
{
	AUTO_PATH struct path path = {0};
	int error = vfs_lookup(NULL, name, LOOKUP_FOLLOW, &path);
	if (!error)
		error = inode_permission(path_inode(&path), caller_cred(), W_OK);
	if (!error && path_inode(&path)->bound_socket) /* Dropping the path may sleep. */
		*found = unix_get(path_inode(&path)->bound_socket);
	return error;
}

int unix_find(const struct socket_address *address, int type, struct unix_socket **found)
{
	struct unix_name name;
	AUTO_UNIX struct unix_socket *bound = NULL;
	int error = parse_name(address, &name);
	if (error)
		return error;
	if (name.bytes[0] && (error = find_path(name.bytes, &bound)))
		return error;
	if (!name.bytes[0] && (bound = find_abstract(&name, type)))
		unix_get(bound);
	if (!bound || bound->closed)
		return -ECONNREFUSED;
	if (bound->socket.type != type)
		return -EPROTOTYPE;
	*found = unix_get(bound);
	return 0;
}
