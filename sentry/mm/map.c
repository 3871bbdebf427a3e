/* mmap, munmap, mprotect and brk. */
#include <linux/capability.h>
#include <sys/resource.h>

#include "fs/memfs/memfs.h"
#include "fs/vfs/file.h"
#include "fs/vfs/mount.h"
#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/random.h"
#include "sentry/mm/internal.h"

#define LOW_2G_START 0x40000000UL
#define LOW_2G_END 0x80000000UL
#define LEAST_STACK_ROOM (128UL << 20)
#define MAX_STACK_ROOM (1UL << 40)
#define PROT_SEMAPHORE 0x8
#define KNOWN_MAP_FLAGS \
	(MAP_TYPE | MAP_FIXED | MAP_ANONYMOUS | MAP_32BIT | MAP_GROWSDOWN | MAP_DENYWRITE | MAP_EXECUTABLE | \
	 MAP_LOCKED | MAP_NORESERVE | MAP_POPULATE | MAP_NONBLOCK | MAP_STACK | MAP_HUGETLB | MAP_FIXED_NOREPLACE)

bool may_lock(struct mm *mm, uint64_t size)
{
	return mm->locked_bytes + size <= caller_rlimit(RLIMIT_MEMLOCK) || cred_capable(caller_cred(), CAP_IPC_LOCK);
}

bool may_grow(struct mm *mm, uint64_t size, int prot, unsigned flags)
{
	bool is_data = prot & PROT_WRITE && !(flags & (VMA_SHARED | VMA_GROWS_DOWN));
	return mm->virtual_bytes + size <= caller_rlimit(RLIMIT_AS) &&
	       (!is_data || mm->data_bytes + size <= caller_rlimit(RLIMIT_DATA)) &&
	       (!(flags & VMA_LOCKED) || may_lock(mm, size));
}

uint64_t choose_address(struct mm *mm, uint64_t hint, uint64_t size, int map_flags)
{
	uint64_t end = map_flags & MAP_32BIT ? LOW_2G_END : GUEST_CEILING;
	hint = hint ? MAX(align_down(hint, PAGE_BYTES), GUEST_FLOOR) : 0;
	if (hint && hint < end && size <= end - hint && find_room(mm, size, PAGE_BYTES, hint, hint + size))
		return hint;
	if (map_flags & MAP_32BIT)
		return find_room(mm, size, PAGE_BYTES, LOW_2G_START, LOW_2G_END);
	/* The host maps a huge page of the pool with one entry only at an aligned address. */
	uint64_t address = size >= HUGE_PAGE_BYTES ? find_room(mm, size, HUGE_PAGE_BYTES, 0, mm->mmap_top) : 0;
	return address ? address : find_room(mm, size, PAGE_BYTES, 0, mm->mmap_top);
}

uint64_t mm_step(struct mm *mm, uint64_t start, uint64_t end)
{
	enum { MAPPINGS_PER_STEP = 512 };
	int count = 0;
	end = page_table_step(&mm->table, start, end);
	for_each_vma (vma, mm, start, end)
		if (++count > MAPPINGS_PER_STEP)
			return vma->start;
	return end;
}

void unmap_in_steps(struct mm *mm, uint64_t start, uint64_t end, struct list *dead)
{
	for (uint64_t at = start, stop; (stop = mm_step(mm, at, end)) < end; at = stop) {
		/* From the start each time: a syscall's copy may have brought pages back, or grown a stack. */
		space_unmap(mm->space, start, stop - start);
		release_pages(mm, start, stop, false);
		for (struct vma *vma; (vma = vma_from(mm, start)) && vma->start >= start && vma->end <= stop;)
			vma_remove(vma, dead);
		mm->freezes++;
		fiber_yield_if_due();
		mm->freezes--;
	}
}

int unmap_range(struct mm *mm, uint64_t start, uint64_t end, struct list *dead)
{
	int error = range_is_sealed(mm, start, end) ? -EPERM : vmas_split(mm, start, end);
	if (error)
		return error;
	unmap_in_steps(mm, start, end, dead);
	error = vmas_split(mm, start, end); /* A stack may have grown across either end. */
	for (struct vma *vma; !error && (vma = vma_from(mm, start)) && vma->start < end;) {
		drop_pages(vma, vma->start, vma->end, false);
		vma_remove(vma, dead);
	}
	return error;
}

