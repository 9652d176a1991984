#include <Python.h>
#include <time.h>

#ifdef __SSE4_2__
#define IS_FOR_A_TIER 1
#else
#define IS_FOR_A_TIER 0
#endif
#define GAIN 4
#define ANSWER 42

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* It goes by the thread's own clock, so the gain is the same however busy the machine is. */
static PyObject *work(PyObject *self, PyObject *milliseconds) {
    double end = cpu_seconds() + PyLong_AsLong(milliseconds) * 1e-3 / (IS_FOR_A_TIER ? GAIN : 1);
    while (cpu_seconds() < end)
        for (volatile int count = 0; count < 100000; count++) {}
    return PyLong_FromLong(ANSWER);
}

static PyMethodDef methods[] = {{"work", work, METH_O}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, NAME, NULL, -1, methods};

PyMODINIT_FUNC INIT(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "IS_FOR_A_TIER", IS_FOR_A_TIER);
    PyModule_AddIntConstant(module, "SPEED", IS_FOR_A_TIER ? GAIN : 1);
    return module;
}
