/* wire: turns a fuzzer's input into what passes between a monitor and a sentry, mostly well formed. */
#pragma once
#include "control/network.h"
#include "lib/cursor.h"

/* The one host address that a sandbox under test is allowed. It is reserved for examples, and never dialled. */
#define WIRE_ALLOWED_RULE "192.0.2.1:80"
#define WIRE_ALLOWED ((struct endpoint){ip_from_v4(0xc0000201), 80})

struct wire_bytes {
	size_t size;
	uint8_t bytes[1024];
};

/* What does not fit is dropped. */
void wire_append(struct wire_bytes *to, const void *bytes, size_t size);
/* These append. */
void wire_take_raw(struct wire_bytes *to, struct cursor *input);
void wire_take_path(struct wire_bytes *to, struct cursor *input);
void wire_take_archive_entry(struct wire_bytes *to, struct cursor *input);
void wire_take_network_message(struct wire_bytes *to, struct cursor *input);
/* Mostly small. */
uint32_t wire_take_number(struct cursor *input);
/* Never blocks, and ignores failure: the other side may have hung up. */
void wire_write(int fd, const struct wire_bytes *bytes);
void wire_drain(int fd);
