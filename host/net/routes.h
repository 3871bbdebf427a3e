/* routes: what the host's routing table says of an address. It sends no packet. */
#pragma once
#include "host/net/policy.h"

/* Sets is_own and link_bits for a destination, whose final address is ip. It is the host's own if we cannot tell. */
void host_locate(const struct ip_address *ip, struct destination *destination);
