#include "decoder/import/dump_events.h"

#ifdef HAVE_VMCORE

#include "decoder/kernel/kprobe_names.h"

#define MAX_COUNTED_BYTES 512

static char *text_member(struct kernel_dump *dump, address_t address, const char *member)
{
	return kernel_dump_text(dump, kernel_dump_member(dump, address, member));
}

struct map dump_events_read(struct kernel_dump *dump)
{
	struct map events = {0};
	uint64_t is_tracepoint = kernel_dump_enumerator(dump, "TRACE_EVENT_FL_TRACEPOINT");
	AUTO_VECTOR dump_objects calls = kernel_dump_list(
		dump, kernel_dump_symbol(dump, "ftrace_events"), "trace_event_call.list");
	vector_each(call, &calls) {
		address_t class = kernel_dump_member(dump, *call, "trace_event_call.class");
		AUTO_FREE char *group = text_member(dump, class, "trace_event_class.system");
		AUTO_FREE char *name =
			kernel_dump_member(dump, *call, "trace_event_call.flags") & is_tracepoint
				? text_member(
					  dump,
					  kernel_dump_member(dump, *call, "trace_event_call.tp"),
					  "tracepoint.name")
				: text_member(dump, *call, "trace_event_call.name");
		uint16_t id = kernel_dump_member(
			dump, *call + kernel_dump_offset(dump, "trace_event_call.event"),
			"trace_event.type");
		if (id && !map_get(&events, id))
			map_put(&events, id,
				(uintptr_t)xmemdup(
					&(struct dump_event){xasprintf("%s:%s", group, name), id,
							     *call},
					sizeof(struct dump_event)));
	}
	return events;
}

void dump_events_deinit(struct map *events)
{
	map_each(struct dump_event, event, events) {
		vector_each(field, &event->fields)
			free(field->name);
		vector_deinit(&event->fields);
		free(event->name);
		free(event);
	}
	map_deinit(events);
}

static struct dump_field read_field(struct kernel_dump *dump, address_t address)
{
	AUTO_FREE char *type = text_member(dump, address, "ftrace_event_field.type");
	struct dump_field field = {text_member(dump, address, "ftrace_event_field.name"),
				   {kernel_dump_member(dump, address, "ftrace_event_field.offset"),
				    kernel_dump_member(dump, address, "ftrace_event_field.size")},
				   .is_dynamic = strstr(type, "__data_loc")};
	if (strstr(type, "__rel_loc"))
		field.format = FORMAT_ABSENT;
	else if (field.is_dynamic || strchr(type, '[') || field.place.size > sizeof(uint64_t))
		field.format = strstr(type, "char") && !strstr(type, "unsigned") ? FORMAT_STRING
										 : FORMAT_BYTES;
	else if (strchr(type, '*'))
		field.format = FORMAT_HEX;
	else if (kernel_dump_member(dump, address, "ftrace_event_field.is_signed"))
		field.format = FORMAT_SIGNED;
	else
		field.format = field.place.size == sizeof(uint64_t) ? FORMAT_AUTO : FORMAT_UNSIGNED;
	return field;
}

/* The entry of each system call has its own fields, though all share one class. */
static address_t field_list(struct kernel_dump *dump, const struct dump_event *event)
{
	if (!strncmp(event->name, "syscalls:sys_enter_", strlen("syscalls:sys_enter_")))
		return kernel_dump_member(dump, event->call, "trace_event_call.data") +
		       kernel_dump_offset(dump, "syscall_metadata.enter_fields");
	return kernel_dump_member(dump, event->call, "trace_event_call.class") +
	       kernel_dump_offset(dump, "trace_event_class.fields");
}

/* The kernel lists the last field first. It starts the names of its own fields with underscores. */
static void read_fields(struct kernel_dump *dump, struct dump_event *event)
{
	if (event->has_fields)
		return;
	event->has_fields = true;
	AUTO_VECTOR dump_objects fields =
		kernel_dump_list(dump, field_list(dump, event), "ftrace_event_field.link");
	for (size_t i = fields.count; i-- > 0 && event->fields.count < SITE_MAX_FIELDS - 1;) {
		struct dump_field field = read_field(dump, fields.items[i]);
		bool is_witness = strstr(field.name, KPROBE_WITNESS_SUFFIX) && event->fields.count;
		if (is_witness)
			event->fields.items[event->fields.count - 1].witness = field.place;
		if (is_witness || !strncmp(field.name, "__", 2) || field.format == FORMAT_ABSENT)
			free(field.name);
		else
			vector_push(&event->fields, field);
	}
}

void dump_events_lay_out(struct kernel_dump *dump, const struct map *events,
			 struct ring_layout layouts[RING_EVENTS])
{
	for (size_t i = 0; i < RING_EVENTS; i++) {
		const struct ring_event_spec *spec = &ring_event_specs[i];
		map_each(struct dump_event, event, events) {
			if (strcmp(event->name, spec->name) != 0)
				continue;
			read_fields(dump, event);
			layouts[i].id = event->id;
			for (size_t j = 0; j < RING_EVENT_FIELDS && spec->fields[j]; j++)
				vector_each(field, &event->fields)
					if (!strcmp(field->name, spec->fields[j]))
						layouts[i].fields[j] = field->place;
		}
	}
}

bool dump_event_site(struct kernel_dump *dump, struct dump_event *event, struct hit_site *site)
{
	const char *own = strchr(event->name, ':') + 1, *function = strchr(own, '_');
	bool is_probe =
		function && !strncmp(event->name, KPROBE_GROUP_PREFIX, strlen(KPROBE_GROUP_PREFIX));
	if (is_probe && *own == KPROBE_FOR_RETURN)
		return false;
	*site = (struct hit_site){
		{.kind = SITE_KERNEL,
		 .name = is_probe ? xasprintf("kernel:%s%s", function + 1,
					      *own == KPROBE_AT_RETURN ? "%return" : "")
				  : xstrdup(event->name)}};
	read_fields(dump, event);
	vector_each(field, &event->fields)
		vector_push(&site->fields, (struct site_field){field->name, field->format,
							       MIN(field->place.size, 8)});
	return true;
}

static void append_counted(struct raw_hit *hit, struct bytes bytes, bool is_text)
{
	size_t whole = is_text ? strnlen((const char *)bytes.data, bytes.size) : bytes.size;
	size_t size = MIN(whole, MAX_COUNTED_BYTES), words = align_up(size, 8) / 8;
	hit->words[hit->word_count++] = size | (size < whole ? COUNTED_CUT : 0);
	memset(hit->words + hit->word_count, 0, 8 * words);
	memcpy(hit->words + hit->word_count, bytes.data, size);
	hit->word_count += words;
}

void dump_event_values(const struct dump_event *event, const struct ring_record *record,
		       struct raw_hit *hit)
{
	vector_each(field, &event->fields) {
		struct bytes bytes = ring_record_bytes(record, field->place, field->is_dynamic);
		if ((field->witness.offset &&
		     !ring_record_bytes(record, field->witness, true).size) ||
		    (!bytes.size && field->format != FORMAT_BYTES))
			hit->faults |= 1U << (field - event->fields.items);
		else if (format_is_counted(field->format))
			append_counted(hit, bytes, field->format == FORMAT_STRING);
		else
			hit->words[hit->word_count++] = ring_record_number(record, field->place);
	}
}

#endif
