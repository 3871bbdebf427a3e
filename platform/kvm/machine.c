#include "platform/kvm/machine.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/util.h"
#include "platform/kvm/memory.h"
#include "platform/xstate.h"

#define OTHER_PLATFORMS "; use --platform trap or ptrace"
#define ALL_STATE (KVM_SYNC_X86_REGS | KVM_SYNC_X86_SREGS | KVM_SYNC_X86_EVENTS)
#define CR0_VALUE 0x80050033 /* PG, AM, WP, NE, ET, MP, PE */
#define CR4_VALUE 0x50620    /* OSXSAVE, FSGSBASE, OSXMMEXCPT, OSFXSR, PAE */
#define EFER_VALUE 0xd01     /* NXE, LMA, LME, SCE */
#define CR3_WRITE_THROUGH 0x8
#define FLAG_NESTED_TASK 0x4000
#define MSR_STAR 0xc0000081
#define MSR_LSTAR 0xc0000082
#define MSR_CSTAR 0xc0000083
#define MSR_SYSCALL_MASK 0xc0000084
#define HYPERVISOR_LEAVES 0x4
#define XSTATE_LEAF 0xd
#define ADDRESS_SIZES_LEAF 0x80000008
enum { MAX_CPUID_LEAVES = 256, GDT_ENTRIES = 7 };

struct descriptors {
	uint64_t gdt[GDT_ENTRIES + 1];
	uint64_t idt[EXCEPTION_VECTORS][2];
};

/* With no I/O bitmap, ring 3 may use no port. */
struct __attribute__((packed)) task_state {
	uint32_t reserved;
	uint64_t stacks[3], reserved_too, interrupt_stacks[7];
	uint16_t unused[5], io_bitmap;
};

struct core_area {
	struct task_state task;
	uint64_t room[13];
	struct exception_frame frame;
};

_Static_assert(sizeof(struct core_area) == 256, "the frame ends on a multiple of 16");
_Static_assert(OWN_CORES + (MAX_VCPUS + 1) * sizeof(struct core_area) <= OWN_WAY_OUT, "the cores fit");

struct vm_status *vm_status;
static int vm;
static unsigned core_count;
static uint64_t xcr0; /* KVM may know fewer vector registers than the host does */
/* One run of pages: the code, the status, the descriptors, and then the cores' areas. */
enum { CODE_PAGE, STATUS_PAGE, DESCRIPTOR_PAGE, CORE_PAGES };
static pfn_t first_page;
static uint32_t core_pages;

static struct {
	struct kvm_cpuid2 header;
	struct kvm_cpuid_entry2 leaves[MAX_CPUID_LEAVES];
} cpuid;

/* The guest sees all that KVM can offer of the host's processor, but nothing of KVM itself. Returns address bits. */
static unsigned choose_cpuid(int device)
{
	unsigned kept = 0, address_bits = 36;
	cpuid.header.nent = MAX_CPUID_LEAVES;
	if (ioctl(device, KVM_GET_SUPPORTED_CPUID, &cpuid) < 0)
		return 0;
	for (unsigned i = 0; i < cpuid.header.nent; i++) {
		struct kvm_cpuid_entry2 leaf = cpuid.leaves[i];
		if (leaf.function == ADDRESS_SIZES_LEAF)
			address_bits = leaf.eax >> 16 & 0xff ?: leaf.eax & 0xff;
		if (leaf.function == XSTATE_LEAF && !leaf.index)
			xcr0 = leaf.eax & xstate_features();
		if (leaf.function >> 28 != HYPERVISOR_LEAVES)
			cpuid.leaves[kept++] = leaf;
	}
	cpuid.header.nent = kept;
	return address_bits;
}

/* The selectors are Linux's. The segments are marked as accessed, so the processor never writes here. */
static void write_descriptors(struct descriptors *page)
{
	page->gdt[KERNEL_CS / 8] = 0x00af9b000000ffff;
	page->gdt[KERNEL_CS / 8 + 1] = 0x00cf93000000ffff;
	page->gdt[USER_CS_32 / 8] = 0x00cffb000000ffff;
	page->gdt[USER_SS / 8] = 0x00cff3000000ffff;
	page->gdt[USER_CS / 8] = 0x00affb000000ffff;
	for (uint64_t vector = 0; vector < EXCEPTION_VECTORS; vector++) {
		uint64_t handler = code_address(vm_vectors) + vector * VECTOR_BYTES;
		/* An interrupt gate on the first interrupt stack, which `int` may use in ring 3 or only in ring 0. */
		uint64_t kind = vector == BREAKPOINT || vector == OVERFLOW ? 0xee01 : 0x8e01;
		page->idt[vector][0] = (handler & 0xffff) | KERNEL_CS << 16 | kind << 32 | handler >> 16 << 48;
		page->idt[vector][1] = handler >> 32;
	}
}