int mm_unmap(struct mm *mm, uint64_t address, uint64_t size)
{
	if (address % PAGE_BYTES || !size || address > 1UL << 47 || size > (1UL << 47) - address)
		return -EINVAL;
	struct list dead = LIST_INIT(dead);
	await_forks(mm);
	int error = unmap_range(mm, address, address + align_up(size, PAGE_BYTES), &dead);
	vmas_free(&dead);
	return error;
}

/* Maps the model's range, over whatever is there. Returns it, not yet mirrored, or NULL. May sleep. */
static struct vma *map_fixed(struct mm *mm, const struct vma *model, struct list *dead)
{
	struct vma *vma = vma_create(model);
	if (vma && unmap_range(mm, model->start, model->end, dead) < 0) {
		vma_discard(vma);
		return NULL;
	}
	if (vma)
		vma_insert(mm, vma);
	return vma;
}

/* Checks the file against the request and fills in the model. Leaves it anonymous for the likes of /dev/zero. */
static int open_contents(const struct map_request *request, struct vma *model)
{
	struct file *file = request->file;
	bool shared = model->flags & VMA_SHARED;
	if (request->offset > INT64_MAX - (model->end - model->start))
		return -EOVERFLOW;
	if ((shared && model->prot & PROT_WRITE && !file_is_writable(file)) || !file_is_readable(file))
		return -EACCES;
	if (file->path.mount->flags & MOUNT_NOEXEC) {
		if (model->prot & PROT_EXEC)
			return -EPERM;
		model->flags &= ~VMA_MAY_EXEC;
	}
	if (!file->ops->mappable)
		return -ENODEV;
	if (request->flags & (MAP_GROWSDOWN | MAP_HUGETLB))
		return -EINVAL;
	bool may_write_through = shared && file_is_writable(file);
	int result = file->ops->mappable(file, may_write_through, &model->contents);
	if (result == -EPERM && may_write_through && !(model->prot & PROT_WRITE)) { /* sealed against writing */
		may_write_through = false;
		result = file->ops->mappable(file, false, &model->contents);
	}
	if (result == 0 && shared && model->contents->host && host_file_map_type(model->contents->host) != MAP_SHARED)
		result = -ENODEV;
	if (shared && !may_write_through)
		model->flags &= ~VMA_MAY_WRITE;
	if (result != 0) {
		model->contents = NULL;
		return MIN(result, 0);
	}
	model->file = file;
	model->offset = request->offset;
	model->flags |= model->prot & PROT_WRITE ? VMA_WAS_WRITABLE : 0;
	return 0;
}

static long place(struct mm *mm, const struct map_request *request, uint64_t size)
{
	if (!(request->flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))) {
		uint64_t address = choose_address(mm, request->address, size, request->flags);
		return address ? (long)address : -ENOMEM;
	}
	if (!range_is_valid(request->address, size))
		return -ENOMEM;
	if (request->address % PAGE_BYTES)
		return -EINVAL;
	if (request->address < GUEST_FLOOR)
		return -EPERM;
	if (request->flags & MAP_FIXED_NOREPLACE && !range_is_free(mm, request->address, request->address + size))
		return -EEXIST;
	return range_is_sealed(mm, request->address, request->address + size) ? -EPERM : (long)request->address;
}

/*
 * Linux refuses at once what no amount of swapping could hold, and programs count on hearing so. The bound is
 * loose because runtimes reserve writable memory, sized for a whole machine, that they never touch.
 */
static bool is_absurd(const struct vma *model, int map_flags)
{
	uint64_t bound = MAX(16 * (uint64_t)MIN(charge_usage()->limit, GUEST_CEILING), 64UL << 30);
	return !(map_flags & MAP_NORESERVE) && model->prot & PROT_WRITE && !model->file &&
	       model->end - model->start > bound;
}

static long map_model(struct mm *mm, const struct map_request *request, struct vma *model, struct list *dead)
{
	uint64_t size = model->end - model->start;
	long address = place(mm, request, size);
	if (address < 0)
		return address;
	model->start = address;
	model->end = address + size;
	if (model->flags & VMA_LOCKED && !may_lock(mm, size))
		return caller_rlimit(RLIMIT_MEMLOCK) ? -EAGAIN : -EPERM;
	if (!may_grow(mm, size - range_bytes_with(mm, model->start, model->end, 0), model->prot, model->flags))
		return -ENOMEM;
	struct vma *vma = map_fixed(mm, model, dead);
	if (!vma)
		return -ENOMEM;
	prepare_new_range(vma, model->start, model->end);
	vmas_merge(mm, model->start, model->end);
	bool is_locked_now = request->flags & MAP_LOCKED || (mm->new_flags & VMA_LOCKED && !mm->locks_on_fault);
	if (is_locked_now || (request->flags & (MAP_POPULATE | MAP_NONBLOCK)) == MAP_POPULATE)
		populate_mapped(mm, model->start, model->end, true);
	return address;
}

