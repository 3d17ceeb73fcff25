/* The state behind tracepoints.h, which the files that run, collect and show a trace share with the
 * tracepoint packets. */
#pragma once

#include "server/rsp/agent/evaluation.h"
#include "server/rsp/agent/trace_buffer.h"
#include "server/rsp/agent/tracepoints.h"

struct trace_action {
	char kind; /* 'R' registers, 'M' memory or 'X' an expression */
	int base;  /* the register that `offset` is from, or -1 */
	uint64_t offset;
	uint64_t size;
	struct buffer code;
};

typedef VECTOR(struct trace_action) trace_action_list;

/* One location of a tracepoint. */
struct gdb_tracepoint {
	unsigned number;
	address_t address;
	pid_t pid;
	bool enabled;
	bool installed;          /* the target has its breakpoint */
	uint64_t step_count;     /* instructions of `while-stepping` */
	uint64_t pass_count;     /* hits after which the run stops, or 0 */
	struct buffer condition; /* empty if there is none */
	trace_action_list actions;
	trace_action_list step_actions;
	bool defining_steps;    /* the actions still to come are step actions */
	char *options;          /* the counts and the condition, as the client sent them */
	string_list definition; /* actions and source text as sent, for a later client */
	uint64_t hits;
	uint64_t bytes_used;
};

/* A trace state variable, which GDB's `tvariable` defines. */
struct trace_variable {
	unsigned number;
	char *name;
	uint64_t initial;
	uint64_t value;
};

/* A thread in the `while-stepping` of a tracepoint. */
struct trace_stepping {
	pid_t tid;
	size_t tracepoint; /* an index into tracing.points */
	uint64_t left;     /* steps still to collect */
};

enum trace_note {
	NOTE_USER,
	NOTE_NOTES,
	NOTE_STOP,
	TRACE_NOTES
};

struct tracing {
	VECTOR(struct gdb_tracepoint) points;
	VECTOR(struct trace_variable) variables;
	VECTOR(struct trace_stepping) steppings;
	VECTOR(struct range) read_only; /* memory that a frame shows from the live process */
	struct trace_buffer buffer;
	bool running;
	bool disconnected;   /* the run goes on without the client */
	char *stop_reason;   /* in the words of qTStatus; NULL before the first run ends */
	uint64_t start_time; /* microseconds since 1970 */
	uint64_t stop_time;
	char *notes[TRACE_NOTES]; /* in hexadecimal, or NULL */
	int64_t frame;            /* the frame that the client has chosen, or -1 */
	string_list upload;       /* what qTsP or qTsV has yet to give, last first */
};

/* The stub supplies this variable itself. Its value is in microseconds since 1970. */
#define TRACE_TIMESTAMP "trace_timestamp"

/* Ends any run, and drops the tracepoints, variables and frames. */
void tracing_reset(struct session *session);
struct error *tracing_start(struct session *session) MUST_CHECK;
/* Ends the run, if there is one, and removes its breakpoints. Takes ownership of `reason`. */
void tracing_stop(struct session *session, char *reason);
/* Inserts the tracepoint's breakpoint in the target. */
struct error *tracing_install(struct session *session, struct gdb_tracepoint *point) MUST_CHECK;
void tracepoint_deinit(struct gdb_tracepoint *point);

/* Ends the run, and gives the error's message and the tracepoint's number as the reason. */
void tracing_stop_on_error(struct session *session, unsigned tracepoint, const struct error *error);
/* If the client has chosen no frame, tracing_chosen_frame returns NULL and tracing_chosen_blocks an
 * empty reader. */
const struct trace_frame *tracing_chosen_frame(const struct tracing *tracing);
struct reader tracing_chosen_blocks(const struct tracing *tracing);
