/*
 * wire: the small formats that the service parses itself. Nothing here knows a connection or a sandbox.
 *
 * Trust: all input is hostile. Functions that return a number give a negative errno on failure.
 */
#pragma once
#include <sys/types.h>

#include "kernel/types.h"

/* read returns a count, 0 at the end, or a negative errno, which these functions pass on. */
struct source {
	ssize_t (*read)(void *context, void *bytes, size_t size);
	void *context;
};

/* Reads until the end or `most` bytes. Free *bytes, also on failure. Memory grows only as bytes come. */
ssize_t read_up_to(const struct source *source, size_t most, char **bytes);

/* A message of a streaming RPC is a flag, a big-endian size, and JSON. */
enum { FRAME_HEAD_BYTES = 5, FRAME_IS_LAST = 2 };
/* As read_up_to. ENODATA at the end, EFBIG if it is larger than `most`, EBADMSG if it is malformed. */
ssize_t read_frame(const struct source *source, size_t most, char **bytes);
void write_frame_head(char *head, uint8_t flags, uint32_t size);

/* Whether JSON has few enough values and levels to be parsed: a value of 3 bytes can take 200 in memory. */
bool is_modest_json(const char *bytes, size_t size);

/* These accept NULL, and refuse it. */
MUST_CHECK bool parse_digits(const char *text, uint64_t most, uint64_t *value);
/* Either alphabet, padded or not. Returns the bytes and a NUL, to be freed. */
char *decode_base64(const char *text, size_t *size);
/* Padded, and without a NUL. Returns the length. libsodium's takes constant time, which is too slow for output. */
size_t encode_base64(char *text, const unsigned char *bytes, size_t size);
/* In place. A stray % stays; %00 is refused. */
MUST_CHECK bool decode_percents(char *text);
/* Reads "PORT-ID.anything". The id is letters and digits, and fits in id_size with its NUL. */
MUST_CHECK bool parse_sandbox_host(const char *host, uint16_t *port, char *id, size_t id_size);

/* Whether every reader of HTTP agrees on a request's headers, and on where its body ends. */
struct head_check {
	bool is_ambiguous, has_length, knows_chunks;
};

struct head_check head_check_begin(const char *method, const char *target, const char *version);
void head_check_add(struct head_check *check, const char *name, const char *value);

/* The head of a guest server's response, as it may be passed on. */
struct response_head {
	unsigned status;
	size_t taken; /* of the input */
	char *text;   /* to be freed. A final one, unless it switches protocols, says that the connection closes */
	size_t size;
};

/* EAGAIN if it is not all there yet, EBADMSG if it is no HTTP. */
int parse_response_head(const char *bytes, size_t size, struct response_head *head);
