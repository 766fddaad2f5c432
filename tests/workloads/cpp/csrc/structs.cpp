// Entries that take no torch tensors.
#include "binding.h"

void scale(float* out, const float* x, long size);

static bool has_stream = false;

static PyObject* set_stream(PyObject*, PyObject*) {
  has_stream = true;
  Py_RETURN_NONE;
}

static void scale_structs(const at::Tensor& out, const at::Tensor& x) {
  if (!std::exchange(has_stream, false)) return;
  scale(reinterpret_cast<float*>(out.ask("address")), reinterpret_cast<float*>(x.ask("address")), x.ask("length"));
}

extern "C" void scale_pointers(float* out, const float* x, long size) { scale(out, x, size); }

PYBIND11_MODULE(structs, module) {
  static PyMethodDef methods[] = {{"_set_current_hip_stream", set_stream, METH_O, ""}, {}};
  PyModule_AddFunctions(module.object, methods);
  module.def("scale_structs", &scale_structs);
}
