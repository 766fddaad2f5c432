#pragma once
// A stand-in with the names of at::Tensor and pybind11. It compiles in a second where they take a minute.
#include <Python.h>

#include <string>
#include <utility>

namespace at {

struct ScalarType {
  std::string name;
};

inline std::pair<std::string, std::string> getDtypeNames(const ScalarType& type) { return {type.name, ""}; }

struct Tensor {
  PyObject* object;

  bool defined() const { return true; }
  long dim() const { return ask("dim"); }
  long numel() const { return ask("numel"); }
  long size(long axis) const { return PyLong_AsLong(PyObject_CallMethod(object, "size", "l", axis)); }
  long stride(long axis) const { return PyLong_AsLong(PyObject_CallMethod(object, "stride", "l", axis)); }
  bool is_contiguous() const { return ask("is_contiguous"); }
  bool is_cuda() const { return PyObject_GetAttrString(object, "is_cuda") == Py_True; }
  const void* const_data_ptr() const { return data_ptr<void>(); }
  template <typename T>
  T* data_ptr() const { return reinterpret_cast<T*>(ask("data_ptr")); }
  ScalarType scalar_type() const {
    const std::string name = PyUnicode_AsUTF8(PyObject_Str(PyObject_GetAttrString(object, "dtype")));
    return {name.substr(name.find('.') + 1)};
  }

  long ask(const char* method) const { return PyLong_AsLong(PyObject_CallMethod(object, method, nullptr)); }
};

}  // namespace at

struct Module {
  using Function = void (*)(const at::Tensor&, const at::Tensor&);
  PyObject* object;

  static PyObject* call(PyObject* function, PyObject* arguments) {
    at::Tensor first, second;
    if (!PyArg_ParseTuple(arguments, "OO", &first.object, &second.object)) return nullptr;
    reinterpret_cast<Function>(PyLong_AsVoidPtr(function))(first, second);
    Py_RETURN_NONE;
  }

  void def(const char* name, Function function) {
    PyObject* address = PyLong_FromVoidPtr(reinterpret_cast<void*>(function));
    PyModule_AddObject(object, name, PyCFunction_New(new PyMethodDef({name, call, METH_VARARGS, ""}), address));
  }
};

#define PYBIND11_MODULE(name, variable)                                         \
  static void fill(Module&);                                                    \
  PyMODINIT_FUNC PyInit_##name() {                                              \
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, #name, nullptr, -1}; \
    Module module{PyModule_Create(&definition)};                                \
    fill(module);                                                               \
    return module.object;                                                       \
  }                                                                             \
  static void fill(Module& variable)
