/* Fuzzes a core: its headers, its notes, and the memory that views and the server follow. The first
 * byte chooses the view. The checksums of our chunks are mended, so that a changed chunk is still
 * read and may disagree with the notes. */
#include "tests/fuzz/harness.h"

static void mend_checksums(uint8_t *at, const uint8_t *end)
{
	for (; (at = memmem(at, end - at, CHUNK_SYNC, CHUNK_SYNC_BYTES)); at++) {
		struct chunk_header header;
		if (end - at < CHUNK_HEADER_BYTES || !chunk_decode_header(&header, at) ||
		    header.fields_size + header.stored_size > end - at - CHUNK_HEADER_BYTES)
			continue;
		struct bytes fields = {at + CHUNK_HEADER_BYTES, header.fields_size};
		header.body_checksum = chunk_body_checksum(
			(struct bytes){fields.data + fields.size, header.stored_size});
		chunk_encode_header(&header, fields, at);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size)
		return 0;
	AUTO_FREE uint8_t *core = xmemdup(data + 1, size - 1);
	mend_checksums(core, core + size - 1);
	fuzz_read(data[0], (struct bytes){core, size - 1});
	return 0;
}
