/*
 * .eh_frame_hdr is a sorted index of records (FDEs), one for each function, and each names a record of what it has in
 * common with others (a CIE). Together they hold a small program. Running it from the function's start up to an
 * address gives a row: how to compute the frame's base (the CFA) there, and where each of the caller's registers is.
 * Only what compilers, linkers and libc emit for x86-64 is understood.
 */
#include "sentry/debug/unwind_table.h"

#include "lib/cursor.h"
#include "lib/util.h"
#include "sentry/mm/mm.h"

enum { MAX_REMEMBERED_ROWS = 8, MAX_OPERANDS = 8, MAX_COMMON_BYTES = 256, MAX_OWN_BYTES = 8192 };
enum { POINTER_U32 = 0x03, POINTER_RELATIVE_S32 = 0x1b, POINTER_INDEX_S32 = 0x3b };

/* DW_CFA_*. The last three hold an operand in their low bits. */
enum {
	CFA_NOP = 0x00,
	CFA_ADVANCE_LOC1 = 0x02,
	CFA_ADVANCE_LOC2,
	CFA_ADVANCE_LOC4,
	CFA_OFFSET_EXTENDED,
	CFA_RESTORE_EXTENDED,
	CFA_UNDEFINED,
	CFA_SAME_VALUE,
	CFA_REGISTER,
	CFA_REMEMBER_STATE,
	CFA_RESTORE_STATE,
	CFA_DEF_CFA,
	CFA_DEF_CFA_REGISTER,
	CFA_DEF_CFA_OFFSET,
	CFA_DEF_CFA_EXPRESSION,
	CFA_EXPRESSION,
	CFA_OFFSET_EXTENDED_SF,
	CFA_DEF_CFA_SF,
	CFA_DEF_CFA_OFFSET_SF,
	CFA_VAL_EXPRESSION = 0x16,
	CFA_GNU_ARGS_SIZE = 0x2e,
	CFA_ADVANCE_LOC = 0x40,
	CFA_OFFSET = 0x80,
	CFA_RESTORE = 0xc0,
};

/* DW_OP_* */
enum {
	OP_DEREF = 0x06,
	OP_DROP = 0x13,
	OP_AND = 0x1a,
	OP_MINUS = 0x1c,
	OP_MUL = 0x1e,
	OP_PLUS = 0x22,
	OP_PLUS_UCONST,
	OP_SHL,
	OP_GE = 0x2a,
	OP_LIT0 = 0x30,
	OP_LIT31 = 0x4f,
	OP_BREG0 = 0x70,
};

/* What the functions of a CIE have in common. */
struct common_rules {
	uint64_t data_alignment;
	bool is_signal_frame;
	uint8_t pointer_encoding;
	struct cursor program;
};

/* Where a register of the caller is. */
struct rule {
	enum { UNCHANGED, UNDEFINED, AT_OFFSET, IN_REGISTER, AT_EXPRESSION, IS_EXPRESSION } kind;
	uint64_t number;
	struct cursor expression;
};

struct row {
	uint64_t base_register, base_offset;
	struct cursor base_expression;	       /* replaces those two, if it is set */
	struct rule rules[REGISTER_COUNT + 1]; /* the last takes those for vector registers, which no step needs */
};

/* Reads LEB128. Signed numbers are kept as two's complement, so that no arithmetic on them overflows. */
static uint64_t cursor_leb128(struct cursor *c, bool is_signed)
{
	uint64_t value = 0;
	for (int shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_u8(c);
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80))
			return is_signed && byte & 0x40 ? value | UINT64_MAX << shift << 7 : value;
	}
	*c = (struct cursor){.bad = true};
	return 0;
}

static uint64_t cursor_number(struct cursor *c)
{
	return cursor_leb128(c, false);
}

/* Returns the address of the last FDE that starts at or before ip, or 0. */
static uint64_t search_index(struct mm *mm, uint64_t index, uint64_t ip)
{
	struct {
		uint8_t version, frames_encoding, count_encoding, entry_encoding;
		uint32_t frames, count;
	} head;
	if (copy_in(mm, &head, gaddr(index), sizeof head) || head.count_encoding != POINTER_U32 ||
	    head.entry_encoding != POINTER_INDEX_S32)
		return 0;
	uint64_t found = 0;
	for (uint64_t low = 0, high = head.count; low < high;) {
		uint64_t middle = (low + high) / 2;
		struct {
			int32_t start, rules;
		} entry;
		if (copy_in(mm, &entry, gaddr(index + sizeof head + middle * sizeof entry), sizeof entry))
			return 0;
		if (index + entry.start > ip) {
			high = middle;
		} else {
			found = index + entry.rules;
			low = middle + 1;
		}
	}
	return found;
}

