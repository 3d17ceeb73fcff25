/* The module's definition, and its class Trace. module_calls.c has the method Trace.calls. */
#include "gdb-scripts/module.h"

#include "base/printable.h"
#include "decoder/text/history.h"

PyObject *module_member(const char *name)
{
	PyObject *module = PyImport_ImportModule("trstub");
	PyObject *member = module ? PyObject_GetAttrString(module, name) : NULL;
	Py_XDECREF(module);
	return member;
}

PyObject *module_raise(struct error *error)
{
	PyObject *type = module_member("Error");
	if (type)
		PyErr_SetString(type, error->message);
	error_free(error);
	Py_XDECREF(type);
	return NULL;
}

PyObject *module_record(PyObject *type, PyObject *values)
{
	PyObject *record = type && values ? PyObject_CallFunctionObjArgs(type, values, NULL) : NULL;
	Py_XDECREF(values);
	return record;
}

void module_free_object(PyObject *object)
{
	PyTypeObject *type = Py_TYPE(object);
	((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
	Py_DECREF(type);
}

const struct trace_thread *module_find_thread(const struct trace_object *trace, PyObject *tid)
{
	const struct trace *run = trace->trace;
	const struct trace_thread *thread = trace_signalled_thread(run);
	if (tid == Py_None && run->threads.count)
		return thread ? thread : run->threads.items[0];
	long id = tid == Py_None ? 0 : PyLong_AsLong(tid);
	if (PyErr_Occurred())
		return NULL;
	thread = trace_find_thread(run, (pid_t)id);
	if (!thread)
		module_raise(error_new("%s has no thread %ld", run->name, id));
	return thread;
}

static void trace_dealloc(struct trace_object *self)
{
	symbols_destroy(&self->symbols);
	trace_close(&self->trace);
	trace_close(&self->packed);
	Py_XDECREF(self->bytes);
	module_free_object(&self->base);
}

/* Opens the trace, and takes over the reference to `bytes`, which hold a path or the trace
 * itself. */
static struct error *trace_load(struct trace_object *self, PyObject *bytes, bool is_path)
{
	self->bytes = bytes;
	const char *data = PyBytes_AsString(bytes);
	TRY(is_path ? trace_open(data, &self->trace)
		    : trace_open_memory("the trace", data, PyBytes_Size(bytes), &self->trace));
	if (!self->trace->version)
		return error_new(
			"%s is a plain core, with no history; `trstub run` saves one that has it",
			self->trace->name);
	return NULL;
}

static PyObject *trace_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = {"source", "sysroot", "packed", NULL};
	PyObject *source;
	PyObject *sysroot = Py_None;
	PyObject *packed = Py_None;
	PyObject *folder = NULL;
	PyObject *bytes = NULL;
	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|OO", names, &source, &sysroot,
					 &packed) ||
	    (sysroot != Py_None && !PyUnicode_FSConverter(sysroot, &folder)))
		return NULL;
	bool is_path = !PyBytes_Check(source);
	if (is_path)
		PyUnicode_FSConverter(source, &bytes);
	else
		Py_INCREF(bytes = source);
	struct trace_object *self =
		bytes ? (struct trace_object *)PyType_GenericAlloc(type, 0) : NULL;
	struct error *error = self ? trace_load(self, bytes, is_path) : NULL;
	if (self && !error)
		self->symbols =
			symbols_create(self->trace, folder ? PyBytes_AsString(folder) : NULL);
	Py_XDECREF(folder);
	PyObject *holder = NULL;
	if (self && !error && packed != Py_None && !PyUnicode_FSConverter(packed, &holder))
		Py_CLEAR(self);
	if (holder && !(error = trace_open(PyBytes_AsString(holder), &self->packed)))
		symbols_use_packed(self->symbols, self->packed);
	Py_XDECREF(holder);
	if (!error)
		return (PyObject *)self;
	Py_DECREF((PyObject *)self);
	return module_raise(error);
}

static PyObject *trace_threads(PyObject *object, void *unused)
{
	(void)unused;
	const struct trace *trace = ((struct trace_object *)object)->trace;
	PyObject *type = module_member("Thread");
	PyObject *list = PyList_New(0);
	for (size_t i = 0; list && i < trace->threads.count; i++) {
		const struct trace_thread *thread = trace->threads.items[i];
		AUTO_FREE char *name = printable(trace_thread_name(thread));
		PyObject *record = module_record(
			type, Py_BuildValue("iisiN", thread->tid, thread->pid, name,
					    thread->signal.number, PyBool_FromLong(thread->ended)));
		if (!record || PyList_Append(list, record) != 0)
			Py_CLEAR(list);
		Py_XDECREF(record);
	}
	Py_XDECREF(type);
	return list;
}

static PyObject *trace_timed(PyObject *object, void *unused)
{
	(void)unused;
	return PyBool_FromLong(((struct trace_object *)object)->trace->recording.timed_calls);
}

static PyObject *trace_complete(PyObject *object, void *unused)
{
	(void)unused;
	return PyBool_FromLong(((struct trace_object *)object)->trace->complete);
}

/* Turns the text into a Python string, and frees the buffer. */
static PyObject *string_from(struct buffer *text)
{
	PyObject *string =
		PyUnicode_DecodeUTF8(buffer_text(text), (Py_ssize_t)text->size, "replace");
	buffer_deinit(text);
	return string;
}

