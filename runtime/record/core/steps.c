/* A backward pass and an optimiser's step that need nothing but their records: twins of
 * _on_backward and _on_step in hooks/training.py, and of all that those call. */

#include "core.h"

/* Whether no part of the recorder waits for a pass or a step, and no graph is being captured. */
static int is_nothing_waiting(void) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(shared.queues); i++) {
        if (PyObject_Length(PyList_GET_ITEM(shared.queues, i)) != 0) return 0;
    }
    return is(GET(shared.captures, current), Py_None);
}

static int count_up(PyObject **slot) {
    uint64_t number;
    if (!to_number(read_slot(slot), &number)) return 0;
    OWNED next = PyLong_FromUnsignedLongLong(number + 1);
    return next && write_slot(slot, next);
}

static PyObject *before_backward(PyObject *const *args, Py_ssize_t count) {
    uint64_t caller;
    if (count != 2 || !is(READ(shared.steps, has_optimizer), Py_True) || !is_nothing_waiting() ||
        !to_number(READ(shared.passes, latest), &caller) || caller != PyThread_get_thread_ident() ||
        !is(look_up(args[1], names.accumulate_grad), Py_True))
        return NULL;
    OWNED options = READ(shared.recorder, options);
    OWNED roots = options && is(GET(options, results), Py_True) ? item(args[0], 0) : NULL;
    if (!roots || !PyTuple_Check(roots) || PyTuple_GET_SIZE(roots) == 0) return NULL;
    Event event = {.kind = LOSS, .count = 1};
    OWNED at = site_beyond(0);
    if (!at || !place_at(at, &event) || event.flags & BACKWARD) return NULL;
    if (!write_tensor(&event, names.loss, names.empty, PyTuple_GET_ITEM(roots, 0), NULL))
        return NULL;
    return count_up(SLOT_OF(shared.steps, backward)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *parameters_of(PyObject *optimizer) {
    OWNED groups = GET(optimizer, param_groups);
    OWNED all = groups && PyList_CheckExact(groups) ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; all && i < PyList_GET_SIZE(groups); i++) {
        PyObject *group = PyList_GET_ITEM(groups, i);
        OWNED some = PyDict_CheckExact(group) ? look_up(group, names.params) : NULL;
        if (!some || !PyList_CheckExact(some)) return NULL;
        if (PyList_SetSlice(all, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, some) < 0) return NULL;
    }
    return all && PyList_GET_SIZE(all) ? Py_NewRef(all) : NULL;
}

/* frames.identity */
static PyObject *identity(PyObject *value) {
    return PyLong_FromSsize_t(PyBaseObject_Type.tp_hash(value));
}

static PyObject *after_step(PyObject *const *args, Py_ssize_t count) {
    OWNED key = count ? identity(args[0]) : NULL;
    OWNED watched = look_up(shared.watched, key);
    if (!watched || !is(READ(watched, is_routine), Py_True) || !is_nothing_waiting() ||
        !is(_is_no_step_of_its_own(NULL, 0), Py_False))
        return NULL;

    uint64_t passes_now, passes_before, form;
    OWNED passes = READ(shared.steps, backward);
    OWNED calls = READ(watched, calls);
    if (!calls || !to_number(Py_XNewRef(passes), &passes_now) ||
        !to_number(READ(calls, _passes), &passes_before) || passes_now == passes_before)
        return NULL;
    OWNED parameters = parameters_of(args[0]);
    OWNED first = parameters ? identity(PyList_GET_ITEM(parameters, 0)) : NULL;
    OWNED firsts = first ? PyList_New(0) : NULL;
    if (!firsts || PyList_Append(firsts, first) < 0) return NULL;

    OWNED step_form = READ(watched, step_form);
    OWNED forms = READ(shared.recorder, _forms);
    OWNED residents = READ(watched, residents);
    if (!residents || !to_number(look_up(forms, step_form), &form)) return NULL;
    Event step = {.kind = OPTIMIZER_STEP, .form = form, .count = 1};
    OWNED at = site_beyond(0);
    if (!at || !place_at(at, &step) || !write_weights(residents, parameters, at, &step))
        return NULL;

    bool is_counted = WRITE(calls, _passes, passes) && WRITE(calls, _firsts, firsts) &&
                      WRITE(shared.job, passes_at_last_step, passes) &&
                      count_up(SLOT_OF(watched, steps)) &&
                      count_up(SLOT_OF(shared.steps, optimizer));
    return is_counted ? Py_NewRef(Py_None) : NULL;
}

/* As patching.callback. These call nothing that is observed, so the thread need not be busy. */
static PyObject *guarded(Shortcut *hook, PyObject *const *args, Py_ssize_t count) {
    OWNED thread = thread_attributes();
    PyObject *result = is_recording(thread) ? hook(args, count) : NULL;
    if (!result) survive();
    return result;
}

PyObject *_on_backward(PyObject *const *args, Py_ssize_t count) {
    return guarded(before_backward, args, count);
}

PyObject *_on_step(PyObject *const *args, Py_ssize_t count) {
    return guarded(after_step, args, count);
}
