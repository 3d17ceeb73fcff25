/* flow_against_memory: compares the code in a flow with what is in memory now, a page at a time. */
#include "base/map.h"
#include "decoder/flow/gdb_trace.h"

struct memory_page {
	size_t size; /* how much of it could be read */
	uint8_t bytes[PAGE_BYTES];
};

struct checked_flow {
	struct flow flow;
	struct flow *inner;
	flow_memory_fn *read;
	void *context;
	VECTOR(struct memory_page *) pages;
	struct map page_numbers; /* address -> index + 1 */
	struct flow_item ahead;  /* the item that ended a stretch of changed code */
	bool has_ahead;
};

static const struct memory_page *get_page(struct checked_flow *self, address_t address)
{
	uint64_t number = map_get(&self->page_numbers, address);
	if (number)
		return self->pages.items[number - 1];
	struct memory_page *page = xmalloc(sizeof(*page));
	page->size = self->read(self->context, address, page->bytes, PAGE_BYTES);
	vector_push(&self->pages, page);
	map_put(&self->page_numbers, address, self->pages.count);
	return page;
}

/* Returns whether memory has these bytes at `address`. The bytes must lie within one page. */
static bool memory_holds(struct checked_flow *self, address_t address, const uint8_t *code,
			 size_t size)
{
	size_t offset = address % PAGE_BYTES;
	const struct memory_page *page = get_page(self, address - offset);
	if (offset + size <= page->size)
		return memcmp(page->bytes + offset, code, size) == 0;
	/* A saved process may have only parts of a page. */
	uint8_t bytes[PAGE_BYTES];
	return self->read(self->context, address, bytes, size) == size &&
	       memcmp(bytes, code, size) == 0;
}

static bool has_changed(struct checked_flow *self, const struct flow_item *item)
{
	if (item->kind != FLOW_BLOCK)
		return false;
	for (address_t address = item->begin; address != item->end;) {
		size_t size = MIN(item->end - address, PAGE_BYTES - address % PAGE_BYTES);
		if (!memory_holds(self, address, item->code + (address - item->begin), size))
			return true;
		address += size;
	}
	return false;
}

static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct checked_flow *self = CONTAINER_OF(flow, struct checked_flow, flow);
	if (self->has_ahead) {
		self->has_ahead = false;
		*item = self->ahead;
		return true;
	}
	if (!flow_next(self->inner, item))
		return false;
	if (!has_changed(self, item))
		return true;
	*item = (struct flow_item){
		.kind = FLOW_GAP, .begin = item->begin, .next = item->next, .gap = FLOW_GAP_CODE};
	while ((self->has_ahead = flow_next(self->inner, &self->ahead)) &&
	       has_changed(self, &self->ahead))
		item->next = self->ahead.next;
	return true;
}

static void destroy(struct flow *flow)
{
	struct checked_flow *self = CONTAINER_OF(flow, struct checked_flow, flow);
	flow_close(&self->inner);
	vector_each(page, &self->pages)
		free(*page);
	vector_deinit(&self->pages);
	map_deinit(&self->page_numbers);
	free(self);
}

struct flow *flow_against_memory(struct flow *inner, flow_memory_fn *read, void *context)
{
	struct checked_flow *self = xmalloc(sizeof(*self));
	*self = (struct checked_flow){
		.flow = {next_item, destroy}, .inner = inner, .read = read, .context = context};
	return &self->flow;
}
