/* An exit is told apart by its ring and its address, both of which are the processor's word. */
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>

#include "platform/kvm/kvm.h"
#include "platform/xstate.h"

#define VSYSCALL_BYTES 0x400
#define FLAG_TRAP 0x100
#define FLAG_RESUME 0x10000UL
#define PAGE_FAULT_PRESENT 0x1
#define LEGACY_SYSCALL 0x80

bool stop_from_mailbox(struct vcpu *vcpu)
{
	const struct mailbox *mailbox = vcpu->mailbox;
	if (__atomic_load_n(&mailbox->state, __ATOMIC_ACQUIRE) != STATE_POSTED)
		return false;
	struct stop *stop = vcpu->context->paged.stop;
	mailbox_read_call(mailbox, &vcpu->context->paged);
	stop->syscall.foreign = false;
	stop->syscall.trapped = READ_ONCE(mailbox->detail);
	return true;
}

static bool is_between(uint64_t rip, const char *first, const char *end)
{
	return rip >= code_address(first) && rip < code_address(end);
}

/* A fault that was on its way will come again, but a trap would be lost. */
bool exit_is_untimely(const struct vcpu *vcpu)
{
	const struct kvm_sync_regs *state = &vcpu->core.run->s.regs;
	bool is_trapping = (state->events.exception.injected || state->events.exception.pending) &&
			   state->events.exception.nr <= OVERFLOW;
	return vcpu->error == EINTR && (is_trapping || is_between(state->regs.rip, vm_compat_entry, vm_waiting));
}

static void set_fault(struct vm_context *context, int signal, int code, uint64_t address, int vector, uint32_t error)
{
	*context->paged.stop = (struct stop){.kind = STOP_FAULT, .fault = {signal, code, address, vector, error}};
}

static void finish_syscall_instruction(struct vm_context *context, uint64_t return_address, bool foreign)
{
	struct user_regs_struct *regs = &context->paged.base.regs;
	regs->rip = regs->rcx = return_address;
	regs->r11 = regs->eflags &= ~FLAG_RESUME;
	regs->cs = foreign ? USER_CS_32 : USER_CS;
	stop_set_syscall(context->paged.stop, regs, regs->rax, foreign);
}

static int arithmetic_code(const struct vcpu *vcpu, int vector)
{
	enum { INVALID = 0x1, DENORMAL = 0x2, BY_ZERO = 0x4, TOO_LARGE = 0x8, TOO_SMALL = 0x10, MXCSR_MASK_SHIFT = 7 };
	uint16_t control_and_status[2];
	uint32_t mxcsr;
	memcpy(control_and_status, vcpu->xstate, sizeof control_and_status);
	memcpy(&mxcsr, vcpu->xstate + XSTATE_MXCSR, sizeof mxcsr);
	uint32_t raised =
		vector == X87 ? control_and_status[1] & ~control_and_status[0] : mxcsr & ~(mxcsr >> MXCSR_MASK_SHIFT);
	if (raised & INVALID)
		return FPE_FLTINV;
	if (raised & BY_ZERO)
		return FPE_FLTDIV;
	if (raised & TOO_LARGE)
		return FPE_FLTOVF;
	return raised & (DENORMAL | TOO_SMALL) ? FPE_FLTUND : FPE_FLTRES;
}

/* Hardware refuses most of these with a protection fault, and PVM all of them as an invalid opcode. */
static bool describe_int_instruction(struct vcpu *vcpu)
{
	enum { INT = 0xcd, FROM_IDT = 2 };
	struct vm_context *context = vcpu->context;
	struct user_regs_struct *regs = &context->paged.base.regs;
	uint8_t code[2];
	if (!vm_space_peek(vcpu->space, regs->rip, code, sizeof code) || code[0] != INT)
		return false;
	int vector = code[1];
	if (vector != LEGACY_SYSCALL && vector != BREAKPOINT && vector != OVERFLOW) {
		set_fault(context, SIGSEGV, SI_KERNEL, 0, PROTECTION, vector << 3 | FROM_IDT);
		return true;
	}
	regs->rip += sizeof code;
	regs->eflags &= ~FLAG_RESUME;
	if (vector == LEGACY_SYSCALL)
		stop_set_syscall(context->paged.stop, regs, (uint32_t)regs->rax, true);
	else
		set_fault(context, vector == BREAKPOINT ? SIGTRAP : SIGSEGV, SI_KERNEL, 0, vector, 0);
	return true;
}

