/* The frame that a handler finds on its stack, byte for byte as Linux lays it out, and the alternate stack. */
#include <asm/processor-flags.h>
#include <string.h>

#include "sentry/mm/mm.h"
#include "sentry/signal/frame.h"

#define RED_ZONE_BYTES 128
#define USER_CODE_SEGMENT 0x33
#define XSAVE_ALIGNMENT 64
#define FXSAVE_ALIGNMENT 16
#define FXSAVE_BYTES offsetof(struct abi_xstate_head, features_present)
#define FXSAVE_FEATURES 3 /* x87 and SSE */
#define RESTORED_FLAGS \
	(X86_EFLAGS_AC | X86_EFLAGS_OF | X86_EFLAGS_DF | X86_EFLAGS_TF | X86_EFLAGS_SF | X86_EFLAGS_ZF | \
	 X86_EFLAGS_AF | X86_EFLAGS_PF | X86_EFLAGS_CF | X86_EFLAGS_RF)

#define COPY_REGISTERS(to, from) \
	((to)->r8 = (from)->r8, (to)->r9 = (from)->r9, (to)->r10 = (from)->r10, (to)->r11 = (from)->r11, \
	 (to)->r12 = (from)->r12, (to)->r13 = (from)->r13, (to)->r14 = (from)->r14, (to)->r15 = (from)->r15, \
	 (to)->rdi = (from)->rdi, (to)->rsi = (from)->rsi, (to)->rbp = (from)->rbp, (to)->rbx = (from)->rbx, \
	 (to)->rdx = (from)->rdx, (to)->rax = (from)->rax, (to)->rcx = (from)->rcx, (to)->rsp = (from)->rsp, \
	 (to)->rip = (from)->rip)

union xstate {
	struct abi_xstate_head head;
	_Alignas(XSAVE_ALIGNMENT) uint8_t bytes[XSTATE_MAX_BYTES + sizeof(uint32_t)];
};

static bool within_alternate_stack(const struct task *t, uint64_t sp)
{
	uint64_t base = t->signals.alternate_stack.base;
	return sp > base && sp - base <= t->signals.alternate_stack.size;
}

/* A stack that disarms itself is armed only while no handler is on it, whatever sp says. */
static bool runs_on_alternate_stack(const struct task *t, uint64_t sp)
{
	return !(t->signals.alternate_stack.flags & SS_AUTODISARM) && within_alternate_stack(t, sp);
}

static struct abi_stack stored_stack(const struct task *t)
{
	return (struct abi_stack){
		.base = t->signals.alternate_stack.base,
		.flags = t->signals.alternate_stack.flags,
		.size = t->signals.alternate_stack.size,
	};
}

static void store_stack(struct task *t, uint64_t base, uint64_t size, uint32_t flags)
{
	t->signals.alternate_stack.base = base;
	t->signals.alternate_stack.size = size;
	t->signals.alternate_stack.flags = flags;
}

struct abi_stack signal_get_stack(const struct task *t, uint64_t sp)
{
	struct abi_stack stack = stored_stack(t);
	stack.flags &= SS_AUTODISARM;
	if (!stack.size)
		stack.flags |= SS_DISABLE;
	else if (runs_on_alternate_stack(t, sp))
		stack.flags |= SS_ONSTACK;
	return stack;
}

int signal_set_stack(struct task *t, const struct abi_stack *stack, uint64_t sp)
{
	if (runs_on_alternate_stack(t, sp))
		return -EPERM;
	uint32_t mode = stack->flags & ~SS_AUTODISARM;
	if (mode == SS_DISABLE) {
		store_stack(t, 0, 0, stack->flags);
		return 0;
	}
	if (mode != 0 && mode != SS_ONSTACK)
		return -EINVAL;
	if (stack->size < ABI_MINSIGSTKSZ)
		return -ENOMEM;
	store_stack(t, stack->base, stack->size, stack->flags);
	return 0;
}

static int save_xstate(struct task *t, uint64_t address)
{
	UNINITIALIZED union xstate area;
	uint32_t size = xstate_size(), end_mark = FP_XSTATE_MAGIC2;
	memset(area.bytes, 0, size);
	context_get_xstate(t->context, area.bytes);
	area.head.note = (typeof(area.head.note)){
		.magic = FP_XSTATE_MAGIC1,
		.extended_size = size + sizeof end_mark,
		.features = xstate_features(),
		.size = size,
	};
	/* So that a handler which knows only the FXSAVE part can change it. */
	area.head.features_present |= FXSAVE_FEATURES;
	memcpy(area.bytes + size, &end_mark, sizeof end_mark);
	return copy_out(t->mm, gaddr(address), area.bytes, size + sizeof end_mark);
}

