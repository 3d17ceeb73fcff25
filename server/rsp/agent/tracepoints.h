/* GDB's tracepoints are breakpoints at which the stub collects data and goes on, with no word to
 * the client. The target holds them under OWNER_TRACEPOINTS. Their definitions and frames outlast a
 * connection. Fast tracepoints are served as plain ones. */
#pragma once

#include "server/rsp/session/session.h"

struct tracing *tracing_create(void);
void tracing_destroy(struct tracing *tracing);

bool tracing_runs(const struct tracing *tracing);
/* Says whether the process is being traced, and the client asked for the run to go on without
 * it. */
bool tracing_persists(const struct tracing *tracing, pid_t pid);
/* Says whether the thread must move by single steps, for `while-stepping`. */
bool tracing_steps(const struct tracing *tracing, pid_t tid);
/* Returns where a trace state variable's value is kept, or NULL if none has that number. */
uint64_t *tracing_variable(struct tracing *tracing, unsigned number);

/* Collects frames for a thread that has come to `pc`, by a step or through an int3. This may end
 * the run. */
void tracing_arrive(struct session *session, const struct event *event, address_t pc);
/* Notes that a process has ended, called exec or been detached, so that its int3s are gone. The run
 * ends with the last traced process. */
void tracing_process_gone(struct session *session, pid_t pid);
/* Ends the run, unless the client asked for disconnected tracing. */
void tracing_client_gone(struct session *session);

/* Says whether the client has chosen a frame with `tfind`. While it has, tracing_read_memory and
 * tracing_read_register stand in for the target. */
bool tracing_shows_frame(const struct session *session);
size_t tracing_read_memory(struct session *session, address_t address, void *bytes, size_t size);
bool tracing_read_register(struct session *session, size_t number, uint8_t *value);
