#include <Python.h>
#include <cudnn.h>

int runtime_version();

PyMODINIT_FUNC PyInit_tiny() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny", nullptr, -1, nullptr};
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "cuda", runtime_version());
  PyModule_AddIntConstant(module, "cudnn", CUDNN_MAJOR);
#ifdef __OPTIMIZE__
  PyModule_AddIntConstant(module, "optimised", 1);
#endif
  return module;
}
