/* stored: `glovebox workspace` and `glovebox secret`. Each takes the words after its name and gives its status. */
#pragma once

int command_workspace(char **words);
int command_secret(char **words);
