// What the tape's hottest functions do for a step that the trie already has. shortcuts.py lists them.
//
// The Python is the definition. Each function here follows its namesake, and hands over to it on meeting anything
// unusual. By then it has only claimed inputs and marked edges, as the Python would have, and will find them done.

#include <Python.h>
#include <structmember.h>

typedef PyObject *Object;

static inline void drop(Object *x) { Py_XDECREF(*x); }
#define OWNED __attribute__((cleanup(drop))) Object

// What is looked up once: classes and other globals, the Python functions, and the places of slots.
#define GLOBALS(X) X(Elements) X(Op) X(OpNode) X(Placed) X(Step) X(Storage) X(Tape) X(Tapes) X(Tensor) X(TensorBase) \
    X(context) X(node_order) X(tapes) X(vmaps_begun)
#define DEFINITIONS(X) X(__call__) X(record) X(write) X(showing)
#define NAMES(X) X(_enter) X(_guard) X(acquire) X(defers) X(differentiable) X(foreign) X(grad_enabled) X(held_inputs) \
    X(keeper) X(loans) X(name) X(on) X(release) X(saved_results) X(targets) X(writes) X(hidden_writes) \
    X(is_floating_point)
#define SLOTS(X) \
    X(Form, backend) X(Form, dtype) X(Form, shape) X(Form, views) X(Outline, may_fail) X(Outline, results) \
    X(OpNode, _hooks) X(OpNode, edges) X(OpNode, marks) X(OpNode, name) X(OpNode, options) X(OpNode, order) \
    X(OpNode, plan) X(OpNode, saved) X(OpNode, step) X(Step, first_slot) X(Step, next) X(Step, outline) \
    X(Step, way_back) X(Storage, array) X(Storage, arriving) X(Storage, born) X(Storage, flight) X(Storage, home) \
    X(Storage, slot) X(Storage, stale) X(Storage, tape) X(Storage, version) X(Storage, windows) X(Tape, _claimed) \
    X(Tape, _failure) X(Tape, _inputs) X(Tape, _numbers) X(Tape, _results) X(Tape, backend) X(Tape, lock) \
    X(Tape, marks) X(Tape, position) X(Tensor, _base) X(Tensor, _base_node) X(Tensor, _form) X(Tensor, _grad) \
    X(Tensor, _grad_buffer) X(Tensor, _hooks) X(Tensor, _is_data) X(Tensor, _node) X(Tensor, _requires_grad) \
    X(Tensor, _storage) X(Tensor, dtype) X(Tensor, shape)

#define DECLARE_GLOBAL(name) static Object name;
#define DECLARE_DEFINITION(name) static Object python_##name;
#define DECLARE_NAME(name) static Object name_##name;
#define DECLARE_SLOT(kind, name) static Py_ssize_t kind##_##name;
GLOBALS(DECLARE_GLOBAL) DEFINITIONS(DECLARE_DEFINITION) NAMES(DECLARE_NAME) SLOTS(DECLARE_SLOT)
static Object zero, one, empty;

#define AT(object, kind, name) (*(Object *)((char *)(object) + kind##_##name))
#define SET(object, kind, name, value) set(&AT(object, kind, name), value)
#define GET(object, name) PyObject_GetAttr(object, name_##name)
#define IS(object, kind) Py_IS_TYPE(object, (PyTypeObject *)kind)
#define IS_A(object, kind) (IS(object, Tensor) || PyObject_TypeCheck(object, (PyTypeObject *)kind))
#define NEW(kind) PyType_GenericAlloc((PyTypeObject *)kind, 0)
#define LENGTH PySequence_Fast_GET_SIZE
#define ITEMS PySequence_Fast_ITEMS

static void set(Object *slot, Object value) { Py_XSETREF(*slot, Py_NewRef(value)); }

static int is_sequence(Object x) { return x && (PyList_CheckExact(x) || PyTuple_CheckExact(x)); }

// An attribute's truth, or -1 on an error.
static int is_true(Object object, Object name) {
    OWNED value = PyObject_GetAttr(object, name);
    return value ? PyObject_IsTrue(value) : -1;
}

