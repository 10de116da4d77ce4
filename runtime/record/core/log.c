/* Writing events into the mapping of a log.Log. Making room is left to Python. */

#include "core.h"

_Static_assert(sizeof(Event) == 48, "an event is laid out as the trace format says");

static int write_locked(PyObject *log, Event *events, Py_ssize_t count, PyObject **slot) {
    uint64_t number, capacity, mapped_from, now;
    if (!to_number(READ(log, count), &number) || !to_number(READ(log, _capacity), &capacity) ||
        number + count >= capacity || /* one slot is kept for STOP */
        !to_number(READ(log, _mapped_from), &mapped_from) ||
        !to_number(PyObject_CallNoArgs(shared.clock), &now))
        return 0;
    uint64_t offset = number * sizeof(Event) - mapped_from;
    OWNED mapping = READ(log, _mapping);
    Py_buffer view;
    if (!mapping || PyObject_GetBuffer(mapping, &view, PyBUF_WRITABLE) < 0) return 0;
    bool fits = offset < (size_t)view.len && count * sizeof(Event) <= view.len - offset;
    for (Py_ssize_t i = 0; fits && i < count; i++) {
        uint8_t *target = (uint8_t *)view.buf + offset + i * sizeof(Event);
        events[i].time = now;
        memcpy(target, &events[i], offsetof(Event, kind));
        /* The kind comes last, so a record that a kill cut short reads as empty. */
        __atomic_store_n(target + offsetof(Event, kind), events[i].kind, __ATOMIC_RELEASE);
    }
    PyBuffer_Release(&view);
    OWNED total = fits ? PyLong_FromUnsignedLongLong(number + count) : NULL;
    if (!total || !WRITE(log, count, total)) return 0;
    if (!slot) return 1;
    OWNED start = PyLong_FromSize_t(offset);
    OWNED ordinal = start ? PyLong_FromSize_t(number) : NULL;
    return ordinal && (*slot = PyTuple_Pack(3, mapping, start, ordinal));
}

/* All of them or none. It does not wait for the lock, so no other thread runs meanwhile. */
int write_events(PyObject *log, Event *events, Py_ssize_t count, PyObject **slot) {
    /* Another thread may have ended the recording during a hash. It waits only for Python. */
    if (!is(READ(shared.recorder, on), Py_True)) return 0;
    PyThreadState *own = PyThreadState_Get();
    bool is_alone = PyInterpreterState_ThreadHead(own->interp) == own && !PyThreadState_Next(own);
    if (is_alone) return write_locked(log, events, count, slot);
    OWNED lock = READ(log, lock);
    if (!lock || !is(PyObject_CallMethodOneArg(lock, names.acquire, Py_False), Py_True)) return 0;
    int is_written = write_locked(log, events, count, slot);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(CALL(lock, release));
    PyErr_Restore(type, error, traceback);
    return is_written;
}

/* THREAD.run = None */
int end_run(void) {
    OWNED thread = thread_attributes();
    return thread && PyDict_SetItem(thread, names.run, Py_None) == 0;
}

PyObject *append(PyObject *const *args, Py_ssize_t count) {
    /* kind, site, form, before, after, value, generator, flags and count */
    uint64_t given[9] = {[8] = 1};
    if (count < 4 || count > 10) return NULL;
    for (Py_ssize_t i = 1; i < count; i++) {
        if (!to_number(Py_NewRef(args[i]), &given[i - 1])) return NULL;
    }
    Event event = {
        .kind = given[0],
        .site = given[1],
        .form = given[2],
        .before = given[3],
        .after = given[4],
        .value = given[5],
        .generator = given[6],
        .flags = given[7],
        .count = given[8],
    };
    PyObject *slot = NULL;
    return write_events(args[0], &event, 1, &slot) ? slot : NULL;
}
