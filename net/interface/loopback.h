/* loopback: the transport of `lo`. Bytes move from buffer to buffer, with no packets. Private to net/. */
#pragma once
#include "net/interface/transport.h"

extern const struct transport loopback_transport;
