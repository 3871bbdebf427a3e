/* keeper_address: where a keeper's socket is, and who is at its other end. Keepers and clients both use it. */
#pragma once
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "kernel/types.h"

/* A socket has such a name until it listens. Meanwhile its keeper holds a shared flock on the folder. */
#define DRAFT_PREFIX ".new-"

/* An address holds 108 bytes, so it goes by the folder's descriptor and not by its path. False with errno set. */
MUST_CHECK static inline bool address_in_folder(int folder, const char *name, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){AF_UNIX};
	int length = snprintf(address->sun_path, sizeof address->sun_path, "/proc/thread-self/fd/%d/%s", folder, name);
	errno = ENAMETOOLONG;
	return length < sizeof address->sun_path;
}

static inline bool peer_is_us(int socket)
{
	struct ucred peer;
	return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
	       peer.uid == geteuid();
}
