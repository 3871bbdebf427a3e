/*
 * mm: a guest address space. Its tables are the truth; the platform's mappings only cache them.
 *
 * Trust:     any address and size may arrive here.
 * Ownership: counted, one reference per task that uses it. A mapping holds a reference to its file.
 * Sleeping:  the calls that serve a memory syscall or a fault may sleep, and so may mm_fork, mm_reset and mm_put: they
 *            wait for a disk or for another thread's change, yield in long ranges, and drop files. Copies, mm_word and
 *            the calls that only describe an address space never sleep.
 */
#pragma once
#include "kernel/iter.h"
#include "platform/platform.h"

struct file;

/* What exec leaves for brk, /proc and debuggers. Copied on fork. */
struct mm_image {
	struct file *executable; /* a reference, or NULL */
	uint64_t code_start, code_end, data_start, data_end;
	uint64_t brk_start, brk; /* exec sets both to one page-aligned address */
	uint64_t stack_start;
	uint64_t arg_start, arg_end, env_start, env_end;
	uint64_t auxv[64];
	int dumpable;
	bool read_implies_exec; /* the personality of that name */
};

/* Sets up what all address spaces share, after platform_start. Returns 0 or a negative errno. */
MUST_CHECK int mm_init(void);

/* These return 0 or a negative errno. */
MUST_CHECK int mm_create(struct mm **mm);
MUST_CHECK int mm_fork(struct mm *parent, struct mm **child);
/*
 * Empties an address space for exec, keeping its host process. Only for one with a single user, and not
 * when the exec gains privilege: then make a new one. Contexts stay valid.
 */
void mm_reset(struct mm *mm);
struct mm *mm_get(struct mm *mm);
/* Destroy the task's context first. Accepts NULL. */
void mm_put(struct mm *mm);
bool mm_is_shared(const struct mm *mm);
uint32_t mm_holders(const struct mm *mm);
struct space *mm_space(struct mm *mm);
struct mm_image *mm_image(struct mm *mm);

struct map_request {
	uint64_t address, size;
	int prot, flags;   /* PROT_* and MAP_* */
	struct file *file; /* NULL with MAP_ANONYMOUS. Borrowed; its access mode is checked */
	uint64_t offset;
};

/* mmap, munmap and mprotect, with their checks and results. */
MUST_CHECK long mm_map(struct mm *mm, const struct map_request *request);
int mm_unmap(struct mm *mm, uint64_t address, uint64_t size);
MUST_CHECK int mm_protect(struct mm *mm, uint64_t address, uint64_t size, int prot);
/* The rest of the memory syscalls, with their checks and results. */
long mm_brk(struct mm *mm, uint64_t address);
long mm_remap(struct mm *mm, uint64_t address, uint64_t old_size, uint64_t new_size, int flags, uint64_t target);
int mm_advise(struct mm *mm, uint64_t address, uint64_t size, int advice);
int mm_seal(struct mm *mm, uint64_t address, uint64_t size);
long mm_remap_file_pages(struct mm *mm, uint64_t address, uint64_t size, uint64_t first_page);
int mm_lock(struct mm *mm, uint64_t address, uint64_t size, bool lock, bool on_fault);
int mm_lock_all(struct mm *mm, int flags); /* 0 unlocks */
int mm_sync(struct mm *mm, uint64_t address, uint64_t size, int flags);
int mm_incore(struct mm *mm, uint64_t address, uint64_t size, gaddr_t vector);

/*
 * For exec, before any other mapping: lays the address space out and maps a stack that grows to limit bytes,
 * with room for initial_bytes at once. Returns the stack's top, or a negative errno.
 */
MUST_CHECK long mm_map_stack(struct mm *mm, uint64_t limit, uint64_t initial_bytes, int prot, bool randomise);
/* Returns the address of the vDSO's ELF header, or a negative errno. */
MUST_CHECK long mm_map_vdso(struct mm *mm);

/*
 * Serves a STOP_FAULT of any kind. Returns 0 if the thread can go on, -ENOMEM if memory ran out, or -EFAULT
 * after setting the signal and code that the guest must get.
 */
MUST_CHECK int mm_handle_fault(struct mm *mm, struct stop *stop);
/* Call for a syscall stop that is `trapped`, before serving it: hot sites are rewritten. */
void mm_note_trapped_syscall(struct mm *mm, struct context *context, uint64_t number);
/* Call after STOP_INTERRUPTED: moves a thread caught inside a rewritten site back to the original address. */
void mm_leave_trampoline(struct mm *mm, struct context *context);
/* No more sites are rewritten; those that were still work. Call when the guest sets its GS base or is debugged. */
void mm_stop_rewriting(struct mm *mm);

/* These return 0 or -EFAULT. A failed copy may have moved part of the bytes. */
MUST_CHECK int copy_in(struct mm *mm, void *to, gaddr_t from, size_t size);
MUST_CHECK int copy_out(struct mm *mm, gaddr_t to, const void *from, size_t size);
/* Copies a string with its NUL. Returns its length, -EFAULT, or -ENAMETOOLONG if it does not fit. */
MUST_CHECK ssize_t copy_string_in(struct mm *mm, char *to, gaddr_t from, size_t capacity);
/* A debugger's access, which may write private pages that are read-only. Returns the bytes moved. */
size_t mm_force_access(struct mm *mm, gaddr_t address, void *bytes, size_t size, bool write);

/* Points at an aligned word for __atomic operations, until the next call into mm or sleep. NULL on a fault. */
uint32_t *mm_word(struct mm *mm, gaddr_t address, bool write);

/* Names a word of memory: equal for all mappings of one shared word. Holds no reference. */
struct memory_key {
	const void *object;
	uint64_t offset;
	bool is_in_host_file; /* so programs outside the sandbox may use the word too */
};
/* Returns 0 or -EFAULT. With private_only the mappings are not consulted. */
MUST_CHECK int mm_memory_key(struct mm *mm, gaddr_t address, bool private_only, struct memory_key *key);

struct mm_usage {
	uint64_t virtual_bytes, peak_virtual_bytes, data_bytes, stack_bytes, locked_bytes, table_bytes;
	uint64_t anonymous_bytes, shared_bytes, peak_resident_bytes; /* resident */
	uint64_t faults;
};
void mm_usage(struct mm *mm, struct mm_usage *usage);

struct mapping_info {
	uint64_t start, end, offset;
	int prot;
	bool shared, grows_down, locked, dont_fork, wipe_on_fork, dont_dump;
	struct file *file; /* borrowed, or NULL */
	const char *label; /* "[stack]" and the like, or NULL */
};
/* Describes the first mapping that ends above address. Returns false if there is none. */
bool mm_next_mapping(struct mm *mm, uint64_t address, struct mapping_info *info);

/* In bytes. Pages that the host maps from its own files are not counted. */
struct residency {
	uint64_t resident, anonymous;
	uint64_t proportional; /* each page divided among those who hold it */
	uint64_t exclusive;
};
void mm_residency(struct mm *mm, uint64_t start, uint64_t end, struct residency *residency);
