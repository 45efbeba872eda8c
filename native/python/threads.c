/* Which stack a call belongs on, and closing stacks when Python's threads and tasks end. */
#include "module.h"

static PyObject *describe_thread; /* tracekit._names.describe_thread */
static PyObject *get_running_loop, *current_task;
static PyObject *asyncio_name, *add_done_callback_name;

/* A task's done callback. Only the task holds it, so it also goes when a pending task does. */
struct task_watcher {
    PyObject ob_base;
    struct stack *stack;
    PyObject *context; /* kept so that its address, which the core has, stays its own */
};

static void end_task(struct task_watcher *watcher) {
    struct stack *stack = EXCHANGE(watcher->stack, NULL);
    if (stack) tk_core_task_end(stack);
}

static PyObject *watcher_call(PyObject *self, PyObject *args UNUSED, PyObject *keywords UNUSED) {
    end_task((struct task_watcher *)self);
    Py_RETURN_NONE;
}

static int watcher_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((struct task_watcher *)self)->context);
    return 0;
}

static int watcher_clear(PyObject *self) {
    end_task((struct task_watcher *)self);
    Py_CLEAR(((struct task_watcher *)self)->context);
    return 0;
}

static void watcher_free(PyObject *self) {
    PyObject_GC_UnTrack(self);
    watcher_clear(self);
    PyObject_GC_Del(self);
}

