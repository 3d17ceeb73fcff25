#include "decoder/format/hardware_reader.h"

#include <sys/mman.h>

/* Returns the dated mapping that held an address at a time, or NULL. Narrows the region to
 * addresses and times for which the answer is the same. */
static const struct trace_mapping *find_dated(const struct trace_image *image, address_t address,
					      uint64_t time, struct code_region *region)
{
	const struct trace_mapping *found = NULL;
	vector_each(mapping, &image->mappings) {
		if (!mapping->dated)
			continue;
		struct range range = mapping->range;
		if (range.end <= address) {
			region->range.begin = MAX(region->range.begin, range.end);
		} else if (range.begin > address) {
			region->range.end = MIN(region->range.end, range.begin);
		} else {
			region->range = range_intersection(region->range, range);
			if (mapping->since > time)
				region->until = MIN(region->until, mapping->since);
			else if (!found || mapping->since >= found->since)
				found = mapping;
		}
	}
	return found;
}

/* Among the mappings that are not dated, returns the one that held the address in the piece's
 * epoch, or else the last one before that epoch. */
static const struct trace_mapping *find_ordinary(const struct hardware_reader *self,
						 address_t address)
{
	const struct trace_mapping *found = NULL;
	vector_each(mapping, &self->image->mappings)
		if (!mapping->dated && range_contains(mapping->range, address) &&
		    (!found || found->gone_at <= self->epoch))
			found = mapping;
	return found;
}

static bool find_code(struct code_source *source, address_t address, uint64_t time,
		      struct code_region *region)
{
	struct hardware_reader *self = CONTAINER_OF(source, struct hardware_reader, source);
	*region = (struct code_region){{0, UINT64_MAX}, UINT64_MAX};
	const struct trace_mapping *mapping = find_dated(self->image, address, time, region);
	if (mapping && mapping->protection & PROT_WRITE)
		return false;
	/* The last mapping at an address is usually listed in the ordinary way too, and only that
	 * listing has the contents of generated code. */
	const struct trace_mapping *ordinary = find_ordinary(self, address);
	if (region->until == UINT64_MAX && ordinary &&
	    (!mapping || !*mapping->path || strcmp(mapping->path, ordinary->path) == 0))
		mapping = ordinary;
	if (!mapping || (mapping->dated && !*mapping->path))
		return false;
	region->range = range_intersection(region->range, mapping->range);
	region->mapping = mapping;
	return true;
}

/* Returns an epoch in which the region's mapping holds its addresses, preferring the piece's own
 * epoch. */
static uint32_t epoch_of(const struct hardware_reader *self, const struct code_region *region)
{
	const struct trace_mapping *mapping = region->mapping;
	if (trace_image_mapping(self->image, self->epoch, region->range.begin) == mapping)
		return self->epoch;
	return mapping->dated ? EPOCH_DATED + (uint32_t)(mapping - self->image->mappings.items)
			      : mapping->gone_at - 1;
}

static size_t read_code(struct code_source *source, const struct code_region *region,
			address_t address, void *bytes, size_t size)
{
	const struct hardware_reader *self = CONTAINER_OF(source, struct hardware_reader, source);
	if (!self->memory.read)
		return 0;
	return self->memory.read(self->memory.context, self->image, epoch_of(self, region), address,
				 bytes, size);
}

void hardware_reader_deinit(struct hardware_reader *self)
{
	code_store_destroy(&self->code);
	buffer_deinit(&self->body);
	self->has_dated = false;
}

static struct error *use_program(struct hardware_reader *self, const struct trace_piece *piece)
{
	const struct trace_image *image = self->memory.image ? self->memory.image : piece->image;
	self->epoch = self->memory.image ? image->epoch : piece->epoch;
	memset(self->recent, 0, sizeof(self->recent));
	if (self->code && self->image == image)
		return NULL;
	code_store_destroy(&self->code);
	self->source = (struct code_source){find_code, read_code};
	self->image = image;
	self->has_dated = false;
	/* The times of packets are compared with those of mappings, so one of these serves best. */
	self->near_time = self->trace->clock.time;
	vector_each(mapping, &self->image->mappings) {
		self->has_dated |= mapping->dated;
		if (mapping->dated && mapping->since && mapping->since != UINT64_MAX)
			self->near_time = mapping->since;
	}
	return code_store_create(&self->source, &self->code);
}

struct error *hardware_reader_open(struct hardware_reader *self, const struct trace_piece *piece,
				   address_t pc, struct flow **flow)
{
	TRY(trace_read_body(self->trace, &piece->body, &self->body));
	TRY(use_program(self, piece));
	const struct chunk_history *history = &piece->history;
	const struct chunk_recording *recording = &self->trace->recording;
	struct hardware_piece bytes = {self->body.data, self->body.size, history->start, pc,
				       self->code,      self->near_time};
	struct pt_origin origin = {recording->cpu_family,      recording->cpu_model,
				   recording->cpu_stepping,    history->mtc_period,
				   history->tsc_art_numerator, history->tsc_art_denominator};
	*flow = piece->type == CHUNK_PT ? pt_read(&bytes, &origin) : bts_read(&bytes);
	return NULL;
}

static uint32_t epoch_at(struct hardware_reader *self, address_t address, uint64_t time)
{
	for (size_t i = 0; i < ARRAY_SIZE(self->recent); i++)
		if (range_contains(self->recent[i].region.range, address) &&
		    time < self->recent[i].region.until)
			return self->recent[i].epoch;
	struct code_region region;
	if (!find_code(&self->source, address, time, &region))
		return self->epoch;
	size_t slot = self->recent_count++ % ARRAY_SIZE(self->recent);
	self->recent[slot].region = region;
	return self->recent[slot].epoch = epoch_of(self, &region);
}

uint32_t hardware_reader_epoch(struct hardware_reader *self, const struct flow_item *item)
{
	uint64_t time = item->time ? item->time : code_store_time(self->code);
	uint32_t epoch = epoch_at(self, item->next, time);
	return epoch != self->epoch ? epoch : epoch_at(self, item->begin, time);
}
