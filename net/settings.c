#include "net/settings.h"

#include <string.h>
#include <unistd.h>

#include "lib/network_protocol.h"
#include "net/inet/inet.h"
#include "net/link/link.h"

int net_add_link(const void *bytes, size_t size, int fd)
{
	struct link_settings settings;
	int error = size == sizeof settings && fd >= 0 ? link_configure(memcpy(&settings, bytes, size)) : -EPROTO;
	if (!error)
		link_start(fd);
	else if (fd >= 0)
		close(fd);
	return error;
}

int net_set_first_unprivileged_port(uint64_t port)
{
	if (port > UINT16_MAX + 1)
		return -EINVAL;
	inet_first_unprivileged_port = port;
	return 0;
}
