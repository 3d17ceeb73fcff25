#include "server/rsp/session/thread_db.h"

#include <dlfcn.h>
#include <proc_service.h>
#include <sys/reg.h>
#include <thread_db.h>

#define LIBRARY "libthread_db.so.1"

/* The library is loaded at run time, because it must be the one that came with the program's C
 * library. */
struct thread_db {
	void *handle;
	__typeof__(td_ta_new) *open;
	__typeof__(td_ta_delete) *close;
	__typeof__(td_ta_map_lwp2thr) *find_thread;
	__typeof__(td_thr_tls_get_addr) *address_in_library;
	__typeof__(td_thr_tlsbase) *base_of_module;
	__typeof__(td_symbol_list) *list_symbols;
};

/* The library passes this handle back to the ps_ functions below, which it finds among our dynamic
 * symbols. */
struct ps_prochandle {
	struct session *session;
	struct process_state *process;
	const char *wanted; /* the first symbol that the client has not been asked for */
};

static const struct client_symbol *find_symbol(const struct process_state *process,
					       const char *name)
{
	vector_each(symbol, &process->symbols)
		if (!strcmp(symbol->name, name))
			return symbol;
	return NULL;
}

ps_err_e ps_pglobal_lookup(struct ps_prochandle *handle, const char *object, const char *name,
			   psaddr_t *address)
{
	(void)object;
	const struct client_symbol *symbol = find_symbol(handle->process, name);
	if (!symbol && !handle->wanted)
		handle->wanted = name;
	*address = (psaddr_t)(symbol ? symbol->address : 0);
	return *address ? PS_OK : PS_NOSYM;
}

ps_err_e ps_pdread(struct ps_prochandle *handle, psaddr_t address, void *bytes, size_t size)
{
	return session_read_exactly(handle->session, handle->process->pid, (address_t)address,
				    bytes, size)
		       ? PS_OK
		       : PS_BADADDR;
}

ps_err_e ps_lgetregs(struct ps_prochandle *handle, lwpid_t tid, prgregset_t general)
{
	struct registers registers = session_general_registers(handle->session, tid);
	memcpy(general, &registers.general, sizeof(registers.general));
	return registers.known ? PS_OK : PS_BADLID;
}

ps_err_e ps_get_thread_area(struct ps_prochandle *handle, lwpid_t tid, int index, psaddr_t *base)
{
	prgregset_t general;
	ps_err_e result = ps_lgetregs(handle, tid, general);
	*base = (psaddr_t)general[index == GS ? GS_BASE : FS_BASE];
	return result;
}

pid_t ps_getpid(struct ps_prochandle *handle)
{
	return handle->process->pid;
}

/* The library does not load without the functions that REFUSED defines, though nothing that we ask
 * of it calls them. */
#define REFUSED(name, ...)                                                                         \
	ps_err_e name(struct ps_prochandle *handle __attribute__((unused)), __VA_ARGS__)           \
	{                                                                                          \
		return PS_ERR;                                                                     \
	}
#define UNUSED(declaration) declaration __attribute__((unused))

REFUSED(ps_pdwrite, UNUSED(psaddr_t address), UNUSED(const void *bytes), UNUSED(size_t size))
REFUSED(ps_lsetregs, UNUSED(lwpid_t tid), UNUSED(const prgregset_t general))
REFUSED(ps_lgetfpregs, UNUSED(lwpid_t tid), UNUSED(prfpregset_t *floating))
REFUSED(ps_lsetfpregs, UNUSED(lwpid_t tid), UNUSED(const prfpregset_t *floating))

void thread_db_set_search_path(struct session *session, const char *path)
{
	if (session->thread_db)
		dlclose(session->thread_db->handle);
	free(session->thread_db);
	session->thread_db = NULL;
	free(session->thread_db_path);
	session->thread_db_path = path ? xstrdup(path) : NULL;
	vector_each(process, &session->processes)
		(*process)->symbols_complete = (*process)->warned_of_thread_db = false;
}

static void load_file(struct session *session, const char *path)
{
	void *handle = dlopen(path, RTLD_NOW);
	if (!handle)
		return;
	struct thread_db db = {
		handle,
		dlsym(handle, "td_ta_new"),
		dlsym(handle, "td_ta_delete"),
		dlsym(handle, "td_ta_map_lwp2thr"),
		dlsym(handle, "td_thr_tls_get_addr"),
		dlsym(handle, "td_thr_tlsbase"),
		dlsym(handle, "td_symbol_list"),
	};
	if (db.open && db.close && db.find_thread && db.address_in_library && db.base_of_module &&
	    db.list_symbols)
		session->thread_db = xmemdup(&db, sizeof(db));
	else
		dlclose(handle);
}