static Object show(Object storage, Object form) {
    Object x = NEW(Tensor);
    if (!x) return NULL;
    SET(x, Tensor, _storage, storage), SET(x, Tensor, _form, form);
    SET(x, Tensor, shape, AT(form, Form, shape)), SET(x, Tensor, dtype, AT(form, Form, dtype));
    SET(x, Tensor, _requires_grad, Py_False), SET(x, Tensor, _is_data, Py_False), SET(x, Tensor, _hooks, empty);
    SET(x, Tensor, _node, Py_None), SET(x, Tensor, _base, Py_None);
    SET(x, Tensor, _grad, Py_None), SET(x, Tensor, _grad_buffer, Py_None);
    return x;
}

static Object showing(Object module, Object const *args, Py_ssize_t count) {
    return count == 2 ? show(args[0], args[1]) : PyObject_Vectorcall(python_showing, args, count, NULL);
}

static Object pending(Object tape, Object slot) {
    OWNED storage = NEW(Storage);
    if (!storage) return NULL;
    SET(storage, Storage, tape, tape), SET(storage, Storage, slot, slot), SET(storage, Storage, stale, Py_True);
    SET(storage, Storage, array, Py_None), SET(storage, Storage, windows, Py_None);
    SET(storage, Storage, flight, Py_None), SET(storage, Storage, arriving, Py_False);
    SET(storage, Storage, home, Py_None), SET(storage, Storage, version, zero);
    SET(storage, Storage, born, PyList_GET_ITEM(vmaps_begun, 0));
    OWNED reference = PyWeakref_NewRef(storage, NULL);
    return !reference || PyList_Append(AT(tape, Tape, _results), reference) ? NULL : Py_NewRef(storage);
}

static Object let_go(Object tape, Object const *args, Py_ssize_t count) {
    Object storages = args[0], flight = args[1];
    for (Py_ssize_t n = 0; n < PyList_GET_SIZE(storages); n++) {
        Object storage = PyList_GET_ITEM(storages, n);
        if (flight != Py_None)
            SET(storage, Storage, flight, flight), SET(storage, Storage, arriving, AT(storage, Storage, stale));
        SET(storage, Storage, slot, Py_None), SET(storage, Storage, windows, Py_None);
        SET(storage, Storage, stale, Py_False), SET(storage, Storage, tape, Py_None);
    }
    Py_RETURN_NONE;
}

// Keys. These functions return 0 where the Python must take over, perhaps with an error set.

enum { MOST_NUMBERS = 32 };

typedef struct {
    Object tape, operation, tuple;
    Py_ssize_t length;
    // The tape gets these only once the step is found.
    Object numbers[MOST_NUMBERS];
    int number_count;
} Key;

static int add(Key *key, Object owned) {
    PyTuple_SET_ITEM(key->tuple, key->length++, owned);
    return owned != NULL;
}

static int open_key(Key *key, Object options) {
    if (!key->tuple || AT(key->tape, Tape, _failure) != Py_None) return 0;
    if (is_true(AT(key->tape, Tape, backend), name_defers) != 1) return 0;
    add(key, Py_NewRef(key->operation));
    Object name, value;
    for (Py_ssize_t at = 0; options && PyDict_Next(options, &at, &name, &value);)
        if (IS_A(value, TensorBase) || !add(key, PyTuple_Pack(2, name, value))) return 0;
    return 1;
}

// Gives a tensor's storage a slot on the tape, unless it would enter as a slice or a copy.
static int claim(Key *key, Object x, Object storage) {
    Object tape = key->tape, inputs = AT(tape, Tape, _inputs);
    if (AT(storage, Storage, tape) != Py_None) return 0;
    if (AT(storage, Storage, home) != AT(tape, Tape, backend)) {
        if (PyTuple_GET_SIZE(AT(AT(x, Tensor, _form), Form, views))) return 0;
        if (is_true(storage, name_foreign) || is_true(storage, name_loans)) return 0;
        OWNED place = PyObject_CallMethodObjArgs(tape, name__enter, x, key->operation, NULL);
        return place != NULL;
    }
    OWNED slot = PyLong_FromSsize_t(~PyList_GET_SIZE(inputs));
    if (!slot || PyList_Append(AT(tape, Tape, _claimed), storage)) return 0;
    SET(storage, Storage, tape, tape);
    if (PyList_Append(inputs, AT(storage, Storage, array))) return 0;
    SET(storage, Storage, slot, slot);
    return 1;
}

