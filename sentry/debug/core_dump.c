/*
 * Writes an ELF core file for a debugger, in the guest's working directory and with the guest's rights.
 *
 * It describes the crashed thread only. Pages that were never touched become holes.
 */
#include <elf.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/procfs.h>
#include <sys/wait.h>

#include "fs/vfs/vfs.h"
#include "lib/text.h"
#include "sentry/mm/mm.h"
#include "sentry/task/task.h"
#include "sentry/x86/x86.h"

#define CORE_NAME "core"
#define NOTE_OWNER "CORE"
#define NOTE_ALIGNMENT 4
#define MAX_MAPPINGS (PN_XNUM - 2)

/* The bits of /proc/PID/coredump_filter. The others are for huge pages and DAX, which no mapping here has. */
enum {
	DUMP_ANONYMOUS_PRIVATE = 1 << 0,
	DUMP_ANONYMOUS_SHARED = 1 << 1,
	DUMP_MAPPED_PRIVATE = 1 << 2,
	DUMP_MAPPED_SHARED = 1 << 3,
	DUMP_ELF_HEADERS = 1 << 4,
};

struct dump {
	struct task *task;
	struct text segments; /* of Elf64_Phdr: the mappings */
	struct text file_ranges, file_names;
	struct text notes;
	struct file *file;
	uint64_t limit;
};

static void pad(struct text *text)
{
	text_append(text, (char[NOTE_ALIGNMENT]){0}, align_up(text->size, NOTE_ALIGNMENT) - text->size);
}

static void begin_note(struct text *notes, uint32_t type, size_t size)
{
	text_append(notes, &(Elf64_Nhdr){sizeof NOTE_OWNER, size, type}, sizeof(Elf64_Nhdr));
	text_append(notes, NOTE_OWNER, sizeof NOTE_OWNER);
	pad(notes);
}

static void add_note(struct text *notes, uint32_t type, const void *bytes, size_t size)
{
	begin_note(notes, type, size);
	text_append(notes, bytes, size);
	pad(notes);
}

static void note_thread(struct text *notes, struct task *t, const siginfo_t *cause)
{
	struct elf_prstatus status;
	memset(&status, 0, sizeof status); /* padding too */
	status.pr_info.si_signo = status.pr_cursig = (short)cause->si_signo;
	status.pr_sighold = t->signals.blocked;
	status.pr_pid = t->tid;
	status.pr_ppid = t->process->parent->pid;
	status.pr_pgrp = t->process->group->id;
	status.pr_sid = t->process->group->session->id;
	status.pr_fpvalid = 1;
	elf_fpregset_t floating;
	x86_dump_registers(t, status.pr_reg, &floating);
	add_note(notes, NT_PRSTATUS, &status, sizeof status);
	add_note(notes, NT_SIGINFO, cause, sizeof *cause);
	add_note(notes, NT_FPREGSET, &floating, sizeof floating);
}

static void note_process(struct text *notes, struct task *t)
{
	const struct mm_image *image = mm_image(t->mm);
	struct elf_prpsinfo info;
	memset(&info, 0, sizeof info); /* padding too */
	info.pr_uid = t->cred->uid;
	info.pr_gid = t->cred->gid;
	info.pr_pid = t->process->pid;
	memcpy(info.pr_fname, t->name, sizeof info.pr_fname);
	size_t size = MIN(image->arg_end - image->arg_start, sizeof info.pr_psargs - 1);
	size = mm_force_access(t->mm, gaddr(image->arg_start), info.pr_psargs, size, false);
	for (size_t i = 0; i + 1 < size; i++)
		info.pr_psargs[i] = info.pr_psargs[i] ? info.pr_psargs[i] : ' ';
	add_note(notes, NT_PRPSINFO, &info, sizeof info);
	add_note(notes, NT_AUXV, image->auxv, sizeof image->auxv);
}

