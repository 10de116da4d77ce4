/* The extension module, and the step from a shortcut back to its Python twin. */

#include "core.h"

#include <structmember.h>

struct Shared shared;
struct Names names;

int find_slot(PyObject *object, const char *name, SlotCache *cache) {
    OWNED found = PyObject_GetAttrString((PyObject *)Py_TYPE(object), name);
    if (!found) return 0;
    if (!Py_IS_TYPE(found, &PyMemberDescr_Type)) {
        PyErr_Format(PyExc_TypeError, "the native core needs %s to be a slot", name);
        return 0;
    }
    cache->offset = ((PyMemberDescrObject *)found)->d_member->offset;
    Py_XSETREF(cache->type, (PyTypeObject *)Py_NewRef(Py_TYPE(object)));
    return 1;
}

int is_recording(PyObject *thread) {
    return is(look_up(thread, names.busy), Py_False) && is(READ(shared.recorder, on), Py_True);
}

/* Hand an error of the recorder's own to Recorder.fail. Return 0 if it is the program's. */
int survive(void) {
    if (!PyErr_Occurred()) return 1;
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return 0;
    OWNED type = NULL;
    OWNED error = NULL;
    OWNED traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    return is(PyObject_CallMethodOneArg(shared.recorder, names.fail, error), Py_None);
}

static PyObject *_audit(PyObject *const *args, Py_ssize_t count) {
    bool is_ignored = count == 2 && PyDict_Contains(shared.audited, args[0]) == 0;
    return is_ignored ? Py_NewRef(Py_None) : NULL;
}

#define SHORTCUTS(X)                                                                               \
    X(_audit) X(_is_no_step_of_its_own) X(_on_backward) X(_on_step) X(append) X(autograd_flags)    \
    X(hash_in_place) X(here) X(record_tensor) X(trail)

#define WITH_FALLBACK(name)                                                                        \
    static PyObject *name##_or_twin(                                                               \
        PyObject *twin, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {             \
        PyObject *result = keywords ? NULL : name(args, count);                                    \
        if (result || PyErr_Occurred()) return result;                                             \
        return PyObject_Vectorcall(twin, args, count, keywords);                                   \
    }
SHORTCUTS(WITH_FALLBACK)

#define DEFINITION(name)                                                                           \
    {#name, (PyCFunction)(void (*)(void))name##_or_twin, METH_FASTCALL | METH_KEYWORDS, NULL},
static PyMethodDef shortcuts[] = {SHORTCUTS(DEFINITION){0}};

static PyObject *shortcut(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    PyObject *twin;
    int is_method;
    if (!PyArg_ParseTuple(args, "sOp", &name, &twin, &is_method)) return NULL;
    for (PyMethodDef *each = shortcuts; each->ml_name; each++) {
        if (strcmp(each->ml_name, name) == 0) {
            OWNED function = PyCFunction_New(each, twin);
            return function && is_method ? PyInstanceMethod_New(function) : Py_XNewRef(function);
        }
    }
    return PyErr_Format(PyExc_LookupError, "the native core has no %s: rebuild it", name);
}

static PyObject *share(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "sO", &name, &value)) return NULL;
#define STORE(field)                                                                               \
    if (strcmp(name, #field) == 0) {                                                               \
        Py_XSETREF(shared.field, Py_NewRef(value));                                                \
        Py_RETURN_NONE;                                                                            \
    }
    SHARED(STORE)
    return PyErr_Format(PyExc_LookupError, "the native core has no %s: rebuild it", name);
}

static PyMethodDef functions[] = {
    {"engine_hash", engine_hash, METH_O, NULL},
    {"kernel", make_kernel, METH_VARARGS, NULL},
    {"share", share, METH_VARARGS, NULL},
    {"shortcut", shortcut, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void) {
#define INTERN(name)                                                                               \
    if (!(names.name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(INTERN)
    if (!(names.empty = PyUnicode_New(0, 0))) return NULL;
    if (PyType_Ready(&KernelType) < 0 || PyType_Ready(&SpanType) < 0) return NULL;
    return PyModule_Create(&definition);
}
