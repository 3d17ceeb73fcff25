#include "server/translate/protection_keys.h"

#include <sys/platform/x86.h>

#include "server/process/xsave.h"

#define KEY_FIELD "ProtectionKey:"

struct keyed_mapping {
	struct range range;
	uint8_t key;
};

typedef VECTOR(struct keyed_mapping) keyed_mappings;

/* cpuid costs tens of microseconds in a virtual machine, and the C library has asked already. */
static bool machine_has_keys(void)
{
	return CPU_FEATURE_PRESENT(OSPKE);
}

/* Only smaps has the keys, and the kernel walks every page table to make it. So it is read just
 * once in a process that uses none. */
static void read_keys(struct program_code *program, keyed_mappings *keyed)
{
	if (program->keys == KEYS_UNUSED || !machine_has_keys())
		return;
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(proc_read(program->tid, "smaps", &text));
	if (!text.size && program->keys == KEYS_USED)
		vector_push(keyed, (struct keyed_mapping){{0, UINT64_MAX}, KEY_UNREADABLE});
	struct mapping mapping = {0};
	for (char *line = buffer_text(&text), *end; (end = strchr(line, '\n')); line = end + 1) {
		if (strchr("0123456789abcdef", *line)) {
			proc_next_mapping(&line, &mapping);
		} else if (mapping.readable && strncmp(line, KEY_FIELD, strlen(KEY_FIELD)) == 0) {
			uint8_t key = (uint8_t)strtoul(line + strlen(KEY_FIELD), NULL, 10);
			if (key)
				vector_push(keyed, (struct keyed_mapping){mapping.range, key});
		}
	}
	if (program->keys == KEYS_UNKNOWN)
		program->keys = keyed->count ? KEYS_USED : KEYS_UNUSED;
}

uint8_t protection_key_at(struct program_code *program, address_t address)
{
	AUTO_VECTOR keyed_mappings keyed = {0};
	read_keys(program, &keyed);
	vector_each(mapping, &keyed)
		if (range_contains(mapping->range, address))
			return mapping->key;
	return 0;
}

void protection_keys_list(struct program_code *program, range_list *ranges)
{
	AUTO_VECTOR keyed_mappings keyed = {0};
	read_keys(program, &keyed);
	vector_each(mapping, &keyed)
		vector_push(ranges, mapping->range);
}

bool protection_keys_deny_ours(struct thread *thread)
{
	if (!machine_has_keys())
		return false;
	CLEANUP(buffer_deinit) struct buffer area = {0};
	error_free(thread_read_xstate(thread, &area));
	struct xsave_layout layout = xsave_layout_of_area(area.data, area.size);
	const uint8_t *rights = xsave_component(&layout, &area, XSAVE_PKRU);
	return rights && *rights & 3;
}
