#include "server/rsp/agent/evaluation.h"

#include "server/rsp/agent/tracepoints.h"

void expression_list_deinit(expression_list *expressions)
{
	vector_each(code, expressions)
		buffer_deinit(code);
	vector_deinit(expressions);
}

const struct registers *evaluation_registers(struct evaluation *evaluation, bool extended)
{
	struct registers *registers = &evaluation->registers;
	if (!registers->known || (extended && !registers->xstate.size))
		error_free(session_read_registers(evaluation->session, evaluation->tid, extended,
						  registers));
	return registers;
}

static bool read_register(void *context, unsigned number, uint64_t *value)
{
	struct evaluation *evaluation = context;
	const struct register_set *set = &evaluation->session->registers;
	uint8_t bytes[REGISTER_MAX_SIZE] = {0};
	if (number >= set->all.count)
		return false;
	bool extended = set->all.items[number].source != REGISTER_GENERAL;
	bool known = registers_get(set, evaluation_registers(evaluation, extended), number, bytes);
	memcpy(value, bytes, sizeof(*value));
	return known;
}

static size_t read_memory(void *context, address_t address, void *bytes, size_t size)
{
	const struct evaluation *evaluation = context;
	struct session *session = evaluation->session;
	return session_read_memory(session, evaluation->pid, address, bytes, size);
}

static uint64_t *find_variable(void *context, unsigned number)
{
	return tracing_variable(((struct evaluation *)context)->session->tracing, number);
}

void evaluation_init(struct evaluation *evaluation, struct session *session, pid_t pid, pid_t tid)
{
	*evaluation = (struct evaluation){
		{evaluation, read_register, read_memory, find_variable}, session, pid, tid};
}

void evaluation_deinit(struct evaluation *evaluation)
{
	registers_deinit(&evaluation->registers);
}
