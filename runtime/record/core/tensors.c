/* Hashing plain host tensors: twins of results.record_tensor and Residents.hash_in_place. */

#include "core.h"

/* The parts of DLPack's exchange API that we use. One call there replaces six methods of a tensor.
 */
typedef struct {
    void *data;
    int32_t device_type, device_number, dimensions;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

typedef struct {
    uint32_t major_version, minor_version;
    void *not_used[4];
    int (*view_of)(PyObject *tensor, DLTensor *view);
} DLExchange;

enum { DL_CPU = 1, DL_FLOAT = 2, DL_COMPLEX = 5 };
enum { MOST_DIMENSIONS = 8 };

/* Memory that Python can hash. A memoryview would cost more than hashing a small tensor does. */
typedef struct {
    PyObject_HEAD
    void *address;
    Py_ssize_t size;
} Span;

static int lend(PyObject *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, self, ((Span *)self)->address, ((Span *)self)->size, 1, flags);
}

PyTypeObject SpanType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "detlint.runtime.record._core.Span",
    .tp_basicsize = sizeof(Span),
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = lend},
};

int hash_memory(void *address, uint64_t size, uint64_t *hash) {
    OWNED span = PyObject_New(PyObject, &SpanType);
    if (!span) return 0;
    ((Span *)span)->address = address;
    ((Span *)span)->size = size;
    return to_number(PyObject_CallOneArg(shared.hash_bytes, span), hash);
}

static bool is_ordinary(PyObject *value) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    return type == shared.tensor_type || type == shared.parameter_type;
}

int is_plain_on_host(PyObject *value) {
    return is_ordinary(value) && is(PyObject_CallNoArgs(shared.under_mode), Py_False) &&
           is(GET(value, is_cpu), Py_True);
}

/* Sparse and nested tensors, and vmap's wrappers, raise when asked these things. */
static int unreadable(void) {
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_RuntimeError)) PyErr_Clear();
    return 0;
}

/* Whether it is a contiguous host tensor of real numbers, and not empty. */
static int find_memory(PyObject *tensor, DLTensor *view, Described *found) {
    if (!PyCapsule_IsValid(shared.dlpack, "dlpack_exchange_api")) return 0; /* an older torch */
    DLExchange *exchange = PyCapsule_GetPointer(shared.dlpack, "dlpack_exchange_api");
    if (exchange->major_version != 1 || !exchange->view_of) return 0;
    if (exchange->view_of(tensor, view) != 0) return unreadable();
    if (view->device_type != DL_CPU || !view->data || view->byte_offset) return 0;
    if (view->type_code == DL_COMPLEX || view->bits % 8 || view->lanes != 1) return 0;
    int64_t elements = 1;
    for (int axis = view->dimensions - 1; axis >= 0; axis--) {
        if (view->shape[axis] != 1 && (!view->strides || view->strides[axis] != elements)) return 0;
        elements *= view->shape[axis];
    }
    *found = (Described){
        .address = view->data,
        .size = elements * (view->bits / 8),
        .elements = elements,
        .dimensions = view->dimensions,
        .is_float32 = view->type_code == DL_FLOAT && view->bits == 32,
    };
    return elements > 0;
}

static PyObject *shape_of(DLTensor *view) {
    OWNED shape = PyTuple_New(view->dimensions);
    for (int axis = 0; shape && axis < view->dimensions; axis++) {
        PyObject *length = PyLong_FromLongLong(view->shape[axis]);
        if (!length) return NULL;
        PyTuple_SET_ITEM(shape, axis, length);
    }
    return Py_XNewRef(shape);
}

/* As the first half of tensors.form_and_digest, for a form that the log already has. */
int describe(PyObject *operator, PyObject *tensor, PyObject *name, Described *found) {
    DLTensor view;
    OWNED dtype = GET(tensor, dtype);
    OWNED numbers = READ(shared.recorder, _forms);
    if (!dtype || !numbers || !find_memory(tensor, &view, found)) return 0;
    if (view.dimensions > MOST_DIMENSIONS) return 0;
    uint64_t words[4 + MOST_DIMENSIONS];
    size_t length = 0;
    for (; (int)length < view.dimensions; length++) words[length] = view.shape[length];
    PyObject *rest[] = {operator, name, dtype, numbers};
    for (int i = 0; i < 4; i++) words[length++] = (uintptr_t)rest[i];
    OWNED answer = recall(words, length);
    if (!answer) {
        OWNED shape = shape_of(&view);
        OWNED key = shape ? PyTuple_Pack(5, operator, shape, dtype, names.cpu, name) : NULL;
        OWNED form = look_up(shared.forms, key);
        OWNED number = look_up(numbers, form);
        if (number) answer = memorise(words, length, PyTuple_Pack(3, number, key, numbers));
    }
    return answer && to_number(item(answer, 0), &found->form);
}

