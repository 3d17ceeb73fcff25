#include "decoder/calls/coverage.h"

#include "base/sorted.h"

static uint64_t key_of(const struct module *module, uint64_t address)
{
	return (uint64_t)module->index << 48 ^ address;
}

void coverage_take(void *context, struct call_event *event)
{
	struct coverage *coverage = context;
	if (event->kind != CALL_BLOCK)
		return;
	const struct flow_item *item = event->item;
	const struct place *place = event->place;
	struct code_address start = {place->module, item->begin - place->bias};
	uint32_t size = item->end - item->begin;
	uint32_t first = map_get(&coverage->by_start, key_of(start.module, start.address));
	uint32_t index = first;
	while (index && coverage->blocks.items[index - 1].size != size)
		index = coverage->blocks.items[index - 1].same_start;
	if (!index) {
		vector_push(&coverage->blocks, (struct covered_block){start, place->function, size,
								      coverage->code.size, first});
		buffer_append(&coverage->code, item->code, size);
		index = coverage->blocks.count;
		map_put(&coverage->by_start, key_of(start.module, start.address), index);
	}
	struct covered_block *block = &coverage->blocks.items[index - 1];
	block->count++;
	block->taken += item->class == INSN_CONDITIONAL && item->next != item->end;
}

static void add_block(struct coverage *coverage, const struct covered_block *block,
		      const uint8_t *code)
{
	struct insn insn;
	for (uint32_t at = 0;
	     at < block->size && insn_decode(&insn, 0, code + at, block->size - at);
	     at += insn.length) {
		struct code_address address = {block->start.module, block->start.address + at};
		uint64_t key = key_of(address.module, address.address);
		if (!map_get(&coverage->by_address, key)) {
			vector_push(&coverage->insns,
				    (struct covered_insn){address, block->function});
			map_put(&coverage->by_address, key, coverage->insns.count);
		}
		struct covered_insn *covered =
			&coverage->insns.items[map_get(&coverage->by_address, key) - 1];
		covered->count += block->count;
		covered->taken += at + insn.length == block->size ? block->taken : 0;
	}
}

static int compare_insns(const void *left, const void *right)
{
	const struct code_address *a = left;
	const struct code_address *b = right;
	if (a->module != b->module)
		return a->module->index < b->module->index ? -1 : 1;
	return sorted_compare(&a->address, &b->address);
}

void coverage_finish(struct coverage *parts, size_t count)
{
	for (const struct coverage *part = parts; part < parts + count; part++)
		vector_each(block, &part->blocks)
			add_block(parts, block, part->code.data + block->code);
	SORT_VECTOR(&parts->insns, compare_insns);
	vector_each(insn, &parts->insns)
		map_put(&parts->by_address, key_of(insn->at.module, insn->at.address),
			insn - parts->insns.items + 1);
}

const struct covered_insn *coverage_at(const struct coverage *coverage, const struct module *module,
				       uint64_t address)
{
	static const struct covered_insn never;
	uint64_t index = map_get(&coverage->by_address, key_of(module, address));
	return index ? &coverage->insns.items[index - 1] : &never;
}

struct coverage coverage_copy(const struct coverage *coverage)
{
	struct coverage copy = {.by_address = map_copy(&coverage->by_address)};
	vector_append(&copy.insns, coverage->insns.items, coverage->insns.count);
	return copy;
}

void coverage_deinit(struct coverage *coverage)
{
	vector_deinit(&coverage->blocks);
	vector_deinit(&coverage->insns);
	buffer_deinit(&coverage->code);
	map_deinit(&coverage->by_start);
	map_deinit(&coverage->by_address);
}
