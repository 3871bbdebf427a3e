/* Lays a program out in an empty address space: its segments, its interpreter and the first stack. */
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>

#include "runtime/charge.h"
#include "runtime/random.h"
#include "sentry/exec/exec.h"
#include "sentry/mm/mm.h"
#include "sentry/time/time.h"

#define PIE_BASE 0x555555554000UL
#define PIE_RANDOM_BYTES (1UL << 40)
#define BRK_RANDOM_BYTES (32UL << 20)
#define STACK_ALIGNMENT 16
/* CPUID leaf 1's EDX as every x86-64 processor has it. */
#define BASELINE_FEATURES 0x078bfbff
/* A signal frame but for its vector state, with room for alignment. */
#define SIGNAL_FRAME_BYTES 1024
#define INITIAL_FLAGS 0x202
/* Room for the auxiliary vector, and for the program's first calls. */
#define STACK_SLACK (16UL << 10)

/* The small things that the auxiliary vector points to. */
struct stack_extras {
	uint8_t random[16];
	char platform[8];
};

struct layout {
	uint64_t name, strings, extras, vdso;
};

static bool is_randomised(const struct task *t)
{
	return !(t->personality & ADDR_NO_RANDOMIZE);
}

static uint64_t random_offset(const struct task *t, uint64_t range)
{
	return is_randomised(t) ? align_down(random_u64() % range, PAGE_BYTES) : 0;
}

static size_t pointer_count(const struct exec_strings *strings)
{
	/* The count of arguments, and a NULL after each vector. */
	return strings->argument_count + strings->variable_count + 3;
}

static long map_stack(const struct exec *exec)
{
	struct task *t = exec->task;
	const Elf64_Phdr *wish = elf_segment(&exec->program, PT_GNU_STACK);
	int prot = PROT_READ | PROT_WRITE | (wish && (wish->p_flags & PF_X) ? PROT_EXEC : 0);
	uint64_t size = strlen(exec->name) + exec->strings.size + pointer_count(&exec->strings) * sizeof(uint64_t);
	return mm_map_stack(t->mm, task_rlimit(t, RLIMIT_STACK), align_up(size + STACK_SLACK, PAGE_BYTES), prot,
			    is_randomised(t));
}

static void describe_program(struct mm_image *image, const struct elf *elf)
{
	image->code_start = UINT64_MAX;
	image->code_end = image->data_start = image->data_end = 0;
	for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->header.e_phnum; segment++) {
		if (segment->p_type != PT_LOAD)
			continue;
		uint64_t start = elf->bias + segment->p_vaddr, end = start + segment->p_filesz;
		if (segment->p_flags & PF_X) {
			image->code_start = MIN(image->code_start, start);
			image->code_end = MAX(image->code_end, end);
		}
		image->data_start = MAX(image->data_start, start);
		image->data_end = MAX(image->data_end, end);
	}
}

static int map_programs(struct exec *exec)
{
	struct task *t = exec->task;
	struct elf *program = &exec->program, *interpreter = &exec->interpreter;
	uint64_t pie_base = PIE_BASE + random_offset(t, PIE_RANDOM_BYTES);
	int error = elf_map(program, t->mm, interpreter->file ? pie_base : 0);
	if (!error && interpreter->file)
		error = elf_map(interpreter, t->mm, 0);
	if (error)
		return error;
	struct mm_image *image = mm_image(t->mm);
	describe_program(image, program);
	/* A static PIE lies among the other mappings, where its heap could not grow. */
	bool is_static_pie = program->header.e_type == ET_DYN && !interpreter->file;
	uint64_t heap = is_static_pie ? pie_base : program->bias + program->high;
	image->brk_start = image->brk = heap + random_offset(t, BRK_RANDOM_BYTES);
	return 0;
}

