#include "server/translate/stored_fragment.h"

/* Where each part lies, in bytes from the header's start. */
struct stored_layout {
	size_t segments, exits, marks, relocations, code, path_code, end;
};

static inline struct stored_layout layout_of(const struct stored_fragment *stored)
{
	const struct fragment *fragment = &stored->fragment;
	struct stored_layout at = {.segments = sizeof(*stored)};
	at.exits = at.segments + fragment->segment_count * sizeof(struct path_segment);
	at.marks = at.exits + fragment->exit_count * sizeof(struct fragment_exit);
	at.relocations = at.marks + fragment->mark_count * sizeof(struct mark);
	at.code = at.relocations + stored->relocation_count * sizeof(struct relocation);
	at.path_code = at.code + fragment->size;
	at.end = align_up(at.path_code + fragment->path_size, 8);
	return at;
}

static const void *part(const struct stored_fragment *stored, size_t offset)
{
	return (const uint8_t *)stored + offset;
}

void stored_fragment_pack(struct buffer *packed, const struct draft *draft,
			  const uint8_t *path_code, address_t module_base,
			  cache_address region_base)
{
	struct stored_fragment header = {0, draft->relocations.count, module_base, region_base,
					 draft->fragment};
	struct stored_layout at = layout_of(&header);
	header.bytes = at.end;
	packed->size = 0;
	buffer_append(packed, &header, sizeof(header));
	buffer_append(packed, draft->segments, at.exits - at.segments);
	buffer_append(packed, draft->exits, at.marks - at.exits);
	buffer_append(packed, draft->marks.items, at.relocations - at.marks);
	buffer_append(packed, draft->relocations.items, at.code - at.relocations);
	buffer_append(packed, draft->code, draft->fragment.size);
	buffer_append(packed, path_code, draft->fragment.path_size);
	buffer_append(packed, &(uint64_t){0}, at.end - packed->size);
}

const struct stored_fragment *stored_fragment_at(struct bytes bytes)
{
	const struct stored_fragment *stored = (const void *)bytes.data;
	if (bytes.size < sizeof(*stored) || stored->bytes > bytes.size ||
	    stored->bytes != layout_of(stored).end)
		return NULL;
	const struct fragment *fragment = &stored->fragment;
	bool fits = fragment->size <= FRAGMENT_MAX_BYTES &&
		    fragment->exit_count <= FRAGMENT_MAX_EXITS &&
		    fragment->segment_count <= FRAGMENT_MAX_SEGMENTS &&
		    fragment->path_size <= PATH_MAX_BYTES;
	return fits ? stored : NULL;
}

struct path stored_fragment_path(const struct stored_fragment *stored, address_t module_base,
				 struct path_segment *segments)
{
	const struct fragment *fragment = &stored->fragment;
	struct stored_layout at = layout_of(stored);
	const struct path_segment *old = part(stored, at.segments);
	uint64_t moved = module_base - stored->module_base;
	for (size_t i = 0; i < fragment->segment_count; i++)
		segments[i] = (struct path_segment){old[i].address + moved, old[i].size};
	return (struct path){segments, part(stored, at.path_code), fragment->segment_count,
			     fragment->path_size, fragment->start + moved};
}

const struct fragment_exit *stored_fragment_exits(const struct stored_fragment *stored)
{
	return part(stored, layout_of(stored).exits);
}

const struct mark *stored_fragment_marks(const struct stored_fragment *stored)
{
	return part(stored, layout_of(stored).marks);
}

bool stored_fragment_copy_code(const struct stored_fragment *stored, const struct path *path,
			       cache_address region_base, cache_offset place, uint32_t tag,
			       uint8_t *code)
{
	const struct fragment *fragment = &stored->fragment;
	struct stored_layout at = layout_of(stored);
	struct movement moved = {
		.module = path->start - fragment->start,
		.region = region_base.value - stored->region_base.value,
		.code = (uint64_t)place - fragment->code,
		.tag = tag - fragment->tag,
	};
	memcpy(code, part(stored, at.code), fragment->size);
	return relocate(code, part(stored, at.relocations), stored->relocation_count, &moved);
}

bool stored_fragment_unpack(const struct stored_fragment *stored, const struct path *path,
			    cache_address region_base, cache_offset place, uint32_t tag,
			    struct draft *draft)
{
	const struct fragment *fragment = &stored->fragment;
	struct stored_layout at = layout_of(stored);
	draft->fragment = *fragment;
	draft->fragment.start = path->start;
	draft->fragment.code = place;
	draft->fragment.tag = tag;
	draft->segments = path->segments;
	draft->marks.count = 0;
	vector_append(&draft->marks, part(stored, at.marks), fragment->mark_count);
	const struct fragment_exit *exits = part(stored, at.exits);
	for (size_t i = 0; i < fragment->exit_count; i++) {
		draft->exits[i] = exits[i];
		draft->exits[i].target += path->start - fragment->start;
		draft->exits[i].site += place - fragment->code;
	}
	return stored_fragment_copy_code(stored, path, region_base, place, tag, draft->code);
}
