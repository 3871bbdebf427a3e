/*
 * The input is a program: it is loaded, touches its memory and crashes, so that its symbols and unwind tables are
 * read and its core is written. Its last bytes also say where it crashes and what is on its stack.
 *
 * Covers: sentry/exec/elf.c sentry/exec/image.c sentry/debug
 * Options: -max_len=2048
 */
#include <signal.h>
#include <sys/resource.h>

#include "lib/util.h"
#include "sentry/mm/mm.h"
#include "sentry/task/task.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/guest.h"

enum { TAIL_BYTES = 16, MAX_TOUCHED = 8 };

static struct cursor program, tail;

static void touch_mappings(struct mm *mm)
{
	struct mapping_info mapping = {0};
	for (int i = 0; i < MAX_TOUCHED && mm_next_mapping(mm, mapping.end, &mapping); i++) {
		struct stop first = {STOP_FAULT, .fault = {.address = mapping.start, .trap = TRAP_PAGE_FAULT}};
		uint8_t last;
		(void)!mm_handle_fault(mm, &first);
		(void)!copy_in(mm, &last, gaddr(mapping.end - 1), 1);
	}
}

static void crash(struct context *context, struct stop *stop)
{
	struct task *t = current_task();
	struct user_regs_struct *regs = context_regs(context);
	uint64_t entry = regs->rip;
	touch_mappings(t->mm);
	if (cursor_u8(&tail) == 1)
		t->process->rlimits[RLIMIT_CORE].rlim_cur = 16 * PAGE_BYTES;
	regs->rip += cursor_u8(&tail);
	regs->rbp = regs->rsp + cursor_u8(&tail);
	for (uint64_t slot = regs->rsp; tail.left; slot += sizeof slot) {
		uint8_t choice = cursor_u8(&tail);
		uint64_t word = choice & 0x80 ? regs->rsp + (choice & 0x78) : entry + choice;
		(void)!copy_out(t->mm, gaddr(slot), &word, sizeof word);
	}
	*stop = (struct stop){STOP_FAULT, .fault = {SIGILL, ILL_ILLOPN, regs->rip}};
}

static void direct(void *unused)
{
	guest_boot();
	guest_add_file("/a", program.at, program.left);
	if (guest_start_program("/a") == 0)
		machine_pause(NS_PER_MS);
	guest_shut_down();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	tail = program = cursor_over(data, size);
	cursor_take(&tail, size - MIN(size, TAIL_BYTES));
	machine_run(direct, crash);
	return 0;
}