/* Returns its size. */
static size_t fill_auxiliary_vector(struct mm_image *image, const struct exec *exec, const struct layout *layout)
{
	const struct cred *cred = exec->task->cred;
	const struct elf *program = &exec->program;
	const uint64_t vector[][2] = {
		{AT_SYSINFO_EHDR, layout->vdso},
		{AT_MINSIGSTKSZ, align_up(xstate_size() + SIGNAL_FRAME_BYTES, STACK_ALIGNMENT)},
		{AT_HWCAP, BASELINE_FEATURES},
		{AT_PAGESZ, PAGE_BYTES},
		{AT_CLKTCK, USER_HZ},
		{AT_PHDR, elf_headers_address(program)},
		{AT_PHENT, sizeof(Elf64_Phdr)},
		{AT_PHNUM, program->header.e_phnum},
		{AT_BASE, exec->interpreter.bias},
		{AT_FLAGS, 0},
		{AT_ENTRY, program->bias + program->header.e_entry},
		{AT_UID, cred->uid},
		{AT_EUID, cred->euid},
		{AT_GID, cred->gid},
		{AT_EGID, cred->egid},
		{AT_SECURE, exec->is_secure},
		{AT_RANDOM, layout->extras + offsetof(struct stack_extras, random)},
		{AT_HWCAP2, 0}, /* no FSGSBASE: rewritten call sites use GS */
		{AT_EXECFN, layout->name},
		{AT_PLATFORM, layout->extras + offsetof(struct stack_extras, platform)},
		{AT_NULL, 0},
	};
	_Static_assert(sizeof vector <= sizeof image->auxv, "the vector fits");
	memcpy(image->auxv, vector, sizeof vector);
	return sizeof vector;
}

/* Points *slot and those after it at count strings, then NULL. Advances *slot, and returns the offset after them. */
static size_t point_at_strings(uint64_t **slot, const struct exec *exec, uint64_t base, size_t offset, size_t count)
{
	for (; count; count--) {
		*(*slot)++ = base + offset;
		offset += strlen(exec->strings.bytes + offset) + 1;
	}
	*(*slot)++ = 0;
	return offset;
}

static int push_vectors(const struct exec *exec, const struct layout *layout)
{
	struct mm *mm = exec->task->mm;
	struct mm_image *image = mm_image(mm);
	const struct exec_strings *strings = &exec->strings;
	size_t auxv_size = fill_auxiliary_vector(image, exec, layout);
	size_t size = pointer_count(strings) * sizeof(uint64_t) + auxv_size;
	AUTO_FREE uint64_t *vectors = heap_alloc_raw(size);
	if (!vectors)
		return -ENOMEM;
	uint64_t *slot = vectors;
	*slot++ = strings->argument_count;
	size_t arguments_size = point_at_strings(&slot, exec, layout->strings, 0, strings->argument_count);
	point_at_strings(&slot, exec, layout->strings, arguments_size, strings->variable_count);
	memcpy(slot, image->auxv, auxv_size);

	image->arg_start = layout->strings;
	image->arg_end = image->env_start = layout->strings + arguments_size;
	image->env_end = layout->strings + strings->size;
	image->stack_start = align_down(layout->extras - size, STACK_ALIGNMENT);
	return copy_out(mm, gaddr(image->stack_start), vectors, size);
}

static int fill_stack(const struct exec *exec, uint64_t top, uint64_t vdso)
{
	struct mm *mm = exec->task->mm;
	struct stack_extras extras = {.platform = "x86_64"};
	random_fill(extras.random, sizeof extras.random);
	size_t name_size = strlen(exec->name) + 1;
	struct layout layout = {.name = top - sizeof(uint64_t) - name_size, .vdso = vdso};
	layout.strings = layout.name - exec->strings.size;
	layout.extras = align_down(layout.strings - sizeof extras, STACK_ALIGNMENT);
	/* The stack is mapped, so a copy can fail only for want of memory. */
	if (copy_out(mm, gaddr(layout.name), exec->name, name_size) ||
	    copy_out(mm, gaddr(layout.strings), exec->strings.bytes, exec->strings.size) ||
	    copy_out(mm, gaddr(layout.extras), &extras, sizeof extras) || push_vectors(exec, &layout))
		return -ENOMEM;
	return 0;
}

static void reset_processor(const struct exec *exec)
{
	struct task *t = exec->task;
	const struct elf *first = exec->interpreter.file ? &exec->interpreter : &exec->program;
	struct user_regs_struct *regs = context_regs(t->context);
	*regs = (struct user_regs_struct){
		.rip = first->bias + first->header.e_entry,
		.rsp = mm_image(t->mm)->stack_start,
		.eflags = INITIAL_FLAGS,
		.cs = regs->cs,
		.ss = regs->ss,
	};
	context_set_xstate(t->context, NULL);
}

int exec_build_image(struct exec *exec)
{
	long top = map_stack(exec);
	if (top < 0)
		return (int)top;
	int error = map_programs(exec);
	if (error)
		return error;
	long vdso = mm_map_vdso(exec->task->mm);
	error = vdso < 0 ? (int)vdso : fill_stack(exec, top, vdso);
	if (!error)
		reset_processor(exec);
	return error;
}