static void note_files(struct dump *dump)
{
	const uint64_t heading[] = {dump->file_ranges.size / sizeof(uint64_t[3]), PAGE_BYTES};
	if (!heading[0])
		return;
	begin_note(&dump->notes, NT_FILE, sizeof heading + dump->file_ranges.size + dump->file_names.size);
	text_append(&dump->notes, heading, sizeof heading);
	text_append(&dump->notes, dump->file_ranges.bytes, dump->file_ranges.size);
	text_append(&dump->notes, dump->file_names.bytes, dump->file_names.size);
	pad(&dump->notes);
}

static bool is_untouched(struct mm *mm, uint64_t address, uint64_t size)
{
	struct residency residency = {0};
	mm_residency(mm, address, address + size, &residency);
	return !residency.resident;
}

/* How much of a mapping's start is saved, by Linux's rules. Rewritten call sites do not count as changes to code. */
static uint64_t bytes_to_save(struct task *t, const struct mapping_info *mapping)
{
	uint32_t filter = t->process->coredump_filter;
	uint64_t all = mapping->end - mapping->start;
	if (mapping->dont_dump || !(mapping->prot & PROT_READ))
		return 0;
	if (mapping->shared)
		return filter & (mapping->file && mapping->file->inode->nlink ? DUMP_MAPPED_SHARED
									      : DUMP_ANONYMOUS_SHARED)
			       ? all
			       : 0;
	if (!mapping->file)
		return filter & DUMP_ANONYMOUS_PRIVATE ? all : 0;
	struct residency pages;
	mm_residency(t->mm, mapping->start, mapping->end, &pages);
	bool is_changed = pages.anonymous && (mapping->prot & (PROT_WRITE | PROT_EXEC)) != PROT_EXEC;
	if (filter & DUMP_MAPPED_PRIVATE || (filter & DUMP_ANONYMOUS_PRIVATE && is_changed))
		return all;
	char magic[SELFMAG];
	bool is_header = filter & DUMP_ELF_HEADERS && !mapping->offset &&
			 mm_force_access(t->mm, gaddr(mapping->start), magic, SELFMAG, false) == SELFMAG &&
			 memcmp(magic, ELFMAG, SELFMAG) == 0;
	return is_header ? PAGE_BYTES : 0;
}

static void list_mappings(struct dump *dump)
{
	struct mapping_info mapping = {0};
	for (int count = 0; count < MAX_MAPPINGS && mm_next_mapping(dump->task->mm, mapping.end, &mapping); count++) {
		Elf64_Phdr segment = {
			.p_type = PT_LOAD,
			.p_flags = (mapping.prot & PROT_READ ? PF_R : 0) | (mapping.prot & PROT_WRITE ? PF_W : 0) |
				   (mapping.prot & PROT_EXEC ? PF_X : 0),
			.p_vaddr = mapping.start,
			.p_memsz = mapping.end - mapping.start,
			.p_align = PAGE_BYTES,
		};
		if (mapping.file) {
			const uint64_t range[] = {mapping.start, mapping.end, mapping.offset / PAGE_BYTES};
			text_append(&dump->file_ranges, range, sizeof range);
			path_print(&mapping.file->path, &dump->file_names);
			text_append(&dump->file_names, "", 1);
		}
		segment.p_filesz = bytes_to_save(dump->task, &mapping); /* Last, since it may sleep. */
		text_append(&dump->segments, &segment, sizeof segment);
		fiber_yield_if_due();
	}
}

static bool put(struct dump *dump, const void *bytes, size_t size, uint64_t offset)
{
	return !dump->task->process->got_sigkill && offset <= dump->limit && size <= dump->limit - offset &&
	       file_write_at(dump->file, bytes, size, (int64_t)offset) == (ssize_t)size;
}

static bool is_zero(const char page[PAGE_BYTES])
{
	return !page[0] && memcmp(page, page + 1, PAGE_BYTES - 1) == 0;
}

