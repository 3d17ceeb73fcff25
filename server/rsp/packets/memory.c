/* Packets that read, write, search and sum memory. */
#include <inttypes.h>

#include "server/rsp/agent/tracepoints.h"
#include "server/rsp/packets/dispatch.h"

#define CHUNK_BYTES (UINT64_C(1) << 18)

static struct error *unreadable(address_t address)
{
	return error_new("cannot read memory at 0x%" PRIx64, address);
}

/* Reads from the current process, or from the trace frame that the client has chosen. */
static size_t read_some(struct session *session, address_t address, void *bytes, size_t size)
{
	if (tracing_shows_frame(session))
		return tracing_read_memory(session, address, bytes, size);
	pid_t pid = 0;
	error_free(session_process(session, &pid));
	return pid ? session_read_memory(session, pid, address, bytes, size) : 0;
}

/* Reads "ADDRESS,LENGTH" and as much of that memory as there is, up to `limit`. */
static struct error *fetch(struct request *request, size_t limit, struct buffer *bytes)
{
	struct session *session = request->session;
	address_t address = field_hex(request->fields);
	uint64_t size = field_hex_after(request->fields, ',');
	TRY(field_end(request->fields));
	size = MIN(size, limit);
	bytes->size = read_some(session, address, buffer_reserve(bytes, size), size);
	return size && !bytes->size ? unreadable(address) : NULL;
}

static struct error *read_hex(struct request *request)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	TRY(fetch(request, PACKET_MAX_SIZE / 2, &bytes));
	reply_hex(request->reply, bytes.data, bytes.size);
	request->unsupported = !bytes.size;
	return NULL;
}

static struct error *read_binary(struct request *request)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	TRY(fetch(request, PACKET_MAX_SIZE - 1, &bytes));
	buffer_append_byte(request->reply, 'b');
	reply_binary(request->reply, bytes.data, bytes.size, PACKET_MAX_SIZE - 1);
	return NULL;
}

static struct error *write_bytes(struct request *request)
{
	struct session *session = request->session;
	address_t address = field_hex(request->fields);
	uint64_t size = field_hex_after(request->fields, ',');
	field_expect(request->fields, ':');
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	if (request->variant == 'X')
		field_binary(request->fields, &bytes);
	else
		field_hex_bytes(request->fields, &bytes, SIZE_MAX);
	if (bytes.size != size)
		reader_fail(request->fields, "the data's length is not the one given");
	TRY(field_end(request->fields));
	if (!size) /* GDB tests for X with a write of no bytes. */
		return NULL;
	pid_t pid = 0;
	TRY(session_process(session, &pid));
	return session->target->write->memory(session->target, pid, address, bytes.data, size);
}

static struct error *search(struct request *request)
{
	struct session *session = request->session;
	address_t address = field_hex_after(request->fields, ':');
	uint64_t left = field_hex_after(request->fields, ';');
	field_expect(request->fields, ';');
	CLEANUP(buffer_deinit) struct buffer pattern = {0};
	field_binary(request->fields, &pattern);
	if (!pattern.size)
		reader_fail(request->fields, "the pattern is empty");
	TRY(field_end(request->fields));

	/* Successive reads overlap by all but one byte of the pattern. */
	AUTO_FREE uint8_t *window = xmalloc(CHUNK_BYTES + pattern.size);
	for (; left >= pattern.size; address += CHUNK_BYTES, left -= MIN(left, CHUNK_BYTES)) {
		size_t wanted = MIN(left, CHUNK_BYTES + pattern.size - 1);
		size_t got = read_some(session, address, window, wanted);
		const uint8_t *match = memmem(window, got, pattern.data, pattern.size);
		if (match) {
			buffer_printf(request->reply, "1,%" PRIx64, address + (match - window));
			return NULL;
		}
		/* GDB's own search also warns and stops. An error would fail the command. */
		if (got < wanted) {
			notice("warning: Unable to access target memory at 0x%" PRIx64
			       ", halting search.",
			       address + got);
			break;
		}
	}
	buffer_append_byte(request->reply, '0');
	return NULL;
}

/* GDB's CRC-32 takes the high bit first and has no final inversion, so zlib's does not serve. */
static struct error *checksum(struct request *request)
{
	address_t address = field_hex_after(request->fields, ':');
	uint64_t size = field_hex_after(request->fields, ',');
	TRY(field_end(request->fields));
	pid_t pid = 0;
	TRY(session_process(request->session, &pid));
	uint32_t table[256];
	for (uint32_t i = 0; i < ARRAY_SIZE(table); i++) {
		table[i] = i << 24;
		for (int bit = 0; bit < 8; bit++)
			table[i] = table[i] << 1 ^ (table[i] >> 31 ? 0x04c11db7 : 0);
	}
	AUTO_FREE uint8_t *chunk = xmalloc(CHUNK_BYTES);
	uint32_t crc = UINT32_MAX;
	for (uint64_t done = 0; done < size; done += CHUNK_BYTES) {
		size_t length = MIN(size - done, CHUNK_BYTES);
		if (!session_read_exactly(request->session, pid, address + done, chunk, length))
			return unreadable(address + done);
		for (size_t i = 0; i < length; i++)
			crc = crc << 8 ^ table[crc >> 24 ^ chunk[i]];
	}
	buffer_printf(request->reply, "C%" PRIx32, crc);
	return NULL;
}

const struct packet memory_packets[] = {
	{"m", read_hex, PACKET_INSPECTS},
	{"x", read_binary, PACKET_INSPECTS, "binary-upload+"},
	{"M", write_bytes, PACKET_WRITES, .variant = 'M'},
	{"X", write_bytes, PACKET_WRITES, .variant = 'X'},
	{"qSearch:memory", search},
	{"qCRC", checksum},
	{0},
};
