/* The Python module `trstub`, whose interface is trstub.pyi. It keeps to the stable ABI, because
 * the Python inside GDB varies. */
#pragma once

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x03080000
#include <Python.h>

#include "decoder/symbols/symbols.h"

struct trace_object {
	PyObject base;
	PyObject *bytes; /* the trace's path, or the trace itself if it is not a file */
	struct trace *trace;
	struct trace *packed; /* or NULL */
	struct symbols *symbols;
};

extern PyType_Spec calls_spec;
extern PyStructSequence_Desc call_description;

PyObject *trace_calls(PyObject *self, PyObject *arguments, PyObject *keywords);

/* Returns a new reference to a member of the module. */
PyObject *module_member(const char *name);
/* Raises trstub.Error, frees the error and returns NULL. */
PyObject *module_raise(struct error *error);
/* Makes one of the module's named tuples from a plain tuple, whose reference it takes over. Returns
 * NULL if either argument is NULL. */
PyObject *module_record(PyObject *type, PyObject *values);
/* Returns the thread with this id. For None it returns the thread that took a signal, or else the
 * first thread. It raises an exception and returns NULL if there is no such thread. */
const struct trace_thread *module_find_thread(const struct trace_object *trace, PyObject *tid);
/* Frees an instance of a type that was made from a spec. */
void module_free_object(PyObject *object);