/* Copies what follows a record's length. */
static struct cursor read_record(struct mm *mm, uint64_t address, uint8_t *buffer, size_t capacity)
{
	uint32_t size;
	if (copy_in(mm, &size, gaddr(address), sizeof size) || size > capacity ||
	    copy_in(mm, buffer, gaddr(address + sizeof size), size))
		return (struct cursor){.bad = true};
	return cursor_over(buffer, size);
}

/* Each letter after a leading z describes a part of the extra data. */
static void read_extra_data(struct cursor letters, struct cursor data, struct common_rules *common)
{
	while (letters.left) {
		uint8_t letter = cursor_u8(&letters);
		if (letter == 'P') /* the personality routine: its encoding and a 32-bit pointer */
			cursor_take(&data, 1 + sizeof(uint32_t));
		else if (letter == 'L')
			cursor_u8(&data);
		else if (letter == 'R')
			common->pointer_encoding = cursor_u8(&data);
		else if (letter == 'S')
			common->is_signal_frame = true;
	}
}

static bool read_common(struct cursor c, struct common_rules *common)
{
	cursor_take(&c, sizeof(uint32_t) + 1); /* its mark and version */
	if (c.bad)
		return false;
	struct cursor letters = cursor_take(&c, strnlen((const char *)c.at, c.left) + 1);
	uint64_t code_alignment = cursor_number(&c);
	common->data_alignment = cursor_leb128(&c, true);
	if (code_alignment != 1 || cursor_u8(&c) != REGISTER_RIP || cursor_u8(&letters) != 'z')
		return false;
	read_extra_data(letters, cursor_take(&c, cursor_number(&c)), common);
	common->program = c;
	return common->pointer_encoding == POINTER_RELATIVE_S32;
}

/* Runs a program on row until it has passed `distance` bytes of code. first is the row to which a rule is restored. */
static bool run_program(struct cursor c, uint64_t distance, uint64_t alignment, const struct row *first,
			struct row *row)
{
	struct row remembered[MAX_REMEMBERED_ROWS];
	size_t depth = 0;
	for (uint64_t passed = 0; c.left && passed <= distance;) {
		uint8_t op = cursor_u8(&c);
		uint64_t operand = 0;
		if (op >= CFA_ADVANCE_LOC) {
			operand = op % CFA_ADVANCE_LOC;
			op -= operand;
		} else if ((op >= CFA_OFFSET_EXTENDED && op <= CFA_REGISTER) || op == CFA_EXPRESSION ||
			   op == CFA_OFFSET_EXTENDED_SF || op == CFA_VAL_EXPRESSION) {
			operand = cursor_number(&c);
		}
		size_t column = MIN(operand, REGISTER_COUNT);
		struct rule *rule = &row->rules[column];
		switch (op) {
		case CFA_NOP:
			break;
		case CFA_GNU_ARGS_SIZE:
			cursor_number(&c);
			break;
		case CFA_ADVANCE_LOC:
			passed += operand;
			break;
		case CFA_ADVANCE_LOC1:
			passed += cursor_u8(&c);
			break;
		case CFA_ADVANCE_LOC2:
			passed += cursor_le16(&c);
			break;
		case CFA_ADVANCE_LOC4:
			passed += cursor_le32(&c);
			break;
		case CFA_OFFSET:
		case CFA_OFFSET_EXTENDED:
		case CFA_OFFSET_EXTENDED_SF:
			*rule = (struct rule){AT_OFFSET, cursor_leb128(&c, op == CFA_OFFSET_EXTENDED_SF) * alignment};
			break;
		case CFA_RESTORE:
		case CFA_RESTORE_EXTENDED:
			*rule = first->rules[column];
			break;
		case CFA_UNDEFINED:
			rule->kind = UNDEFINED;
			break;
		case CFA_SAME_VALUE:
			rule->kind = UNCHANGED;
			break;
		case CFA_REGISTER:
			*rule = (struct rule){IN_REGISTER, cursor_number(&c)};
			break;
		case CFA_EXPRESSION:
		case CFA_VAL_EXPRESSION:
			rule->kind = op == CFA_EXPRESSION ? AT_EXPRESSION : IS_EXPRESSION;
			rule->expression = cursor_take(&c, cursor_number(&c));
			break;
		case CFA_REMEMBER_STATE:
			if (depth == MAX_REMEMBERED_ROWS)
				return false;
			remembered[depth++] = *row;
			break;
		case CFA_RESTORE_STATE:
			if (!depth)
				return false;
			*row = remembered[--depth];
			break;
		case CFA_DEF_CFA:
		case CFA_DEF_CFA_SF:
		case CFA_DEF_CFA_REGISTER:
			row->base_register = cursor_number(&c);
			row->base_expression = (struct cursor){0};
			if (op != CFA_DEF_CFA_REGISTER)
				row->base_offset =
					op == CFA_DEF_CFA ? cursor_number(&c) : cursor_leb128(&c, true) * alignment;
			break;
		case CFA_DEF_CFA_OFFSET:
			row->base_offset = cursor_number(&c);
			break;
		case CFA_DEF_CFA_OFFSET_SF:
			row->base_offset = cursor_leb128(&c, true) * alignment;
			break;
		case CFA_DEF_CFA_EXPRESSION:
			row->base_expression = cursor_take(&c, cursor_number(&c));
			break;
		default:
			return false;
		}
	}
	return !c.bad;
}