/* Returns the size of the XSAVE area that starts with head, 0 if it is only an FXSAVE area, or -EFAULT. */
static long extended_size(struct task *t, uint64_t address, const struct abi_xstate_head *head)
{
	uint32_t size = head->note.size, end_mark;
	if (head->note.magic != FP_XSTATE_MAGIC1 || size < sizeof *head || size > xstate_size() ||
	    size > head->note.extended_size)
		return 0;
	if (copy_in(t->mm, &end_mark, gaddr(address + size), sizeof end_mark))
		return -EFAULT;
	return end_mark == FP_XSTATE_MAGIC2 ? size : 0;
}

static int restore_xstate(struct task *t, uint64_t address)
{
	if (!address)
		return context_set_xstate(t->context, NULL);
	union xstate area = {0};
	if (copy_in(t->mm, area.bytes, gaddr(address), FXSAVE_BYTES))
		return -EFAULT;
	long size = extended_size(t, address, &area.head);
	if (size < 0 || address % (size ? XSAVE_ALIGNMENT : FXSAVE_ALIGNMENT))
		return -EFAULT;
	if (size) {
		if (copy_in(t->mm, area.bytes + FXSAVE_BYTES, gaddr(address + FXSAVE_BYTES), size - FXSAVE_BYTES))
			return -EFAULT;
		area.head.features_present &= area.head.note.features & xstate_features();
	} else {
		area.head.features_present = FXSAVE_FEATURES;
	}
	return context_set_xstate(t->context, area.bytes) ? -EFAULT : 0;
}

/* Returns the frame's address, or 0 if it would overflow the alternate stack. */
static uint64_t place_frame(const struct task *t, uint64_t sp, bool wants_alternate, uint64_t *xstate)
{
	bool confined = runs_on_alternate_stack(t, sp);
	sp -= RED_ZONE_BYTES;
	if (wants_alternate && t->signals.alternate_stack.size && !runs_on_alternate_stack(t, sp)) {
		sp = t->signals.alternate_stack.base + t->signals.alternate_stack.size;
		confined = true;
	}
	*xstate = align_down(sp - xstate_size() - sizeof(uint32_t), XSAVE_ALIGNMENT);
	/* Aligned as after a call instruction. */
	sp = align_down(*xstate - sizeof(struct abi_signal_frame), 16) - sizeof(uint64_t);
	return confined && !within_alternate_stack(t, sp) ? 0 : sp;
}

static struct abi_sigcontext describe_machine(const struct task *t, const struct user_regs_struct *regs)
{
	struct abi_sigcontext machine = {
		.eflags = regs->eflags,
		.cs = regs->cs,
		.ss = regs->ss,
		.error = t->signals.last_fault.error,
		.trap = t->signals.last_fault.trap,
		.fault_address = t->signals.last_fault.address,
	};
	COPY_REGISTERS(&machine, regs);
	return machine;
}

int signal_push_frame(struct task *t, const struct abi_sigaction *action, const siginfo_t *info, sigmask_t mask)
{
	struct user_regs_struct *regs = context_regs(t->context);
	uint64_t xstate;
	uint64_t address = place_frame(t, regs->rsp, action->flags & SA_ONSTACK, &xstate);
	if (!address || !(action->flags & SA_RESTORER))
		return -EFAULT;
	struct abi_signal_frame frame = {
		.return_address = action->restorer,
		.context = {.flags = ABI_UCONTEXT_FLAGS,
			    .stack = stored_stack(t),
			    .machine = describe_machine(t, regs),
			    .mask = mask},
		.info = *info,
	};
	frame.context.machine.old_mask = mask;
	frame.context.machine.xstate = xstate;
	if (save_xstate(t, xstate) || copy_out(t->mm, gaddr(address), &frame, sizeof frame))
		return -EFAULT;

	regs->rdi = info->si_signo;
	regs->rsi = address + offsetof(struct abi_signal_frame, info);
	regs->rdx = address + offsetof(struct abi_signal_frame, context);
	regs->rax = 0;
	regs->rsp = address;
	regs->rip = action->handler;
	regs->cs = USER_CODE_SEGMENT;
	regs->eflags &= ~(X86_EFLAGS_DF | X86_EFLAGS_RF | X86_EFLAGS_TF);
	if (t->signals.alternate_stack.flags & SS_AUTODISARM)
		store_stack(t, 0, 0, SS_DISABLE);
	return context_set_xstate(t->context, NULL);
}

int signal_pop_frame(struct task *t)
{
	struct user_regs_struct *regs = context_regs(t->context);
	struct abi_ucontext saved;
	/* The handler's return has popped return_address. */
	if (copy_in(t->mm, &saved, gaddr(regs->rsp), sizeof saved))
		return -EFAULT;
	signal_set_mask(t, saved.mask);
	/* As on Linux, a stack that cannot be set is passed over. */
	signal_set_stack(t, &saved.stack, regs->rsp);
	COPY_REGISTERS(regs, &saved.machine);
	regs->eflags = (regs->eflags & ~RESTORED_FLAGS) | (saved.machine.eflags & RESTORED_FLAGS);
	regs->orig_rax = NOT_IN_SYSCALL;
	t->signals.restart.resume = NULL;
	return restore_xstate(t, saved.machine.xstate);
}
