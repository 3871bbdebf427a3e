/* Checks and runs a seccomp filter's classic BPF program. */
#include <string.h>

#include "sentry/task/seccomp.h"

#define WORD_BITS 32
#define LOAD_DATA (BPF_LD | BPF_W | BPF_ABS)

static bool arithmetic_is_valid(const struct sock_filter *instruction)
{
	bool is_constant = BPF_SRC(instruction->code) == BPF_K;
	switch (BPF_OP(instruction->code)) {
	case BPF_ADD:
	case BPF_SUB:
	case BPF_MUL:
	case BPF_AND:
	case BPF_OR:
	case BPF_XOR:
		return true;
	case BPF_DIV:
		return !is_constant || instruction->k != 0;
	case BPF_LSH:
	case BPF_RSH:
		return !is_constant || instruction->k < WORD_BITS;
	default:
		return instruction->code == (BPF_ALU | BPF_NEG);
	}
}

/* ahead is how many instructions follow this one. */
static bool jump_is_valid(const struct sock_filter *instruction, size_t ahead)
{
	unsigned operation = BPF_OP(instruction->code);
	if (instruction->code == (BPF_JMP | BPF_JA))
		return instruction->k < ahead;
	return operation >= BPF_JEQ && operation <= BPF_JSET && instruction->jt < ahead && instruction->jf < ahead;
}

static bool instruction_is_valid(const struct sock_filter *instruction, size_t ahead)
{
	switch (instruction->code) {
	case LOAD_DATA:
		return instruction->k < sizeof(struct seccomp_data) && instruction->k % sizeof(uint32_t) == 0;
	case BPF_LD | BPF_MEM:
	case BPF_LDX | BPF_MEM:
	case BPF_ST:
	case BPF_STX:
		return instruction->k < BPF_MEMWORDS;
	case BPF_LD | BPF_IMM:
	case BPF_LDX | BPF_IMM:
	case BPF_LD | BPF_LEN:
	case BPF_LDX | BPF_LEN:
	case BPF_MISC | BPF_TAX:
	case BPF_MISC | BPF_TXA:
	case BPF_RET | BPF_K:
	case BPF_RET | BPF_A:
		return true;
	default:
		if (instruction->code > UINT8_MAX)
			return false;
		if (BPF_CLASS(instruction->code) == BPF_JMP)
			return jump_is_valid(instruction, ahead);
		return BPF_CLASS(instruction->code) == BPF_ALU && arithmetic_is_valid(instruction);
	}
}

bool filter_program_is_valid(const struct sock_filter *program, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!instruction_is_valid(&program[i], count - i - 1))
			return false;
	return count && BPF_CLASS(program[count - 1].code) == BPF_RET;
}

static uint32_t calculate(unsigned operation, uint32_t a, uint32_t b)
{
	switch (operation) {
	case BPF_ADD:
		return a + b;
	case BPF_SUB:
		return a - b;
	case BPF_MUL:
		return a * b;
	case BPF_DIV:
		return a / b;
	case BPF_AND:
		return a & b;
	case BPF_OR:
		return a | b;
	case BPF_XOR:
		return a ^ b;
	case BPF_LSH:
		return a << b % WORD_BITS;
	case BPF_RSH:
		return a >> b % WORD_BITS;
	default:
		return -a;
	}
}

static uint32_t jump_distance(const struct sock_filter *instruction, uint32_t a, uint32_t b)
{
	unsigned operation = BPF_OP(instruction->code);
	if (operation == BPF_JA)
		return instruction->k;
	bool holds = (operation == BPF_JEQ && a == b) || (operation == BPF_JGT && a > b) ||
		     (operation == BPF_JGE && a >= b) || (operation == BPF_JSET && (a & b));
	return holds ? instruction->jt : instruction->jf;
}

static uint32_t load(const struct sock_filter *instruction, const struct seccomp_data *data, const uint32_t *memory)
{
	uint32_t value = instruction->k;
	if (instruction->code == LOAD_DATA)
		memcpy(&value, (const char *)data + instruction->k, sizeof value);
	else if (BPF_MODE(instruction->code) == BPF_MEM)
		value = memory[instruction->k];
	else if (BPF_MODE(instruction->code) == BPF_LEN)
		value = sizeof *data;
	return value;
}

uint32_t filter_program_run(const struct sock_filter *program, const struct seccomp_data *data)
{
	uint32_t a = 0, x = 0, memory[BPF_MEMWORDS] = {0};
	for (const struct sock_filter *at = program;; at++) {
		uint32_t operand = BPF_SRC(at->code) == BPF_X ? x : at->k;
		switch (BPF_CLASS(at->code)) {
		case BPF_LD:
			a = load(at, data, memory);
			break;
		case BPF_LDX:
			x = load(at, data, memory);
			break;
		case BPF_ST:
		case BPF_STX:
			memory[at->k] = at->code == BPF_ST ? a : x;
			break;
		case BPF_ALU:
			if (BPF_OP(at->code) == BPF_DIV && !operand)
				return 0;
			a = calculate(BPF_OP(at->code), a, operand);
			break;
		case BPF_JMP:
			at += jump_distance(at, a, operand);
			break;
		case BPF_MISC:
			a = x = BPF_MISCOP(at->code) == BPF_TAX ? a : x;
			break;
		default:
			return BPF_RVAL(at->code) == BPF_A ? a : at->k;
		}
	}
}
