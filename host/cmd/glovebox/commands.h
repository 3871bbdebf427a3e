/*
 * commands: the commands for sandboxes that stay up. All but keep are clients of libglovebox.
 *
 * Each takes the words after its name and a bit for each standard stream that was closed, and returns the exit status.
 */
#pragma once
#include "glovebox/glovebox.h"

typedef int sandbox_command(char **words, unsigned closed_streams);
sandbox_command command_create, command_exec, command_cp, command_ls, command_rm, command_keep;

/* Tells the user of the error, and returns its exit status. */
int report_error(const struct glovebox_error *error);
