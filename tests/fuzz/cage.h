/* cage: the confinement that fuzz.h describes, for the two drivers. */
#pragma once
#include <stdbool.h>

/*
 * Call it before any thread starts. Files named by the arguments stay readable. Returns false if the host lacks
 * user namespaces or Landlock; the other layers are applied all the same.
 */
bool cage_enter(int argc, char **argv);
