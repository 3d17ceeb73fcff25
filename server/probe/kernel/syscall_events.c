/* Makes the hits of -E syscalls from the tracer's stops at system calls, which need no
 * privileges. */
#include "server/probe/compile/signatures.h"
#include "server/probe/kernel/kernel.h"
#include "server/process/syscall_table.h"

#define STRING_BYTES 256
#define BUFFER_BYTES 32
#define ARGUMENTS 6

struct open_syscall {
	const struct routine *routine;
	const char *signature;
	uint64_t time;
	struct syscall made;
	struct syscall_text {
		char bytes[STRING_BYTES];
		size_t size;
		bool known;
		bool cut;
	} texts[ARGUMENTS];
};

static const char *signature_for(int number)
{
	const char *signature = syscall_info(number)->signature;
	return signature ? signature : "pppppp:";
}

static const struct routine *routine_for(struct kernel *kernel, int number)
{
	struct routine *routine = (void *)(uintptr_t)map_get(&kernel->syscall_sites, number);
	if (routine || kernel->routines->count == MAX_ROUTINES)
		return routine;
	routine = routine_create(kernel->routines, 0);
	map_put(&kernel->syscall_sites, number, (uintptr_t)routine);
	const char *name = syscall_name_of(number);
	routine->site.about.kind = SITE_SYSCALL;
	routine->site.about.name =
		name ? name : routine_keep(routine, xasprintf("syscall_%d", number));
	for (const char *letter = signature_for(number); *letter != ':'; letter++) {
		struct site_field field = signature_field(*letter);
		field.name =
			routine_keep(routine, xasprintf("arg%zu", routine->site.fields.count + 1));
		vector_push(&routine->site.fields, field);
	}
	vector_push(&routine->site.fields, (struct site_field){"retval", FORMAT_ERRNO, 8});
	return routine;
}

static struct syscall_text read_text(struct thread *thread, address_t address, uint64_t size,
				     bool until_nul)
{
	struct syscall_text text = {0};
	size_t wanted = MIN(size, until_nul ? STRING_BYTES : BUFFER_BYTES);
	size_t got = read_as_program(thread, address, text.bytes, wanted);
	text.known = got || !wanted;
	text.size = until_nul ? strnlen(text.bytes, got) : got;
	text.cut = until_nul ? text.size == got : got < size;
	return text;
}

void syscall_events_enter(struct kernel_thread *self, int number)
{
	struct thread *thread = self->probed->thread;
	const struct routine *routine = routine_for(self->kernel, number);
	syscall_events_leave(self, false);
	if (!routine)
		return;
	struct open_syscall *call = self->syscall = xmalloc(sizeof(*call));
	*call = (struct open_syscall){routine, signature_for(number), trace_now(),
				      syscall_entered(thread_registers(thread))};
	for (size_t i = 0; call->signature[i] != ':'; i++) {
		if (call->signature[i] == 's')
			call->texts[i] =
				read_text(thread, call->made.arguments[i], UINT64_MAX, true);
		else if (call->signature[i] == 'b' && i + 1 < ARGUMENTS)
			call->texts[i] = read_text(thread, call->made.arguments[i],
						   call->made.arguments[i + 1], false);
	}
}

void syscall_events_leave(struct kernel_thread *self, bool returned)
{
	AUTO_FREE struct open_syscall *call = self->syscall;
	if (!call)
		return;
	self->syscall = NULL;
	struct thread *thread = self->probed->thread;
	int64_t result = returned ? (int64_t)thread_registers(thread)->rax : 0;
	CLEANUP(buffer_deinit) struct buffer hit = {0};
	hit_begin(&hit, call->routine->site.about.id, call->time);
	size_t i = 0;
	for (; call->signature[i] != ':'; i++) {
		struct syscall_text *text = &call->texts[i];
		if (call->signature[i] == 'r')
			*text = read_text(thread, call->made.arguments[i], MAX(result, 0), false);
		if (!format_is_counted(call->routine->site.fields.items[i].format))
			hit_append_word(&hit, call->made.arguments[i]);
		else if (!call->made.arguments[i])
			hit_append_counted(&hit, NULL, 0, COUNTED_NULL);
		else if (text->known)
			hit_append_counted(&hit, text->bytes, text->size,
					   text->cut ? COUNTED_CUT : 0);
		else
			hit_mark_fault(&hit, i);
	}
	if (returned)
		hit_append_word(&hit, result);
	else
		hit_mark_fault(&hit, i);
	self->kernel->take(self->probed, LANE_PROBES, call->routine, &hit);
}
