/* The `soft` recorder: the program runs under the translator, with a client that makes each
 * fragment log its path. */
#include "server/record/logger.h"
#include "server/record/soft/log_client.h"
#include "server/translate/trail.h"
#include "server/translate/translator.h"

struct soft_recorder {
	struct translator *translator;
	struct translator_client client;
};

/* For a sink that wants no history. */
static const struct translator_client trail_client = {
	.leaves_trail = true,
	.code_name = "trail",
	.tag_paths = trail_tag_paths,
	.tag_path = trail_tag_path,
	.emit_entry = trail_emit_entry,
	.emit_instruction = trail_emit_instruction,
	.emit_exit = trail_emit_exit,
	.emit_lookup = trail_emit_lookup,
	.cache_started = log_cache_started,
	.left = log_left_trail,
	.will_step = logger_will_step,
	.lost = logger_lose_sight,
};

static void open_recorder(struct tracer *tracer, const struct recording_options *options)
{
	const struct sink *sink = options->sink;
	struct soft_recorder *soft = *recorder_state(tracer) = xmalloc(sizeof(*soft));
	bool timed = sink && sink->timed_calls;
	soft->translator = translator_create(tracer);
	if (!options->no_cache)
		translator_keep_between_runs(soft->translator, options->cache_size);
	soft->client = (struct translator_client){
		.drains_ring = sink && sink->whole,
		.wait_word = timed ? record_head(RECORD_STALL) : 0,
		.ignores_sigreturn = true,
		.code_name = "log",
		.tag_paths = log_tag_paths,
		.tag_path = log_tag_path,
		.limit_path = timed ? log_limit_path : NULL,
		.emit_entry = log_emit_entry,
		.emit_instruction = log_emit_instruction,
		.emit_exit = log_emit_exit,
		.cache_started = log_cache_started,
		.left = log_left,
		.take_output = log_take_output,
		.tag_of = block_log_entered,
		.will_step = logger_will_step,
		.lost = logger_lose_sight,
	};
	translator_add_client(tracer, sink && sink->no_history ? &trail_client : &soft->client);
}

static void destroy(void *state)
{
	struct soft_recorder *soft = state;
	translator_destroy(soft->translator);
	free(soft);
}

static struct error *start(struct thread *thread, uint64_t size)
{
	logger_start(thread, size);
	if (!translator_start(thread, size))
		logger_lose_sight(thread);
	return NULL;
}

static void stop(struct thread *thread)
{
	logger_stop(thread);
	translator_stop(thread);
}

static void drain(struct thread *thread)
{
	struct thread_slot *slot = translator_running_slot(thread);
	struct cache *cache = slot ? translator_cache(process_space(thread_process(thread))) : NULL;
	if (!slot || !cache->options.drains_ring)
		return;
	WITH_LOCKED(translator_lock(cache->space));
	log_take_output(cache, thread, ring_take(cache, slot));
}

const struct recorder soft_recorder = {
	.name = "soft",
	.capabilities = RECORDER_TRANSLATES | RECORDER_HAS_CLOCK | RECORDER_KEEPS_CODE,
	.default_size = 2 << 20, /* half a million instructions even at one for each word */
	.check = translator_check,
	.open = open_recorder,
	.destroy = destroy,
	.start = start,
	.stop = stop,
	.read = logger_read,
	.drain = drain,
};
