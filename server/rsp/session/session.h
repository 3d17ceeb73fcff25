/* The state that the packet handlers share. What is in `struct client` ends with the connection;
 * the rest waits for the next one. */
#pragma once

#include <stdio.h>

#include "base/map.h"
#include "proto/fields.h"
#include "proto/reply.h"
#include "server/rsp/session/options.h"
#include "server/rsp/transport/console.h"
#include "server/rsp/transport/link.h"
#include "server/target/target.h"

/* What the client's qSupported offered. */
struct client_features {
	bool multiprocess;
	bool swbreak;
	bool hwbreak;
	bool fork_events;
	bool vfork_events;
	bool exec_events;
	bool no_resumed;
	bool xml;
	bool error_text;
	bool single_argument; /* vRun's arguments come as one string, for the shell */
};

enum btrace_format {
	BTRACE_OFF,
	BTRACE_PT,
	BTRACE_BTS,
	BTRACE_FORMATS
};

struct client {
	struct client_features features;
	bool extended;
	bool non_stop;
	bool waiting;    /* in all-stop, for a stop reply */
	bool connecting; /* in non-stop, it takes only one stop; see stops_describe */
	bool notified;   /* in non-stop, of the first stop in the queue */
	bool described;  /* it has read target.xml, so `g` holds every register */
	bool thread_events;
	bool thread_options;       /* it has asked for the events of particular threads */
	bool complained;           /* about bytes that are no packet */
	struct thread_id general;  /* Hg */
	struct thread_id resuming; /* Hc */
	uint64_t withheld_signals; /* bit N-1: do not deliver signal N when detaching */
	uint64_t btrace_sizes[BTRACE_FORMATS]; /* 0: no preference */
	char *document_name;                   /* the qXfer object being read in pieces */
	struct buffer document;
	thread_list unlisted; /* what qsThreadInfo has yet to give */
	VECTOR(int) files;
	pid_t files_pid; /* whose view of the file system vFile takes */
};

struct thread_state {
	pid_t pid;
	pid_t tid;
	struct resume action; /* what the client last asked of it */
	bool halt_requested;  /* by vCont;t */
	bool reports_clone;
	bool reports_exit;
	address_t handle; /* its pthread_t, or 0 if not known yet */
	enum btrace_format btrace;
	struct history_mark btrace_read; /* where the client's copy of the history ends */
};

struct client_symbol {
	char *name;
	address_t address; /* 0 if the client does not know it */
};

struct process_state {
	pid_t pid;
	bool unattended; /* the client has detached, leaving tracepoints or dprintfs at work */
	struct map breakpoints;
	VECTOR(struct client_symbol) symbols; /* for libthread_db */
	bool symbols_complete;
	bool warned_of_thread_db;
};

/* A stop that the client has yet to take. */
struct queued_stop {
	struct event event; /* EVENT_NONE says that nothing is left running */
	struct buffer reply;
};

typedef VECTOR(char *) string_list; /* owned */

/* How the next program is started. */
struct launch_settings {
	string_list argv;
	char *shell_arguments;
	string_list environment;
	char *directory;
	bool with_shell;
	bool no_randomization;
};

struct session {
	struct target *target;
	const struct target_ops *ops;
	struct server_options options;
	struct register_set registers;
	struct console *console;
	struct link link;
	struct client client;
	struct launch_settings launch;
	struct map threads; /* tid to struct thread_state */
	VECTOR(struct process_state *) processes;
	struct tracing *tracing;
	struct thread_db *thread_db; /* NULL until it is loaded */
	char *thread_db_path;
	VECTOR(struct queued_stop) stops;
	pid_t last_stopped;    /* the thread of the last stop reply */
	bool expecting;        /* in non-stop, the client believes that some thread runs */
	bool interrupted;      /* a Ctrl-C has not been reported yet */
	pid_t interrupted_tid; /* in non-stop, the thread being halted for it */
	bool attached_unseen;  /* the threads are halted only because no client has come yet */
	bool done;             /* there is nothing left to serve, once this client has gone */
	bool finished;
	int signal_fd;
	FILE *log;
	struct buffer reply;
};

/* One of gdbserver's messages, on stderr. */
void session_say(const struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);
void session_log(const struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);
void session_log_packet(const struct session *session, const char *verb,
			const struct buffer *payload);
struct error *session_open_log(struct session *session, const char *path) MUST_CHECK;

bool session_connected(const struct session *session);
void session_send(struct session *session, const struct buffer *payload);
/* Text for the client's console, in `O` packets. */
void session_send_output(struct session *session, const void *text, size_t size);
void session_append_id(const struct session *session, struct buffer *reply, pid_t pid, pid_t tid);

thread_list session_list_threads(struct session *session);
bool session_has_processes(struct session *session);
/* The oldest thread that matches. */
bool session_find_thread(struct session *session, struct thread_id id,
			 struct target_thread *thread);
/* Finds the oldest thread of the oldest process. */
bool session_first_thread(struct session *session, struct target_thread *thread);
/* What `Hg` chose. The process outlasts the thread. */
struct error *session_thread(struct session *session, struct target_thread *thread) MUST_CHECK;
struct error *session_halted_thread(struct session *session, pid_t *tid) MUST_CHECK;
struct error *session_process(struct session *session, pid_t *pid) MUST_CHECK;
/* Returns how many bytes could be read. */
size_t session_read_memory(struct session *session, pid_t pid, address_t address, void *bytes,
			   size_t size);
bool session_read_exactly(struct session *session, pid_t pid, address_t address, void *bytes,
			  size_t size);
/* The general registers, and the others if `extended`. The caller frees them even on failure. */
struct error *session_read_registers(struct session *session, pid_t tid, bool extended,
				     struct registers *registers) MUST_CHECK;

/* Returns only the general registers, which need no freeing. None is `known` on failure. */
struct registers session_general_registers(struct session *session, pid_t tid);
/* Fails, with the message for the client, if the target cannot be written. */
struct error *session_check_writable(const struct session *session) MUST_CHECK;
/* How many registers a `g` packet holds for this client. */
size_t session_register_count(const struct session *session);

/* Both create the state if there is none. */
struct process_state *session_process_state(struct session *session, pid_t pid);
struct thread_state *session_thread_state(struct session *session, pid_t pid, pid_t tid);
/* Frees the state of threads that are gone. */
void session_prune_threads(struct session *session);
/* Tells the target which events the client wants. */
void session_update_policy(struct session *session);

void string_list_clear(string_list *list);
/* The items with a NULL after them. */
char **string_list_terminated(string_list *list);
