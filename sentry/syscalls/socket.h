/* socket: what the handlers of socket calls share. Trust: every argument is the guest's. Sleeping: never. */
#pragma once
#include "net/socket/socket.h"

struct task;

/* Stores a new reference in *file, which the caller drops whatever the result: 0, -EBADF or -ENOTSOCK. */
MUST_CHECK int fd_socket(struct task *t, int fd, struct file **file, struct socket **socket);

/* These return 0, -EINVAL or -EFAULT. */
MUST_CHECK int address_in(struct task *t, struct socket_address *address, gaddr_t from, int size);
/* The int at size_at says how much fits, and gets the address's whole size. */
MUST_CHECK int address_out(struct task *t, gaddr_t to, gaddr_t size_at, const struct socket_address *address);
