#include "host/cmd/shim/wire.h"

#include <sys/socket.h>

#include "lib/util.h"

#define READ_BYTES 16384

bool wire_receive(struct wire *wire, int socket)
{
	struct text *in = &wire->in;
	if (wire->taken == in->size) {
		text_free(in);
		*in = (struct text){0};
	} else if (wire->taken) {
		in->size -= wire->taken;
		memmove(in->bytes, in->bytes + wire->taken, in->size);
	}
	wire->taken = 0;

	char bytes[READ_BYTES];
	ssize_t size = recv(socket, bytes, sizeof bytes, MSG_DONTWAIT);
	if (size <= 0)
		return size < 0 && (errno == EAGAIN || errno == EINTR);
	text_append(in, bytes, size);
	return !in->failed;
}

bool wire_next(struct wire *wire, struct wire_frame *frame)
{
	struct cursor rest = cursor_over(wire->in.bytes, wire->in.size);
	size_t skipped = MIN(wire->to_skip, rest.left - wire->taken);
	wire->to_skip -= skipped;
	wire->taken += skipped;
	cursor_take(&rest, wire->taken);

	uint32_t size = cursor_be32(&rest);
	frame->stream = cursor_be32(&rest);
	frame->type = cursor_u8(&rest);
	cursor_u8(&rest); /* Flags concern only streaming calls. */
	frame->payload = size > WIRE_MAX_PAYLOAD ? (struct cursor){.bad = true} : cursor_take(&rest, size);
	if (rest.bad)
		return false;
	wire->taken = wire->in.size - rest.left;
	wire->to_skip = frame->payload.bad ? size : 0;
	return true;
}

void wire_queue(struct wire *wire, uint32_t stream, enum wire_type type, const ProtobufCMessage *message)
{
	uint32_t numbers[] = {htobe32(protobuf_c_message_get_packed_size(message)), htobe32(stream)};
	text_append(&wire->out, numbers, sizeof numbers);
	text_append(&wire->out, (uint8_t[]){type, 0}, 2);
	wire_pack(message, &wire->out);
}

bool wire_send(struct wire *wire, int socket)
{
	struct text *out = &wire->out;
	if (out->failed)
		return false;
	while (wire->sent < out->size) {
		ssize_t size =
			send(socket, out->bytes + wire->sent, out->size - wire->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
		if (size < 0)
			return errno == EAGAIN || errno == EINTR;
		wire->sent += size;
	}
	text_free(out);
	*out = (struct text){0};
	wire->sent = 0;
	return true;
}

void wire_free(struct wire *wire)
{
	text_free(&wire->in);
	text_free(&wire->out);
	*wire = (struct wire){0};
}

struct appender {
	ProtobufCBuffer buffer;
	struct text *text;
};

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes)
{
	if (size)
		text_append(container_of(buffer, struct appender, buffer)->text, bytes, size);
}

ProtobufCBinaryData wire_pack(const ProtobufCMessage *message, struct text *storage)
{
	struct appender appender = {{append}, storage};
	protobuf_c_message_pack_to_buffer(message, &appender.buffer);
	return (ProtobufCBinaryData){storage->size, (uint8_t *)storage->bytes};
}

void *wire_unpack(const ProtobufCMessageDescriptor *kind, ProtobufCBinaryData bytes)
{
	return protobuf_c_message_unpack(kind, NULL, bytes.len, bytes.data);
}

void wire_discard(void *message)
{
	void *pointer;
	memcpy(&pointer, message, sizeof pointer);
	if (pointer)
		protobuf_c_message_free_unpacked(pointer, NULL);
}