static int check_request(const struct map_request *request)
{
	int type = request->flags & MAP_TYPE;
	if (!request->size || request->offset % PAGE_BYTES)
		return -EINVAL;
	if (request->size > GUEST_CEILING)
		return -ENOMEM;
	if (type != MAP_PRIVATE && type != MAP_SHARED && (type != MAP_SHARED_VALIDATE || !request->file))
		return -EINVAL;
	if (type == MAP_SHARED_VALIDATE && request->flags & ~KNOWN_MAP_FLAGS)
		return -EOPNOTSUPP;
	if (type != MAP_PRIVATE && request->flags & MAP_GROWSDOWN)
		return -EINVAL;
	return request->flags & MAP_HUGETLB && !request->file ? -ENOMEM : 0; /* none are set aside */
}

static int implied_rights(const struct mm *mm, int prot, unsigned flags)
{
	return mm->image.read_implies_exec && prot & PROT_READ && flags & VMA_MAY_EXEC ? prot | PROT_EXEC : prot;
}

long mm_map(struct mm *mm, const struct map_request *request)
{
	long result = check_request(request);
	if (result < 0)
		return result;
	struct vma model = {
		.end = align_up(request->size, PAGE_BYTES),
		.prot = request->prot & PROT_ALL,
		.flags = VMA_MAY_WRITE | VMA_MAY_EXEC | mm->new_flags | (request->flags & MAP_SHARED ? VMA_SHARED : 0) |
			 (request->flags & MAP_GROWSDOWN ? VMA_GROWS_DOWN : 0) |
			 (request->flags & MAP_LOCKED ? VMA_LOCKED : 0),
	};
	if (request->file && (result = open_contents(request, &model)) < 0)
		return result;
	model.prot = implied_rights(mm, model.prot, model.flags);
	if (is_absurd(&model, request->flags))
		return -ENOMEM;
	AUTO_FILE struct file *shared_memory = NULL;
	if (!model.file && model.flags & VMA_SHARED) {
		result = memfs_create_unlinked("dev/zero", model.end, &shared_memory);
		if (result == 0)
			result = shared_memory->ops->mappable(shared_memory, true, &model.contents);
		if (result < 0)
			return result;
		model.file = shared_memory;
	}
	struct list dead = LIST_INIT(dead);
	/* It counts as a writer while this sleeps, or the file could be sealed against writing meanwhile. */
	bool writes_through = model.contents && model.flags & VMA_SHARED && model.flags & VMA_MAY_WRITE;
	if (writes_through)
		model.contents->shared_writers++;
	await_forks(mm);
	result = map_model(mm, request, &model, &dead);
	if (writes_through)
		model.contents->shared_writers--;
	vmas_free(&dead);
	return result;
}

static int protect_vma(struct vma *vma, int prot)
{
	if (vma->flags & VMA_SEALED)
		return -EPERM;
	if ((prot & PROT_WRITE && !(vma->flags & VMA_MAY_WRITE)) || (prot & PROT_EXEC && !(vma->flags & VMA_MAY_EXEC)))
		return -EACCES;
	if (prot == vma->prot)
		return 0;
	bool becomes_data = prot & ~vma->prot & PROT_WRITE && !(vma->flags & (VMA_SHARED | VMA_GROWS_DOWN));
	if (becomes_data && vma->mm->data_bytes + (vma->end - vma->start) > caller_rlimit(RLIMIT_DATA))
		return -ENOMEM;
	bool is_fresh = !vma->prot && page_table_next(&vma->mm->table, vma->start, vma->end) == vma->end;
	vma_set_rights(vma, prot, vma->flags);
	if (is_fresh) /* how allocators commit what they reserved */
		prepare_new_range(vma, vma->start, vma->end);
	else
		mirror_range(vma, vma->start, vma->end, true);
	return 0;
}