static bool put_memory(struct dump *dump, const Elf64_Phdr *segment)
{
	struct mm *mm = dump->task->mm;
	struct mapping_info mapping;
	/* Untouched pages of a file are no zeros. */
	bool may_skip = mm_next_mapping(mm, segment->p_vaddr, &mapping) && !mapping.file && !mapping.shared;
	uint64_t stride = PAGE_BYTES;
	for (uint64_t done = 0; done < segment->p_filesz; fiber_yield_if_due()) {
		char page[PAGE_BYTES];
		uint64_t address = segment->p_vaddr + done;
		if (dump->task->process->got_sigkill || segment->p_offset + done > dump->limit)
			return false;
		stride = MIN(stride, segment->p_filesz - done);
		if (may_skip && is_untouched(mm, address, stride)) {
			done += stride;
			stride *= 2;
		} else if (stride > PAGE_BYTES) {
			stride = PAGE_BYTES;
		} else if (mm_force_access(mm, gaddr(address), page, sizeof page, false) < sizeof page) {
			return true;
		} else if (is_zero(page) || put(dump, page, sizeof page, segment->p_offset + done)) {
			done += sizeof page;
		} else {
			return false;
		}
	}
	return true;
}

static void put_all(struct dump *dump)
{
	Elf64_Phdr *segments = (Elf64_Phdr *)dump->segments.bytes;
	size_t count = dump->segments.size / sizeof *segments;
	const Elf64_Ehdr header = {
		.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
		.e_type = ET_CORE,
		.e_machine = EM_X86_64,
		.e_version = EV_CURRENT,
		.e_phoff = sizeof header,
		.e_ehsize = sizeof header,
		.e_phentsize = sizeof *segments,
		.e_phnum = count + 1,
	};
	const Elf64_Phdr notes = {
		.p_type = PT_NOTE,
		.p_offset = sizeof header + sizeof notes + dump->segments.size,
		.p_filesz = dump->notes.size,
		.p_align = NOTE_ALIGNMENT,
	};
	uint64_t end = align_up(notes.p_offset + notes.p_filesz, PAGE_BYTES);
	for (size_t i = 0; i < count; i++) {
		segments[i].p_offset = end;
		end += segments[i].p_filesz;
	}
	bool is_whole = put(dump, &header, sizeof header, 0) && put(dump, &notes, sizeof notes, sizeof header) &&
			put(dump, segments, dump->segments.size, sizeof header + sizeof notes) &&
			put(dump, dump->notes.bytes, dump->notes.size, notes.p_offset);
	for (size_t i = 0; i < count && is_whole; i++)
		is_whole = put_memory(dump, &segments[i]);
	/* Extends the file over a hole at its end. */
	if (is_whole)
		put(dump, "", 1, end);
}

static bool write_core(struct dump *dump, const siginfo_t *cause)
{
	list_mappings(dump);
	note_thread(&dump->notes, dump->task, cause);
	note_process(&dump->notes, dump->task);
	note_files(dump);
	if (dump->segments.failed || dump->file_ranges.failed || dump->file_names.failed || dump->notes.failed)
		return false;
	int error = vfs_unlink(NULL, CORE_NAME);
	if (error && error != -ENOENT)
		return false;
	if (vfs_open(NULL, CORE_NAME, O_WRONLY | O_CREAT | O_EXCL, 0600, &dump->file))
		return false;
	/* One that a limit cuts short still counts as a dump. */
	put_all(dump);
	return true;
}

void task_dump_core(struct task *t, const siginfo_t *cause)
{
	struct dump dump = {.task = t, .limit = task_rlimit(t, RLIMIT_CORE)};
	if (dump.limit < PAGE_BYTES || !task_is_dumpable(t) || t->process->exit_status != cause->si_signo)
		return;
	if (write_core(&dump, cause))
		t->process->exit_status |= WCOREFLAG;
	file_put(dump.file);
	text_free(&dump.segments);
	text_free(&dump.file_ranges);
	text_free(&dump.file_names);
	text_free(&dump.notes);
}
