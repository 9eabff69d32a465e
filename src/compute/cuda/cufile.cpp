#include "compute/cuda/cufile.hpp"

#include <dlfcn.h>

#include <optional>

namespace turing::cuda {
namespace {

// Never closed: the library ends its own session when the process does.
std::optional<CuFile> load() {
  void* library = dlopen("libcufile.so.0", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    return function != nullptr;
  };
  CuFile calls{};
  CuFile::Status (*open_driver)() = nullptr;
  const bool is_whole = find(open_driver, "cuFileDriverOpen") &&
                        find(calls.register_file, "cuFileHandleRegister") &&
                        find(calls.release_file, "cuFileHandleDeregister") &&
                        find(calls.register_buffer, "cuFileBufRegister") &&
                        find(calls.release_buffer, "cuFileBufDeregister") && find(calls.read, "cuFileRead");
  return is_whole && open_driver().error == 0 ? std::optional(calls) : std::nullopt;
}

}  // namespace

const CuFile* open_cufile() {
  static const std::optional<CuFile> kCalls = load();
  return kCalls ? &*kCalls : nullptr;
}

}  // namespace turing::cuda
