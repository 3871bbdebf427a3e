/* server: `glovebox mcp`, which gives one sandbox to the client on its standard streams. */
#pragma once

/* words are the options of `run`, ending with NULL. Returns the exit status. */
int command_mcp(char **words, unsigned closed_streams);
