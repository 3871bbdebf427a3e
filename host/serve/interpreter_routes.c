/* The code interpreter's routes. */
#include "host/serve/routes.h"

const struct route interpreter_routes[] = {{NULL}};
