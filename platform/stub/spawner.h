/*
 * spawner: the first stub, from which all others are forked. It never runs guest code.
 *
 * It is a fork of the sentry that throws away everything of the sentry's but the descriptor table, which it
 * shares so that mappers can map the pool and host files.
 */
#pragma once
#include "platform/memory/pool.h"

/*
 * Starts it on these pages, and returns its pid or a negative errno. With traceable, stubs may be ptraced.
 * The sentry must have one thread, and no seccomp filter yet.
 */
MUST_CHECK pid_t spawner_start(pfn_t status, pfn_t ring, bool traceable);
