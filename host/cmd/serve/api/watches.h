/* watches: changes in a guest's folder, streamed or kept for a client that polls. */
#pragma once
#include "host/cmd/serve/state/hosted.h"

/* For a sandbox that no request uses any more. */
void close_watchers(struct hosted *sandbox);
