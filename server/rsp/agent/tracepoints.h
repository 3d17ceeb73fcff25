/* GDB's tracepoints: breakpoints at which we collect data and go on, with no word to the client.
 * The definitions and the frames outlast a connection. Fast tracepoints are served as plain ones.
 */
#pragma once

#include "server/rsp/session/session.h"

struct tracing *tracing_create(void);
void tracing_destroy(struct tracing *tracing);

bool tracing_runs(const struct tracing *tracing);
/* Whether the process is being traced, and the client asked for that to go on without it. */
bool tracing_persists(const struct tracing *tracing, pid_t pid);
/* Whether the thread must move by single steps, for `while-stepping`. */
bool tracing_steps(const struct tracing *tracing, pid_t tid);
uint64_t *tracing_variable(struct tracing *tracing, unsigned number);

/* Collects for a thread that has come to `pc`, by a step or through an int3. */
void tracing_arrive(struct session *session, const struct event *event, address_t pc);
/* The process has ended, called exec or been let go, and its int3s are gone. */
void tracing_process_gone(struct session *session, pid_t pid);
void tracing_client_gone(struct session *session);

/* While the client has chosen a frame with `tfind`, these stand in for the target. */
bool tracing_shows_frame(const struct session *session);
size_t tracing_read_memory(struct session *session, address_t address, void *bytes, size_t size);
bool tracing_read_register(struct session *session, size_t number, uint8_t *value);