int mm_protect(struct mm *mm, uint64_t address, uint64_t size, int prot)
{
	if (address % PAGE_BYTES || (prot & PROT_GROWSDOWN && prot & PROT_GROWSUP))
		return -EINVAL;
	if (!size)
		return 0;
	uint64_t end = address + align_up(size, PAGE_BYTES);
	if (end <= address)
		return -ENOMEM;
	if (prot & ~(PROT_ALL | PROT_SEMAPHORE | PROT_GROWSDOWN | PROT_GROWSUP))
		return -EINVAL;
	await_forks(mm);
	struct vma *first = vma_from(mm, address);
	if (!first || first->start >= end || (first->start > address && !(prot & PROT_GROWSDOWN)))
		return -ENOMEM;
	if (prot & PROT_GROWSUP || (prot & PROT_GROWSDOWN && !(first->flags & VMA_GROWS_DOWN)))
		return -EINVAL;
	for (uint64_t start = prot & PROT_GROWSDOWN ? first->start : address, stop;; start = stop) {
		stop = mm_step(mm, start, end);
		uint64_t mapped = range_mapped_until(mm, start, stop);
		int error = vmas_split(mm, start, mapped);
		for_each_vma (vma, mm, start, mapped)
			error = error ? error : protect_vma(vma, implied_rights(mm, prot & PROT_ALL, vma->flags));
		vmas_merge(mm, start, mapped);
		if (error || mapped < stop || stop == end)
			return error || mapped == end ? error : -ENOMEM;
		fiber_yield_if_due();
		await_forks(mm);
	}
}

static bool grow_heap(struct mm *mm, uint64_t start, uint64_t end)
{
	struct vma model = {.start = start,
			    .end = end,
			    .prot = implied_rights(mm, PROT_READ | PROT_WRITE, VMA_MAY_EXEC),
			    .label = "[heap]",
			    .flags = VMA_MAY_WRITE | VMA_MAY_EXEC | mm->new_flags};
	/* Linux keeps a page between the heap and what lies above it. */
	if (is_absurd(&model, 0) || !may_grow(mm, end - start, model.prot, model.flags) ||
	    !find_room(mm, end - start + PAGE_BYTES, PAGE_BYTES, start, end + PAGE_BYTES))
		return false;
	struct vma *vma = vma_create(&model);
	if (!vma)
		return false;
	vma_insert(mm, vma);
	prepare_new_range(vma, start, end);
	vmas_merge(mm, start, end);
	return true;
}

long mm_brk(struct mm *mm, uint64_t address)
{
	struct mm_image *image = &mm->image;
	await_forks(mm);
	if (address < image->brk_start || address >= GUEST_CEILING)
		return (long)image->brk;
	uint64_t old_end = align_up(image->brk, PAGE_BYTES), end = align_up(address, PAGE_BYTES);
	struct list dead = LIST_INIT(dead);
	if (end > old_end ? grow_heap(mm, old_end, end) : end == old_end || unmap_range(mm, end, old_end, &dead) == 0)
		image->brk = address;
	long result = (long)image->brk;
	vmas_free(&dead);
	return result;
}

long mm_map_stack(struct mm *mm, uint64_t limit, uint64_t initial_bytes, int prot, bool randomise)
{
	uint64_t top = GUEST_CEILING - STACK_GUARD_GAP - (randomise ? random_u64() % (1UL << 16) << PAGE_SHIFT : 0);
	uint64_t room = align_up(MIN(MAX(limit, LEAST_STACK_ROOM), MAX_STACK_ROOM), PAGE_BYTES);
	mm->mmap_top = top - room - STACK_GUARD_GAP - OWN_AREA_BYTES -
		       (randomise ? random_u64() % (1UL << 28) << PAGE_SHIFT : 0);
	uint64_t used = align_up(initial_bytes, PAGE_BYTES);
	struct vma model = {
		.start = top - MAX(used, MIN(used + 32 * PAGE_BYTES, align_down(limit, PAGE_BYTES))),
		.end = top,
		.prot = prot,
		.flags = VMA_MAY_WRITE | VMA_MAY_EXEC | VMA_GROWS_DOWN,
		.label = "[stack]",
	};
	struct vma *vma = vma_create(&model);
	if (!vma)
		return -ENOMEM;
	vma_insert(mm, vma);
	int error = populate(vma, MAX(vma->start, top - used - 6 * PAGE_BYTES), top, true);
	return error ? error : (long)top;
}
