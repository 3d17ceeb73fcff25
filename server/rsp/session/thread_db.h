/* Finds thread-local variables through the C library's own libthread_db. That library asks us for
 * the addresses of symbols, which only the client knows, so we fetch them with qSymbol beforehand.
 * The library reads the program through the target interface, and so works on a saved process
 * too. */
#pragma once

#include "server/rsp/session/session.h"

/* Unloads the library, and sets the folders in which to look for it. `path` has colons between
 * them, and $sdir stands for the system's. NULL restores the default. */
void thread_db_set_search_path(struct session *session, const char *path);

void thread_db_inherit_symbols(struct process_state *child, const struct process_state *parent);
void thread_db_forget_symbols(struct process_state *process);

/* Takes the client's answer for a symbol, where an address of 0 means unknown. An empty name says
 * that the client has loaded a file, so unknown symbols are worth asking for again. Returns the
 * next symbol to ask for, or NULL. */
const char *thread_db_learn_symbol(struct session *session, struct process_state *process,
				   const char *name, address_t address);
/* Finds the address of a halted thread's variable, at `offset` in the thread-local storage of the
 * module with that link map. `link_map` is 0 in a static program. */
struct error *thread_db_locate(struct session *session, const struct target_thread *owner,
			       address_t link_map, uint64_t offset, address_t *address) MUST_CHECK;
