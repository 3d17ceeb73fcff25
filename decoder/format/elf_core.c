/* libelf would read a whole note segment into memory, our traces included, and gives up on a file
 * that was cut. So the few headers of a core are read here. */
#include "decoder/format/elf_core.h"

#include <elf.h>
#include <sys/procfs.h>

#include "base/reader.h"
#include "base/sorted.h"
#include "decoder/format/wrong_file.h"

#define MAX_SEGMENTS (UINT32_C(1) << 22)
#define MAX_NOTE_BYTES (UINT32_C(64) << 20)

static bool read_exactly(const struct elf_core *core, uint64_t offset, void *bytes, size_t size)
{
	return source_read(core->source, offset, bytes, size) == size;
}

static void take_status(struct elf_core *core, struct bytes note)
{
	struct elf_prstatus status;
	if (note.size < sizeof(status))
		return;
	memcpy(&status, note.data, sizeof(status));
	struct core_thread thread = {.tid = status.pr_pid, .signal = status.pr_cursig};
	memcpy(&thread.registers, status.pr_reg, sizeof(thread.registers));
	vector_push(&core->threads, thread);
}

static void take_process(struct elf_core *core, struct bytes note)
{
	struct elf_prpsinfo info;
	if (note.size < sizeof(info))
		return;
	memcpy(&info, note.data, sizeof(info));
	core->pid = info.pr_pid;
	core->parent = info.pr_ppid;
	memcpy(core->name, info.pr_fname, sizeof(info.pr_fname));
	memcpy(core->command, info.pr_psargs, sizeof(info.pr_psargs));
}

static void take_files(struct elf_core *core, struct bytes note)
{
	const size_t entry_bytes = 3 * sizeof(uint64_t);
	struct reader names = reader_over(note.data, note.size);
	uint64_t count = reader_number(&names, 8);
	uint64_t page_size = reader_number(&names, 8);
	if (count > reader_left(&names) / entry_bytes)
		return;
	struct reader entries =
		reader_over(reader_bytes(&names, count * entry_bytes), count * entry_bytes);
	while (reader_left(&entries)) {
		struct core_file file;
		file.range.begin = reader_number(&entries, 8);
		file.range.end = reader_number(&entries, 8);
		file.offset = reader_number(&entries, 8) * page_size;
		const char *path = reader_text(&names);
		if (!path)
			return;
		file.path = xstrdup(path);
		vector_push(&core->files, file);
	}
}

static void replace(struct buffer *buffer, struct bytes note)
{
	buffer->size = 0;
	buffer_append(buffer, note.data, note.size);
}

/* A thread's notes follow its NT_PRSTATUS. */
static void take_note(struct elf_core *core, uint32_t type, struct bytes note)
{
	struct core_thread *thread =
		core->threads.count ? &core->threads.items[core->threads.count - 1] : NULL;
	if (type == NT_PRSTATUS) {
		take_status(core, note);
	} else if (type == NT_PRPSINFO) {
		take_process(core, note);
	} else if (type == NT_FILE) {
		take_files(core, note);
	} else if (type == NT_AUXV) {
		replace(&core->auxv, note);
	} else if (thread && type == NT_SIGINFO && note.size >= sizeof(siginfo_t)) {
		memcpy(&thread->siginfo, note.data, sizeof(siginfo_t));
		thread->has_siginfo = true;
	} else if (thread &&
		   (type == NT_X86_XSTATE || (type == NT_FPREGSET && !thread->xstate.size))) {
		replace(&thread->xstate, note);
	}
}

static struct error *read_notes(struct elf_core *core, struct extent notes)
{
	CLEANUP(buffer_deinit) struct buffer contents = {0};
	uint64_t end = notes.offset + notes.size;
	Elf64_Nhdr header;
	for (uint64_t at = notes.offset; at + sizeof(header) <= end;) {
		char name[16] = "";
		if (!read_exactly(core, at, &header, sizeof(header)) ||
		    !(header.n_namesz | header.n_descsz | header.n_type))
			break;
		if (header.n_namesz < sizeof(name))
			source_read(core->source, at + sizeof(header), name, header.n_namesz);
		uint64_t start = at + sizeof(header) + align_up(header.n_namesz, 4);
		if (start > end)
			break;
		if (!strcmp(name, "VMCOREINFO"))
			return wrong_file("a dump of the kernel itself");
		struct extent note = {start, MIN(header.n_descsz, end - start)};
		at = start + align_up(header.n_descsz, 4);
		if (!strcmp(name, TRACE_NOTE_NAME) && header.n_type == TRACE_NOTE_TYPE) {
			vector_push(&core->traces, note);
		} else if ((!strcmp(name, "CORE") || !strcmp(name, "LINUX")) && note.size &&
			   note.size <= MAX_NOTE_BYTES) {
			uint8_t *bytes = buffer_reserve(&contents, note.size);
			if (read_exactly(core, note.offset, bytes, note.size))
				take_note(core, header.n_type, (struct bytes){bytes, note.size});
		}
	}
	return NULL;
}

