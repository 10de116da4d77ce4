/* Looking at the stack: twins of trails.trail, Recorder.here and their kin. */

#include "core.h"

enum { USER = 0, OURS = 6 }; /* as in frames.py */
enum { DEEPEST = 256 };

/* Replace a frame with its caller's, or with NULL at the top. */
static void step_out(PyObject **frame) {
    Py_SETREF(*frame, (PyObject *)PyFrame_GetBack((PyFrameObject *)*frame));
}

/* The frame keeps it alive. */
static PyCodeObject *code_of(PyObject *frame) {
    PyCodeObject *code = PyFrame_GetCode((PyFrameObject *)frame);
    Py_DECREF(code);
    return code;
}

/* frames.OWNERS, whose answers never change, behind a cache that goes by the name's address. */
static int owner_of(PyCodeObject *code, uint64_t *owner) {
    static struct {
        PyObject *filename;
        uint64_t owner;
    } cache[64];
    size_t place = (uintptr_t)code->co_filename * 0x9E3779B97F4A7C15ULL >> 58;
    if (cache[place].filename != code->co_filename) {
        if (!to_number(PyObject_GetItem(shared.owners, code->co_filename), owner)) return 0;
        Py_XSETREF(cache[place].filename, Py_NewRef(code->co_filename));
        cache[place].owner = *owner;
    }
    *owner = cache[place].owner;
    return 1;
}

static uint64_t offset_in(PyObject *frame) {
#if PY_VERSION_HEX >= 0x030B0000
    return PyFrame_GetLasti((PyFrameObject *)frame);
#else
    return ((PyFrameObject *)frame)->f_lasti;
#endif
}

static bool is_named(PyCodeObject *code, PyObject *wanted) {
    return PyUnicode_GET_LENGTH(code->co_name) == PyUnicode_GET_LENGTH(wanted) &&
           PyUnicode_Compare(code->co_name, wanted) == 0;
}

/* `*call` starts as NULL, and is given a reference to the innermost frame that calls a module. */
PyObject *trail_beyond(uint64_t ours, uint64_t reach, PyObject **call) {
    uint64_t found[2 * DEEPEST], owner;
    size_t length = 0;
    bool has_user = false;
    OWNED frame = Py_XNewRef((PyObject *)PyEval_GetFrame());
    for (; frame && ours; ours--) step_out(&frame);
    for (; frame; step_out(&frame)) {
        PyCodeObject *code = code_of(frame);
        if (length == 2 * DEEPEST || !owner_of(code, &owner)) return NULL;
        if (owner == OURS) continue;
        found[length++] = (uintptr_t)code;
        found[length++] = offset_in(frame);
        if (owner == USER) has_user = true;
        else if (!*call && is_named(code, names._wrapped_call_impl)) *call = Py_NewRef(frame);
        if (has_user && (reach == TO_USER || (reach == TO_MODULE && *call))) break;
    }
    return PyBytes_FromStringAndSize((char *)found, length * sizeof *found);
}

PyObject *trail(PyObject *const *args, Py_ssize_t count) {
    uint64_t ours, reach;
    if (count != 2 || !to_number(Py_NewRef(args[0]), &ours)) return NULL;
    if (!to_number(Py_NewRef(args[1]), &reach)) return NULL;
    OWNED call = NULL;
    OWNED found = trail_beyond(ours, reach, &call);
    return found ? PyTuple_Pack(2, found, call ? call : Py_None) : NULL;
}

/* The site and flags of a trail that Python has resolved. `path` is NULL except for torch's draws,
 * and `thread` holds the attributes of THREAD. */
PyObject *resolved_at(PyObject *thread, PyObject *trail, PyObject *path) {
    OWNED name = look_up(thread, names.name);
    OWNED loader = look_up(thread, names.loader);
    if (!name || !loader) return NULL;
    OWNED key = PyTuple_Pack(path ? 4 : 3, trail, name, loader, path);
    OWNED table = key ? READ(shared.recorder, resolved) : NULL;
    OWNED known = look_up(table, key);
    uint64_t of_stack, of_thread, of_autograd;
    if (!known || !to_number(item(known, 1), &of_stack)) return NULL;
    if (!to_number(look_up(thread, names.flags), &of_thread)) return NULL;
    OWNED ask_autograd = READ(shared.recorder, autograd_flags);
    if (!ask_autograd || !to_number(PyObject_CallNoArgs(ask_autograd), &of_autograd)) return NULL;
    OWNED flags = PyLong_FromLong(of_stack | of_thread | of_autograd);
    return flags ? PyTuple_Pack(2, PyTuple_GET_ITEM(known, 0), flags) : NULL;
}

PyObject *site_beyond(uint64_t ours) {
    OWNED call = NULL;
    OWNED found = trail_beyond(ours, TO_USER, &call);
    OWNED thread = found ? GET(shared.thread, __dict__) : NULL;
    return thread ? resolved_at(thread, found, NULL) : NULL;
}

PyObject *here(PyObject *const *args, Py_ssize_t count) {
    uint64_t ours = 1;
    if (count > 2 || (count == 2 && !to_number(Py_NewRef(args[1]), &ours))) return NULL;
    return site_beyond(ours);
}

PyObject *autograd_flags(PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count)) {
    uint64_t task;
    if (!to_number(PyObject_CallNoArgs(shared.graph_task), &task)) return NULL;
    if ((int64_t)task != -1) return PyLong_FromLong(BACKWARD);
    OWNED enabled = PyObject_CallNoArgs(shared.grad_enabled);
    return enabled ? PyLong_FromLong(enabled == Py_True ? 0 : NO_GRAD) : NULL;
}

PyObject *_is_no_step_of_its_own(PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count)) {
    PyCodeObject *step = NULL;
    uint64_t owner;
    for (OWNED frame = Py_XNewRef((PyObject *)PyEval_GetFrame()); frame; step_out(&frame)) {
        PyCodeObject *code = code_of(frame);
        if (code == step || (step && is_named(code, shared.dry_step))) Py_RETURN_TRUE;
        if (step) continue;
        if (!owner_of(code, &owner)) return NULL;
        if (owner != OURS) step = code;
    }
    Py_RETURN_FALSE;
}
