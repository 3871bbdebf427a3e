#include "net/config/settings.h"

#include <string.h>
#include <unistd.h>

#include "control/network.h"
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
