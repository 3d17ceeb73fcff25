/* Trace.calls: an iterator that reads the trace as it goes. */
#include "gdb-scripts/module.h"

#include "decoder/calls/call_queue.h"

struct calls_object {
	PyObject base;
	struct trace_object *owner;
	PyObject *call_type;
	struct call_rules rules;
	size_t next_thread;
	size_t end_thread;
	struct call_queue queue;
};

static PyStructSequence_Field call_fields[] = {
	{"name"},
	{"module"},
	{"tid"},
	{"depth"},
	{"start_ns", "from the start of the trace"},
	{"total_ns"},
	{"self_ns"},
	{"instructions"},
	{"self_instructions"},
	{"finished", "False if it was still open at the end"},
	{0},
};

PyStructSequence_Desc call_description = {"trstub.Call", "One call of a function.", call_fields,
					  ARRAY_SIZE(call_fields) - 1};

static void calls_dealloc(struct calls_object *self)
{
	call_queue_deinit(&self->queue);
	call_rules_deinit(&self->rules);
	Py_XDECREF((PyObject *)self->owner);
	Py_XDECREF(self->call_type);
	module_free_object(&self->base);
}

static PyObject *time_object(const struct trace *trace, uint64_t ticks)
{
	if (!trace->recording.timed_calls)
		Py_RETURN_NONE;
	return PyLong_FromUnsignedLongLong(trace_nanoseconds(trace, ticks));
}

static PyObject *call_object(const struct calls_object *self, const struct call_event *leave)
{
	const struct trace *trace = self->owner->trace;
	return module_record(
		self->call_type,
		Py_BuildValue("ssiINNNKKN", leave->call->label->text,
			      leave->call->function->module->name, leave->thread->tid, leave->depth,
			      time_object(trace, leave->start_time -
							 MIN(leave->start_time, trace->start_time)),
			      time_object(trace, leave->total.ticks),
			      time_object(trace, leave->self.ticks),
			      (unsigned long long)leave->total.instructions,
			      (unsigned long long)leave->self.instructions,
			      PyBool_FromLong(leave->end == CALL_RETURNED ||
					      leave->end == CALL_UNWOUND)));
}

static PyObject *calls_next(struct calls_object *self)
{
	for (;;) {
		while (call_queue_fill(&self->queue, 1))
			if (PyErr_CheckSignals() != 0)
				return NULL;
		const struct call_event *event = call_queue_peek(&self->queue, 0);
		if (event) {
			call_queue_drop(&self->queue, 1);
			return call_object(self, event);
		}
		call_queue_deinit(&self->queue);
		if (self->next_thread == self->end_thread)
			return NULL;
		const struct trace_thread *thread =
			self->owner->trace->threads.items[self->next_thread++];
		if (thread->pieces.count || thread->has_stack)
			call_queue_init(&self->queue, &(struct call_source){self->owner->symbols,
									    thread, &self->rules});
		self->queue.whole_calls = true;
	}
}

static PyType_Slot calls_slots[] = {
	{Py_tp_dealloc, calls_dealloc},
	{Py_tp_iter, PyObject_SelfIter},
	{Py_tp_iternext, calls_next},
	{0},
};

PyType_Spec calls_spec = {"trstub._Calls", sizeof(struct calls_object), 0, Py_TPFLAGS_DEFAULT,
			  calls_slots};

static int add_pattern(pattern_list *list, PyObject *text)
{
	const char *pattern;
	if (!PyArg_Parse(text, "s", &pattern))
		return 0;
	struct error *error = pattern_list_add(list, pattern);
	return error ? module_raise(error) != NULL : 1;
}

/* This is an "O&" converter that adds a string, or each string of an iterable, to a
 * pattern_list. */
static int convert_patterns(PyObject *object, void *list)
{
	if (PyUnicode_Check(object))
		return add_pattern(list, object);
	PyObject *iterator = PyObject_GetIter(object);
	for (PyObject *text; iterator && !PyErr_Occurred() && (text = PyIter_Next(iterator));) {
		add_pattern(list, text);
		Py_DECREF(text);
	}
	Py_XDECREF(iterator);
	return !PyErr_Occurred();
}

static bool configure(struct calls_object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = {"tid",   "only",         "never",   "hide",
				"depth", "nest_libcall", "inlines", NULL};
	struct call_rules *rules = &self->rules;
	PyObject *tid = Py_None;
	Py_ssize_t depth = 0;
	int nest = 0;
	int inlines = 0;
	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O$O&O&O&npp", names, &tid,
					 convert_patterns, &rules->only, convert_patterns,
					 &rules->never, convert_patterns, &rules->hidden, &depth,
					 &nest, &inlines))
		return false;
	rules->depth = MAX(depth, 0);
	rules->nest_libcall = nest;
	rules->inlines = inlines;
	self->end_thread = self->owner->trace->threads.count;
	if (tid == Py_None)
		return true;
	const struct trace_thread *thread = module_find_thread(self->owner, tid);
	if (thread) {
		rules->one_thread = true;
		self->next_thread = thread->index;
		self->end_thread = thread->index + 1;
	}
	return thread;
}

PyObject *trace_calls(PyObject *self, PyObject *arguments, PyObject *keywords)
{
	PyObject *type = module_member("_Calls");
	struct calls_object *calls =
		type ? (struct calls_object *)PyType_GenericAlloc((PyTypeObject *)type, 0) : NULL;
	Py_XDECREF(type);
	if (!calls)
		return NULL;
	Py_INCREF(self);
	calls->owner = (struct trace_object *)self;
	calls->call_type = module_member("Call");
	if (calls->call_type && configure(calls, arguments, keywords))
		return (PyObject *)calls;
	Py_DECREF((PyObject *)calls);
	return NULL;
}
