/*
 * address: the socket that a shim listens on, which the containers of a pod share.
 *
 * Binding and removal lock the sockets' folder, so neither ever takes the name from a shim that lives.
 */
#pragma once
#include <sys/un.h>

#include "host/base/problem.h"

#define SHIM_ADDRESS_PREFIX "unix://"

struct sockaddr_un shim_address(const char *daemon, const char *namespace, const char *group);
/* Sets *listener to -1 if a shim already listens there. */
MUST_CHECK bool shim_listen(const struct sockaddr_un *address, int *listener, struct problem *problem);
void shim_remove_if_dead(const char *path);
/* Returns a non-blocking socket, or -1 with errno set. The path may have the prefix. */
MUST_CHECK int shim_dial(const char *path);
