// Compiles only if Ulna's declarations of OpenCL agree with the Khronos headers.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include <type_traits>

#include "opencl/api.h"

#define CHECK_FUNCTION(name, ...) \
  static_assert(std::is_same_v<decltype(ulna::cl::Functions::name), decltype(&cl##name)>);
#define CHECK_VALUE(name, value) static_assert(ulna::cl::name == CL_##name);

ULNA_CL_FUNCTIONS(CHECK_FUNCTION)
ULNA_CL_CONSTANTS(CHECK_VALUE)
ULNA_CL_STATUSES(CHECK_VALUE)
