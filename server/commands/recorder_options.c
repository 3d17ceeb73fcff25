/* The options that choose and size the recorder, which every command that records shares. */
#include "base/units.h"
#include "server/commands/commands.h"
#include "server/record/recording.h"

static struct error *option_history_size(const char *text, void *field)
{
	uint64_t *size = field;
	TRY(units_parse_size(text, size));
	if (*size == 0 || *size > RECORDING_MAX_SIZE)
		return error_new("%s is out of range; give from %s to %s", text,
				 units_format_size(RECORDING_MIN_SIZE).text,
				 units_format_size(RECORDING_MAX_SIZE).text);
	return NULL;
}

static struct error *option_cache_size(const char *text, void *field)
{
	uint64_t *size = field;
	TRY(units_parse_size(text, size));
	return *size ? NULL : error_new("a size of 0 keeps nothing; use --no-cache for that");
}

#define FIELD(name) .offset = offsetof(struct recording_options, name)

const struct option_spec recorder_option_specs[] = {
	{"recorder", 0, "NAME", option_text, FIELD(recorder),
	 "auto, pt, bts, soft or step; a named one never falls back", "TRSTUB_RECORDER"},
	{"size", 0, "N", option_history_size, FIELD(size),
	 "history kept for each thread: 64k, 8M, 1GiB"},
	{"stats", 0, "FILE", option_text, FIELD(stats_path),
	 "append a line of counts to FILE as each process ends"},
	{"no-cache", 0, NULL, option_set, FIELD(no_cache),
	 "neither use nor keep translated code from one run to the next", "TRSTUB_NO_CACHE"},
	{"cache-size", 0, "N", option_cache_size, FIELD(cache_size),
	 "the most that is kept in $XDG_CACHE_HOME/trstub (default 512M)", "TRSTUB_CACHE_SIZE"},
	{0},
};

const struct option_spec chaos_option_specs[] = {
	{"chaos", 0, NULL, option_set, 0,
	 "switch and starve threads at random, so that races show; implies --values"},
	{0},
};

const struct option_spec thread_option_specs[] = {
	{"threads", 0, "GLOB", option_text, 0, "record only the threads whose name or id matches"},
	{0},
};
