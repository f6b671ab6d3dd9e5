#include "opencl/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include "runtime/error.h"

namespace ulna::cl {
namespace {

std::string status_name(Status status) {
  switch (status) {
#define ULNA_CL_NAME(name, value) \
  case value:                     \
    return "CL_" #name;
    ULNA_CL_STATUSES(ULNA_CL_NAME)
#undef ULNA_CL_NAME
  }
  return "an unknown status";
}

}  // namespace

Library::Library(const std::string& name) : process_(getpid()) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) throw BackendError(dlerror());
  // Some Android libraries must be switched on, and then hand out their functions themselves.
  if (const auto enable = reinterpret_cast<void (*)()>(dlsym(handle, "enableOpenCL"))) enable();
  const auto load = reinterpret_cast<void* (*)(const char*)>(dlsym(handle, "loadOpenCLPointer"));
  const auto find = [&](const char* symbol) {
    void* address = load ? load(symbol) : dlsym(handle, symbol);
    if (!address) throw BackendError(std::string("it lacks ") + symbol);
    return address;
  };
#define ULNA_CL_FIND(name, ...) functions_.name = reinterpret_cast<decltype(functions_.name)>(find("cl" #name));
  ULNA_CL_FUNCTIONS(ULNA_CL_FIND)
#undef ULNA_CL_FIND
}

bool Library::is_inherited() const { return getpid() != process_; }

const Functions* Library::operator->() const {
  if (is_inherited()) {
    throw BackendError(
        "OpenCL was started before this process was forked, and cannot be used after it; "
        "start processes with 'spawn' or 'forkserver', or first use GpuAcc after the fork");
  }
  return &functions_;
}

void Call::check(Status status, std::string_view detail) const {
  if (status == SUCCESS) return;
  const std::string path = file;
  std::string message = std::string(function) + " failed with " + status_name(status) + " (" + std::to_string(status) +
                        ") at " + path.substr(path.rfind('/') + 1) + ":" + std::to_string(line);
  if (!detail.empty()) message.append("\n").append(detail);
  throw BackendError(message);
}

}  // namespace ulna::cl
