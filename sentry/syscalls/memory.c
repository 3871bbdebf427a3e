#include <sys/mman.h>

#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

SYSCALL(mmap, uint64_t, address, uint64_t, size, int, prot, int, flags, int, fd, uint64_t, offset)
{
	if (offset % PAGE_BYTES)
		return -EINVAL;
	AUTO_FILE struct file *file = flags & MAP_ANONYMOUS ? NULL : fd_file(t, fd);
	if (!file && !(flags & MAP_ANONYMOUS))
		return -EBADF;
	return mm_map(t->mm, &(struct map_request){address, size, prot, flags, file, offset});
}

SYSCALL(munmap, uint64_t, address, uint64_t, size)
{
	return mm_unmap(t->mm, address, size);
}

SYSCALL(mprotect, uint64_t, address, uint64_t, size, int, prot)
{
	return mm_protect(t->mm, address, size, prot);
}

SYSCALL(brk, uint64_t, address)
{
	return mm_brk(t->mm, address);
}

SYSCALL(mremap, uint64_t, address, uint64_t, old_size, uint64_t, new_size, int, flags, uint64_t, target)
{
	return mm_remap(t->mm, address, old_size, new_size, flags, target);
}

SYSCALL(madvise, uint64_t, address, uint64_t, size, int, advice)
{
	return mm_advise(t->mm, address, size, advice);
}

SYSCALL(mseal, uint64_t, address, uint64_t, size, uint64_t, flags)
{
	return flags ? -EINVAL : mm_seal(t->mm, address, size);
}

SYSCALL(remap_file_pages, uint64_t, address, uint64_t, size, uint64_t, prot, uint64_t, first_page)
{
	return prot ? -EINVAL : mm_remap_file_pages(t->mm, address, size, first_page);
}

SYSCALL(msync, uint64_t, address, uint64_t, size, int, flags)
{
	return mm_sync(t->mm, address, size, flags);
}

SYSCALL(mincore, uint64_t, address, uint64_t, size, gaddr_t, vector)
{
	return mm_incore(t->mm, address, size, vector);
}

SYSCALL(mlock, uint64_t, address, uint64_t, size)
{
	return mm_lock(t->mm, address, size, true, false);
}

SYSCALL(mlock2, uint64_t, address, uint64_t, size, unsigned, flags)
{
	return flags & ~MLOCK_ONFAULT ? -EINVAL : mm_lock(t->mm, address, size, true, flags);
}

SYSCALL(munlock, uint64_t, address, uint64_t, size)
{
	return mm_lock(t->mm, address, size, false, false);
}

SYSCALL(mlockall, int, flags)
{
	if (!(flags & (MCL_CURRENT | MCL_FUTURE)) || flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT))
		return -EINVAL;
	return mm_lock_all(t->mm, flags);
}

SYSCALL(munlockall)
{
	return mm_lock_all(t->mm, 0);
}

/* Protection keys answer as on a processor that has none. */
SYSCALL(pkey_alloc, uint64_t, flags, uint64_t, rights)
{
	return flags || rights & ~(PKEY_DISABLE_ACCESS | PKEY_DISABLE_WRITE) ? -EINVAL : -ENOSPC;
}

SYSCALL(pkey_free, int, key)
{
	return -EINVAL;
}

SYSCALL(pkey_mprotect, uint64_t, address, uint64_t, size, int, prot, int, key)
{
	return key == -1 ? mm_protect(t->mm, address, size, prot) : -EINVAL;
}
