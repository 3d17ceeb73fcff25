/* The state that the packet handlers share, and the queries that they make of the target. What is
 * in `struct client` ends with the connection, and everything else is kept for the next client. The
 * session owns all that it points to, apart from the target and the console. */
#pragma once

#include <stdio.h>

#include "base/map.h"
#include "proto/fields.h"
#include "proto/reply.h"
#include "server/record/recording.h"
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
	bool extended; /* it has sent `!`, as `target extended-remote` does */
	bool non_stop;
	bool waiting;    /* in all-stop, it waits for a stop reply */
	bool connecting; /* in non-stop, it can take only one stop; see stops_describe */
	bool notified;   /* in non-stop, it has been told of the first stop in the queue */
	bool described;  /* it has read target.xml, so `g` holds every register */
	bool thread_events;
	bool thread_options;      /* it has asked for the events of particular threads */
	bool widens;              /* it asks for more history when it needs that */
	bool complained;          /* we have reported bytes that are no packet */
	struct thread_id general; /* the thread that Hg chose, for reading and writing */
	struct thread_id
		inspected; /* the last that stopped, or whose memory or registers were read */
	bool surveys;      /* `general` was chosen only for a PACKET_SURVEYS */
	struct thread_id resuming;             /* the thread that Hc chose, for resuming */
	uint64_t withheld_signals;             /* bit N-1: do not deliver signal N when detaching */
	uint64_t btrace_sizes[BTRACE_FORMATS]; /* in bytes; 0 for no preference */
	char *document_name;                   /* the qXfer object being read in pieces */
	struct buffer document;
	thread_list unlisted; /* what qsThreadInfo has yet to give */
	VECTOR(int) files;    /* the descriptors that vFile has opened */
	pid_t files_pid;      /* the process whose file system vFile uses, or 0 for ours */
};

/* What the session keeps about one thread. */
struct thread_state {
	pid_t pid;
	pid_t tid;
	struct resume action; /* what the client last asked of it */
	bool halt_requested;  /* by vCont;t */
	bool reports_clone;   /* set by QThreadOptions, as is reports_exit */
	bool reports_exit;
	address_t handle; /* its pthread_t, or 0 if not known yet */
	enum btrace_format btrace;
	struct history_mark btrace_read; /* where the client's copy of the history ends */
	uint64_t btrace_window;          /* how many instructions it may have; 0 for the default */
	bool btrace_cut;                 /* its copy lacks the older part */
};

/* A symbol that libthread_db needs, as the client has answered for it. */
struct client_symbol {
	char *name;
	address_t address; /* 0 if the client does not know it */
};

/* What the session keeps about one process. */
struct process_state {
	pid_t pid;
	bool unattended; /* the client has detached, leaving tracepoints or dprintfs at work */
	struct map breakpoints; /* of struct client_breakpoint; see agent/breakpoints.h */
	VECTOR(struct client_symbol) symbols; /* for libthread_db */
	bool symbols_complete;                /* the client has been asked for every symbol */
	bool warned_of_thread_db;
};

/* A stop that the client has yet to take. */
struct queued_stop {
	struct event event; /* EVENT_NONE if nothing is left running */
	struct buffer reply;
};

typedef VECTOR(char *) string_list; /* owns its strings */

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
	const struct target_ops *ops; /* the same as target->ops */
	struct server_options options;
	struct register_set registers;
	struct console *console;
	struct link link;
	struct client client;
	struct launch_settings launch;
	struct map threads; /* tid to struct thread_state */
	VECTOR(struct process_state *) processes;
	struct tracing *tracing;
	struct thread_db *thread_db;      /* NULL until it is loaded */
	char *thread_db_path;             /* NULL for the default */
	VECTOR(struct queued_stop) stops; /* oldest first */
	pid_t last_stopped;               /* the thread of the last stop reply */
	bool expecting;        /* in non-stop, the client believes that some thread runs */
	bool interrupted;      /* a Ctrl-C has not been reported yet */
	pid_t interrupted_tid; /* in non-stop, the thread being halted for it */
	bool attached_unseen;  /* the threads are halted only because no client has come yet */
	bool done;             /* the session ends once this client has gone */
	bool finished;         /* the session ends now */
	int signal_fd;         /* readable when a signal asks the stub to end */
	FILE *log;             /* NULL for stderr */
	struct buffer reply;
};

/* Prints one of gdbserver's messages on stderr, unless the session is quiet. */
void session_say(const struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);
/* Writes a line to the debug log. The caller tests whether such lines are wanted. */
void session_log(const struct session *session, const char *format, ...) PRINTF_LIKE(2, 3);
/* Logs a packet, if packets are being logged. */
void session_log_packet(const struct session *session, const char *verb,
			const struct buffer *payload);
/* Sends the log to a file, or to stderr if `path` is NULL or empty. */
struct error *session_open_log(struct session *session, const char *path) MUST_CHECK;

bool session_connected(const struct session *session);
void session_send(struct session *session, const struct buffer *payload);
/* Sends text for the client's console, in `O` packets. */
void session_send_output(struct session *session, const void *text, size_t size);

struct id_text {
	char text[24];
};

/* Formats a thread's id, with its process's if the client has the multiprocess extensions. */
struct id_text session_id(const struct session *session, pid_t pid, pid_t tid);

/* The caller frees the list. */
thread_list session_list_threads(struct session *session);
bool session_has_processes(struct session *session);
/* Finds the oldest thread that matches `id`. */
bool session_find_thread(struct session *session, struct thread_id id,
			 struct target_thread *thread);
/* Finds the oldest thread of the oldest process. */
bool session_first_thread(struct session *session, struct target_thread *thread);
/* session_thread, session_halted_thread and session_process give what `Hg` chose. A process stays
 * chosen after its chosen thread has exited. */
struct error *session_thread(struct session *session, struct target_thread *thread) MUST_CHECK;
struct error *session_halted_thread(struct session *session, pid_t *tid) MUST_CHECK;
struct error *session_process(struct session *session, pid_t *pid) MUST_CHECK;
/* Returns how many bytes could be read. */
size_t session_read_memory(struct session *session, pid_t pid, address_t address, void *bytes,
			   size_t size);
bool session_read_exactly(struct session *session, pid_t pid, address_t address, void *bytes,
			  size_t size);
/* Reads the general registers, and the XSAVE area too if `extended`. The caller frees the registers
 * even on failure. */
struct error *session_read_registers(struct session *session, pid_t tid, bool extended,
				     struct registers *registers) MUST_CHECK;

/* Returns only the general registers, which need no freeing. None is `known` on failure. */
struct registers session_general_registers(struct session *session, pid_t tid);
/* Fails, with the message for the client, if the target cannot be written. */
struct error *session_check_writable(const struct session *session) MUST_CHECK;
/* Returns how many registers a `g` packet holds for this client. */
size_t session_register_count(const struct session *session);

/* session_process_state and session_thread_state create the state if there is none. */
struct process_state *session_process_state(struct session *session, pid_t pid);
struct thread_state *session_thread_state(struct session *session, pid_t pid, pid_t tid);
/* Frees the state of threads that are gone, unless their exit is still to be reported. */
void session_prune_threads(struct session *session);
/* Tells the target which events the client wants. */
void session_update_policy(struct session *session);

void string_list_clear(string_list *list);
/* Returns the list's own array, with a NULL after the last item. */
char **string_list_terminated(string_list *list);