static int is_number(Object x) {
    int overflow;
    if (!PyLong_CheckExact(x)) return PyFloat_CheckExact(x);
    const long long value = PyLong_AsLongLongAndOverflow(x, &overflow);
    return !overflow && -(1LL << 53) < value && value < 1LL << 53;
}

static int locate(Key *key, Object operands) {
    for (Py_ssize_t n = 0; n < LENGTH(operands); n++) {
        Object x = ITEMS(operands)[n];
        if (IS_A(x, TensorBase)) {
            OWNED storage = Py_XNewRef(AT(x, Tensor, _storage));
            if (!storage || !IS(storage, Storage)) return 0;
            const int has_slot = AT(storage, Storage, tape) == key->tape && AT(storage, Storage, slot) != Py_None;
            if (!has_slot && !claim(key, x, storage)) return 0;
            add(key, Py_NewRef(AT(storage, Storage, slot))), add(key, Py_NewRef(AT(x, Tensor, _form)));
        } else if (is_number(x)) {
            const Py_ssize_t position = PyList_GET_SIZE(AT(key->tape, Tape, _numbers)) + key->number_count;
            if (key->number_count == MOST_NUMBERS || !add(key, PyLong_FromSsize_t(position))) return 0;
            add(key, Py_NewRef(Py_TYPE(x)));
            key->numbers[key->number_count++] = x;
        } else if (IS(x, Placed) || IS_A(x, Elements)) {
            return 0;
        } else {
            add(key, Py_NewRef(x)), add(key, Py_NewRef(Py_None));
        }
    }
    return 1;
}

static int mark(Key *key, Object edges) {
    Object marks = AT(key->tape, Tape, marks);
    for (Py_ssize_t n = 0; n < LENGTH(edges); n++) {
        Object edge = ITEMS(edges)[n];
        OWNED count = PyLong_FromSsize_t(PyDict_GET_SIZE(marks));
        if (!count || !add(key, Py_XNewRef(edge == Py_None ? edge : PyDict_SetDefault(marks, edge, count)))) return 0;
    }
    return 1;
}

static Object known_step(Key *key) {
    Object step = PyDict_GetItemWithError(AT(AT(key->tape, Tape, position), Step, next), key->tuple);
    return step && IS(step, Step) ? Py_NewRef(step) : NULL;
}

static int take_numbers(Key *key) {
    for (int n = 0; n < key->number_count; n++)
        if (PyList_Append(AT(key->tape, Tape, _numbers), key->numbers[n])) return 0;
    return 1;
}

// Recording. These functions return None where the Python must take over, and NULL on an error that it would raise.

static Object unusual(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
    Py_RETURN_NONE;
}

typedef Object (*Attempt)(Object tape, Object operation, Object first, Object second, Object third);

static Object locked(Attempt attempt, Object tape, Object operation, Object first, Object second, Object third) {
    OWNED lock = Py_NewRef(AT(tape, Tape, lock));
    OWNED taken = PyObject_CallMethodNoArgs(lock, name_acquire);
    if (!taken) return NULL;
    Object result = attempt(tape, operation, first, second, third), kind, error, trace;
    PyErr_Fetch(&kind, &error, &trace);
    OWNED released = PyObject_CallMethodNoArgs(lock, name_release);
    PyErr_Restore(kind, error, trace);
    return result;
}

// What Tape.record returns.
static Object record_step(Object tape, Object operation, Object operands, Object options, Object edges, int tracks) {
    OWNED tuple = PyTuple_New(1 + PyDict_GET_SIZE(options) + 2 * LENGTH(operands) + LENGTH(edges));
    Key key = {tape, operation, tuple};
    if (is_true(operation, name_defers) != 1 || !open_key(&key, options)) return unusual();
    OWNED step = locate(&key, operands) && mark(&key, edges) ? known_step(&key) : NULL;
    if (!step || (tracks && AT(step, Step, way_back) == Py_None)) return unusual();
    if (!take_numbers(&key)) return NULL;
    Object outline = AT(step, Step, outline), forms = AT(outline, Outline, results);
    if (PyObject_IsTrue(AT(outline, Outline, may_fail))) {
        OWNED guarded = PyObject_CallMethodObjArgs(tape, name__guard, step, operands, NULL);
        if (!guarded) return NULL;
    }
    SET(tape, Tape, position, step);
    OWNED storages = PyList_New(0);
    for (Py_ssize_t n = 0; storages && n < PyTuple_GET_SIZE(forms); n++) {
        OWNED slot = PyLong_FromSsize_t(PyLong_AsSsize_t(AT(step, Step, first_slot)) + n);
        const int is_left_out = n && PyTuple_GET_ITEM(forms, n) == Py_None;
        OWNED storage = !slot ? NULL : is_left_out ? Py_NewRef(Py_None) : pending(tape, slot);
        if (!storage || PyList_Append(storages, storage)) return NULL;
    }
    return storages ? PyTuple_Pack(3, step, storages, forms) : NULL;
}

