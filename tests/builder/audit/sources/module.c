/* An extension module. run() calls work(); other() calls a second function, if there is one. */
#include <Python.h>

long work(long n);
long OTHER(long n);

static PyObject *run(PyObject *self, PyObject *args) {
    long n;
    if (!PyArg_ParseTuple(args, "l", &n)) return NULL;
    return PyLong_FromLong(work(n));
}

static PyObject *other(PyObject *self, PyObject *args) {
    long n;
    if (!PyArg_ParseTuple(args, "l", &n)) return NULL;
    if (n < 0) Py_RETURN_NONE;
    return PyLong_FromLong(OTHER(n));
}

static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {"other", other, METH_VARARGS}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&definition); }