static bool make_shared_pages(unsigned max_cores)
{
	core_pages = align_up(max_cores * sizeof(struct core_area), PAGE_BYTES) >> PAGE_SHIFT;
	uint32_t count = CORE_PAGES + core_pages;
	first_page = pool_alloc_run(&count, POOL_ZEROED);
	if (!first_page || count != CORE_PAGES + core_pages)
		return false;
	memset(pool_bytes(first_page + CODE_PAGE), 0xf4, PAGE_BYTES); /* hlt */
	memcpy(pool_bytes(first_page + CODE_PAGE), vm_code, vm_code_end - vm_code);
	vm_status = pool_bytes(first_page + STATUS_PAGE);
	vm_status->xstate_features = xstate_features();
	write_descriptors(pool_bytes(first_page + DESCRIPTOR_PAGE));
	return true;
}

const char *machine_start(int device, unsigned max_cores)
{
	bool is_recent = ioctl(device, KVM_GET_API_VERSION, 0) == KVM_API_VERSION &&
			 ioctl(device, KVM_CHECK_EXTENSION, KVM_CAP_VCPU_ATTRIBUTES) > 0;
	unsigned address_bits = is_recent ? choose_cpuid(device) : 0;
	do
		vm = address_bits ? ioctl(device, KVM_CREATE_VM, 0) : -1;
	while (vm < 0 && address_bits && errno == EINTR);
	close(device);
	if (!address_bits)
		return "/dev/kvm is not the KVM of Linux 5.16 or later" OTHER_PLATFORMS;
	if (vm < 0)
		return "KVM refused to make a virtual machine; another hypervisor may be running" OTHER_PLATFORMS;
	/* Otherwise KVM rewrites the other vendor's hypercall instruction in place. Older hosts cannot be told. */
	ioctl(vm, KVM_ENABLE_CAP,
	      &(struct kvm_enable_cap){.cap = KVM_CAP_DISABLE_QUIRKS2, .args = {KVM_X86_QUIRK_FIX_HYPERCALL_INSN}});
	if (!make_shared_pages(max_cores))
		return "the memory limit is too small to start; raise --memory";
	return memory_start(vm, address_bits);
}

uint64_t machine_xstate_features(void)
{
	return xcr0;
}

static bool map_shared(struct tables *tables, uint64_t place, pfn_t page, uint32_t count, int prot)
{
	return tables_map(tables, own_address(place), count * PAGE_BYTES, (uint64_t)(first_page + page) << PAGE_SHIFT,
			  prot);
}

bool machine_map_shared_pages(struct tables *tables)
{
	return map_shared(tables, OWN_CODE, CODE_PAGE, 1, PROT_EXEC) &&
	       map_shared(tables, OWN_STATUS, STATUS_PAGE, 1, PROT_READ) &&
	       map_shared(tables, OWN_DESCRIPTORS, DESCRIPTOR_PAGE, 1, PROT_RING_0) &&
	       map_shared(tables, OWN_CORES, CORE_PAGES, core_pages, PROT_RING_0 | PROT_WRITE) &&
	       tables_map(tables, own_address(OWN_WAY_OUT), PAGE_BYTES, memory_void(), PROT_READ);
}

static struct core_area *area_of(const struct core *core)
{
	return (struct core_area *)pool_bytes(first_page + CORE_PAGES) + core->index;
}

static uint64_t area_address(const struct core *core)
{
	return own_address(OWN_CORES + core->index * sizeof(struct core_area));
}

static bool configure(int fd)
{
	struct {
		struct kvm_msrs header;
		struct kvm_msr_entry entries[4];
	} msrs = {
		.header.nmsrs = ARRAY_SIZE(msrs.entries),
		.entries = {{.index = MSR_STAR, .data = (uint64_t)USER_CS_32 << 48 | (uint64_t)KERNEL_CS << 32},
			    {.index = MSR_LSTAR, .data = code_address(vm_syscall_entry)},
			    {.index = MSR_CSTAR, .data = code_address(vm_compat_entry)},
			    {.index = MSR_SYSCALL_MASK, .data = FLAG_NESTED_TASK}},
	};
	struct kvm_xcrs xcrs = {.nr_xcrs = 1, .xcrs = {{.value = xcr0}}};
	/* The vDSO needs the guest's time-stamp counter to be the host's. */
	uint64_t no_offset = 0;
	struct kvm_device_attr counter = {
		.group = KVM_VCPU_TSC_CTRL, .attr = KVM_VCPU_TSC_OFFSET, .addr = (uintptr_t)&no_offset};
	return ioctl(fd, KVM_SET_CPUID2, &cpuid) == 0 && ioctl(fd, KVM_SET_MSRS, &msrs) == ARRAY_SIZE(msrs.entries) &&
	       ioctl(fd, KVM_SET_XCRS, &xcrs) == 0 && ioctl(fd, KVM_SET_DEVICE_ATTR, &counter) == 0;
}

