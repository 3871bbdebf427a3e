#include "host/cmd/serve/api/listing.h"

#include <stdlib.h>

#define CHARGE_STEP_BYTES (256 * 1024UL)

bool listing_add(struct listing *listing, json_t *entry, const char *subfolder)
{
	if (listing->count++)
		fputc(',', listing->out);
	if (json_dumpf(entry, listing->out, JSON_COMPACT) < 0 || ftell(listing->out) > MAX_LISTING_BYTES ||
	    (subfolder && !words_add(&listing->next_folders, &(struct problem){0}, "%s", subfolder)))
		listing->is_full = true;
	if (!listing->is_full && ftell(listing->out) > listing->charged + CHARGE_STEP_BYTES) {
		listing->charged += CHARGE_STEP_BYTES;
		listing->is_full = !request_hold(listing->request, SHARE_BUFFERS, CHARGE_STEP_BYTES);
	}
	json_decref(entry);
	return !listing->is_full;
}

int reply_listing(struct request *request, const char *top, uint64_t depth, const char *before, const char *after,
		  int (*list)(struct listing *listing, const char *folder, void *context), void *context)
{
	struct listing listing = {request};
	listing.out = open_memstream(&listing.text, &listing.size);
	if (!listing.out)
		return reply_unread(request, -ENOMEM);
	fprintf(listing.out, "%s[", before);
	int result = list(&listing, top, context);
	for (; !result && depth > 1 && listing.next_folders.count; depth--) {
		struct words folders = listing.next_folders;
		listing.next_folders = (struct words){0};
		for (size_t i = 0; !result && !listing.is_full && i < folders.count; i++) {
			int error = list(&listing, folders.all[i], context);
			if (error == -ESHUTDOWN || error == -ETIMEDOUT || error == -ECANCELED)
				result = error;
		}
		words_free(&folders);
	}
	words_free(&listing.next_folders);
	fprintf(listing.out, "]%s", after);
	listing.is_full |= fclose(listing.out) != 0;
	if (!result && !listing.is_full) {
		http_answer(request, 200, "application/json", listing.text, listing.size);
		return 0;
	}
	free(listing.text);
	if (listing.is_full)
		reply_error(request, 413, "the listing is larger than 32 MiB; list a smaller folder, or less deeply");
	return listing.is_full ? 0 : result;
}