static PyObject *trace_history(struct trace_object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = {"tid", "lines", "nest_libcall", NULL};
	PyObject *tid = Py_None;
	Py_ssize_t lines = 0;
	int nest = 0;
	const struct trace_thread *thread;
	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|Onp", names, &tid, &lines, &nest) ||
	    !(thread = module_find_thread(self, tid)))
		return NULL;
	struct buffer text = {0};
	struct history_options options = {&(struct call_rules){.nest_libcall = nest},
					  MAX(lines, 0)};
	history_write_thread(&text, self->symbols, thread, &options);
	return string_from(&text);
}

/* This is an "O&" converter that adds each pair of an iterable to a core_frames. */
static int convert_callers(PyObject *object, void *vector)
{
	PyObject *iterator = PyObject_GetIter(object);
	for (PyObject *pair; iterator && !PyErr_Occurred() && (pair = PyIter_Next(iterator));) {
		unsigned long long pc;
		int interrupted;
		if (PyArg_Parse(pair, "(Kp)", &pc, &interrupted))
			vector_push((core_frames *)vector, (struct core_frame){pc, interrupted});
		Py_DECREF(pair);
	}
	Py_XDECREF(iterator);
	return !PyErr_Occurred();
}

static PyObject *trace_backtrace(struct trace_object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = {"tid", "limit", "callers", NULL};
	PyObject *tid = Py_None;
	Py_ssize_t limit = 0;
	core_frames real = {0};
	const struct trace_thread *thread = NULL;
	struct buffer text = {0};
	if (PyArg_ParseTupleAndKeywords(arguments, keywords, "|OnO&", names, &tid, &limit,
					convert_callers, &real) &&
	    (thread = module_find_thread(self, tid)))
		history_write_backtrace(&text, self->symbols, thread, MAX(limit, 0), &real);
	vector_deinit(&real);
	return thread ? string_from(&text) : NULL;
}

static PyObject *trace_whereabouts(struct trace_object *self, PyObject *arguments,
				   PyObject *keywords)
{
	static char *names[] = {"tid", NULL};
	PyObject *tid = Py_None;
	const struct trace_thread *thread;
	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O", names, &tid) ||
	    !(thread = module_find_thread(self, tid)))
		return NULL;
	struct buffer text = {0};
	history_write_whereabouts(&text, self->symbols, thread);
	return string_from(&text);
}

#define METHOD(name, function, help)                                                               \
	{                                                                                          \
		name, (PyCFunction)(void (*)(void))function, METH_VARARGS | METH_KEYWORDS, help    \
	}

static PyMethodDef trace_methods[] = {
	METHOD("calls", trace_calls, "Iterates over calls, each as it ends."),
	METHOD("history", trace_history, "A thread's last calls, as text."),
	METHOD("backtrace", trace_backtrace,
	       "A thread's stack, rebuilt from its history, as text."),
	METHOD("whereabouts", trace_whereabouts, "One line that says where a thread is."),
	{0},
};

static PyGetSetDef trace_properties[] = {
	{"threads", trace_threads, NULL, "The threads, in the order in which they started."},
	{"timed", trace_timed, NULL, "Whether calls have times."},
	{"complete", trace_complete, NULL, "False if the file was cut short."},
	{0},
};

static PyType_Slot trace_slots[] = {
	{Py_tp_doc, "Trace(source, sysroot=None, packed=None): a core or a trace file, by its path "
		    "or its bytes."},
	{Py_tp_new, trace_new},
	{Py_tp_dealloc, trace_dealloc},
	{Py_tp_methods, trace_methods},
	{Py_tp_getset, trace_properties},
	{0},
};

static PyType_Spec trace_spec = {"trstub.Trace", sizeof(struct trace_object), 0, Py_TPFLAGS_DEFAULT,
				 trace_slots};

static PyStructSequence_Field thread_fields[] = {
	{"tid"}, {"pid"}, {"name"}, {"signal", "that it took, or 0"}, {"ended"}, {0},
};

static PyStructSequence_Desc thread_description = {"trstub.Thread", "A thread of a trace.",
						   thread_fields, ARRAY_SIZE(thread_fields) - 1};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "trstub",
				 "Reads the cores and traces that trstub saves.", -1};

static bool add(PyObject *module, const char *name, void *member)
{
	return member && PyModule_AddObject(module, name, member) == 0;
}

PyMODINIT_FUNC PyInit_trstub(void);

PyMODINIT_FUNC PyInit_trstub(void)
{
	PyObject *module = PyModule_Create(&definition);
	if (module && add(module, "Error", PyErr_NewException("trstub.Error", NULL, NULL)) &&
	    add(module, "Trace", PyType_FromSpec(&trace_spec)) &&
	    add(module, "_Calls", PyType_FromSpec(&calls_spec)) &&
	    add(module, "Thread", PyStructSequence_NewType(&thread_description)) &&
	    add(module, "Call", PyStructSequence_NewType(&call_description)) &&
	    add(module, "__version__", PyUnicode_FromString(PACKAGE_VERSION)))
		return module;
	Py_XDECREF(module);
	return NULL;
}
