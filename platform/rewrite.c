#include "platform/rewrite.h"

#include <capstone/capstone.h>
#include <string.h>

#include "lib/util.h"

enum { JUMP = 0xe9, JUMP_BYTES = 5, SHORT_JUMP = 0xeb, MOV_EAX = 0xb8, MOV_BYTES = 5, INT3 = 0xcc };
enum { LEA_BYTES = 7, SHORT_REACH = 127, CODE_ALIGNMENT = 8, LONGEST_INSTRUCTION = 15, LOOK_BACK = 48 };

static csh decoder;
static cs_insn *instruction;

static bool open_decoder(void)
{
	if (!instruction && cs_open(CS_ARCH_X86, CS_MODE_64, &decoder) == CS_ERR_OK)
		instruction = cs_malloc(decoder);
	return instruction;
}

/* Addresses in the result are offsets into the page. */
static const cs_insn *decode(const uint8_t *page, size_t offset)
{
	const uint8_t *code = page + offset;
	size_t left = PAGE_BYTES - offset;
	uint64_t address = offset;
	return offset < PAGE_BYTES && cs_disasm_iter(decoder, &code, &left, &address, instruction) ? instruction : NULL;
}

/* The offset that a direct jump or call leads to, or -1. */
static int64_t branch_target(const cs_insn *insn)
{
	const uint8_t *bytes = insn->bytes;
	int64_t next = (int64_t)insn->address + insn->size;
	int32_t distance;
	if (insn->size == 2 && (bytes[0] == SHORT_JUMP || bytes[0] >> 4 == 0x7 || (bytes[0] & 0xfc) == 0xe0))
		return next + (int8_t)bytes[1];
	if ((insn->size == 5 && (bytes[0] & 0xfe) == 0xe8) ||
	    (insn->size == 6 && bytes[0] == 0x0f && bytes[1] >> 4 == 0x8)) {
		memcpy(&distance, bytes + insn->size - sizeof distance, sizeof distance);
		return next + distance;
	}
	return -1;
}

static bool is_filler(const cs_insn *insn)
{
	return insn && (insn->id == X86_INS_NOP || insn->id == X86_INS_INT3);
}

/*
 * Padding is the filler between a return or jump and the next aligned address, where no branch seen so far
 * leads. Decoding runs forward from the site, so it never loses step. Returns the offset, or 0.
 */
static size_t find_padding(const uint8_t *page, size_t site)
{
	size_t first = site + SYSCALL_BYTES, offset = first;
	bool is_target[SHORT_REACH + 2 * LONGEST_INSTRUCTION + 16] = {0};
	for (const cs_insn *insn; offset <= first + SHORT_REACH && (insn = decode(page, offset));) {
		uint64_t target = branch_target(insn) - first;
		if (target < sizeof is_target)
			is_target[target] = true;
		offset += insn->size;
		if (insn->id != X86_INS_RET && insn->id != X86_INS_JMP)
			continue;
		size_t start = offset, limit = align_up(start, 16);
		/* Single-byte filler may run on: Go aligns to 32. */
		while (!is_target[offset - first] && offset < start + 16 && is_filler(insn = decode(page, offset)) &&
		       (offset < limit || insn->id == X86_INS_INT3))
			offset += insn->size;
		bool ends_aligned = offset % CODE_ALIGNMENT == 0 || page[start % PAGE_BYTES] == INT3;
		if (offset - start >= JUMP_BYTES && ends_aligned && start <= first + SHORT_REACH)
			return start;
	}
	return 0;
}

/* Code cannot be decoded backwards, but decoding from any start soon falls into step. All must agree. */
static bool is_boundary(const uint8_t *page, size_t candidate)
{
	int agreed = 0;
	if (candidate < LOOK_BACK)
		return false;
	for (size_t start = candidate - LOOK_BACK; start < candidate - LOOK_BACK + 4; start++) {
		size_t offset = start;
		for (const cs_insn *insn; offset < candidate && (insn = decode(page, offset));)
			offset += insn->size;
		if (offset > candidate)
			return false;
		agreed += offset == candidate;
	}
	return agreed >= 2;
}