static Object try_record(Object tape, Object operation, Object operands, Object options, Object edges) {
    return record_step(tape, operation, operands, options, edges, 0);
}

// What OpNode saves, as a list.
static Object saved_for(Object plan, Object inputs, Object storages, Object forms) {
    OWNED held = GET(plan, held_inputs);
    OWNED kept = held ? GET(plan, saved_results) : NULL;
    OWNED saved = kept ? PyList_New(LENGTH(held) + LENGTH(kept)) : NULL;
    for (Py_ssize_t n = 0; saved && n < PyList_GET_SIZE(saved); n++) {
        Object value;
        if (n < LENGTH(held)) {
            Object x = PySequence_GetItem(inputs, PyLong_AsSsize_t(ITEMS(held)[n]));
            if ((value = x) && IS_A(x, TensorBase)) {
                Object storage = AT(x, Tensor, _storage);
                value = PyTuple_Pack(3, storage, AT(x, Tensor, _form), AT(storage, Storage, version));
                Py_DECREF(x);
            }
        } else {
            const Py_ssize_t at = PyLong_AsSsize_t(ITEMS(kept)[n - LENGTH(held)]);
            Object form = PyTuple_GetItem(forms, at);
            value = !form || form == Py_None ? Py_XNewRef(form) : PyTuple_Pack(3, ITEMS(storages)[at], form, zero);
        }
        if (!value) return NULL;
        PyList_SET_ITEM(saved, n, value);
    }
    return Py_XNewRef(saved);
}

// The rest of `apply`, once the edges are known.
static Object try_apply(Object tape, Object op, Object inputs, Object options, Object edges) {
    OWNED made = record_step(tape, op, inputs, options, edges, LENGTH(edges) > 0);
    if (!made || made == Py_None) return Py_XNewRef(made);
    Object step = ITEMS(made)[0], storages = ITEMS(made)[1], forms = ITEMS(made)[2], plan = AT(step, Step, way_back);
    OWNED result = show(ITEMS(storages)[0], ITEMS(forms)[0]);
    if (!result || !LENGTH(edges)) return Py_XNewRef(result);
    if (is_true(AT(result, Tensor, dtype), name_is_floating_point) != 1 || is_true(plan, name_targets) != 1)
        return PyErr_Occurred() ? NULL : Py_NewRef(result);
    OWNED saved = saved_for(plan, inputs, storages, forms);
    OWNED name = saved ? GET(op, name) : NULL;
    OWNED order = name ? PyIter_Next(node_order) : NULL;
    OWNED node = order ? NEW(OpNode) : NULL;
    if (!node) return NULL;
    SET(node, OpNode, name, name), SET(node, OpNode, order, order), SET(node, OpNode, _hooks, empty);
    SET(node, OpNode, step, step), SET(node, OpNode, plan, plan), SET(node, OpNode, options, options);
    SET(node, OpNode, edges, edges), SET(node, OpNode, marks, AT(tape, Tape, marks)), SET(node, OpNode, saved, saved);
    SET(result, Tensor, _node, node), SET(result, Tensor, _requires_grad, Py_True);
    return PyDict_SetItem(AT(tape, Tape, marks), node, step) ? NULL : Py_NewRef(result);
}

// A list with the edge of each input, or an empty tuple if none has one.
static Object edges_of(Object inputs) {
    OWNED edges = PyList_New(0);
    int is_tracked = 0;
    for (Py_ssize_t n = 0; edges && n < LENGTH(inputs); n++) {
        Object x = ITEMS(inputs)[n], edge = Py_None;
        if (IS_A(x, TensorBase)) {
            Object base = AT(x, Tensor, _base), node = AT(x, Tensor, _node);
            if (!base || (base != Py_None && AT(base, Tensor, _node) != AT(x, Tensor, _base_node))) return NULL;
            const int requires_grad = AT(x, Tensor, _requires_grad) == Py_True;
            if (requires_grad || base != Py_None) edge = node != Py_None ? node : requires_grad ? x : Py_None;
        }
        is_tracked |= edge != Py_None;
        if (PyList_Append(edges, edge)) return NULL;
    }
    return edges && !is_tracked ? Py_NewRef(empty) : Py_XNewRef(edges);
}

