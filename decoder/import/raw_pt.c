/* Imports bare PT packets, given the ELF files that ran. This file also has the writing that the
 * importers share. */
#include <errno.h>
#include <gelf.h>
#include <sys/mman.h>

#include "base/vector.h"
#include "decoder/format/build_id.h"
#include "decoder/import/import.h"
#include "decoder/import/pt_clock.h"

#define PIECE_BYTES (1 << 20)
/* Raw packets name no process, so the trace gets this number as its pid and its tid. */
#define ONLY_ID 1

void import_write_recording(struct trace_writer *writer, const struct pt_origin *origin,
			    uint64_t last_time, uint64_t ticks_per_second)
{
	trace_writer_use_counter(writer, last_time, ticks_per_second);
	trace_write(writer,
		    &(struct chunk){.type = CHUNK_RECORDING,
				    .recording = {.recorder = "pt",
						  .writer = "trview import " PACKAGE_VERSION,
						  .whole = true,
						  .timed_calls = last_time && ticks_per_second,
						  .cpu_family = origin->family,
						  .cpu_model = origin->model,
						  .cpu_stepping = origin->stepping}});
}

void import_write_packets(struct trace_writer *writer, pid_t tid, struct bytes packets,
			  bool after_loss, const struct pt_origin *origin)
{
	struct chunk chunk = {.type = CHUNK_PT,
			      .history = {.tid = tid,
					  .after_loss = after_loss,
					  .mtc_period = origin->mtc_period,
					  .tsc_art_numerator = origin->tsc_art_numerator,
					  .tsc_art_denominator = origin->tsc_art_denominator}};
	while (packets.size) {
		size_t most = MIN(packets.size, CHUNK_MAX_BODY);
		chunk.history.pc = 0;
		chunk.body =
			(struct bytes){packets.data, pt_find_cut(packets.data, most, PIECE_BYTES,
								 &chunk.history.pc)};
		trace_write(writer, &chunk);
		packets = (struct bytes){packets.data + chunk.body.size,
					 packets.size - chunk.body.size};
		chunk.history.start = chunk.history.pc;
		chunk.history.after_loss = !chunk.history.pc;
	}
}

struct placed_module {
	char *path;
	struct build_id id;
	VECTOR(struct chunk_map) maps;
};

static void end_elf(Elf **elf)
{
	elf_end(*elf);
}

static struct error *place_module(const struct import_module *module, struct placed_module *placed)
{
	CLEANUP(source_close) struct source file = {.fd = -1};
	TRY(source_open(&file, module->path));
	placed->path = realpath(module->path, NULL);
	if (!placed->path)
		return error_errno(errno, "cannot find %s", module->path);
	elf_version(EV_CURRENT);
	CLEANUP(end_elf) Elf *elf = elf_begin(file.fd, ELF_C_READ, NULL);
	GElf_Ehdr header;
	if (!elf || !gelf_getehdr(elf, &header) || header.e_machine != EM_X86_64)
		return error_new("%s is not an x86-64 program or library", module->path);
	if (header.e_type != ET_EXEC && !module->has_address)
		return error_new(
			"%s can be loaded anywhere; say where it was, as --elf %s@ADDRESS, with "
			"the start of its first line in /proc/PID/maps",
			module->path, module->path);
	placed->id = build_id_of_file(&file);

	bool first = true;
	uint64_t bias = 0;
	GElf_Phdr segment;
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD)
			continue;
		uint64_t skew = segment.p_vaddr % PAGE_BYTES;
		if (first && module->has_address)
			bias = module->address - (segment.p_vaddr - skew);
		first = false;
		struct chunk_map map = {
			.pid = ONLY_ID,
			.range =
				range_sized(segment.p_vaddr - skew + bias, segment.p_filesz + skew),
			.offset = segment.p_offset - skew,
			.protection = PROT_READ | PROT_EXEC,
			.path = placed->path,
			.build_id = {placed->id.bytes, placed->id.size},
		};
		if (segment.p_flags & PF_X)
			vector_push(&placed->maps, map);
	}
	return placed->maps.count ? NULL : error_new("%s has no code to load", module->path);
}

static void write_raw(struct trace_writer *writer, struct bytes packets,
		      const struct placed_module *placed, size_t count,
		      const struct pt_origin *origin)
{
	struct range times = pt_time_span(packets, origin, 0);
	import_write_recording(writer, origin, times.end, 0);
	const char *program = count ? placed[0].path : "";
	trace_write(writer, &(struct chunk){.type = CHUNK_PROCESS,
					    .process = {.pid = ONLY_ID,
							.origin = PROCESS_ATTACHED,
							.program = program}});
	trace_write(writer, &(struct chunk){.type = CHUNK_THREAD,
					    .thread = {ONLY_ID, ONLY_ID, times.begin,
						       .name = basename(program)}});
	for (size_t i = 0; i < count; i++)
		vector_each(map, &placed[i].maps)
			trace_write(writer, &(struct chunk){.type = CHUNK_MAP, .map = *map});
	import_write_packets(writer, ONLY_ID, packets, false, origin);
}

struct error *import_raw_pt(struct trace_writer *writer, const char *name, struct bytes packets,
			    const struct import_module *modules, size_t module_count,
			    struct pt_origin origin)
{
	if (packets.size >= 8 && memcmp(packets.data, "PERFILE2", 8) == 0)
		return error_new("%s was written by perf; give it with --perf", name);
	if (pt_find_sync(packets.data, packets.size, 0) == packets.size)
		return error_new(
			"%s has no PSB packet to start decoding at; it is not Intel PT, or is too "
			"short",
			name);
	AUTO_FREE struct placed_module *placed = xcalloc(module_count, sizeof(*placed));
	struct error *error = NULL;
	for (size_t i = 0; i < module_count && !error; i++)
		error = place_module(&modules[i], &placed[i]);
	if (!error)
		write_raw(writer, packets, placed, module_count, &origin);
	for (size_t i = 0; i < module_count; i++) {
		free(placed[i].path);
		vector_deinit(&placed[i].maps);
	}
	return error;
}
