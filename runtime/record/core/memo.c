/* Answers of Python's tables, by keys that need no Python object to be made or compared.
 *
 * A key is a few words, of which some are addresses. Its answer must hold those objects, and the
 * table that it came from, so that no address can pass to another object.
 */

#include "core.h"

enum { BITS = 10 };

static struct Entry {
    PyObject *key, *answer;
} entries[1 << BITS];

static struct Entry *entry_for(const uint64_t *words, size_t count) {
    uint64_t mixed = 0;
    for (size_t i = 0; i < count; i++) mixed = (mixed + (mixed >> 32) + words[i]) * ODD;
    return &entries[mixed >> (64 - BITS)];
}

PyObject *recall(const uint64_t *words, size_t count) {
    struct Entry *entry = entry_for(words, count);
    size_t size = count * sizeof *words;
    bool is_known = entry->key && (size_t)PyBytes_GET_SIZE(entry->key) == size &&
                    memcmp(PyBytes_AS_STRING(entry->key), words, size) == 0;
    return is_known ? Py_NewRef(entry->answer) : NULL;
}

/* Return `answer`, which may be NULL after an error. It takes the place of some older one. */
PyObject *memorise(const uint64_t *words, size_t count, PyObject *answer) {
    PyObject *key = answer ? PyBytes_FromStringAndSize((char *)words, count * sizeof *words) : NULL;
    if (!key) {
        Py_XDECREF(answer);
        return NULL;
    }
    struct Entry *entry = entry_for(words, count), old = *entry;
    *entry = (struct Entry){key, Py_NewRef(answer)};
    Py_XDECREF(old.key);
    Py_XDECREF(old.answer);
    return answer;
}

/* The attributes of THREAD. */
PyObject *thread_attributes(void) {
    static uint64_t known_id;
    static PyObject *known;
    uint64_t id = PyThreadState_GetID(PyThreadState_Get());
    if (known && id == known_id) return Py_NewRef(known);
    PyObject *found = GET(shared.thread, __dict__);
    known_id = id;
    Py_XSETREF(known, Py_XNewRef(found));
    return found;
}
