/* The kernel of a seeded operator: the twin of hooks/torch_random._kernel.
 *
 * It records a draw itself if that fills a plain host tensor, and Python has seen its stack and its
 * form before. Any other draw goes to Python, before it is made or after.
 */

#include "core.h"

enum { WORDS = 624 };

/* The end of torch's CPUGeneratorImpl. torch_states.py checks both layouts as torch is imported. */
typedef struct {
    uint64_t seed;
    int32_t left;
    uint8_t seeded;
    uint32_t next, words[WORDS];
    _Alignas(8) float spare_float;
    uint8_t has_spare_float;
    double spare_double;
    uint8_t has_spare_double;
} Engine;

/* What Generator.get_state() makes of it. */
typedef struct {
    uint64_t seed;
    int32_t left, seeded;
    uint64_t next, words[WORDS];
    double unused, spare_double, also_unused;
    int64_t has_spare_double;
    float spare_float;
    int32_t has_spare_float;
} State;

static int hash_engine(const Engine *address, uint64_t *hash) {
    /* Before a draw, an engine is as a rule what the last draw left. */
    static Engine known;
    static uint64_t known_hash;
    if (known_hash && memcmp(address, &known, sizeof known) == 0) {
        *hash = known_hash;
        return 1;
    }
    static uint64_t copies; /* another thread may make one while this one is hashed */
    uint64_t copy = ++copies;
    known_hash = 0;
    memcpy(&known, address, sizeof known);
    State state;
    state.seed = known.seed;
    state.left = known.left;
    state.seeded = known.seeded;
    state.next = known.next;
    for (int i = 0; i < WORDS; i++) state.words[i] = known.words[i];
    state.unused = state.also_unused = 0;
    state.spare_double = known.has_spare_double ? known.spare_double : 0;
    state.has_spare_double = known.has_spare_double;
    state.spare_float = known.has_spare_float ? known.spare_float : 0;
    state.has_spare_float = known.has_spare_float;
    if (!hash_memory(&state, sizeof state, hash)) return 0;
    if (copy == copies) known_hash = *hash;
    return 1;
}

PyObject *engine_hash(PyObject *Py_UNUSED(module), PyObject *address) {
    uint64_t hash;
    const Engine *engine = PyLong_AsVoidPtr(address);
    return engine && hash_engine(engine, &hash) ? PyLong_FromUnsignedLongLong(hash) : NULL;
}

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *twin;       /* the Python kernel */
    PyObject *finish;     /* its second half: finish((source, before), result) */
    PyObject *redispatch; /* the operator itself, given the keys that are `below` ours */
    PyObject *below;
    PyObject *name;
    PyObject *host;      /* the TrackedGenerator of the global generator */
    Py_ssize_t position; /* of the argument `generator` */
    uint64_t last_keys;  /* as a number, with the part of them that is `below` */
    PyObject *last_below;
} Kernel;

/* The draw in progress. */
typedef struct {
    PyObject *thread, *source;
    uint64_t engine, before;
} Draw;

static PyObject *
source_of(Kernel *kernel, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    PyObject *generator = count > kernel->position ? args[kernel->position] : Py_None;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        if (PyUnicode_Compare(PyTuple_GET_ITEM(keywords, i), names.generator) == 0)
            generator = args[count + i];
    }
    if (generator == Py_None) return Py_NewRef(kernel->host);
    OWNED address = GET(generator, _cdata);
    return look_up(shared.tracked, address);
}

/* Whether the generator is this thread's alone, and is as its last record left it. */
static int begin(Draw *draw) {
    uint64_t thread, last;
    return to_number(READ(draw->source, engine), &draw->engine) && draw->engine &&
           to_number(READ(draw->source, thread), &thread) &&
           thread == PyThread_get_thread_ident() && is(READ(draw->source, shared), Py_False) &&
           to_number(READ(draw->source, last), &last) &&
           hash_engine((Engine *)draw->engine, &draw->before) && draw->before == last;
}

/* As modules.path_of, for a module that it has seen. */
static PyObject *path_of(PyObject *module) {
    OWNED key = PyLong_FromVoidPtr(module);
    OWNED reference = look_up(shared.alive, key);
    return reference && is(PyObject_CallNoArgs(reference), module) ? look_up(shared.paths, key)
                                                                   : NULL;
}

/* As modules.locate_draw, for a stack that it has seen. */
static PyObject *locate(PyObject *thread, bool keeps_samples) {
    OWNED call = NULL;
    Trail trail;
    if (!trail_beyond(0, TO_MODULE, &trail, &call)) return NULL;
    if (!call) return resolved_at(thread, &trail, names.empty);
    OWNED variables = GET(call, f_locals);
    OWNED module = variables ? PyObject_GetItem(variables, names.self) : NULL;
    if (!module && PyErr_ExceptionMatches(PyExc_KeyError)) PyErr_Clear();
    if (!module || !PyObject_TypeCheck(module, (PyTypeObject *)shared.module_type)) return NULL;
    OWNED path = path_of(module);
    if (!path) return NULL;
    bool has_callers = keeps_samples && PyUnicode_GET_LENGTH(path) == 0;
    if (has_callers && !trail_beyond(0, TO_END, &trail, &call)) return NULL;
    return resolved_at(thread, &trail, path);
}