static bool describe_vsyscall(struct vcpu *vcpu)
{
	static const uint64_t numbers[] = {SYS_gettimeofday, SYS_time, SYS_getcpu};
	struct user_regs_struct *regs = &vcpu->context->paged.base.regs;
	uint64_t offset = regs->rip - VSYSCALL_PAGE, return_address;
	if (offset % VSYSCALL_BYTES || offset / VSYSCALL_BYTES >= ARRAY_SIZE(numbers) ||
	    !vm_space_peek(vcpu->space, regs->rsp, &return_address, sizeof return_address))
		return false;
	regs->rip = return_address;
	regs->rsp += sizeof return_address;
	regs->rax = numbers[offset / VSYSCALL_BYTES];
	stop_set_syscall(vcpu->context->paged.stop, regs, regs->rax, false);
	return true;
}

static void describe_page_fault(struct vcpu *vcpu, uint32_t error, bool is_past_end)
{
	uint64_t address = vcpu->core.run->s.regs.sregs.cr2;
	if (describe_vsyscall(vcpu))
		return;
	if (is_past_end && !(error & PAGE_FAULT_PRESENT))
		set_fault(vcpu->context, SIGBUS, BUS_ADRERR, address, TRAP_PAGE_FAULT, error);
	else
		set_fault(vcpu->context, SIGSEGV, error & PAGE_FAULT_PRESENT ? SEGV_ACCERR : SEGV_MAPERR, address,
			  TRAP_PAGE_FAULT, error);
}

/* A guest that single-steps gets no further than the first instruction of an entry, which loses nothing. */
static bool is_start_of(const char *entry, uint64_t rip)
{
	enum { FIRST_INSTRUCTION_BYTES = 3 };
	return rip - code_address(entry) <= FIRST_INSTRUCTION_BYTES;
}

static bool describe_entry(struct vm_context *context, int vector)
{
	struct user_regs_struct *regs = &context->paged.base.regs;
	bool foreign = regs->rip == code_address(vm_compat_entry);
	if (foreign || (vector == DEBUG && is_start_of(vm_syscall_entry, regs->rip)))
		regs->eflags = regs->r11;
	else if (vector != DEBUG || !is_start_of(vm_fast_entry, regs->rip))
		return false;
	finish_syscall_instruction(context, regs->rcx, foreign);
	return true;
}

static void describe_exception(struct vcpu *vcpu, int vector, uint32_t error)
{
	struct vm_context *context = vcpu->context;
	struct user_regs_struct *regs = &context->paged.base.regs;
	bool is_past_end = context->past_end_at == regs->rip + 1;
	context->past_end_at = 0;
	if (describe_entry(context, vector) ||
	    ((vector == INVALID_OPCODE || vector == PROTECTION) && describe_int_instruction(vcpu)))
		return;
	switch (vector) {
	case TRAP_PAGE_FAULT:
		describe_page_fault(vcpu, error, is_past_end);
		break;
	case DIVIDE:
		set_fault(context, SIGFPE, FPE_INTDIV, regs->rip, vector, 0);
		break;
	case X87:
	case SIMD:
		set_fault(context, SIGFPE, arithmetic_code(vcpu, vector), regs->rip, vector, 0);
		break;
	case DEBUG:
		set_fault(context, SIGTRAP, regs->eflags & FLAG_TRAP ? TRAP_TRACE : TRAP_BRKPT, regs->rip, vector, 0);
		break;
	case BREAKPOINT:
		set_fault(context, SIGTRAP, SI_KERNEL, 0, vector, 0);
		break;
	case INVALID_OPCODE:
		set_fault(context, SIGILL, ILL_ILLOPN, regs->rip, vector, 0);
		break;
	case ALIGNMENT:
		set_fault(context, SIGBUS, BUS_ADRALN, 0, vector, error);
		break;
	default:
		set_fault(context, vector == ABSENT_SEGMENT || vector == STACK_SEGMENT ? SIGBUS : SIGSEGV, SI_KERNEL, 0,
			  vector, error);
	}
}