static Object try_call(Object op, Object inputs, Object options) {
    Object form = NULL;
    for (Py_ssize_t n = 0; !form && n < LENGTH(inputs); n++)
        if (IS_A(ITEMS(inputs)[n], TensorBase)) form = AT(ITEMS(inputs)[n], Tensor, _form);
    if (!form || !IS(op, Op)) return unusual();
    OWNED by_device = GET(tapes, on);
    if (!by_device || !IS(by_device, Tapes)) return unusual();
    OWNED tape = Py_XNewRef(PyDict_GetItemWithError(by_device, AT(form, Form, backend)));
    if (!tape || !IS(tape, Tape)) return unusual();
    const int tracks = is_true(op, name_differentiable) == 1 && is_true(context, name_grad_enabled) == 1;
    OWNED edges = tracks ? edges_of(inputs) : Py_NewRef(empty);
    if (!edges || PyErr_Occurred() || (LENGTH(edges) && is_true(context, name_keeper))) return unusual();
    OWNED given = options ? Py_NewRef(options) : PyDict_New();
    return given ? locked(try_apply, tape, op, inputs, given, edges) : NULL;
}

// The storage that a row writes at some position, if it needs no more of a claim than reading it would.
static Object target_of(Object row, Object position) {
    const Py_ssize_t at = PyLong_AsSsize_t(position);
    Object x = at < LENGTH(row) ? ITEMS(row)[at] : Py_None;
    if (!IS_A(x, TensorBase)) return NULL;
    Object storage = AT(x, Tensor, _storage);
    if (!IS(storage, Storage) || AT(storage, Storage, windows) != Py_None) return NULL;
    const int is_pending = AT(storage, Storage, array) == Py_None && AT(storage, Storage, slot) != Py_None;
    return is_pending || AT(storage, Storage, home) != Py_None ? storage : NULL;
}

static Object try_write(Object tape, Object operation, Object rows, Object shared, Object options) {
    OWNED writes = GET(operation, writes);
    OWNED written = PyList_New(0);
    if (!written || !is_sequence(writes) || !LENGTH(writes) || !LENGTH(rows)) return unusual();
    Py_ssize_t operands = LENGTH(shared);
    for (Py_ssize_t n = 0; n < LENGTH(rows); n++) {
        Object row = ITEMS(rows)[n];
        if (!is_sequence(row)) return unusual();
        operands += LENGTH(row);
        for (Py_ssize_t at = 0; at < LENGTH(writes); at++) {
            Object storage = target_of(row, ITEMS(writes)[at]);
            if (!storage || PyList_Append(written, storage)) return unusual();
        }
    }
    const int counts = AT(ITEMS(ITEMS(rows)[0])[PyLong_AsSsize_t(ITEMS(writes)[0])], Tensor, _is_data) == Py_False;
    OWNED tuple = PyTuple_New(2 + (options ? PyDict_GET_SIZE(options) : 0) + 2 * operands);
    Key key = {tape, operation, tuple};
    int is_whole = open_key(&key, options) && add(&key, Py_BuildValue("nN", LENGTH(shared), PyBool_FromLong(counts)));
    for (Py_ssize_t n = -1; is_whole && n < LENGTH(rows); n++) is_whole = locate(&key, n < 0 ? shared : ITEMS(rows)[n]);
    OWNED step = is_whole ? known_step(&key) : NULL;
    if (!step) return unusual();
    if (!take_numbers(&key)) return NULL;
    for (Py_ssize_t n = 0; n < LENGTH(written); n++) {
        Object storage = ITEMS(written)[n];
        OWNED before = counts ? Py_NewRef(AT(storage, Storage, version)) : GET(storage, hidden_writes);
        OWNED after = before ? PyNumber_Add(before, one) : NULL;
        if (!after || (!counts && PyObject_SetAttr(storage, name_hidden_writes, after))) return NULL;
        if (counts) SET(storage, Storage, version, after);
        SET(storage, Storage, stale, Py_True);
    }
    SET(tape, Tape, position, step);
    Py_RETURN_TRUE;
}