/* As TrackedGenerator.drew, where that would write one record and do nothing more. */
static int record(Kernel *kernel, Draw *draw, PyObject *result) {
    Event event = {.kind = DRAW, .before = draw->before, .count = 1};
    /* Another thread may be drawing by now, and only get_state() would wait for it. */
    if (!is(READ(draw->source, shared), Py_False)) return 0;
    if (!hash_engine((Engine *)draw->engine, &event.after)) return 0;
    if (event.after == event.before) return 1;

    PyObject *drawn = PyTuple_CheckExact(result) ? PyTuple_GetItem(result, 0) : result;
    if (!drawn || (PyObject *)Py_TYPE(drawn) != shared.tensor_type) return 0;
    OWNED label = READ(draw->source, label);
    Described found;
    if (!label || !describe(kernel->name, drawn, label, &found)) return 0;
    if (!found.dimensions) return 0; /* scalars may be folded into one record */

    uint64_t samples, sampled, number;
    OWNED options = READ(shared.recorder, options);
    if (!options || !to_number(GET(options, samples), &samples)) return 0;
    OWNED at = locate(draw->thread, samples != 0);
    if (!at || PySet_Contains(shared.seen, at) != 1 || !place_at(at, &event)) return 0;
    if (samples && !(event.flags & BACKGROUND)) {
        PyObject *site = PyTuple_GET_ITEM(at, 0);
        if (!to_number(look_up(shared.sampled, site), &sampled) || sampled != samples) return 0;
    }

    if (!to_number(READ(draw->source, number), &number)) return 0;
    event.form = found.form;
    event.generator = number;
    if (!hash_memory(found.address, found.size, &event.value)) return 0;
    OWNED after = PyLong_FromUnsignedLongLong(event.after);
    OWNED log = after ? READ(shared.recorder, log) : NULL;
    return log && write_events(log, &event, 1, NULL) && WRITE(draw->source, last, after) &&
           PyDict_SetItem(draw->thread, names.run, Py_None) == 0;
}

/* keys & below. A new key set is costly to make. */
static PyObject *keys_below(Kernel *kernel, PyObject *keys) {
    uint64_t number;
    if (!to_number(CALL(keys, raw_repr), &number)) return NULL;
    if (!kernel->last_below || number != kernel->last_keys) {
        PyObject *found = PyNumber_And(keys, kernel->below);
        kernel->last_keys = number;
        Py_XSETREF(kernel->last_below, found);
    }
    return Py_XNewRef(kernel->last_below);
}

static PyObject *draw_and_record(
    Kernel *kernel, Draw *draw, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    Py_ssize_t total = count + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    PyObject *passed[total];
    memcpy(passed, args, sizeof passed);
    OWNED keys = passed[0] = keys_below(kernel, args[0]);
    OWNED result = keys ? PyObject_Vectorcall(kernel->redispatch, passed, count, keywords) : NULL;
    if (!result) return NULL;
    if (record(kernel, draw, result)) return Py_NewRef(result);
    if (!survive()) return NULL;
    unsigned long long before = draw->before;
    PyObject *finished =
        PyObject_CallFunction(kernel->finish, "(OK)O", draw->source, before, result);
    return is(finished, Py_None) ? Py_NewRef(result) : NULL;
}

static PyObject *run(PyObject *self, PyObject *const *args, size_t flagged, PyObject *keywords) {
    Kernel *kernel = (Kernel *)self;
    Py_ssize_t count = PyVectorcall_NARGS(flagged);
    OWNED thread = thread_attributes();
    bool is_usual = count > 1 && is_recording(thread) && is_plain_on_host(args[1]);
    OWNED source = is_usual ? source_of(kernel, args, count, keywords) : NULL;
    Draw draw = {.thread = thread, .source = source};
    if (!source || !begin(&draw))
        return survive() ? PyObject_Vectorcall(kernel->twin, args, flagged, keywords) : NULL;
    /* Neither can fail, since the key is there. */
    PyDict_SetItem(thread, names.busy, Py_True);
    PyObject *result = draw_and_record(kernel, &draw, args, count, keywords);
    PyDict_SetItem(thread, names.busy, Py_False);
    return result;
}

PyObject *make_kernel(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *twin, *finish, *redispatch, *below, *name, *host;
    Py_ssize_t position;
    if (!PyArg_ParseTuple(
            args, "OOOOUOn", &twin, &finish, &redispatch, &below, &name, &host, &position))
        return NULL;
    Kernel *kernel = PyObject_New(Kernel, &KernelType);
    if (!kernel) return NULL;
    kernel->vectorcall = run;
    kernel->twin = Py_NewRef(twin);
    kernel->finish = Py_NewRef(finish);
    kernel->redispatch = Py_NewRef(redispatch);
    kernel->below = Py_NewRef(below);
    kernel->name = Py_NewRef(name);
    kernel->host = Py_NewRef(host);
    kernel->position = position;
    kernel->last_below = NULL;
    return (PyObject *)kernel;
}

static void free_kernel(PyObject *self) {
    Kernel *kernel = (Kernel *)self;
    Py_DECREF(kernel->twin);
    Py_DECREF(kernel->finish);
    Py_DECREF(kernel->redispatch);
    Py_DECREF(kernel->below);
    Py_DECREF(kernel->name);
    Py_DECREF(kernel->host);
    Py_XDECREF(kernel->last_below);
    PyObject_Free(self);
}

PyTypeObject KernelType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "detlint.runtime.record._core.Kernel",
    .tp_basicsize = sizeof(Kernel),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Kernel, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_dealloc = free_kernel,
};
