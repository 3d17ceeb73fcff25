#include "decoder/views/common/results.h"

#include "decoder/views/common/view.h"

#define MAX_KEPT 8
#define PATTERN_LISTS(rules)                                                                       \
	{                                                                                          \
		&(rules)->only, &(rules)->never, &(rules)->callers, &(rules)->hidden               \
	}

static void kept_result_deinit(struct kept_result *kept)
{
	kept->kind->deinit(kept->value);
	free(kept->value);
	buffer_deinit(&kept->key);
	buffer_deinit(&kept->matched);
}

void kept_results_deinit(kept_results *results)
{
	vector_each(kept, results)
		kept_result_deinit(kept);
	vector_deinit(results);
}

static struct buffer key_of(const struct view *view, unsigned variant)
{
	struct buffer key = {0};
	call_rules_append_key(&view->rules, &key);
	buffer_printf(&key, "%u %s", variant, view->options->demangle ?: "simple");
	vector_each(thread, &view->threads)
		buffer_printf(&key, " %zu", (*thread)->index);
	return key;
}

bool results_find(const struct view *view, const struct result_kind *kind, unsigned variant,
		  void *result)
{
	kept_results *results = view->results;
	CLEANUP(buffer_deinit) struct buffer key = key_of(view, variant);
	for (size_t i = 0; results && i < results->count; i++) {
		struct kept_result kept = results->items[i];
		if (kept.kind != kind || kept.key.size != key.size ||
		    memcmp(kept.key.data, key.data, key.size) != 0)
			continue;
		const pattern_list *lists[] = PATTERN_LISTS(&view->rules);
		const uint8_t *matched = kept.matched.data;
		for (size_t list = 0; list < ARRAY_SIZE(lists); list++)
			vector_each(pattern, lists[list])
				(*pattern)->matched = *matched++;
		kind->copy(result, kept.value);
		vector_remove(results, i);
		vector_push(results, kept);
		return true;
	}
	return false;
}

void results_keep(const struct view *view, const struct result_kind *kind, unsigned variant,
		  const void *result)
{
	kept_results *results = view->results;
	struct error *error = view_check_patterns(view);
	error_free(error);
	if (!results || error || !view_goes_on(view))
		return;
	if (results->count == MAX_KEPT) {
		kept_result_deinit(results->items);
		vector_remove(results, 0);
	}
	struct kept_result kept = {kind, key_of(view, variant), .value = xmalloc(kind->size)};
	const pattern_list *lists[] = PATTERN_LISTS(&view->rules);
	for (size_t list = 0; list < ARRAY_SIZE(lists); list++)
		vector_each(pattern, lists[list])
			buffer_append_byte(&kept.matched, (*pattern)->matched);
	kind->copy(kept.value, result);
	vector_push(results, kept);
}
