#include <Python.h>
#include "report.h"

static PyObject *report(PyObject *self, PyObject *unused) { return PyUnicode_FromString(REPORT); }

static PyObject *square(PyObject *self, PyObject *number) {
    double value = PyFloat_AsDouble(number);
    return PyFloat_FromDouble(value * value + (unsigned long long)value);
}

static PyMethodDef methods[] = {{"report", report, METH_NOARGS}, {"square", square, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "probe", __FILE__, 0, methods};
PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&module); }
