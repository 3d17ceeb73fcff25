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

static void *part(const struct stored_fragment *stored, size_t offset)
{
	return (uint8_t *)stored + offset;
}

struct fragment_parts stored_fragment_parts(const struct stored_fragment *stored)
{
	struct stored_layout at = layout_of(stored);
	return (struct fragment_parts){
		.fragment = &stored->fragment,
		.segments = part(stored, at.segments),
		.exits = part(stored, at.exits),
		.marks = part(stored, at.marks),
		.relocations = part(stored, at.relocations),
		.relocation_count = stored->relocation_count,
		.code = part(stored, at.code),
		.path_code = part(stored, at.path_code),
	};
}

struct stored_fragment *stored_fragment_append(struct buffer *packed,
					       const struct fragment_parts *parts)
{
	struct stored_fragment header = {0, parts->relocation_count, *parts->fragment};
	struct stored_layout at = layout_of(&header);
	struct stored_fragment *stored = (void *)buffer_reserve(packed, at.end);
	header.bytes = at.end;
	buffer_append(packed, &header, sizeof(header));
	buffer_append(packed, parts->segments, at.exits - at.segments);
	buffer_append(packed, parts->exits, at.marks - at.exits);
	buffer_append(packed, parts->marks, at.relocations - at.marks);
	buffer_append(packed, parts->relocations, at.code - at.relocations);
	buffer_append(packed, parts->code, header.fragment.size);
	buffer_append(packed, parts->path_code, header.fragment.path_size);
	buffer_append(packed, &(uint64_t){0}, at.end - at.path_code - header.fragment.path_size);
	return stored;
}

static void move_exits(struct fragment_exit *exits, size_t count, const struct movement *moved)
{
	for (size_t i = 0; i < count; i++) {
		exits[i].target += moved->module;
		exits[i].site += moved->code;
	}
}

static bool move(struct stored_fragment *stored, struct movement moved)
{
	struct fragment *fragment = &stored->fragment;
	struct stored_layout at = layout_of(stored);
	struct path_segment *segments = part(stored, at.segments);
	fragment->start += moved.module;
	fragment->code += moved.code;
	fragment->tag += moved.tag;
	for (size_t i = 0; i < fragment->segment_count; i++) {
		segments[i].address += moved.module;
		if (segments[i].address >= STORED_MODULE_SPAN - PATH_MAX_BYTES)
			return false;
	}
	move_exits(part(stored, at.exits), fragment->exit_count, &moved);
	return relocate(part(stored, at.code), fragment->code, part(stored, at.relocations),
			stored->relocation_count, &moved);
}

/* The code goes to one end of the region and then to the other. Whatever it reaches from both, it
 * reaches from any place in an image. */
bool stored_fragment_pack(struct buffer *packed, const struct draft *draft,
			  const uint8_t *path_code, address_t module_base,
			  cache_address region_base)
{
	const struct fragment *fragment = &draft->fragment;
	packed->size = 0;
	struct stored_fragment *stored = stored_fragment_append(
		packed, &(struct fragment_parts){fragment, draft->segments, draft->exits,
						 draft->marks.items, draft->relocations.items,
						 draft->relocations.count, draft->code, path_code});
	return move(stored, (struct movement){-module_base, -region_base.value,
					      REGION_END - fragment->code, -fragment->tag}) &&
	       move(stored, (struct movement){.code = -(uint64_t)REGION_END});
}

const struct stored_fragment *stored_fragment_take(struct bytes *left)
{
	const struct stored_fragment *stored = (const void *)left->data;
	if (left->size < sizeof(*stored) || stored->bytes > left->size ||
	    stored->bytes != layout_of(stored).end)
		return NULL;
	*left = (struct bytes){left->data + stored->bytes, left->size - stored->bytes};
	const struct fragment *fragment = &stored->fragment;
	bool fits = fragment->size <= FRAGMENT_MAX_BYTES &&
		    fragment->exit_count <= FRAGMENT_MAX_EXITS &&
		    fragment->segment_count <= FRAGMENT_MAX_SEGMENTS &&
		    fragment->path_size <= PATH_MAX_BYTES;
	return fits ? stored : NULL;
}

struct path stored_path(const struct fragment_parts *parts, address_t module_base,
			struct path_segment *segments)
{
	const struct fragment *fragment = parts->fragment;
	return path_moved(&(struct path){parts->segments, parts->path_code, fragment->segment_count,
					 fragment->path_size, fragment->start},
			  module_base, segments);
}

bool stored_fragment_unpack(const struct fragment_parts *parts, const struct path *path,
			    cache_address region_base, cache_offset place, uint32_t tag,
			    struct draft *draft)
{
	const struct fragment *fragment = parts->fragment;
	const struct movement moved = {
		.module = path->start - fragment->start,
		.region = region_base.value,
		.code = (uint64_t)place - fragment->code,
		.tag = tag - fragment->tag,
	};
	draft->fragment = *fragment;
	draft->fragment.start = path->start;
	draft->fragment.code = place;
	draft->fragment.tag = tag;
	draft->segments = path->segments;
	draft->marks.count = 0;
	vector_append(&draft->marks, parts->marks, fragment->mark_count);
	memcpy(draft->exits, parts->exits, fragment->exit_count * sizeof(*parts->exits));
	move_exits(draft->exits, fragment->exit_count, &moved);
	memcpy(draft->code, parts->code, fragment->size);
	return relocate(draft->code, place, parts->relocations, parts->relocation_count, &moved);
}
