/* Packets that list a process's shared libraries, from the dynamic linker's lists in its memory.
 * That memory may be corrupt, so every walk is bounded. */
#include <elf.h>
#include <inttypes.h>
#include <limits.h>

#include "base/auxv.h"
#include "base/printable.h"
#include "decoder/format/source.h"
#include "server/rsp/packets/dispatch.h"

#define MAX_ENTRIES 65536
#define MAX_NAMESPACES 256

/* link_entry and rendezvous have the layouts of struct link_map and struct r_debug in <link.h>,
 * with addresses as numbers. */
struct link_entry {
	address_t bias, name, dynamic, next, previous;
};

struct rendezvous {
	int32_t version;
	address_t first, breakpoint, state, linker_base;
};

struct library_walk {
	struct session *session;
	pid_t pid;
	struct buffer *xml;
	bool has_unprintable_name;
	address_t namespace; /* the address of the current namespace's rendezvous */
};

static bool peek(const struct library_walk *walk, address_t address, void *bytes, size_t size)
{
	return address && session_read_exactly(walk->session, walk->pid, address, bytes, size);
}

/* Returns the address of the program's dynamic section, or 0. */
static address_t find_dynamic(const struct library_walk *walk)
{
	CLEANUP(buffer_deinit) struct buffer auxv = {0};
	error_free(walk->session->ops->read_auxv(walk->session->target, walk->pid, &auxv));
	address_t headers = auxv_get(bytes_of(&auxv), AT_PHDR);
	uint64_t count = auxv_get(bytes_of(&auxv), AT_PHNUM);
	address_t bias = 0;
	address_t dynamic = 0;
	bool placed = false;
	Elf64_Phdr header;
	for (uint64_t i = 0; i < MIN(count, MAX_ENTRIES); i++) {
		if (!peek(walk, headers + i * sizeof(header), &header, sizeof(header)))
			return 0;
		if (header.p_type == PT_PHDR) {
			bias = headers - header.p_vaddr;
			placed = true;
		} else if (header.p_type == PT_DYNAMIC) {
			dynamic = header.p_vaddr;
		}
	}
	return placed && dynamic ? bias + dynamic : 0;
}

/* Returns the address of the DT_DEBUG slot, or 0. The dynamic linker puts the address of the
 * rendezvous there once it has started. */
static address_t find_debug_slot(const struct library_walk *walk)
{
	address_t dynamic = find_dynamic(walk);
	Elf64_Dyn entry;
	for (size_t i = 0; dynamic && i < MAX_ENTRIES; i++) {
		if (!peek(walk, dynamic + i * sizeof(entry), &entry, sizeof(entry)) ||
		    entry.d_tag == DT_NULL)
			break;
		if (entry.d_tag == DT_DEBUG)
			return dynamic + i * sizeof(entry) + offsetof(Elf64_Dyn, d_un);
	}
	return 0;
}

static void append_entries(struct library_walk *walk, address_t address, address_t previous)
{
	struct link_entry entry;
	for (size_t i = 0; i < MAX_ENTRIES && peek(walk, address, &entry, sizeof(entry)); i++) {
		if (entry.previous != previous) {
			notice("warning: Corrupted shared library list: 0x%" PRIx64
			       " != 0x%" PRIx64,
			       previous, entry.previous);
			return;
		}
		char name[PATH_MAX];
		name[session_read_memory(walk->session, walk->pid, entry.name, name,
					 sizeof(name) - 1)] = '\0';
		walk->has_unprintable_name |= !is_printable(name);
		/* GDB may open the file without us, and would wait for ever on a pipe. Names are
		 * trusted only from a real process of this machine, and not from a core. */
		if (*name && (walk->session->target->launch || !irregular_file_kind(name))) {
			buffer_append_text(walk->xml, "<library name=\"");
			reply_xml_text(walk->xml, name);
			buffer_printf(walk->xml,
				      "\" lm=\"0x%" PRIx64 "\" l_addr=\"0x%" PRIx64
				      "\" l_ld=\"0x%" PRIx64 "\" lmid=\"0x%" PRIx64 "\"/>",
				      address, entry.bias, entry.dynamic, walk->namespace);
		}
		previous = address;
		address = entry.next;
	}
}

/* The first entry of the first namespace is the program itself. From version 2 on, a rendezvous is
 * followed by the address of the next namespace's. */
static void append_namespaces(struct library_walk *walk)
{
	struct rendezvous rendezvous;
	struct link_entry program;
	if (!peek(walk, walk->namespace, &rendezvous, sizeof(rendezvous)) ||
	    !peek(walk, rendezvous.first, &program, sizeof(program))) {
		buffer_append_text(walk->xml, ">");
		return;
	}
	buffer_printf(walk->xml, " main-lm=\"0x%" PRIx64 "\">", rendezvous.first);
	append_entries(walk, program.next, rendezvous.first);
	for (int i = 0; i < MAX_NAMESPACES && rendezvous.version >= 2; i++) {
		if (!peek(walk, walk->namespace + sizeof(rendezvous), &walk->namespace,
			  sizeof(address_t)) ||
		    !peek(walk, walk->namespace, &rendezvous, sizeof(rendezvous)))
			return;
		append_entries(walk, rendezvous.first, 0);
	}
}

static struct error *read_list(struct request *request)
{
	struct session *session = request->session;
	struct buffer *xml = request->reply;
	struct library_walk walk = {session, .xml = xml};
	TRY(session_process(session, &walk.pid));
	if (session->ops->list_libraries)
		return session->ops->list_libraries(session->target, walk.pid, xml);
	address_t start = 0;
	address_t previous = 0;
	while (reader_left(request->fields)) {
		struct reader item = field_until(request->fields, ";");
		if (field_accept(&item, "start="))
			start = field_hex(&item);
		else if (field_accept(&item, "prev="))
			previous = field_hex(&item);
		else if (field_accept(&item, "lmid="))
			walk.namespace = field_hex(&item);
		field_accept(request->fields, ";");
	}
	/* After an error GDB looks for the list by itself, through symbols. That finds the list of
	 * a static program that calls dlopen, and of a program that was started as an argument of
	 * ld.so. */
	if (!start && !peek(&walk, find_debug_slot(&walk), &walk.namespace, sizeof(address_t)))
		return error_new("the program has no DT_DEBUG entry");
	buffer_append_text(xml, "<library-list-svr4 version=\"1.0\"");
	if (start) {
		buffer_append_text(xml, ">");
		append_entries(&walk, start, previous);
	} else {
		append_namespaces(&walk);
	}
	buffer_append_text(xml, "</library-list-svr4>");
	return walk.has_unprintable_name ? error_new("XML cannot hold the name of a library")
					 : NULL;
}

/* LLDB asks for the DT_DEBUG slot. Without an answer it takes main-lm for the slot, and finds no
 * library. */
static struct error *locate_debug_slot(struct request *request)
{
	struct library_walk walk = {request->session};
	TRY(session_process(walk.session, &walk.pid));
	address_t slot = find_debug_slot(&walk);
	buffer_printf(request->reply, "%" PRIx64, slot);
	return slot ? NULL : error_new("the program has no DT_DEBUG entry");
}

const struct packet library_packets[] = {
	{"qXfer:libraries-svr4:read", read_list, PACKET_DOCUMENT | PACKET_XML,
	 "qXfer:libraries-svr4:read+;augmented-libraries-svr4-read+"},
	{"qShlibInfoAddr", locate_debug_slot},
	{0},
};
