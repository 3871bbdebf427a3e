/*
 * state: the folders in which glovebox keeps things between commands.
 *
 *   data     $GLOVEBOX_HOME, else $XDG_DATA_HOME/glovebox, else ~/.local/share/glovebox
 *   config   $GLOVEBOX_HOME, else $XDG_CONFIG_HOME/glovebox, else ~/.config/glovebox
 *   runtime  $GLOVEBOX_HOME, else $XDG_RUNTIME_DIR/glovebox if that is the user's, else /tmp/glovebox-UID
 *
 * Each kind of thing has a folder of its own in one of them, which belongs to the user and has mode 0700.
 * Threads: any.
 */
#pragma once
#include <limits.h>

#include "host/base/problem.h"

enum state_kind { STATE_DATA, STATE_CONFIG, STATE_RUNTIME };

/* Makes a relative $GLOVEBOX_HOME absolute. Call it before changing the working folder, and before any thread. */
MUST_CHECK bool state_anchor(struct problem *problem);
/* Gives the absolute path of a folder such as "images", which need not exist. */
MUST_CHECK bool state_path(enum state_kind kind, const char *name, char path[PATH_MAX], struct problem *problem);
/* Makes that folder if need be, and refuses one that is another user's. Returns it, open for reading, or -1. */
MUST_CHECK int state_open(enum state_kind kind, const char *name, struct problem *problem);
