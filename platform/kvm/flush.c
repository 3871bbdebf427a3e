/*
 * Where KVM shadows page tables (PVM, or no EPT or NPT), it learns of a change only by trapping a store that the
 * machine itself makes. It never sees the host's, not even when CR3 is loaded again. So a vCPU of our own stores to
 * every entry that the host has changed, just as a guest kernel would have. It is the only one whose tables map other
 * tables, and it never runs guest code.
 */
#include "platform/kvm/flush.h"

#include <sys/mman.h>

#include "lib/log.h"
#include "platform/kvm/machine.h"
#include "platform/kvm/memory.h"

/* Where that vCPU sees the pool. */
#define POOL_ADDRESS (1UL << 42)

struct range {
	uint64_t start, end;
};

enum { MAX_RANGES = PAGE_BYTES / sizeof(struct range) };

static struct core core;
static struct tables tables;
static struct range *ranges; /* in a page of the pool */
static unsigned range_count;
static uint64_t epoch = 1;

static uint64_t address_of(const void *in_pool)
{
	return POOL_ADDRESS + ((const char *)in_pool - pool_base);
}

const char *flush_start(void)
{
	static struct changes releases;
	pfn_t page = pool_alloc(POOL_ZEROED);
	if (!page || !memory_reach_pool((page + 1UL) << PAGE_SHIFT) || !tables_create(&tables, &releases) ||
	    !machine_map_shared_pages(&tables) ||
	    !tables_map(&tables, POOL_ADDRESS, memory_pool_bytes(), 0, PROT_WRITE | PROT_AHEAD_OF_SLOTS))
		return "the memory limit is too small to start; raise --memory";
	ranges = pool_bytes(page);
	if (!core_create(&core))
		return "KVM cannot make the kind of processor that is needed (Linux 5.16); use --platform trap or "
		       "ptrace";
	core_load(&core, &tables, &(struct user_regs_struct){.cs = USER_CS});
	core.run->kvm_valid_regs = KVM_SYNC_X86_REGS;
	return NULL;
}

uint64_t flush_epoch(void)
{
	return epoch;
}

static void touch_ranges(void)
{
	struct kvm_regs *regs = &core.run->s.regs.regs;
	*regs = (struct kvm_regs){
		.rip = code_address(vm_toucher),
		.rflags = 0x202,
		.rsi = address_of(ranges),
		.rdx = address_of(ranges + range_count),
	};
	core.run->kvm_dirty_regs |= KVM_SYNC_X86_REGS;
	int error;
	do
		error = core_run(&core);
	while (error == EINTR || error == EAGAIN);
	if (error != EFAULT || regs->rip != code_address(vm_toucher_done))
		panic("KVM did not run a flush to its end (errno %d, exit %u)", error, core.run->exit_reason);
	range_count = 0;
}

void flush_note(const uint64_t *slot)
{
	uint64_t address = address_of(slot);
	if (range_count && ranges[range_count - 1].end == address) {
		ranges[range_count - 1].end += sizeof *slot;
		return;
	}
	if (range_count == MAX_RANGES)
		touch_ranges();
	ranges[range_count++] = (struct range){address, address + sizeof *slot};
}

void flush_run(void)
{
	if (range_count)
		touch_ranges();
	epoch++;
}
