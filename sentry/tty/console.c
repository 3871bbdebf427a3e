/* A fiber plays the master side of a pty, and passes what it sees over the channel to the user's terminal. */
#include "sentry/tty/console.h"

#include "control/console.h"
#include "runtime/charge.h"
#include "runtime/loop.h"
#include "sentry/task/cgroup.h"
#include "sentry/tty/tty.h"

struct console {
	struct tty *tty; /* a reference of its own, beside the master's */
	struct watch channel;
	struct waiter on_tty;
	struct fiber *fiber; /* NULL once it has ended */
	struct waitq ended;
	bool has_keyboard;
	bool may_receive, may_send; /* false from EAGAIN until the channel's next event */
	bool claim_is_sent, is_closing, is_broken;
};

static void type_keys(struct tty *tty, char *keys, size_t size, bool echo)
{
	tcflag_t *flags = &tty->discipline.settings.c_lflag, echo_flags = *flags & (ECHO | ECHONL);
	struct iter from = iter_sentry(keys, size);
	if (!echo)
		*flags &= ~echo_flags;
	while (from.left && discipline_type(&tty->discipline, &from) > 0)
		continue;
	*flags |= echo_flags;
}

static void handle(struct tty *tty, struct console_message *message, size_t size)
{
	struct termios2 settings;
	struct winsize window;
	if (message->type == CONSOLE_BYTES || message->type == CONSOLE_ECHOED_KEYS) {
		type_keys(tty, message->body, size, message->type == CONSOLE_BYTES);
	} else if (message->type == CONSOLE_SETTINGS && size == sizeof settings) {
		memcpy(&settings, message->body, size);
		discipline_configure(&tty->discipline, &settings);
	} else if (message->type == CONSOLE_SIZE && size == sizeof window) {
		memcpy(&window, message->body, size);
		tty_resize(tty, &window);
	}
	tty_announce(tty);
}

/* Takes the result of a host read or write. Returns whether a message moved. */
static bool note_result(struct console *console, ssize_t result, bool *may_go_on)
{
	if (result < 0 && errno == EAGAIN)
		*may_go_on = false;
	else if (result == 0 || (result < 0 && errno != EINTR))
		console->is_broken = true;
	return result > 0;
}

/* These two return whether they tried the channel. */
static bool receive(struct console *console)
{
	if (!console->may_receive || console->is_broken || !discipline_takes_keys(&console->tty->discipline))
		return false;
	struct console_message message;
	ssize_t size = read(console->channel.fd, &message, sizeof message);
	if (note_result(console, size, &console->may_receive))
		handle(console->tty, &message, size - 1);
	return true;
}

static bool transmit(struct console *console)
{
	struct discipline *d = &console->tty->discipline;
	bool must_claim = console->tty->is_claimed && console->has_keyboard && !console->claim_is_sent;
	if (!console->may_send || console->is_broken || (!must_claim && !discipline_showable(d)))
		return false;
	struct console_message message;
	message.type = must_claim ? CONSOLE_CLAIM : CONSOLE_BYTES;
	struct iter body = iter_sentry(message.body, sizeof message.body);
	ssize_t size = byte_queue_peek(&d->output, 0, &body, must_claim ? 0 : discipline_showable(d));
	/* The relay must see a CR together with its LF, to know that the pty added it. */
	if (size == sizeof message.body && message.body[size - 1] == '\r')
		size--;
	if (note_result(console, write(console->channel.fd, &message, 1 + size), &console->may_send)) {
		console->claim_is_sent |= must_claim;
		byte_queue_drop(&d->output, size);
		tty_announce(console->tty);
	}
	return true;
}

static void serve(void *argument)
{
	struct console *console = argument;
	struct tty *tty = console->tty;
	while (!console->is_broken && !(console->is_closing && !discipline_showable(&tty->discipline))) {
		bool sent = transmit(console);
		if (receive(console) || sent)
			fiber_yield_if_due();
		else
			fiber_park();
	}
	loop_unwatch(&console->channel);
	waitq_remove(&console->on_tty);
	tty_close_master(tty);
	console->fiber = NULL;
	waitq_wake(&console->ended, WAKE_ANY);
}

static void on_channel_event(struct watch *watch, uint32_t epoll_events)
{
	struct console *console = container_of(watch, struct console, channel);
	console->may_send = true;
	console->may_receive |= epoll_events != POLLOUT;
	fiber_wake(console->fiber);
}

static void on_tty_event(struct waiter *waiter, uint32_t events)
{
	fiber_wake(container_of(waiter, struct console, on_tty)->fiber);
}

static int start_serving(struct console *console)
{
	int error = loop_watch(&console->channel);
	if (error)
		return error;
	console->fiber = fiber_start(serve, console);
	if (!console->fiber) {
		loop_unwatch(&console->channel);
		return -ENOMEM;
	}
	console->on_tty = (struct waiter){.events = WAKE_ANY, .notify = on_tty_event};
	waitq_add(&console->tty->master_events, &console->on_tty);
	return 0;
}

static int open_streams(struct console *console, unsigned streams, struct file *files[3])
{
	AUTO_FILE struct file *slave = NULL;
	int error = devpts_open_slave(console->tty, (console->has_keyboard ? O_RDWR : O_WRONLY) | O_NOCTTY, &slave);
	if (error || (error = start_serving(console)))
		return error;
	for (int fd = 0; fd < 3; fd++)
		if (streams >> fd & 1)
			files[fd] = file_get(slave);
	return 0;
}

int console_open(int channel, unsigned streams, uint32_t uid, struct file *files[3], struct console **opened)
{
	struct console *console = heap_alloc(sizeof *console);
	int error = console ? tty_create(uid, &console->tty) : -ENOMEM;
	if (error) {
		heap_free(console);
		close(channel);
		return error;
	}
	tty_get(console->tty)->is_locked = false;
	console->channel = (struct watch){.fd = channel, .ready = on_channel_event};
	console->has_keyboard = streams & 1;
	console->may_receive = console->may_send = true;
	waitq_init(&console->ended);
	while (receive(console)) /* The settings and the size are there already. */
		continue;
	if ((error = open_streams(console, streams, files))) {
		tty_close_master(console->tty);
		console_close(console);
		return error;
	}
	*opened = console;
	return 0;
}

/* Without a keyboard, /dev/tty must fail at once rather than leave a prompt for a password waiting. */
void console_adopt(struct console *console, struct process *process)
{
	if (console->fiber)
		console->tty->cgroup = cgroup_get(process->leader->cgroup);
	if (console->has_keyboard && console->fiber)
		tty_offer(console->tty, process);
}

void console_close(struct console *console)
{
	if (!console)
		return;
	console->is_closing = true;
	while (console->fiber) {
		fiber_wake(console->fiber);
		waitq_park(&console->ended);
	}
	close(console->channel.fd);
	tty_put(console->tty);
	heap_free(console);
}
