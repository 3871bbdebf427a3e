#include "sentry/debug/unwind.h"

#include "sentry/debug/image.h"
#include "sentry/debug/unwind_table.h"

/* An rbp that is further up the stack than this is taken for an ordinary value. */
#define MAX_FRAME_BYTES (1UL << 20)

/* Returns as `ret` would with this stack pointer. */
static bool pop_return_address(struct mm *mm, struct unwind_frame *frame, uint64_t stack)
{
	frame->registers[REGISTER_RSP] = stack + sizeof(uint64_t);
	frame->is_in_call = true;
	return copy_in(mm, &frame->registers[REGISTER_RIP], gaddr(stack), sizeof(uint64_t)) == 0;
}

static bool step(struct mm *mm, struct unwind_frame *frame)
{
	struct image image;
	bool is_mapped = image_open(&image, mm, unwind_frame_place(frame));
	image_close(&image);
	if (image.unwind_index && unwind_table_step(mm, image.unwind_index, frame))
		return true;
	uint64_t stack = frame->registers[REGISTER_RSP], base = frame->registers[REGISTER_RBP];
	if (!is_mapped && !frame->is_in_call) /* most likely a call through a bad pointer */
		return pop_return_address(mm, frame, stack);
	return base - stack <= MAX_FRAME_BYTES &&
	       copy_in(mm, &frame->registers[REGISTER_RBP], gaddr(base), sizeof base) == 0 &&
	       pop_return_address(mm, frame, base + sizeof base);
}

size_t unwind_guest(struct mm *mm, const struct user_regs_struct *regs, uint64_t frames[UNWIND_MAX_FRAMES])
{
	struct unwind_frame frame = {{regs->rax, regs->rdx, regs->rcx, regs->rbx, regs->rsi, regs->rdi, regs->rbp,
				      regs->rsp, regs->r8, regs->r9, regs->r10, regs->r11, regs->r12, regs->r13,
				      regs->r14, regs->r15, regs->rip}};
	size_t count = 0;
	frames[count++] = regs->rip;
	while (count < UNWIND_MAX_FRAMES && step(mm, &frame) && frame.registers[REGISTER_RIP])
		frames[count++] = frame.registers[REGISTER_RIP];
	return count;
}