static struct error *take_segment(struct elf_core *core, const Elf64_Phdr *header)
{
	uint64_t offset = MIN(header->p_offset, core->source->size);
	struct extent stored = {offset, MIN(header->p_filesz, core->source->size - offset)};
	core->cut |= stored.size < header->p_filesz;
	core->end = MAX(core->end, stored.size ? stored.offset + stored.size : 0);
	if (header->p_type == PT_NOTE)
		return read_notes(core, stored);
	if (header->p_type == PT_LOAD && header->p_memsz) {
		stored.size = MIN(stored.size, header->p_memsz);
		vector_push(&core->segments,
			    (struct core_segment){range_sized(header->p_vaddr, header->p_memsz),
						  header->p_flags, stored});
	}
	return NULL;
}

static struct error *count_segments(const struct elf_core *core, const Elf64_Ehdr *header,
				    uint32_t *count)
{
	if (header->e_type != ET_CORE)
		return wrong_file(header->e_type == ET_REL ? "an object file"
							   : "a program or a library");
	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64)
		return error_new(
			"it is the core of a process that is not x86-64, and only those are read");
	*count = header->e_phnum;
	Elf64_Shdr first;
	if (*count == PN_XNUM && read_exactly(core, header->e_shoff, &first, sizeof(first)))
		*count = first.sh_info;
	if (header->e_phentsize != sizeof(Elf64_Phdr))
		return error_new("the core's header is damaged");
	if (*count > MAX_SEGMENTS)
		return error_new("the core is past the limit of %u segments", MAX_SEGMENTS);
	return NULL;
}

struct error *elf_core_init(struct elf_core *core, const struct source *source)
{
	*core = (struct elf_core){.source = source};
	Elf64_Ehdr header;
	if (!read_exactly(core, 0, &header, sizeof(header)))
		return error_new("it is cut short inside its ELF header; " CORE_CUT_CAUSES);
	uint32_t count = 0;
	TRY(count_segments(core, &header, &count));
	uint64_t note_bytes = 0;
	for (uint32_t i = 0; i < count; i++) {
		Elf64_Phdr segment;
		if (!read_exactly(core, header.e_phoff + i * sizeof(segment), &segment,
				  sizeof(segment))) {
			core->cut = true;
			break;
		}
		/* Segments that overlap must not make us read the same notes without end. */
		if (segment.p_type == PT_NOTE && note_bytes > source->size)
			continue;
		note_bytes += segment.p_type == PT_NOTE ? MIN(segment.p_filesz, source->size) : 0;
		TRY(take_segment(core, &segment));
	}
	if (!core->threads.count && !core->traces.count)
		return core->cut
			       ? error_new("the core is cut short before the notes that describe "
					   "its threads; " CORE_CUT_CAUSES)
			       : error_new("it is a core with no notes, or with damaged ones, and "
					   "one that describes its threads was expected");
	if (!core->pid && core->threads.count)
		core->pid = core->threads.items[0].tid;
	SORT_BY_ADDRESS(&core->segments);
	return NULL;
}

void elf_core_deinit(struct elf_core *core)
{
	vector_each(thread, &core->threads)
		buffer_deinit(&thread->xstate);
	vector_each(file, &core->files)
		free(file->path);
	vector_deinit(&core->threads);
	vector_deinit(&core->segments);
	vector_deinit(&core->files);
	vector_deinit(&core->traces);
	buffer_deinit(&core->auxv);
}

const struct core_segment *elf_core_segment(const struct elf_core *core, address_t address)
{
	size_t after = COUNT_UP_TO(&core->segments, address);
	const struct core_segment *segment = after ? &core->segments.items[after - 1] : NULL;
	return segment && range_contains(segment->range, address) ? segment : NULL;
}

size_t elf_core_read(const struct elf_core *core, address_t address, void *bytes, size_t size)
{
	size_t done = 0;
	while (done < size) {
		const struct core_segment *segment = elf_core_segment(core, address + done);
		uint64_t skip = segment ? address + done - segment->range.begin : 0;
		if (!segment || skip >= segment->stored.size)
			break;
		size_t count = source_read(core->source, segment->stored.offset + skip,
					   (char *)bytes + done,
					   MIN(size - done, segment->stored.size - skip));
		if (!count)
			break;
		done += count;
	}
	return done;
}
