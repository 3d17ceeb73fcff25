#include "server/save/core/notes.h"

#include <elf.h>
#include <sys/procfs.h>

#include "server/process/xsave.h"
#include "server/save/chunks.h"

#define NOTE_XSAVE_LAYOUT 0x205 /* NT_X86_XSAVE_LAYOUT, which older headers lack */

static void append_padded(struct buffer *notes, const void *bytes, size_t size)
{
	buffer_append(notes, bytes, size);
	while (notes->size % 4)
		buffer_append_byte(notes, 0);
}

void notes_append_header(struct buffer *notes, const char *name, uint32_t type, size_t size)
{
	Elf64_Nhdr header = {strlen(name) + 1, size, type};
	buffer_append(notes, &header, sizeof(header));
	append_padded(notes, name, header.n_namesz);
}

static void append_note(struct buffer *notes, uint32_t type, const void *contents, size_t size)
{
	if (!size)
		return;
	bool linux_only = type == NT_X86_XSTATE || type == NOTE_XSAVE_LAYOUT;
	notes_append_header(notes, linux_only ? "LINUX" : "CORE", type, size);
	append_padded(notes, contents, size);
}

static struct timeval time_of_ticks(int64_t ticks)
{
	long rate = sysconf(_SC_CLK_TCK);
	return (struct timeval){ticks / rate, ticks % rate * 1000000 / rate};
}

static void append_status(struct buffer *notes, const struct snapshot *snapshot, pid_t tid,
			  const struct user_regs_struct *registers)
{
	struct stat_fields stat = thread_read_stat(tid);
	struct elf_prstatus status;
	memset(&status, 0, sizeof(status)); /* the padding too */
	status.pr_info.si_signo = snapshot->signal ? snapshot->signal->si_signo : 0;
	status.pr_cursig = (short)status.pr_info.si_signo;
	status.pr_sigpend = stat.at[STAT_PENDING];
	status.pr_sighold = stat.at[STAT_BLOCKED];
	status.pr_pid = tid;
	status.pr_ppid = (pid_t)stat.at[STAT_PARENT];
	status.pr_pgrp = (pid_t)stat.at[STAT_GROUP];
	status.pr_sid = (pid_t)stat.at[STAT_SESSION];
	status.pr_utime = time_of_ticks(stat.at[STAT_USER_TIME]);
	status.pr_stime = time_of_ticks(stat.at[STAT_SYSTEM_TIME]);
	status.pr_fpvalid = 1;
	memcpy(status.pr_reg, registers, sizeof(*registers));
	append_note(notes, NT_PRSTATUS, &status, sizeof(status));
}

static void append_identity(struct buffer *notes, const struct process *process)
{
	pid_t tid = process_live_tid(process);
	struct stat_fields stat = thread_read_stat(tid);
	struct elf_prpsinfo info;
	memset(&info, 0, sizeof(info));
	info.pr_sname = 'R';
	info.pr_nice = (char)stat.at[STAT_NICE];
	info.pr_flag = stat.at[STAT_FLAGS];
	info.pr_uid = proc_status_number(tid, "Uid", 10);
	info.pr_gid = proc_status_number(tid, "Gid", 10);
	info.pr_pid = process_pid(process);
	info.pr_ppid = (pid_t)stat.at[STAT_PARENT];
	info.pr_pgrp = (pid_t)stat.at[STAT_GROUP];
	info.pr_sid = (pid_t)stat.at[STAT_SESSION];
	memcpy(info.pr_fname, thread_read_name(info.pr_pid).text, sizeof(info.pr_fname) - 1);
	CLEANUP(buffer_deinit) struct buffer command = {0};
	error_free(proc_read(tid, "cmdline", &command));
	for (size_t i = 0; i < MIN(command.size, sizeof(info.pr_psargs) - 1); i++)
		info.pr_psargs[i] = (char)(command.data[i] ? command.data[i] : ' ');
	append_note(notes, NT_PRPSINFO, &info, sizeof(info));
}

static void append_files(struct buffer *notes, const struct core_regions *regions)
{
	CLEANUP(buffer_deinit) struct buffer table = {0};
	CLEANUP(buffer_deinit) struct buffer names = {0};
	uint64_t header[] = {0, PAGE_BYTES};
	buffer_append(&table, header, sizeof(header));
	vector_each(region, &regions->all) {
		const struct mapping *file = &region->mapping;
		if (!file->inode)
			continue;
		uint64_t entry[] = {file->range.begin, file->range.end, file->offset / PAGE_BYTES};
		buffer_append(&table, entry, sizeof(entry));
		buffer_append(&names, file->name, strlen(file->name) + 1);
		header[0]++;
	}
	memcpy(table.data, header, sizeof(header));
	buffer_append(&table, buffer_text(&names), names.size);
	append_note(notes, NT_FILE, table.data, table.size);
}

/* Appends the notes about the whole process, which the kernel puts after the first thread's
 * NT_PRSTATUS. */
static void append_shared(struct buffer *notes, const struct snapshot *snapshot,
			  const struct core_regions *regions)
{
	append_identity(notes, thread_process(snapshot->thread));
	if (snapshot->signal)
		append_note(notes, NT_SIGINFO, snapshot->signal, sizeof(*snapshot->signal));
	CLEANUP(buffer_deinit) struct buffer auxv = {0};
	error_free(proc_read(thread_tid(snapshot->thread), "auxv", &auxv));
	append_note(notes, NT_AUXV, auxv.data, auxv.size);
	append_files(notes, regions);
}

static void append_xstate(struct buffer *notes, const struct buffer *xstate)
{
	const size_t legacy = sizeof(struct user_fpregs_struct);
	if (xstate->size >= legacy)
		append_note(notes, NT_FPREGSET, xstate->data, legacy);
	if (xstate->size > legacy)
		append_note(notes, NT_X86_XSTATE, xstate->data, xstate->size);
}

/* A thread whose stack is lost would only mislead a debugger, so it has just its history. */
static void append_ended(struct buffer *notes, const struct snapshot *snapshot,
			 const struct thread_past *past)
{
	if (!past->ended || past->stack_lost)
		return;
	append_status(notes, snapshot, past->tid, &past->registers);
	append_xstate(notes, &past->xstate);
}

void notes_append_process(struct buffer *notes, const struct snapshot *snapshot,
			  const struct core_regions *regions)
{
	CLEANUP(buffer_deinit) struct buffer xstate = {0};
	CLEANUP(buffer_deinit) struct buffer layout = {0};
	if (snapshot->ended_first)
		append_ended(notes, snapshot, snapshot->ended_first);
	for (struct thread *thread = NULL; (thread = snapshot_next_thread(snapshot, thread));) {
		const struct thread_past *past = snapshot_past_of(snapshot, thread);
		append_status(notes, snapshot, thread_tid(thread),
			      past ? &past->registers : thread_registers(thread));
		if (thread == snapshot->thread)
			append_shared(notes, snapshot, regions);
		if (!past) /* a thread that waits in vfork has none to give */
			error_free(thread_read_xstate(thread, &xstate));
		append_xstate(notes, past ? &past->xstate : &xstate);
		if (!layout.size)
			xsave_describe_area(&layout, past ? &past->xstate : &xstate);
	}
	vector_each(past, &snapshot->others)
		if (*past != snapshot->ended_first)
			append_ended(notes, snapshot, *past);
	append_note(notes, NOTE_XSAVE_LAYOUT, layout.data, layout.size);
}
