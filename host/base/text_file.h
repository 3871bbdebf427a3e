/* text_file: makes a text file, however an editor saved it, into UTF-8 with LF line ends. */
#pragma once
#include "lib/text.h"

/*
 * Drops a byte-order mark, converts UTF-16 that has one, and converts CRLF or CR line ends where they are the file's
 * own: a few in a file of LF lines are data, and stay. Returns whether anything changed; check text->failed.
 */
bool text_file_clean(struct text *text);
