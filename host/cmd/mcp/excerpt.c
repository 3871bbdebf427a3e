#include "host/cmd/mcp/excerpt.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/base/json.h"
#include "lib/utf8.h"
#include "lib/util.h"

void excerpt_add(struct excerpt *excerpt, const char *bytes, size_t size)
{
	while (size) {
		size_t at = excerpt->size % EXCERPT_HALF, part = MIN(size, EXCERPT_HALF - at);
		memcpy((excerpt->size < EXCERPT_HALF ? excerpt->start : excerpt->end) + at, bytes, part);
		excerpt->size += part;
		bytes += part;
		size -= part;
	}
}

static void write_with_gap(const struct excerpt *excerpt, FILE *to)
{
	size_t start_size = EXCERPT_HALF - utf8_unfinished(excerpt->start, EXCERPT_HALF), end_size = EXCERPT_HALF;
	while (end_size > EXCERPT_HALF - 3 && utf8_continues(excerpt->end[(excerpt->size - end_size) % EXCERPT_HALF]))
		end_size--;
	fwrite(excerpt->start, 1, start_size, to);
	fprintf(to, "\n[... %" PRIu64 " bytes left out ...]\n", excerpt->size - start_size - end_size);
	for (uint64_t at = excerpt->size - end_size; at < excerpt->size; at++)
		fputc(excerpt->end[at % EXCERPT_HALF], to);
}

json_t *excerpt_text(const struct excerpt *excerpt, const char *heading)
{
	char *bytes = NULL;
	size_t size, start_size = MIN(excerpt->size, EXCERPT_HALF);
	FILE *to = open_memstream(&bytes, &size);
	if (!to)
		return NULL;
	fputs(heading, to);
	if (excerpt->size > 2 * EXCERPT_HALF) {
		write_with_gap(excerpt, to);
	} else {
		fwrite(excerpt->start, 1, start_size, to);
		fwrite(excerpt->end, 1, excerpt->size - start_size, to);
	}
	json_t *text = fclose(to) == 0 ? utf8_to_json(bytes, size) : NULL;
	free(bytes);
	return text;
}