static bool read_word(struct mm *mm, uint64_t address, uint64_t *value)
{
	return copy_in(mm, value, gaddr(address), sizeof *value) == 0;
}

static bool combine(uint8_t op, uint64_t *left, uint64_t right)
{
	if (op == OP_AND)
		*left &= right;
	else if (op == OP_MINUS)
		*left -= right;
	else if (op == OP_MUL)
		*left *= right;
	else if (op == OP_PLUS)
		*left += right;
	else if (op == OP_SHL)
		*left = right < 64 ? *left << right : 0;
	else if (op == OP_GE)
		*left = (int64_t)*left >= (int64_t)right;
	else
		return op == OP_DROP;
	return true;
}

/* The expression's stack starts with *value, which then receives its top. */
static bool evaluate(struct mm *mm, const struct unwind_frame *frame, struct cursor c, uint64_t *value)
{
	uint64_t stack[MAX_OPERANDS] = {*value};
	size_t top = 0;
	while (c.left) {
		uint8_t op = cursor_u8(&c);
		bool is_literal = op >= OP_LIT0 && op <= OP_LIT31;
		if (is_literal || (op >= OP_BREG0 && op < OP_BREG0 + REGISTER_COUNT)) {
			if (++top == MAX_OPERANDS)
				return false;
			stack[top] =
				is_literal ? op - OP_LIT0 : frame->registers[op - OP_BREG0] + cursor_leb128(&c, true);
		} else if (op == OP_PLUS_UCONST) {
			stack[top] += cursor_number(&c);
		} else if (op == OP_DEREF) {
			if (!read_word(mm, stack[top], &stack[top]))
				return false;
		} else if (top && combine(op, &stack[top - 1], stack[top])) {
			top--;
		} else {
			return false;
		}
	}
	*value = stack[top];
	return !c.bad;
}

/* value holds the register as it is in frame, and receives the caller's. */
static bool recover(struct mm *mm, const struct unwind_frame *frame, const struct rule *rule, uint64_t base,
		    uint64_t *value)
{
	switch (rule->kind) {
	case UNDEFINED:
		*value = 0;
		return true;
	case AT_OFFSET:
		return read_word(mm, base + rule->number, value);
	case IN_REGISTER:
		if (rule->number < REGISTER_COUNT)
			*value = frame->registers[rule->number];
		return rule->number < REGISTER_COUNT;
	case AT_EXPRESSION:
	case IS_EXPRESSION:
		*value = base;
		return evaluate(mm, frame, rule->expression, value) &&
		       (rule->kind == IS_EXPRESSION || read_word(mm, *value, value));
	default:
		return true;
	}
}

bool unwind_table_step(struct mm *mm, uint64_t index, struct unwind_frame *frame)
{
	uint8_t common_bytes[MAX_COMMON_BYTES], own_bytes[MAX_OWN_BYTES];
	uint64_t place = unwind_frame_place(frame), address = search_index(mm, index, place);
	struct cursor own = read_record(mm, address, own_bytes, sizeof own_bytes);
	uint64_t common_address = address + sizeof(uint32_t) - cursor_le32(&own);
	uint64_t start = address + 2 * sizeof(uint32_t) + (int32_t)cursor_le32(&own);
	uint64_t size = cursor_le32(&own);
	cursor_take(&own, cursor_number(&own));
	struct common_rules common = {0};
	struct row first = {0};
	if (place - start >= size ||
	    !read_common(read_record(mm, common_address, common_bytes, sizeof common_bytes), &common) ||
	    !run_program(common.program, 0, common.data_alignment, &first, &first))
		return false;
	struct row row = first;
	if (!run_program(own, place - start, common.data_alignment, &first, &row) ||
	    row.base_register >= REGISTER_COUNT)
		return false;

	uint64_t base = frame->registers[row.base_register] + row.base_offset;
	if (row.base_expression.at && !evaluate(mm, frame, row.base_expression, &base))
		return false;
	struct unwind_frame caller = *frame;
	caller.registers[REGISTER_RSP] = base;
	caller.is_in_call = !common.is_signal_frame;
	for (int i = 0; i < REGISTER_COUNT; i++)
		if (!recover(mm, frame, &row.rules[i], base, &caller.registers[i]))
			return false;
	*frame = caller;
	return true;
}
