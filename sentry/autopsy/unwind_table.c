#include "sentry/autopsy/unwind_table.h"

#include "lib/util.h"
#include "sentry/mm/mm.h"

/* DWARF's numbers. rip is the last register. */
enum { REGISTER_RIP = 16, MAX_REMEMBERED_STATES = 16, MAX_COMMON_BYTES = 256 };
enum { POINTER_ABSOLUTE = 0x00, POINTER_U32 = 0x03, POINTER_RELATIVE_S32 = 0x1b, POINTER_INDEX_S32 = 0x3b };
enum { RULE_KIND = 0xc0, RULE_ADVANCE = 0x40, RULE_OFFSET = 0x80, RULE_REMEMBER = 0x0a, RULE_RESTORE = 0x0b };
enum { OP_LITERAL_0 = 0x30, OP_LITERAL_31 = 0x4f, OP_REGISTER_PLUS = 0x70 };

/* What the functions of a CIE have in common. */
struct common_rules {
	uint64_t code_alignment;
	struct cursor data_alignment; /* still encoded */
	bool is_signal_frame;
	uint8_t pointer_encoding;
	struct cursor rules;
};

/* Reads LEB128. A signed one can be skipped this way too. */
static uint64_t cursor_number(struct cursor *c)
{
	uint64_t value = 0;
	for (int shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_u8(c);
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80))
			return value;
	}
	*c = (struct cursor){.bad = true};
	return 0;
}

/* Only what compilers and libc use: no jumps, and no division. */
static bool is_safe_expression(struct cursor c)
{
	static const uint8_t plain[] = {0x06, 0x13, 0x1a, 0x1c, 0x1e, 0x22, 0x24, 0x2a}; /* deref drop & - * + << >= */
	const uint8_t plus_constant = 0x23;
	while (c.left) {
		uint8_t op = cursor_u8(&c);
		if (op == plus_constant || (op >= OP_REGISTER_PLUS && op <= OP_REGISTER_PLUS + REGISTER_RIP))
			cursor_number(&c);
		else if ((op < OP_LITERAL_0 || op > OP_LITERAL_31) && !memchr(plain, op, sizeof plain))
			return false;
	}
	return !c.bad;
}

/* kind is r for a register, n for a number, e for an expression, or a digit for that many bytes. */
static bool is_safe_operand(struct cursor *c, char kind)
{
	if (kind == 'r')
		return cursor_number(c) <= REGISTER_RIP;
	if (kind == 'e')
		return is_safe_expression(cursor_take(c, cursor_number(c)));
	if (kind == 'n')
		cursor_number(c);
	else
		cursor_take(c, kind - '0');
	return true;
}

/* The operands of each DW_CFA_* rule that is allowed, or NULL. */
static const char *operands_of(uint8_t rule)
{
	static const char *const operands[] = {
		[0x00] = "",  [0x02] = "1",  [0x03] = "2",  [0x04] = "4",  [0x05] = "rn", [0x06] = "r",	 [0x07] = "r",
		[0x08] = "r", [0x09] = "rr", [0x0a] = "",   [0x0b] = "",   [0x0c] = "rn", [0x0d] = "r",	 [0x0e] = "n",
		[0x0f] = "e", [0x10] = "re", [0x11] = "rn", [0x12] = "rn", [0x13] = "n",  [0x16] = "re", [0x2e] = "n",
	};
	if (!(rule & RULE_KIND))
		return rule < ARRAY_SIZE(operands) ? operands[rule] : NULL;
	/* These hold their first operand in the low bits. */
	if ((rule & RULE_KIND) != RULE_ADVANCE && (rule & ~RULE_KIND) > REGISTER_RIP)
		return NULL;
	return (rule & RULE_KIND) == RULE_OFFSET ? "n" : "";
}

static bool are_safe_rules(struct cursor c)
{
	int remembered = 0;
	while (c.left) {
		uint8_t rule = cursor_u8(&c);
		const char *operand = operands_of(rule);
		remembered += (rule == RULE_REMEMBER) - (rule == RULE_RESTORE);
		if (!operand || remembered < 0 || remembered > MAX_REMEMBERED_STATES)
			return false;
		for (; *operand; operand++)
			if (!is_safe_operand(&c, *operand))
				return false;
	}
	return !c.bad;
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
	common->code_alignment = cursor_number(&c);
	common->data_alignment = c;
	cursor_number(&c);
	common->data_alignment.left -= c.left;
	if (cursor_u8(&c) != REGISTER_RIP || cursor_u8(&letters) != 'z')
		return false;
	read_extra_data(letters, cursor_take(&c, cursor_number(&c)), common);
	common->rules = c;
	return common->code_alignment == 1 && common->pointer_encoding == POINTER_RELATIVE_S32 && are_safe_rules(c);
}

static void append(struct unwind_table *table, const void *bytes, size_t size)
{
	memcpy(table->bytes + table->size, bytes, size);
	table->size += size;
}

static void append_u32(struct unwind_table *table, uint32_t value)
{
	append(table, &value, sizeof value);
}

static void store_u32(struct unwind_table *table, size_t at, uint32_t value)
{
	memcpy(table->bytes + at, &value, sizeof value);
}

/* Appends the rules that end the record which began at start, and fills in its length. */
static void end_record(struct unwind_table *table, size_t start, struct cursor rules)
{
	append(table, rules.at, rules.left);
	store_u32(table, start, table->size - start - sizeof(uint32_t));
}

static void write_table(struct unwind_table *table, const struct common_rules *common, const uint64_t range[2],
			struct cursor rules)
{
	const uint8_t version = 1, code_alignment = 1, tail[] = {REGISTER_RIP, 1, POINTER_ABSOLUTE}, no_extra_data = 0;
	const char *letters = common->is_signal_frame ? "zRS" : "zR";
	memset(table, 0, sizeof *table);
	append_u32(table, INT32_MIN); /* the entry starts before every address */
	append_u32(table, 0);

	size_t cie = table->size;
	table->size += 2 * sizeof(uint32_t); /* its length, and its mark of 0 */
	append(table, &version, 1);
	append(table, letters, strlen(letters) + 1);
	append(table, &code_alignment, 1);
	append(table, common->data_alignment.at, common->data_alignment.left);
	append(table, tail, sizeof tail);
	end_record(table, cie, common->rules);

	size_t fde = table->size;
	store_u32(table, sizeof(uint32_t), fde);
	table->size += sizeof(uint32_t);
	append_u32(table, table->size - cie);
	append(table, range, 2 * sizeof *range);
	append(table, &no_extra_data, 1);
	end_record(table, fde, rules);
}

bool unwind_table_build(struct unwind_table *table, struct mm *mm, uint64_t index, uint64_t ip)
{
	/* Both records, and the headers that we write, fit the table. */
	uint8_t common_bytes[MAX_COMMON_BYTES], own_bytes[UNWIND_TABLE_BYTES - 2 * MAX_COMMON_BYTES];
	uint64_t address = search_index(mm, index, ip);
	struct cursor own = read_record(mm, address, own_bytes, sizeof own_bytes);
	uint64_t common_address = address + sizeof(uint32_t) - cursor_le32(&own);
	uint64_t start = address + 2 * sizeof(uint32_t) + (int32_t)cursor_le32(&own);
	uint64_t size = cursor_le32(&own);
	cursor_take(&own, cursor_number(&own));
	struct common_rules common = {0};
	if (!are_safe_rules(own) ||
	    !read_common(read_record(mm, common_address, common_bytes, sizeof common_bytes), &common))
		return false;
	write_table(table, &common, (uint64_t[]){start, size}, own);
	return true;
}
