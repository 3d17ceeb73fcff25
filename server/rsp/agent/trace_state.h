/* The state behind tracepoints.h. */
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
	bool installed;
	uint64_t step_count;
	uint64_t pass_count;
	struct buffer condition; /* empty if there is none */
	trace_action_list actions;
	trace_action_list step_actions;
	bool defining_steps;    /* the actions still to come are step actions */
	char *options;          /* as they were sent, and so is the text below */
	string_list definition; /* actions and source text, for a client that connects later */
	uint64_t hits;
	uint64_t bytes_used;
};

struct trace_variable {
	unsigned number;
	char *name;
	uint64_t initial;
	uint64_t value;
};

/* A thread in the `while-stepping` of a tracepoint. */
struct trace_stepping {
	pid_t tid;
	size_t tracepoint; /* its index */
	uint64_t left;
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
	VECTOR(struct range) read_only; /* a frame shows these from the live process */
	struct trace_buffer buffer;
	bool running;
	bool disconnected;   /* go on without the client */
	char *stop_reason;   /* in the words of qTStatus; NULL if it has not run */
	uint64_t start_time; /* microseconds since 1970 */
	uint64_t stop_time;
	char *notes[TRACE_NOTES]; /* in hexadecimal, or NULL */
	int64_t frame;            /* that the client has chosen, or -1 */
	string_list upload;       /* what qTsP or qTsV has yet to give, last first */
};

/* The one variable that we supply. */
#define TRACE_TIMESTAMP "trace_timestamp"

/* Ends any run, and drops the tracepoints, variables and frames. */
void tracing_reset(struct session *session);
struct error *tracing_start(struct session *session) MUST_CHECK;
/* Takes ownership of `reason`. */
void tracing_stop(struct session *session, char *reason);
struct error *tracing_install(struct session *session, struct gdb_tracepoint *point) MUST_CHECK;
void tracepoint_deinit(struct gdb_tracepoint *point);

void tracing_stop_on_error(struct session *session, unsigned tracepoint, const struct error *error);
const struct trace_frame *tracing_chosen_frame(const struct tracing *tracing);
struct reader tracing_chosen_blocks(const struct tracing *tracing);
