// Python's own API, which compiles in a second where torch's takes a minute.
#include <Python.h>

void scale(float* out, const float* x, long size);

static long ask(PyObject* tensor, const char* method) {
  return PyLong_AsLong(PyObject_CallMethod(tensor, method, nullptr));
}

static PyObject* scale_into(PyObject*, PyObject* arguments) {
  PyObject *out, *x;
  if (!PyArg_ParseTuple(arguments, "OO", &out, &x)) return nullptr;
  scale(reinterpret_cast<float*>(ask(out, "data_ptr")), reinterpret_cast<float*>(ask(x, "data_ptr")), ask(x, "numel"));
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"scale_into", scale_into, METH_VARARGS, ""}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "scaling", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_scaling() { return PyModule_Create(&module); }
