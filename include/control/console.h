/*
 * console: the messages between the user's terminal (host/terminal/terminal.c) and the guest's (sentry/tty/console.c).
 *
 * They travel over a SOCK_SEQPACKET pair, so the sentry never holds the real terminal. Each is one byte of
 * enum console_message_type and then its body.
 */
#pragma once

#define CONSOLE_MAX_BODY 4096

enum console_message_type {
	CONSOLE_BYTES,	     /* either way: keys, or output */
	CONSOLE_ECHOED_KEYS, /* to the sentry: keys typed before the claim, which are on the screen already */
	CONSOLE_SETTINGS,    /* to the sentry, before the guest starts, if they are known: a struct termios2 */
	CONSOLE_SIZE,	     /* to the sentry, then and at each change: a struct winsize */
	CONSOLE_CLAIM,	     /* from the sentry, once: the guest wants the keyboard */
};

struct console_message {
	unsigned char type;
	char body[CONSOLE_MAX_BODY];
};