/* A view may lie in storage that FSDP has freed, or may have a flag for its sign. */
static int is_as_stored(PyObject *tensor) {
    uint64_t offset = 0;
    return (to_number(CALL(tensor, storage_offset), &offset) && !offset &&
            is(CALL(tensor, is_neg), Py_False)) ||
           unreadable();
}

/* Fill in an event's site and flags. */
int place_at(PyObject *at, Event *event) {
    uint64_t site, flags;
    if (!to_number(item(at, 0), &site) || !to_number(item(at, 1), &flags)) return 0;
    event->site = site;
    event->flags = flags;
    return 1;
}

/* `event` has all but what the tensor gives. */
int write_tensor(
    Event *event, PyObject *operator, PyObject *name, PyObject *tensor, PyObject **slot) {
    Described found;
    if (!is(READ(shared.recorder, writer_of), Py_None) || !is_plain_on_host(tensor) ||
        !is_as_stored(tensor) || !describe(operator, tensor, name, &found))
        return 0;
    event->form = found.form;
    if ((event->kind == LOSS || event->kind == READBACK) && found.elements == 1) {
        if (!found.is_float32) return 0;
        double number = *(float *)found.address;
        memcpy(&event->before, &number, sizeof number);
    }
    if (!hash_memory(found.address, found.size, &event->value) || !event->value) return 0;
    OWNED log = READ(shared.recorder, log);
    return log && write_events(log, event, 1, slot) && end_run();
}

PyObject *record_tensor(PyObject *const *args, Py_ssize_t count) {
    uint64_t kind, position = 0;
    if (count < 5 || count > 6 || !to_number(Py_NewRef(args[0]), &kind)) return NULL;
    if (count == 6 && !to_number(Py_NewRef(args[5]), &position)) return NULL;
    Event event = {.kind = kind, .generator = position, .count = 1};
    OWNED slot = NULL;
    bool is_done =
        place_at(args[4], &event) && write_tensor(&event, args[1], args[2], args[3], &slot);
    return is_done ? Py_NewRef(slot) : NULL;
}

static int number_at(PyObject *list, Py_ssize_t index, uint64_t *number) {
    return to_number(Py_XNewRef(PyList_GetItem(list, index)), number);
}

static int hash_weights(PyObject *residents, PyObject *weights, Event *events, Py_ssize_t count) {
    OWNED addresses = READ(residents, _addresses);
    OWNED sizes = addresses ? READ(residents, _sizes) : NULL;
    OWNED forms = sizes ? READ(residents, _forms) : NULL;
    if (!forms || PyList_Size(forms) != count) return 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        uint64_t address, size, form;
        DLTensor view;
        Described found;
        OWNED weight = Py_XNewRef(PyList_GetItem(weights, i));
        if (!weight || !is_ordinary(weight) || !find_memory(weight, &view, &found) ||
            !number_at(addresses, i, &address) || address != (uintptr_t)found.address ||
            !number_at(sizes, i, &size) || size != found.size || !number_at(forms, i, &form) ||
            !hash_memory(found.address, size, &events[i].value))
            return 0;
        events[i].form = form;
    }
    return 1;
}

/* A record for each weight, and `then` one more if it is not NULL. */
int write_weights(PyObject *residents, PyObject *weights, PyObject *at, const Event *then) {
    Event common = {.kind = WEIGHT, .count = 1};
    OWNED log = READ(shared.recorder, log);
    if (!log || !is(READ(residents, _log), log) || !is(READ(shared.recorder, writer_of), Py_None) ||
        !PyList_Check(weights) || !place_at(at, &common))
        return 0;
    Py_ssize_t count = PyList_GET_SIZE(weights);
    Event *events = PyMem_New(Event, count + 1);
    if (!events) return PyErr_NoMemory() != NULL;
    for (Py_ssize_t i = 0; i < count; i++) events[i] = common;
    if (then) events[count] = *then;
    bool is_done = hash_weights(residents, weights, events, count) &&
                   write_events(log, events, count + (then != NULL), NULL) && end_run();
    PyMem_Free(events);
    return is_done;
}

PyObject *hash_in_place(PyObject *const *args, Py_ssize_t count) {
    return count == 3 && write_weights(args[0], args[1], args[2], NULL) ? Py_NewRef(Py_True) : NULL;
}