static struct error *load(struct session *session)
{
	const char *search_path = session->thread_db_path ?: "$sdir";
	AUTO_FREE char *folders = xstrdup(search_path);
	for (char *rest = folders, *folder; !session->thread_db && (folder = strsep(&rest, ":"));) {
		AUTO_FREE char *path = strcmp(folder, "$sdir") ? xasprintf("%s/" LIBRARY, folder)
							       : xstrdup(LIBRARY);
		if (*folder)
			load_file(session, path);
	}
	if (!session->thread_db)
		return error_new("no " LIBRARY " in %s; name its folder with 'monitor set "
				 "libthread-db-search-path'",
				 search_path);
	return NULL;
}

static struct error *mismatch(struct ps_prochandle *handle)
{
	const struct client_symbol *symbol =
		find_symbol(handle->process, "__nptl_version")
			?: find_symbol(handle->process, "nptl_version");
	char version[16] = "";
	if (symbol)
		session_read_exactly(handle->session, handle->process->pid, symbol->address,
				     version, sizeof(version) - 1);
	return error_new(LIBRARY
			 " does not match the program's C library (glibc %s), so "
			 "thread-local variables cannot be read. Name the folder of one that does "
			 "with 'monitor set libthread-db-search-path'",
			 version);
}

void thread_db_inherit_symbols(struct process_state *child, const struct process_state *parent)
{
	thread_db_forget_symbols(child);
	vector_each(symbol, &parent->symbols)
		vector_push(&child->symbols,
			    (struct client_symbol){xstrdup(symbol->name), symbol->address});
	child->symbols_complete = parent->symbols_complete;
}

/* Drops every symbol, or, if `all` is false, only those that the client did not know. */
static void drop_symbols(struct process_state *process, bool all)
{
	for (size_t i = process->symbols.count; i--;) {
		if (all || !process->symbols.items[i].address) {
			free(process->symbols.items[i].name);
			vector_remove(&process->symbols, i);
		}
	}
}

void thread_db_forget_symbols(struct process_state *process)
{
	drop_symbols(process, true);
	vector_deinit(&process->symbols);
	process->symbols_complete = process->warned_of_thread_db = false;
}

/* Returns a symbol to ask for, or NULL. One question tells whether the C library is loaded, and no
 * others are asked until it is. The symbols are fetched even for a libthread_db that does not
 * match, because the one that the user names next will want the same. */
static const char *next_symbol_to_ask(struct session *session, struct process_state *process)
{
	error_free(load(session)); /* The user is told on asking for a variable. */
	const struct thread_db *db = session->thread_db;
	if (!db)
		return NULL;
	struct ps_prochandle handle = {session, process};
	td_thragent_t *agent = NULL;
	td_err_e result = db->open(&handle, &agent);
	if (result == TD_OK)
		db->close(agent);
	else if (result != TD_VERSION)
		return handle.wanted;
	for (const char **name = db->list_symbols(); *name; name++)
		if (!find_symbol(process, *name))
			return *name;
	process->symbols_complete = true;
	if (result == TD_VERSION && !process->warned_of_thread_db)
		process->warned_of_thread_db = error_report(mismatch(&handle));
	return NULL;
}

const char *thread_db_learn_symbol(struct session *session, struct process_state *process,
				   const char *name, address_t address)
{
	if (process->symbols_complete)
		return NULL;
	if (!*name)
		drop_symbols(process, false);
	else if (!find_symbol(process, name))
		vector_push(&process->symbols, (struct client_symbol){xstrdup(name), address});
	return next_symbol_to_ask(session, process);
}

/* A static program has no link map, and its storage is that of module 1. */
struct error *thread_db_locate(struct session *session, const struct target_thread *owner,
			       address_t link_map, uint64_t offset, address_t *address)
{
	TRY(load(session));
	const struct thread_db *db = session->thread_db;
	struct ps_prochandle handle = {session, session_process_state(session, owner->pid)};
	td_thragent_t *agent = NULL;
	td_err_e result = db->open(&handle, &agent);
	if (result == TD_VERSION)
		return mismatch(&handle);
	if (result != TD_OK)
		return error_new("thread-local variables need glibc's symbols, and the client has "
				 "none for this program yet");
	td_thrhandle_t thread;
	psaddr_t found = NULL;
	result = db->find_thread(agent, owner->tid, &thread);
	if (result == TD_OK && link_map)
		result = db->address_in_library(&thread, (psaddr_t)link_map, offset, &found);
	else if (result == TD_OK)
		result = db->base_of_module(&thread, 1, &found);
	db->close(agent);
	*address = (address_t)found + (link_map ? 0 : offset);
	if (result == TD_TLSDEFER)
		return error_new(
			"thread %d has not yet used this library's thread-local variables, "
			"so they have no storage",
			owner->tid);
	return result == TD_OK ? NULL : error_new(LIBRARY " failed with error %d", result);
}
