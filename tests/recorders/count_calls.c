/* A client of the translator that counts the calls that a program makes. It uses no recorder.
 *
 *   count_calls PROGRAM
 *
 * The program is stopped as often as possible, since the count must be right wherever that happens.
 */
#include <inttypes.h>
#include <stdio.h>

#include "server/translate/translator.h"

static uint64_t calls, stops_while_unfinished;

static bool is_call(const struct insn *insn)
{
	return insn->class == INSN_CALL || insn->class == INSN_INDIRECT_CALL;
}

static void emit_count(struct emitter *emitter, const struct operation *operation)
{
	if (!is_call(&operation->insn))
		return;
	emit_before_operation(emitter, operation);
	emit_spill(emitter, REGISTER_RCX);
	emit_context_move(emitter, LOAD, REGISTER_RCX, CONTEXT_CLIENT_WORD(emitter->client));
	EMIT(emitter, 0x48, 0x8d, 0x49, 1); /* lea rcx, [rcx+1] */
	emit_context_move(emitter, STORE, REGISTER_RCX, CONTEXT_CLIENT_WORD(emitter->client));
	emit_unfinished(emitter, true);
	emit_restore(emitter);
}

static void take_count(struct cache *cache, struct thread_slot *slot, struct native_stop *stop)
{
	uint64_t *count = &slot_context(&cache->region, slot)->client_words[0];
	calls += *count - stop->unfinished;
	stops_while_unfinished += stop->unfinished;
	*count = 0;
}

static void count_step(struct thread *thread, const struct step *step)
{
	(void)thread;
	calls += is_call(&step->insn);
}

int main(int argc, char **argv)
{
	static const struct translator_client client = {.emit_instruction = emit_count,
							.left = take_count};
	static const struct observer observer = {.stepped = count_step};
	struct launch launch = {.argv = argv + 1, .stdio = {-1, -1, -1}, .dies_with_tracer = true};
	struct tracer *tracer;
	struct process *process;
	if (argc < 2 || error_report(tracer_create(&tracer)) ||
	    error_report(tracer_launch(tracer, &launch, &process)))
		return EXIT_FAILURE;
	translator_create(tracer);
	translator_add_client(tracer, &client);
	tracer_observe(tracer, &observer);
	translator_start(process_next_thread(process, NULL), RING_OVERRUN);
	thread_resume(process_next_thread(process, NULL), &(struct resume){0});

	for (struct event event; !tracer_next_event(tracer, &event); process_pause(process))
		usleep(20);
	printf("%" PRIu64 " calls, %" PRIu64 " taken back\n", calls, stops_while_unfinished);
	return EXIT_SUCCESS;
}
