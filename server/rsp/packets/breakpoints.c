/* Packets that insert and remove breakpoints and watchpoints. */
#include "server/rsp/agent/breakpoints.h"
#include "server/rsp/packets/dispatch.h"

/* Reads "KIND,ADDRESS,SIZE", then any conditions and commands. */
static struct error *read_breakpoint(struct request *request, struct client_breakpoint *breakpoint)
{
	struct reader *fields = request->fields;
	uint64_t kind = field_hex(fields);
	address_t address = field_hex_after(fields, ',');
	breakpoint->range = range_sized(address, field_hex_after(fields, ','));
	breakpoint->kind = MIN(kind, BREAKPOINT_ACCESS);
	for (expression_list *list = &breakpoint->conditions;;) {
		if (field_accept(fields, "X")) {
			struct buffer code = {0};
			agent_read(fields, &code);
			vector_push(list, code);
		} else if (field_accept(fields, "cmds:")) {
			breakpoint->persists = field_hex(fields);
			field_expect(fields, ',');
			list = &breakpoint->commands;
		} else if (!field_accept(fields, ";")) {
			break;
		}
	}
	/* When read watchpoints are unsupported, GDB makes do with an access watchpoint. */
	request->unsupported = kind > BREAKPOINT_ACCESS || kind == BREAKPOINT_READ;
	return field_end(fields);
}

/* Serves Z and z. GDB inserts a breakpoint again to change its conditions. On a target that cannot
 * run, breakpoints succeed and do nothing, since GDB keeps its own breakpoints for going through a
 * history. */
static struct error *change(struct request *request)
{
	struct session *session = request->session;
	CLEANUP(client_breakpoint_free)
	struct client_breakpoint *breakpoint = xcalloc(1, sizeof(*breakpoint));
	TRY(read_breakpoint(request, breakpoint));
	if (!request->unsupported && !session->target->run && request->variant == 'Z' &&
	    breakpoint->kind > BREAKPOINT_HARDWARE) {
		notice("this file holds branches and no values, so a watchpoint would never fire; "
		       "use a breakpoint, or run the program again under `trstub gdb --values`");
		return error_new("a watchpoint needs values");
	}
	if (request->unsupported || !session->target->run)
		return NULL;
	pid_t pid = 0;
	TRY(session_process(session, &pid));
	return request->variant == 'Z'
		       ? breakpoints_insert(session, pid, &breakpoint)
		       : breakpoints_remove(session, pid, breakpoint->kind, breakpoint->range);
}

const struct packet breakpoint_packets[] = {
	{"Z", change, 0, "ConditionalBreakpoints+;BreakpointCommands+", .variant = 'Z'},
	{"z", change, .variant = 'z'},
	{0},
};
