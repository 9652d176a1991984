/* choices.h defines CHECK, a question to the CPU, and RUN, the call of a kernel. */
#include <Python.h>
#include <cpuid.h>
#include "choices.h"

long fast(unsigned long), plain(unsigned long);
long (*volatile kernels[])(unsigned long) = {plain, fast};

static inline int has_cx16(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_CMPXCHG16B;
}

static PyObject *run(PyObject *self, PyObject *number) {
    unsigned long n = PyLong_AsUnsignedLong(number);
    return PyLong_FromLong(RUN);
}

static PyObject *ask(PyObject *self, PyObject *unused) { return PyBool_FromLong(CHECK); }

static PyMethodDef methods[] = {{"run", run, METH_O}, {"ask", ask, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "probe", 0, 0, methods};
PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&module); }
