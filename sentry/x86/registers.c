/* A thread's registers, as a tracer, a core file and arch_prctl see them. */
#include <asm/prctl.h>
#include <elf.h>
#include <string.h>

#include "kernel/caller.h"
#include "sentry/mm/mm.h"
#include "sentry/x86/x86.h"

#define FXSAVE_BYTES 512
/* Where debuggers look for the enabled features, in bytes that FXSAVE leaves to software. */
#define XSTATE_FEATURES_OFFSET 464
#define LEGACY_FEATURES 0x3

static int set_registers(struct task *target, const struct user_regs_struct *regs)
{
	if (regs->fs_base >= USER_ADDRESS_END || regs->gs_base >= USER_ADDRESS_END)
		return -EIO;
	*context_regs(target->context) = *regs;
	return 0;
}

static bool is_debug_register(uint64_t offset)
{
	return offset - offsetof(struct user, u_debugreg) < sizeof(((struct user *)NULL)->u_debugreg);
}

int x86_access_user_area(struct task *target, uint64_t offset, uint64_t *word, bool write)
{
	struct user_regs_struct regs = *context_regs(target->context);
	if (offset % sizeof *word || offset >= sizeof(struct user))
		return -EIO;
	if (offset < sizeof regs && write) {
		memcpy((char *)&regs + offset, word, sizeof *word);
		return set_registers(target, &regs);
	}
	if (!write) {
		*word = 0;
		if (offset < sizeof regs)
			memcpy(word, (char *)&regs + offset, sizeof *word);
		return 0;
	}
	if (!is_debug_register(offset))
		return -EIO;
	if (*word)
		note_unsupported("hardware breakpoints");
	return *word ? -ENOSPC : 0;
}

static int access_general_registers(struct task *t, struct task *target, gaddr_t buffer, size_t size, bool write)
{
	struct user_regs_struct regs = *context_regs(target->context);
	if (!write)
		return copy_out(t->mm, buffer, &regs, size);
	return copy_in(t->mm, &regs, buffer, size) ? -EFAULT : set_registers(target, &regs);
}

static int access_vector_registers(struct task *t, struct task *target, gaddr_t buffer, size_t size, bool write)
{
	_Alignas(64) uint64_t area[XSTATE_MAX_BYTES / sizeof(uint64_t)] = {0};
	context_get_xstate(target->context, area);
	if (!write) {
		memset((char *)area + XSTATE_FEATURES_OFFSET, 0, FXSAVE_BYTES - XSTATE_FEATURES_OFFSET);
		area[XSTATE_FEATURES_OFFSET / sizeof *area] = xstate_features();
		return copy_out(t->mm, buffer, area, size);
	}
	area[FXSAVE_BYTES / sizeof *area] |= LEGACY_FEATURES;
	return copy_in(t->mm, area, buffer, size) ? -EFAULT : context_set_xstate(target->context, area);
}

int x86_access_register_set(struct task *t, struct task *target, unsigned set, gaddr_t buffer, uint64_t *size,
			    bool write)
{
	if (set == NT_PRSTATUS) {
		*size = MIN(*size, sizeof(struct user_regs_struct));
		return access_general_registers(t, target, buffer, *size, write);
	}
	if (set != NT_PRFPREG && set != NT_X86_XSTATE)
		return -EINVAL;
	*size = MIN(*size, set == NT_PRFPREG ? FXSAVE_BYTES : xstate_size());
	return access_vector_registers(t, target, buffer, *size, write);
}

void x86_dump_registers(struct task *t, elf_gregset_t general, elf_fpregset_t *floating)
{
	_Alignas(64) char xstate[XSTATE_MAX_BYTES] = {0};
	context_get_xstate(t->context, xstate);
	memcpy(general, context_regs(t->context), sizeof(elf_gregset_t));
	memcpy(floating, xstate, sizeof *floating);
}

static int word_out(struct task *t, uint64_t to, uint64_t value)
{
	return copy_out(t->mm, gaddr(to), &value, sizeof value);
}

long x86_arch_prctl(struct task *t, int option, uint64_t argument)
{
	if ((option == ARCH_SET_FS || option == ARCH_SET_GS) && argument >= USER_ADDRESS_END)
		return -EPERM;
	switch (option) {
	case ARCH_SET_FS:
		context_regs(t->context)->fs_base = argument;
		return 0;
	case ARCH_SET_GS:
		mm_stop_rewriting(t->mm);
		context_regs(t->context)->gs_base = argument;
		return 0;
	case ARCH_GET_FS:
		return word_out(t, argument, context_regs(t->context)->fs_base);
	case ARCH_GET_GS:
		return word_out(t, argument, context_regs(t->context)->gs_base);
	case ARCH_GET_CPUID:
		return 1;
	case ARCH_SET_CPUID:
		return -ENODEV;
	case ARCH_GET_XCOMP_SUPP:
	case ARCH_GET_XCOMP_PERM:
		return word_out(t, argument, xstate_features());
	case ARCH_REQ_XCOMP_PERM:
		note_unsupported("processor state on request (AMX)");
		return -EOPNOTSUPP;
	default:
		return -EINVAL;
	}
}
