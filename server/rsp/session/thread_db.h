/* Thread-local variables, through the C library's own libthread_db. That library asks us for the
 * addresses of symbols, which only the client knows, so we fetch them with qSymbol beforehand. It
 * reads the program through the target interface, and so works on a saved process too. */
#pragma once

#include "server/rsp/session/session.h"

/* Takes a list of folders with colons, in which $sdir is the system's. NULL restores the default.
 */
void thread_db_set_search_path(struct session *session, const char *path);

void thread_db_inherit_symbols(struct process_state *child, const struct process_state *parent);
void thread_db_forget_symbols(struct process_state *process);

const char *thread_db_learn_symbol(struct session *session, struct process_state *process,
				   const char *name, address_t address);
struct error *thread_db_locate(struct session *session, const struct target_thread *owner,
			       address_t link_map, uint64_t offset, address_t *address) MUST_CHECK;
