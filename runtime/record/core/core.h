/* The recorder's optional native core. runtime/record/native.py says how it is used.
 *
 * Each shortcut is the twin of the Python function of the same name, and handles only that
 * function's usual case. All state but a few caches is that of the Python objects.
 *
 * A shortcut declines by returning NULL with no error set, and must not have changed anything by
 * then. The Python function is called instead. Helpers that return an int give 1 for yes, and 0
 * for no or an error.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <frameobject.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(Py_GIL_DISABLED) || !PY_LITTLE_ENDIAN || !defined(__GNUC__)
#error "The optional native core needs the GIL, a little-endian host, and GCC or Clang."
#endif

#pragma GCC visibility push(hidden)

/* A reference that is released when it goes out of scope. */
static inline void release(PyObject **held) { Py_XDECREF(*held); }
#define OWNED __attribute__((cleanup(release))) PyObject *

/* What the Python side hands over with native.share(). */
#define SHARED(X)                                                                                \
    X(alive) X(audited) X(captures) X(clock) X(dlpack) X(dry_step) X(forms) X(grad_enabled)      \
    X(graph_task) X(hash_bytes) X(job) X(module_type) X(owners) X(parameter_type) X(passes)      \
    X(paths) X(queues) X(recorder) X(sampled) X(seen) X(steps) X(tensor_type) X(thread)          \
    X(tracked) X(under_mode) X(watched)

/* Strings that are made once. */
#define NAMES(X)                                                                                 \
    X(__dict__) X(_cdata) X(_wrapped_call_impl) X(accumulate_grad) X(acquire) X(busy) X(cpu)     \
    X(current) X(dtype) X(f_locals) X(fail) X(flags) X(generator) X(is_cpu) X(is_neg) X(loader)  \
    X(loss) X(name) X(param_groups) X(params) X(raw_repr) X(release) X(results) X(run)           \
    X(samples) X(self) X(storage_offset)

#define FIELD(name) PyObject *name;
extern struct Shared { SHARED(FIELD) } shared;
extern struct Names { NAMES(FIELD) FIELD(empty) } names;

#define GET(object, name) PyObject_GetAttr(object, names.name)
#define CALL(object, name) PyObject_CallMethodNoArgs(object, names.name)

/* One of an object's __slots__. Each use remembers where its class keeps it, since looking names
 * up would be a third of the core's work. */
typedef struct {
    PyTypeObject *type;
    Py_ssize_t offset;
} SlotCache;
int find_slot(PyObject *object, const char *name, SlotCache *cache);

#define SLOT_OF(object, name)                                                                    \
    ({                                                                                           \
        static SlotCache cache;                                                                  \
        Py_TYPE(object) == cache.type || find_slot(object, #name, &cache)                        \
            ? (PyObject **)((char *)(object) + cache.offset)                                     \
            : NULL;                                                                              \
    })
#define READ(object, name) read_slot(SLOT_OF(object, name))
#define WRITE(object, name, value) write_slot(SLOT_OF(object, name), value)

static inline PyObject *read_slot(PyObject **slot) { return slot ? Py_XNewRef(*slot) : NULL; }

static inline int write_slot(PyObject **slot, PyObject *value) {
    if (slot) Py_XSETREF(*slot, Py_NewRef(value));
    return slot != NULL;
}

/* These two take over the reference, which may be NULL after an error. */
static inline int is(PyObject *value, PyObject *expected) {
    Py_XDECREF(value);
    return value == expected;
}

static inline int to_number(PyObject *value, uint64_t *number) {
    int is_number = value != NULL && PyLong_Check(value);
    if (is_number) *number = PyLong_AsUnsignedLongLongMask(value);
    Py_XDECREF(value);
    return is_number;
}

/* A new reference to a dictionary's item, or NULL. It never calls __missing__. */
static inline PyObject *look_up(PyObject *dictionary, PyObject *key) {
    return dictionary && key ? Py_XNewRef(PyDict_GetItemWithError(dictionary, key)) : NULL;
}

static inline PyObject *item(PyObject *tuple, Py_ssize_t index) {
    return Py_XNewRef(PyTuple_GetItem(tuple, index));
}

/* As in runtime/store/layout.py. */
enum { DRAW = 1, LOSS = 11, WEIGHT = 13, READBACK = 16, OPTIMIZER_STEP = 20 };
enum { BACKGROUND = 1, NO_GRAD = 2, BACKWARD = 4 };

typedef struct {
    uint64_t before, after, value, time;
    uint32_t site, form, generator;
    uint16_t count;
    uint8_t flags, kind;
} Event;

typedef PyObject *Shortcut(PyObject *const *args, Py_ssize_t count);

/* module.c */
int is_recording(PyObject *thread);
int survive(void);

/* memo.c */
#define ODD 0x9E3779B97F4A7C15ULL
PyObject *recall(const uint64_t *words, size_t count);
PyObject *memorise(const uint64_t *words, size_t count, PyObject *answer);
PyObject *thread_attributes(void);

/* stack.c */
enum { TO_USER, TO_MODULE, TO_END };
enum { DEEPEST = 256, SPARE_WORDS = 4 };
typedef struct {
    size_t length;
    uint64_t words[2 * DEEPEST + SPARE_WORDS];
} Trail;
int trail_beyond(uint64_t ours, uint64_t reach, Trail *found, PyObject **call);
PyObject *resolved_at(PyObject *thread, Trail *trail, PyObject *path);
PyObject *site_beyond(uint64_t ours);
Shortcut trail, here, autograd_flags, _is_no_step_of_its_own;

/* log.c */
int write_events(PyObject *log, Event *events, Py_ssize_t count, PyObject **slot);
int end_run(void);
Shortcut append;

/* tensors.c */
typedef struct {
    void *address;
    uint64_t size, elements, form;
    int dimensions;
    bool is_float32;
} Described;
extern PyTypeObject SpanType;
int hash_memory(void *address, uint64_t size, uint64_t *hash);
int is_plain_on_host(PyObject *value);
int describe(PyObject *operator, PyObject *tensor, PyObject *name, Described *found);
int place_at(PyObject *at, Event *event);
int write_tensor(
    Event *event, PyObject *operator, PyObject *name, PyObject *tensor, PyObject **slot);
int write_weights(PyObject *residents, PyObject *weights, PyObject *at, const Event *then);
Shortcut record_tensor, hash_in_place;

/* steps.c */
Shortcut _on_backward, _on_step;

/* draws.c */
PyObject *make_kernel(PyObject *module, PyObject *args);
PyObject *engine_hash(PyObject *module, PyObject *address);
extern PyTypeObject KernelType;

#pragma GCC visibility pop
