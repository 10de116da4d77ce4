/* Looking at the stack: twins of trails.trail, Recorder.here and their kin. */

#include "core.h"

enum { USER = 0, OURS = 6 }; /* as in frames.py */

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
    size_t place = (uintptr_t)code->co_filename * ODD >> 58;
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
int trail_beyond(uint64_t ours, uint64_t reach, Trail *found, PyObject **call) {
    uint64_t owner;
    found->length = 0;
    bool has_user = false;
    OWNED frame = Py_XNewRef((PyObject *)PyEval_GetFrame());
    for (; frame && ours; ours--) step_out(&frame);
    for (; frame; step_out(&frame)) {
        PyCodeObject *code = code_of(frame);
        if (found->length == 2 * DEEPEST || !owner_of(code, &owner)) return 0;
        if (owner == OURS) continue;
        found->words[found->length++] = (uintptr_t)code;
        found->words[found->length++] = offset_in(frame);
        if (owner == USER) has_user = true;
        else if (!*call && is_named(code, names._wrapped_call_impl)) *call = Py_NewRef(frame);
        if (has_user && (reach == TO_USER || (reach == TO_MODULE && *call))) break;
    }
    return !PyErr_Occurred();
}

static PyObject *as_key(Trail *trail) {
    return PyBytes_FromStringAndSize((char *)trail->words, trail->length * sizeof(uint64_t));
}

PyObject *trail(PyObject *const *args, Py_ssize_t count) {
    uint64_t ours, reach;
    if (count != 2 || !to_number(Py_NewRef(args[0]), &ours)) return NULL;
    if (!to_number(Py_NewRef(args[1]), &reach)) return NULL;
    OWNED call = NULL;
    Trail found;
    OWNED key = trail_beyond(ours, reach, &found, &call) ? as_key(&found) : NULL;
    return key ? PyTuple_Pack(2, key, call ? call : Py_None) : NULL;
}

/* What Recorder.resolved has for a trail. `path` is NULL except for torch's draws, and `thread`
 * holds the attributes of THREAD. */
static PyObject *meaning_of(PyObject *thread, Trail *trail, PyObject *path) {
    OWNED name = look_up(thread, names.name);
    OWNED loader = look_up(thread, names.loader);
    OWNED table = READ(shared.recorder, resolved);
    if (!name || !loader || !table) return NULL;
    PyObject *rest[SPARE_WORDS] = {name, loader, path, table};
    size_t length = trail->length;
    for (int i = 0; i < SPARE_WORDS; i++) trail->words[length++] = (uintptr_t)rest[i];
    OWNED answer = recall(trail->words, length);
    if (!answer) {
        OWNED stack = as_key(trail);
        OWNED key = stack ? PyTuple_Pack(path ? 4 : 3, stack, name, loader, path) : NULL;
        OWNED known = look_up(table, key);
        if (known) answer = memorise(trail->words, length, PyTuple_Pack(3, known, key, table));
    }
    return answer ? item(answer, 0) : NULL;
}

/* The site and flags of a trail that Python has resolved. */
PyObject *resolved_at(PyObject *thread, Trail *trail, PyObject *path) {
    OWNED known = meaning_of(thread, trail, path);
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
    Trail found;
    OWNED thread = trail_beyond(ours, TO_USER, &found, &call) ? thread_attributes() : NULL;
    return thread ? resolved_at(thread, &found, NULL) : NULL;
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