static bool follows_its_number(const uint8_t *page, const struct call_site *site)
{
	size_t mov = site->offset - MOV_BYTES;
	return site->offset >= MOV_BYTES && page[mov] == MOV_EAX && memcmp(page + mov + 1, &site->number, 4) == 0 &&
	       is_boundary(page, mov);
}

/* Ends an instruction, which ends at next, with its distance to target. */
static void put_distance(uint8_t *next, uint64_t next_address, uint64_t target)
{
	int32_t distance = (int32_t)(target - next_address);
	memcpy(next - sizeof distance, &distance, sizeof distance);
}

static uint64_t read_target(const uint8_t *next, uint64_t next_address)
{
	int32_t distance;
	memcpy(&distance, next - sizeof distance, sizeof distance);
	return next_address + distance;
}

/* [mov $number, %eax]  lea return(%rip), %rcx  jmp *0(%rip)  .quad entry */
static void write_trampoline(uint8_t *code, uint64_t address, const uint8_t *mov, uint64_t return_address,
			     uint64_t entry)
{
	static const uint8_t body[] = {0x48, 0x8d, 0x0d, 0, 0, 0, 0, 0xff, 0x25, 0, 0, 0, 0};
	size_t at = mov ? MOV_BYTES : 0;
	memset(code, INT3, TRAMPOLINE_BYTES);
	if (mov)
		memcpy(code, mov, MOV_BYTES);
	memcpy(code + at, body, sizeof body);
	put_distance(code + at + LEA_BYTES, address + at + LEA_BYTES, return_address);
	memcpy(code + at + sizeof body, &entry, sizeof entry);
}

bool rewrite_site(uint8_t page[PAGE_BYTES], const struct call_site *site, uint64_t trampoline_address, uint64_t entry,
		  struct rewrite *rewrite)
{
	size_t next = site->offset + SYSCALL_BYTES;
	if (next > PAGE_BYTES || page[site->offset] != 0x0f || page[site->offset + 1] != 0x05 || !open_decoder())
		return false;
	size_t padding = find_padding(page, site->offset);
	if (!padding && !follows_its_number(page, site))
		return false;
	size_t jump = padding ? padding : site->offset - MOV_BYTES;
	write_trampoline(rewrite->trampoline, trampoline_address, padding ? NULL : page + jump,
			 site->page_address + next, entry);
	rewrite->start = padding ? site->offset : jump;
	rewrite->end = jump + JUMP_BYTES;
	if (padding) {
		/* What is left of a long filler instruction must still decode, for the next site's sake. */
		size_t end = padding;
		while (end < padding + JUMP_BYTES)
			end += decode(page, end)->size;
		memset(page + padding, INT3, end - padding);
		rewrite->end = end;
		page[site->offset] = SHORT_JUMP;
		page[site->offset + 1] = padding - next;
	}
	page[jump] = JUMP;
	put_distance(page + jump + JUMP_BYTES, site->page_address + jump + JUMP_BYTES, trampoline_address);
	return true;
}

uint64_t rewrite_jump_target(const uint8_t code[5], uint64_t address)
{
	return code[0] == JUMP ? read_target(code + JUMP_BYTES, address + JUMP_BYTES) : 0;
}

uint64_t rewrite_resume_address(const uint8_t trampoline[TRAMPOLINE_BYTES], uint64_t address, size_t offset)
{
	size_t lea = trampoline[0] == MOV_EAX ? MOV_BYTES : 0;
	uint64_t site = read_target(trampoline + lea + LEA_BYTES, address + lea + LEA_BYTES) - SYSCALL_BYTES;
	return offset < lea ? site - MOV_BYTES : site;
}