bool core_create(struct core *core)
{
	if ((core_count + 1) * sizeof(struct core_area) > core_pages * PAGE_BYTES)
		return false;
	*core = (struct core){.fd = ioctl(vm, KVM_CREATE_VCPU, (long)core_count), .index = core_count};
	if (core->fd < 0)
		return false;
	core_count++;
	core->run = configure(core->fd) ? mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, core->fd, 0)
					: MAP_FAILED;
	if (core->run == MAP_FAILED) {
		close(core->fd);
		return false;
	}
	core->run->kvm_valid_regs = ALL_STATE;
	area_of(core)->task = (struct task_state){
		.interrupt_stacks = {area_address(core) + sizeof(struct core_area)},
		.io_bitmap = sizeof(struct task_state),
	};
	return true;
}

/* KVM drops a vCPU's translations, and catches up on the shadowed tables, whenever the host gives it another CR3. */
void core_refresh(struct core *core, const struct tables *tables)
{
	if (core->generation != tables->generation) {
		uint64_t root = (uint64_t)tables->root << PAGE_SHIFT;
		core->cr3 = core->cr3 == root ? root | CR3_WRITE_THROUGH : root;
		core->generation = tables->generation;
	}
	core->run->s.regs.sregs.cr3 = core->cr3;
	core->run->kvm_dirty_regs |= KVM_SYNC_X86_SREGS;
}

bool core_can_start_at(const struct user_regs_struct *regs)
{
	bool is_canonical = (int64_t)(regs->rip << 16) >> 16 == (int64_t)regs->rip;
	return regs->cs == USER_CS_32 ? regs->rip <= UINT32_MAX : is_canonical;
}

#define GENERAL_REGISTERS(from) \
	.rax = (from)->rax, .rbx = (from)->rbx, .rcx = (from)->rcx, .rdx = (from)->rdx, .rsi = (from)->rsi, \
	.rdi = (from)->rdi, .rsp = (from)->rsp, .rbp = (from)->rbp, .r8 = (from)->r8, .r9 = (from)->r9, \
	.r10 = (from)->r10, .r11 = (from)->r11, .r12 = (from)->r12, .r13 = (from)->r13, .r14 = (from)->r14, \
	.r15 = (from)->r15, .rip = (from)->rip

void core_load(struct core *core, const struct tables *tables, const struct user_regs_struct *regs)
{
	enum { DATA = 3, CODE = 11, BUSY_TASK = 11 };
	struct kvm_sync_regs *state = &core->run->s.regs;
	state->regs = (struct kvm_regs){GENERAL_REGISTERS(regs), .rflags = regs->eflags};
	struct kvm_segment stack = {.limit = UINT32_MAX,
				    .selector = USER_SS,
				    .type = DATA,
				    .present = 1,
				    .dpl = 3,
				    .db = 1,
				    .s = 1,
				    .g = 1};
	struct kvm_segment code = stack, none = {.unusable = 1};
	code.type = CODE;
	code.db = regs->cs == USER_CS_32;
	code.l = !code.db;
	code.selector = code.db ? USER_CS_32 : USER_CS;
	state->sregs = (struct kvm_sregs){
		.cs = code,
		.ss = stack,
		.ds = none,
		.es = none,
		.ldt = none,
		.fs = {.base = regs->fs_base, .unusable = 1},
		.gs = {.base = regs->gs_base, .unusable = 1},
		.tr = {area_address(core), sizeof(struct task_state) - 1, .type = BUSY_TASK, .present = 1},
		.gdt = {own_address(OWN_DESCRIPTORS), GDT_ENTRIES * 8 - 1},
		.idt = {own_address(OWN_DESCRIPTORS + offsetof(struct descriptors, idt)), EXCEPTION_VECTORS * 16 - 1},
		.cr0 = CR0_VALUE,
		.cr4 = CR4_VALUE,
		.efer = EFER_VALUE,
	};
	/* An exception that was on its way belongs to the last context. */
	state->events = (struct kvm_vcpu_events){.flags = KVM_VCPUEVENT_VALID_SHADOW};
	core->run->kvm_dirty_regs = ALL_STATE;
	core_refresh(core, tables);
}

int core_run(struct core *core)
{
	return ioctl(core->fd, KVM_RUN, 0) < 0 ? errno : 0;
}

void core_get_regs(const struct core *core, struct user_regs_struct *regs)
{
	const struct kvm_sync_regs *state = &core->run->s.regs;
	*regs = (struct user_regs_struct){
		GENERAL_REGISTERS(&state->regs), .eflags = state->regs.rflags,
		.cs = state->sregs.cs.selector,	 .ss = USER_SS,
		.fs_base = state->sregs.fs.base, .gs_base = state->sregs.gs.base,
	};
}

int core_exception(const struct core *core, struct exception_frame *frame)
{
	const struct kvm_sync_regs *state = &core->run->s.regs;
	uint64_t vector = (state->regs.rip - code_address(vm_vectors)) / VECTOR_BYTES;
	if (state->sregs.cs.selector != KERNEL_CS || vector >= EXCEPTION_VECTORS)
		return -1;
	*frame = area_of(core)->frame;
	if (state->regs.rsp != area_address(core) + offsetof(struct core_area, frame.error))
		frame->error = 0;
	return (int)vector;
}
