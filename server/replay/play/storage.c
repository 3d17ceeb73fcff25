#include "server/replay/play/storage.h"

#include "server/process/xsave.h"
#include "server/replay/accesses.h"
#include "server/replay/play/player.h"

#define MOST_MEMORY_BYTES (1 << 20)
#define XMM_AT 160 /* in the XSAVE area */
#define XMM_BYTES 16
#define YMM_BYTES 32

bool storage_is_sound(struct storage storage)
{
	if (storage.range.begin >= storage.range.end)
		return false;
	if (storage.kind == STORAGE_MEMORY)
		return !storage.number && storage_size(storage) <= MOST_MEMORY_BYTES;
	if (storage.kind == STORAGE_GENERAL)
		return storage.number < 16 && storage.range.end <= sizeof(uint64_t);
	return storage.kind == STORAGE_VECTOR && storage.number < 32 &&
	       storage.range.end <= VECTOR_REGISTER_BYTES;
}

struct storage storage_of_register(ZydisRegister name)
{
	ZydisRegisterClass class = ZydisRegisterGetClass(name);
	size_t size = ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, name) / 8;
	bool high = name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_BH;
	if (class >= ZYDIS_REGCLASS_GPR8 && class <= ZYDIS_REGCLASS_GPR64)
		return (struct storage){STORAGE_GENERAL, access_register_number(name),
					range_sized(high, size)};
	if (class >= ZYDIS_REGCLASS_XMM && class <= ZYDIS_REGCLASS_ZMM)
		return (struct storage){
			STORAGE_VECTOR, (uint8_t)ZydisRegisterGetId(name), {0, size}};
	return (struct storage){STORAGE_NONE};
}

/* Returns a byte of a vector register in an XSAVE area, or NULL if the CPU has none. */
static uint8_t *vector_byte(const struct xsave_layout *layout, const struct buffer *area,
			    size_t number, size_t byte, enum xsave_component *component)
{
	size_t at = XMM_AT + number * XMM_BYTES + byte;
	*component = XSAVE_SSE;
	if (number >= 16) {
		*component = XSAVE_ZMM_HIGH;
		at = (number - 16) * VECTOR_REGISTER_BYTES + byte;
	} else if (byte >= YMM_BYTES) {
		*component = XSAVE_ZMM_UPPER;
		at = number * YMM_BYTES + byte - YMM_BYTES;
	} else if (byte >= XMM_BYTES) {
		*component = XSAVE_AVX;
		at = number * XMM_BYTES + byte - XMM_BYTES;
	}
	uint8_t *bytes = xsave_component(layout, area, *component);
	return bytes ? bytes + at : NULL;
}

/* Stores a pointer to each of the storage's bytes in the record of a thread. */
static void find_bytes(struct played_thread *thread, struct storage storage, bool for_writing,
		       uint8_t *pointers[VECTOR_REGISTER_BYTES])
{
	if (storage.kind == STORAGE_GENERAL) {
		uint8_t *word =
			(uint8_t *)native_register(&thread->shown.registers, storage.number);
		for (size_t i = 0; i < storage_size(storage); i++)
			pointers[i] = word + storage.range.begin + i;
		return;
	}
	struct xsave_layout layout = xsave_layout_of_host();
	xsave_fill_unused(&layout, &thread->xstate);
	for (size_t i = 0; i < storage_size(storage); i++) {
		enum xsave_component component;
		pointers[i] = vector_byte(&layout, &thread->xstate, storage.number,
					  storage.range.begin + i, &component);
		if (pointers[i] && for_writing)
			xsave_mark_used(&thread->xstate, component);
	}
}

void storage_read(const struct playback *playback, pid_t tid, struct storage storage,
		  uint8_t *bytes)
{
	struct played_thread *thread = playback_thread(playback, tid);
	uint8_t *pointers[VECTOR_REGISTER_BYTES] = {0};
	memset(bytes, 0, storage_size(storage));
	if (storage.kind == STORAGE_MEMORY)
		process_read(playback->process, storage.range.begin, bytes, storage_size(storage));
	else if (thread)
		find_bytes(thread, storage, false, pointers);
	for (size_t i = 0; i < ARRAY_SIZE(pointers); i++)
		if (pointers[i])
			bytes[i] = *pointers[i];
}

struct error *storage_write(struct playback *playback, pid_t tid, struct storage storage,
			    const uint8_t *bytes)
{
	uint8_t *pointers[VECTOR_REGISTER_BYTES] = {0};
	if (storage.kind == STORAGE_MEMORY)
		return process_write(playback->process, storage.range.begin, bytes,
				     storage_size(storage));
	find_bytes(playback_thread(playback, tid), storage, true, pointers);
	for (size_t i = 0; i < ARRAY_SIZE(pointers); i++)
		if (pointers[i])
			*pointers[i] = bytes[i];
	return NULL;
}