static PyTypeObject watcher_type = {
    STATIC_TYPE,
    .tp_name = "tracekit._native.TaskWatcher",
    .tp_basicsize = sizeof(struct task_watcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_call = watcher_call,
    .tp_traverse = watcher_traverse,
    .tp_clear = watcher_clear,
    .tp_dealloc = watcher_free,
};

/* A module that is half imported or half torn down, or an object that is not what it should be. */
static void ignore_oddity(void) {
    PyObject *raised = PyErr_Occurred();
    if (raised == PyExc_AttributeError || raised == PyExc_TypeError) PyErr_Clear();
}

static void watch(struct thread *thread, PyObject *task) {
    struct task_watcher *watcher = PyObject_GC_New(struct task_watcher, &watcher_type);
    if (!watcher) return;
    watcher->context = NULL;
    /* A finaliser that the allocation ran may have traced in this task already. */
    watcher->stack =
        tk_core_task_find(thread, task) ? NULL : tk_core_task_add(thread, task, watcher);
    PyObject_GC_Track(watcher);
    if (watcher->stack)
        Py_XDECREF(PyObject_CallMethodOneArg(task, add_done_callback_name, (PyObject *)watcher));
    ignore_oddity();
    Py_DECREF(watcher);
}

static struct stack *stack_of(struct thread *thread, PyObject *task) {
    struct stack *stack = tk_core_task_find(thread, task);
    if (!stack) {
        watch(thread, task);
        if (!(stack = tk_core_task_find(thread, task))) return NULL;
    }
    PyObject *context = PyThreadState_Get()->context;
    struct task_watcher *watcher = tk_core_task_set_context(thread, stack, context);
    if (watcher->context != context) Py_XSETREF(watcher->context, Py_XNewRef(context));
    return stack;
}

/* Importing asyncio is left to the program; until it has, there can be no task. */
static bool find_asyncio(void) {
    if (LOAD_ACQUIRE(current_task)) return true;
    PyObject *asyncio = Py_IsInitialized() ? PyImport_GetModule(asyncio_name) : NULL;
    PyObject *loop = asyncio ? PyObject_GetAttrString(asyncio, "_get_running_loop") : NULL;
    PyObject *task = loop ? PyObject_GetAttrString(asyncio, "current_task") : NULL;
    Py_XDECREF(asyncio);
    if (!task) {
        Py_XDECREF(loop);
        ignore_oddity();
        return false;
    }
    STORE(get_running_loop, loop);
    STORE_RELEASE(current_task, task);
    return true;
}

/* Our own troubles are not the service's, but what a signal handler raises in our lookups is. */
static bool is_interrupted(void) {
    PyObject *raised = PyErr_Occurred();
    if (raised == PyExc_MemoryError || raised == PyExc_RecursionError) PyErr_Clear();
    return PyErr_Occurred();
}

static void on_thread_state_cleared(PyObject *capsule) {
    /* After a fork, and at exit, one thread clears the states of the others. */
    if (PyCapsule_GetPointer(capsule, NULL) == tk_core_self) tk_core_close_thread();
}

/* Thread.join() returns before the C library's destructors run, so ranges close earlier than that.
 */
static void close_with_thread_state(struct thread *thread) {
    PyObject *state = PyThreadState_GetDict();
    if (!state || PyDict_GetItemString(state, "tracekit")) return;
    PyObject *capsule = PyCapsule_New(thread, NULL, on_thread_state_cleared);
    if (capsule) PyDict_SetItemString(state, "tracekit", capsule);
    Py_XDECREF(capsule);
}

static bool greet(void) {
    struct thread *thread = tk_core_thread();
    if (!thread || thread->host.is_greeted) return true;
    thread->host.is_greeted = true;
    PyObject *names = PyObject_CallNoArgs(describe_thread), *process, *name;
    int is_started_by_python;
    if (names && PyArg_ParseTuple(names, "UOp", &process, &name, &is_started_by_python)) {
        struct text_buffer buffer;
        tk_core_name_process(text_from(process, &buffer), true);
        if (PyUnicode_Check(name)) tk_core_name_thread(text_from(name, &buffer), true);
        if (is_started_by_python) close_with_thread_state(thread);
    }
    Py_XDECREF(names);
    ignore_oddity();
    return !is_interrupted();
}

struct thread *python_thread_only(void) {
    return tk_core_self->host.is_greeted || greet() ? thread_ready() : NULL;
}

NOINLINE struct thread *python_thread_slow(void) {
    struct thread *thread = python_thread_only();
    if (!thread) return NULL;
    PyObject *loop = find_asyncio() ? PyObject_CallNoArgs(LOAD(get_running_loop)) : NULL;
    bool has_loop = loop && loop != Py_None;
    PyObject *task = has_loop ? PyObject_CallOneArg(LOAD(current_task), loop) : NULL;
    struct stack *stack = task && task != Py_None ? stack_of(thread, task) : NULL;
    Py_XDECREF(loop);
    Py_XDECREF(task);
    if (is_interrupted()) return NULL;
    PyThreadState *state = PyThreadState_Get();
    thread->host.stack = stack ? stack : &thread->stack;
    thread->host.context_version = state->context_ver;
    /* A task becomes current a moment after its context does, so "no task" is not kept in a loop.
     */
    thread->host.state_id = stack || !has_loop ? state->id : 0;
    return thread;
}

/* Needs no GIL: only its own thread changes a thread state's context. */
static const void *read_context(void) {
    PyThreadState *state = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    return state ? state->context : NULL;
}

static PyObject *greet_thread(PyObject *module UNUSED, PyObject *nothing UNUSED) {
    greet();
    return python_nothing();
}

static PyObject *name_thread(PyObject *module UNUSED, ARGUMENTS) {
    static const struct signature signature = {"name_thread", 1, 1, 1, false, {P_NAME}};
    struct arguments arguments;
    if (!arguments_read(&arguments, &signature, args, count, keywords)) return NULL;
    struct text_buffer buffer;
    tk_core_name_thread(text_from(arguments.objects[P_NAME], &buffer), false);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"greet_thread", greet_thread, METH_NOARGS, NULL},
    METHOD("name_thread", name_thread, "name_thread(name)\n--\n\nName this thread in traces."),
    {0}};

int threads_add(PyObject *module) {
    PyObject *names = PyImport_ImportModule("tracekit._names");
    if (!names) return -1;
    describe_thread = PyObject_GetAttrString(names, "describe_thread");
    Py_DECREF(names);
    asyncio_name = PyUnicode_InternFromString("asyncio");
    add_done_callback_name = PyUnicode_InternFromString("add_done_callback");
    if (!describe_thread || !asyncio_name || !add_done_callback_name || PyType_Ready(&watcher_type))
        return -1;
    tk_core_set_context_reader(read_context);
    return PyModule_AddFunctions(module, functions);
}
