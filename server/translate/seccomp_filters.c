#include "server/translate/seccomp_filters.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ptrace.h>

#include "server/process/proc.h"

struct seccomp_filters {
	struct seccomp_filters *outer;
	unsigned users;
	bool reads_pc; /* this filter or an outer one */
	size_t length; /* 0 allows nothing of ours */
	struct sock_filter code[];
};

bool seccomp_reads_pc(const struct seccomp_filters *filters)
{
	return filters && filters->reads_pc;
}

static bool loads_pc(struct sock_filter insn)
{
	return insn.code == (BPF_LD | BPF_W | BPF_ABS) &&
	       insn.k - offsetof(struct seccomp_data, instruction_pointer) < sizeof(uint64_t);
}

static void study(struct seccomp_filters *filters)
{
	for (size_t i = 0; i < filters->length; i++)
		filters->reads_pc |= loads_pc(filters->code[i]);
}

static struct seccomp_filters *create(struct seccomp_filters *outer, size_t length)
{
	struct seccomp_filters *filters =
		xcalloc(1, sizeof(*filters) + length * sizeof(*filters->code));
	filters->outer = outer;
	filters->users = 1;
	filters->reads_pc = seccomp_reads_pc(outer);
	filters->length = length;
	return filters;
}

struct seccomp_filters *seccomp_share(struct seccomp_filters *filters)
{
	if (filters)
		filters->users++;
	return filters;
}

void seccomp_release(struct seccomp_filters *filters)
{
	while (filters && !--filters->users) {
		struct seccomp_filters *outer = filters->outer;
		free(filters);
		filters = outer;
	}
}

struct seccomp_filters *seccomp_discover(struct thread *thread)
{
	pid_t tid = thread_tid(thread);
	if (!proc_has_own_seccomp(tid))
		return NULL;

	/* Reading a filter needs CAP_SYS_ADMIN. */
	struct seccomp_filters *filters = NULL;
	for (uintptr_t index = 0;; index++) {
		long length = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, NULL);
		if (length <= 0)
			return filters && errno == ENOENT ? filters : create(filters, 0);
		filters = create(filters, length);
		ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, filters->code);
		study(filters);
	}
}

struct seccomp_filters *seccomp_extend(struct seccomp_filters *outer, struct process *process,
				       address_t program)
{
	struct {
		uint16_t length;
		address_t code;
	} header = {0};
	if (program)
		process_read(process, program, &header, sizeof(header));
	struct seccomp_filters *filters =
		create(seccomp_share(outer), MIN(header.length, BPF_MAXINSNS));
	size_t size = filters->length * sizeof(*filters->code);
	if (process_read(process, header.code, filters->code, size) != size)
		filters->length = 0;
	study(filters);
	return filters;
}

static uint32_t compute(unsigned operation, uint32_t a, uint32_t b)
{
	switch (operation) {
	case BPF_ADD:
		return a + b;
	case BPF_SUB:
		return a - b;
	case BPF_MUL:
		return a * b;
	case BPF_DIV:
		return b ? a / b : 0;
	case BPF_OR:
		return a | b;
	case BPF_AND:
		return a & b;
	case BPF_XOR:
		return a ^ b;
	case BPF_LSH:
		return a << (b & 31);
	case BPF_RSH:
		return a >> (b & 31);
	default:
		return -a;
	}
}

static uint32_t jump_distance(struct sock_filter insn, uint32_t a, uint32_t b)
{
	switch (BPF_OP(insn.code)) {
	case BPF_JEQ:
		return a == b ? insn.jt : insn.jf;
	case BPF_JGT:
		return a > b ? insn.jt : insn.jf;
	case BPF_JGE:
		return a >= b ? insn.jt : insn.jf;
	case BPF_JSET:
		return a & b ? insn.jt : insn.jf;
	default:
		return insn.k;
	}
}

static uint32_t load(struct sock_filter insn, const struct seccomp_data *data,
		     const uint32_t *memory)
{
	uint32_t value = insn.k;
	if (BPF_MODE(insn.code) == BPF_ABS && insn.k <= sizeof(*data) - sizeof(value))
		memcpy(&value, (const char *)data + insn.k, sizeof(value));
	else if (BPF_MODE(insn.code) == BPF_MEM)
		value = memory[insn.k % BPF_MEMWORDS];
	else if (BPF_MODE(insn.code) == BPF_LEN)
		value = sizeof(*data);
	return value;
}

/* Runs one filter. Classic BPF only jumps forwards, so the loop ends. */
static uint32_t verdict(const struct seccomp_filters *filters, const struct seccomp_data *data)
{
	uint32_t a = 0, x = 0, memory[BPF_MEMWORDS] = {0};
	for (size_t at = 0; at < filters->length; at++) {
		struct sock_filter insn = filters->code[at];
		uint32_t operand = BPF_SRC(insn.code) == BPF_X ? x : insn.k;
		switch (BPF_CLASS(insn.code)) {
		case BPF_LD:
			if (loads_pc(insn)) /* Our calls come from several places. */
				return SECCOMP_RET_KILL_PROCESS;
			a = load(insn, data, memory);
			break;
		case BPF_LDX:
			x = load(insn, data, memory);
			break;
		case BPF_ST:
		case BPF_STX:
			memory[insn.k % BPF_MEMWORDS] = BPF_CLASS(insn.code) == BPF_ST ? a : x;
			break;
		case BPF_ALU:
			a = compute(BPF_OP(insn.code), a, operand);
			break;
		case BPF_JMP:
			at += jump_distance(insn, a, operand);
			break;
		case BPF_RET:
			return BPF_RVAL(insn.code) == BPF_A ? a : insn.k;
		default: /* tax and txa */
			a = x = BPF_MISCOP(insn.code) == BPF_TAX ? a : x;
		}
	}
	return SECCOMP_RET_KILL_PROCESS;
}

bool seccomp_allows(const struct seccomp_filters *filters, int number, const uint64_t arguments[6])
{
	struct seccomp_data data = {.nr = number, .arch = AUDIT_ARCH_X86_64};
	memcpy(data.args, arguments, sizeof(data.args));
	for (; filters; filters = filters->outer) {
		uint32_t action = verdict(filters, &data) & SECCOMP_RET_ACTION_FULL;
		if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
			return false;
	}
	return true;
}

struct error *seccomp_inject(const struct seccomp_filters *filters, struct thread *thread,
			     uint64_t *result, int number, const uint64_t arguments[6])
{
	if (!seccomp_allows(filters, number, arguments))
		return error_errno(EPERM, "its seccomp filter may forbid it");
	return thread_inject(thread, result, number, arguments);
}