/*
 * The host had no memory behind a page, and KVM does not say which. If it was past the end of a file, the same
 * instruction now takes a page fault there. If not, the guest read the way out, or the host's disk failed.
 */
static void describe_missing_memory(struct vcpu *vcpu)
{
	struct vm_context *context = vcpu->context;
	struct user_regs_struct *regs = &context->paged.base.regs;
	uint64_t mark = regs->rip + 1;
	if (regs->rip == code_address(vm_slow_syscall_exit)) {
		regs->eflags = (regs->eflags & ~(uint64_t)UINT16_MAX) | regs->r11 >> PACKED_FLAGS_SHIFT;
		finish_syscall_instruction(context, regs->r11 % (1UL << PACKED_FLAGS_SHIFT), false);
	} else if (regs->rip == code_address(vm_slow_exit)) {
		finish_syscall_instruction(context, regs->r11, false);
	} else if (vm_space_unmap_past_ends(vcpu->space) || context->past_end_at != mark) {
		context->past_end_at = mark; /* a sibling may have unmapped it first */
		context->paged.stop->kind = STOP_INTERRUPTED;
	} else {
		context->past_end_at = 0;
		set_fault(context, SIGBUS, BUS_ADRERR, 0, TRAP_PAGE_FAULT, 0);
	}
}

static void take_state(struct vcpu *vcpu)
{
	struct vm_context *context = vcpu->context;
	struct user_regs_struct *regs = &context->paged.base.regs;
	uint64_t orig_rax = regs->orig_rax;
	core_get_regs(&vcpu->core, regs);
	regs->orig_rax = orig_rax;
	if (regs->gs_base == mailbox_address(vcpu))
		regs->gs_base = 0;
	context->paged.base.regs_loaded = true;
	xstate_tidy(vcpu->xstate);
	memcpy(context->paged.saved->xstate, vcpu->xstate, xstate_size());
}

void stop_from_exit(struct vcpu *vcpu)
{
	struct vm_context *context = vcpu->context;
	struct user_regs_struct *regs = &context->paged.base.regs;
	bool was_kicked = vcpu->error == EINTR || vcpu->error == EAGAIN;
	context->paged.stop->kind = STOP_INTERRUPTED;
	if (vcpu_gave_up(vcpu) ||
	    (was_kicked && is_between(vcpu->core.run->s.regs.regs.rip, vm_waiting, vm_code_end))) {
		if (!stop_from_mailbox(vcpu))
			context->paged.needs_load = true; /* it left before it had taken its answer */
		return;
	}
	take_state(vcpu);
	struct exception_frame frame;
	int vector = core_exception(&vcpu->core, &frame);
	if (vector >= 0) {
		regs->rip = frame.rip;
		regs->cs = frame.cs == USER_CS_32 ? USER_CS_32 : USER_CS;
		regs->eflags = frame.flags;
		regs->rsp = frame.rsp;
		describe_exception(vcpu, vector, frame.error);
	} else if (vcpu->error == EFAULT) {
		describe_missing_memory(vcpu);
	} else if (!vcpu->error && vcpu->core.run->exit_reason == KVM_EXIT_INTERNAL_ERROR) {
		describe_exception(vcpu, INVALID_OPCODE, 0); /* one that KVM had to emulate, and could not */
	} else if (!was_kicked) {
		context->paged.stop->kind = STOP_LOST;
	}
}