// The methods

static Object or_else(Object result, Object definition, Object self, Object args, Object keywords) {
    if (result != Py_None) return result;
    Py_DECREF(result);
    OWNED bound = PyMethod_New(definition, self);
    return bound ? PyObject_Call(bound, args, keywords) : NULL;
}

static Object argument(Object args, Py_ssize_t at, Object otherwise) {
    return at < PyTuple_GET_SIZE(args) ? PyTuple_GET_ITEM(args, at) : otherwise;
}

static Object call(Object op, Object inputs, Object options) {
    return or_else(try_call(op, inputs, options), python___call__, op, inputs, options);
}

static Object record(Object tape, Object args, Object keywords) {
    Object operands = argument(args, 1, NULL), options = argument(args, 2, Py_None), edges = argument(args, 3, empty);
    const int is_usual = !keywords && is_sequence(operands) && PyDict_CheckExact(options) && is_sequence(edges);
    Object made = is_usual ? locked(try_record, tape, ITEMS(args)[0], operands, options, edges) : unusual();
    return or_else(made, python_record, tape, args, keywords);
}

static Object write_(Object tape, Object args, Object keywords) {
    Object rows = argument(args, 1, NULL), shared = argument(args, 2, empty), options = argument(args, 3, NULL);
    const int has_plain_options = !keywords && (!options || PyDict_CheckExact(options));
    const int is_usual = has_plain_options && is_sequence(rows) && is_sequence(shared);
    Object done = is_usual ? locked(try_write, tape, ITEMS(args)[0], rows, shared, options) : unusual();
    OWNED result = or_else(done, python_write, tape, args, keywords);
    return result ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef of_op = {"__call__", (PyCFunction)call, METH_VARARGS | METH_KEYWORDS};
static PyMethodDef of_module = {"showing", (PyCFunction)showing, METH_FASTCALL};
static PyMethodDef of_tape[] = {
    {"record", (PyCFunction)record, METH_VARARGS | METH_KEYWORDS},
    {"write", (PyCFunction)write_, METH_VARARGS | METH_KEYWORDS},
    {"pending", pending, METH_O},
    {"_let_go", (PyCFunction)let_go, METH_FASTCALL},
};

static Py_ssize_t offset_of(Object known, const char *kind, const char *name) {
    OWNED owner = PyMapping_GetItemString(known, kind);
    OWNED slot = owner ? PyObject_GetAttrString(owner, name) : NULL;
    if (slot && Py_IS_TYPE(slot, &PyMemberDescr_Type)) return ((PyMemberDescrObject *)slot)->d_member->offset;
    if (slot) PyErr_Format(PyExc_TypeError, "%s.%s is not a slot", kind, name);
    return 0;
}

// Takes the globals and the definitions by name, and gives their shortcuts likewise.
Object link_shortcuts(Object known) {
#define FIND_GLOBAL(name) if (!(name = PyMapping_GetItemString(known, #name))) return NULL;
#define FIND_DEFINITION(name) if (!(python_##name = PyMapping_GetItemString(known, #name))) return NULL;
#define FIND_NAME(name) if (!(name_##name = PyUnicode_InternFromString(#name))) return NULL;
#define FIND_SLOT(kind, name) if (!(kind##_##name = offset_of(known, #kind, #name))) return NULL;
    GLOBALS(FIND_GLOBAL) DEFINITIONS(FIND_DEFINITION) NAMES(FIND_NAME) SLOTS(FIND_SLOT)
    zero = PyLong_FromLong(0), one = PyLong_FromLong(1), empty = PyTuple_New(0);
    OWNED found = Py_BuildValue("{sNsN}", of_op.ml_name, PyDescr_NewMethod((PyTypeObject *)Op, &of_op),
                                of_module.ml_name, PyCFunction_New(&of_module, NULL));
    for (size_t n = 0; found && n < sizeof of_tape / sizeof *of_tape; n++) {
        OWNED method = PyDescr_NewMethod((PyTypeObject *)Tape, &of_tape[n]);
        if (!method || PyDict_SetItemString(found, of_tape[n].ml_name, method)) return NULL;
    }
    return Py_XNewRef(found);
}
