/*
 * wire: ttrpc's frames on a non-blocking stream socket, and protobuf messages as bytes.
 *
 * Trust: any bytes may arrive. At most one frame and one read's worth are held.
 */
#pragma once
#include <protobuf-c/protobuf-c.h>

#include "lib/cursor.h"
#include "lib/text.h"

#define WIRE_MAX_PAYLOAD (4 << 20)

enum wire_type { WIRE_REQUEST = 1, WIRE_RESPONSE };

/* A zeroed one is empty. */
struct wire {
	struct text in, out;
	size_t taken, sent; /* of in, and of out */
	size_t to_skip;	    /* of a payload that is too large */
};

struct wire_frame {
	uint32_t stream;
	uint8_t type;
	struct cursor payload; /* bad if it is too large. Lasts until the next wire_receive */
};

/* Reads once. Returns false when the peer has gone. */
MUST_CHECK bool wire_receive(struct wire *wire, int socket);
MUST_CHECK bool wire_next(struct wire *wire, struct wire_frame *frame);

void wire_queue(struct wire *wire, uint32_t stream, enum wire_type type, const ProtobufCMessage *message);
/* Sends what the socket takes. Returns false if the peer has gone, or memory ran out. */
MUST_CHECK bool wire_send(struct wire *wire, int socket);
static inline bool wire_has_unsent(const struct wire *wire)
{
	return wire->out.size;
}

/* Leaves it empty. */
void wire_free(struct wire *wire);

/* Appends the message to storage, and returns all of that. Check storage->failed. */
ProtobufCBinaryData wire_pack(const ProtobufCMessage *message, struct text *storage);
/* Returns a message for wire_discard, or NULL if the bytes are not one. */
MUST_CHECK void *wire_unpack(const ProtobufCMessageDescriptor *kind, ProtobufCBinaryData bytes);
/* Takes the address of a pointer to a message, which may be NULL. */
void wire_discard(void *message);
#define AUTO_MESSAGE __attribute__((cleanup(wire_discard)))
