#include "decoder/views/common/gather.h"

#include <sys/mman.h>

/* Defines `NAME_kind` for a struct NAME that has the functions NAME_copy and NAME_deinit. */
#define RESULT_KIND(name)                                                                          \
	static void copy_##name(void *to, const void *from)                                        \
	{                                                                                          \
		*(struct name *)to = name##_copy(from);                                            \
	}                                                                                          \
	static void deinit_##name(void *result)                                                    \
	{                                                                                          \
		name##_deinit(result);                                                             \
	}                                                                                          \
	static const struct result_kind name##_kind = {sizeof(struct name), copy_##name,           \
						       deinit_##name}

RESULT_KIND(totals);
RESULT_KIND(call_tree);
RESULT_KIND(coverage);

void gather_totals(const struct view *view, struct totals *totals)
{
	const unsigned variant =
		totals->key << 3 | totals->timed << 2 | totals->quantiles << 1 | totals->extremes;
	if (results_find(view, &totals_kind, variant, totals))
		return;
	size_t count = view_worker_count(view);
	AUTO_FREE struct totals *parts = xcalloc(count, sizeof(*parts));
	for (size_t i = 0; i < count; i++)
		parts[i] = *totals;
	view_read_calls_parallel(view, (struct call_sink){totals_take, parts}, sizeof(*parts),
				 count,
				 totals->quantiles || totals->extremes ? READ_SKIPS : READ_SUMS);
	for (size_t i = 0; i < count; i++)
		totals_finish(&parts[i]);
	*totals = parts[0];
	for (size_t i = 1; i < count; i++) {
		totals_merge(totals, &parts[i]);
		totals_deinit(&parts[i]);
	}
	results_keep(view, &totals_kind, variant, totals);
}

void gather_tree(const struct view *view, struct call_tree *tree)
{
	if (results_find(view, &call_tree_kind, 0, tree))
		return;
	size_t count = view_worker_count(view);
	/* Each part is a cache line from the next, since workers write to them at each call. */
	AUTO_FREE struct {
		struct call_tree tree;
		char apart[64];
	} *parts = xcalloc(count, sizeof(*parts));
	for (size_t i = 0; i < count; i++)
		call_tree_init(&parts[i].tree);
	view_read_calls_parallel(view, (struct call_sink){call_tree_take, parts}, sizeof(*parts),
				 count, READ_SUMS);
	*tree = parts[0].tree;
	for (size_t i = 1; i < count; i++) {
		call_tree_graft(tree, 0, &parts[i].tree, 0);
		call_tree_deinit(&parts[i].tree);
	}
	results_keep(view, &call_tree_kind, 0, tree);
}

void gather_coverage(const struct view *view, struct coverage *coverage)
{
	if (results_find(view, &coverage_kind, 0, coverage))
		return;
	size_t count = view_worker_count(view);
	AUTO_FREE struct coverage *parts = xcalloc(count, sizeof(*parts));
	view_read_calls_parallel(view, (struct call_sink){coverage_take, parts}, sizeof(*parts),
				 count, READ_BLOCKS);
	coverage_finish(parts, count);
	*coverage = parts[0];
	for (size_t i = 1; i < count; i++)
		coverage_deinit(&parts[i]);
	results_keep(view, &coverage_kind, 0, coverage);
}

module_list gather_modules(struct symbols *symbols)
{
	module_list modules = {0};
	CLEANUP(map_deinit) struct map seen = {0};
	vector_each(image, &symbols_trace(symbols)->images) {
		vector_each(mapping, &(*image)->mappings) {
			if (!(mapping->protection & PROT_EXEC))
				continue;
			struct module *module = symbols_module(symbols, *image, mapping);
			if (module->state == MODULE_FOUND && !map_get(&seen, module->index))
				vector_push(&modules, module);
			map_put(&seen, module->index, 1);
		}
	}
	return modules;
}
