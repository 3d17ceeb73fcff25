#include "server/translate/seccomp_filters.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ptrace.h>

#include "server/process/proc.h"

struct sandbox {
	struct sandbox *outer;
	unsigned users;
	bool reads_pc; /* this filter or an outer one */
	size_t length; /* 0 allows nothing of ours */
	struct sock_filter code[];
};

bool sandbox_reads_pc(const struct sandbox *sandbox)
{
	return sandbox && sandbox->reads_pc;
}

static bool loads_pc(struct sock_filter insn)
{
	return insn.code == (BPF_LD | BPF_W | BPF_ABS) &&
	       insn.k - offsetof(struct seccomp_data, instruction_pointer) < sizeof(uint64_t);
}

static void study(struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->length; i++)
		sandbox->reads_pc |= loads_pc(sandbox->code[i]);
}

static struct sandbox *create(struct sandbox *outer, size_t length)
{
	struct sandbox *sandbox = xcalloc(1, sizeof(*sandbox) + length * sizeof(*sandbox->code));
	sandbox->outer = outer;
	sandbox->users = 1;
	sandbox->reads_pc = sandbox_reads_pc(outer);
	sandbox->length = length;
	return sandbox;
}

struct sandbox *sandbox_share(struct sandbox *sandbox)
{
	if (sandbox)
		sandbox->users++;
	return sandbox;
}

void sandbox_release(struct sandbox *sandbox)
{
	while (sandbox && !--sandbox->users) {
		struct sandbox *outer = sandbox->outer;
		free(sandbox);
		sandbox = outer;
	}
}

struct sandbox *sandbox_discover(struct thread *thread)
{
	pid_t tid = thread_tid(thread);
	if (!proc_has_own_seccomp(tid))
		return NULL;

	/* Reading a filter needs CAP_SYS_ADMIN. */
	struct sandbox *sandbox = NULL;
	for (uintptr_t index = 0;; index++) {
		long length = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, NULL);
		if (length <= 0)
			return sandbox && errno == ENOENT ? sandbox : create(sandbox, 0);
		sandbox = create(sandbox, length);
		ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, sandbox->code);
		study(sandbox);
	}
}

struct sandbox *sandbox_extend(struct sandbox *outer, struct process *process, address_t program)
{
	struct {
		uint16_t length;
		address_t code;
	} header = {0};
	if (program)
		process_read(process, program, &header, sizeof(header));
	struct sandbox *sandbox = create(sandbox_share(outer), MIN(header.length, BPF_MAXINSNS));
	size_t size = sandbox->length * sizeof(*sandbox->code);
	if (process_read(process, header.code, sandbox->code, size) != size)
		sandbox->length = 0;
	study(sandbox);
	return sandbox;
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

/* Classic BPF only jumps forwards, so this ends. */
static uint32_t verdict(const struct sandbox *sandbox, const struct seccomp_data *data)
{
	uint32_t a = 0, x = 0, memory[BPF_MEMWORDS] = {0};
	for (size_t at = 0; at < sandbox->length; at++) {
		struct sock_filter insn = sandbox->code[at];
		uint32_t operand = BPF_SRC(insn.code) == BPF_X ? x : insn.k;
		switch (BPF_CLASS(insn.code)) {
		case BPF_LD:
			if (loads_pc(insn)) /* our calls come from several places */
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

bool sandbox_allows(const struct sandbox *sandbox, int number, const uint64_t arguments[6])
{
	struct seccomp_data data = {.nr = number, .arch = AUDIT_ARCH_X86_64};
	memcpy(data.args, arguments, sizeof(data.args));
	for (; sandbox; sandbox = sandbox->outer) {
		uint32_t action = verdict(sandbox, &data) & SECCOMP_RET_ACTION_FULL;
		if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
			return false;
	}
	return true;
}

struct error *sandbox_inject(const struct sandbox *sandbox, struct thread *thread, uint64_t *result,
			     int number, const uint64_t arguments[6])
{
	if (!sandbox_allows(sandbox, number, arguments))
		return error_errno(EPERM, "its seccomp filter may forbid it");
	return thread_inject(thread, result, number, arguments);
}
