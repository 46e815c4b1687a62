#include "bench/parts/gemm_peers.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

namespace tutti::bench {
namespace {

using nn::detail::Gemm;
using nn::detail::Matrices;

/// A library that stays loaded, as do the objects that it makes.
class SharedObject {
 public:
  explicit SharedObject(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) fail_to_load();
  }

  /// A function that takes exactly the types of the arguments after its name.
  template <class Result = int, class... Args>
  auto bind(const char* name, Args... args) const {
    const auto function = reinterpret_cast<Result (*)(Args...)>(dlsym(handle_, name));
    if (function == nullptr) fail_to_load();
    return [=] { return function(args...); };
  }

 private:
  [[noreturn]] static void fail_to_load() {
    throw std::runtime_error(fmt::format(
        "{}. Name a folder that has libdnnl.so.3 and libopenblas.so.0. If they need a newer "
        "libstdc++, put its folder in LD_LIBRARY_PATH.",
        dlerror()));
  }

  void* handle_;
};

class OneDnn {
 public:
  explicit OneDnn(const std::string& path)
      : library_(path),
        engine_(create("dnnl_engine_create", kCpu, std::size_t{0})),
        stream_(create("dnnl_stream_create", engine_, kInOrder)) {}

  std::string description() const {
    const int* version = library_.bind<const int*>("dnnl_version")();
    return fmt::format("{}.{}.{}, instruction sets {:#x}", version[0], version[1], version[2],
                       library_.bind("dnnl_get_effective_cpu_isa")());
  }

  std::function<void()> sgemm(const Gemm& p) const {
    return checked("dnnl_sgemm", p.a.transposed ? 'T' : 'N', p.b.transposed ? 'T' : 'N', p.m, p.n,
                   p.k, 1.0F, p.a.data, p.a.row_stride, p.b.data, p.b.row_stride,
                   p.accumulates ? 1.0F : 0.0F, p.out, p.out_row_stride);
  }

  /// The weights keep their plain layout, since training changes them in every step.
  std::function<void()> matmul(const Gemm& p) const {
    void* attributes = create("dnnl_primitive_attr_create");
    if (p.accumulates) {
      void* sum = create("dnnl_post_ops_create");
      checked("dnnl_post_ops_append_sum", sum, 1.0F, 0, kFloat32)();
      checked("dnnl_primitive_attr_set_post_ops", attributes, sum)();
    }
    void* a = describe(p.a, p.m, p.k);
    void* b = describe(p.b, p.k, p.n);
    void* out = describe({p.out, p.out_row_stride}, p.m, p.n);
    void* primitive = create(
        "dnnl_primitive_create",
        create("dnnl_matmul_primitive_desc_create", engine_, a, b, nullptr, out, attributes));
    const auto arguments = std::make_shared<std::array<Argument, 3>>(
        std::array{Argument{kSource, create("dnnl_memory_create", a, engine_, p.a.data)},
                   Argument{kWeights, create("dnnl_memory_create", b, engine_, p.b.data)},
                   Argument{kDestination, create("dnnl_memory_create", out, engine_, p.out)}});
    return [arguments, execute = checked("dnnl_primitive_execute", primitive, stream_, 3,
                                         arguments->data())] { execute(); };
  }

 private:
  // From dnnl_types.h.
  static constexpr int kCpu = 1;
  static constexpr unsigned kInOrder = 1;
  static constexpr int kFloat32 = 3;
  static constexpr int kSource = 1;
  static constexpr int kDestination = 17;
  static constexpr int kWeights = 33;
  struct Argument {
    int role;
    void* memory;
  };

  template <class... Args>
  std::function<void()> checked(const char* name, Args... args) const {
    return [name, call = library_.bind(name, args...)] {
      if (const int status = call())
        throw std::runtime_error(fmt::format("{} failed with the status {}", name, status));
    };
  }

  template <class... Args>
  void* create(const char* name, Args... args) const {
    void* made = nullptr;
    checked(name, &made, args...)();
    return made;
  }

  void* describe(const Matrices& matrix, std::int64_t rows, std::int64_t columns) const {
    const std::array sizes = {rows, columns};
    std::array<std::int64_t, 2> strides = {matrix.row_stride, 1};
    if (matrix.transposed) std::swap(strides[0], strides[1]);
    return create("dnnl_memory_desc_create_with_strides", 2, sizes.data(), kFloat32,
                  strides.data());
  }

  SharedObject library_;
  void* engine_;
  void* stream_;
};

std::function<void()> cblas_sgemm(const SharedObject& library, const Gemm& p) {
  constexpr int kRowMajor = 101;
  const auto order = [](const Matrices& matrix) { return matrix.transposed ? 112 : 111; };
  const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
  return library.bind<void>("cblas_sgemm", kRowMajor, order(p.a), order(p.b), narrow(p.m),
                            narrow(p.n), narrow(p.k), 1.0F, p.a.data, narrow(p.a.row_stride),
                            p.b.data, narrow(p.b.row_stride), p.accumulates ? 1.0F : 0.0F, p.out,
                            narrow(p.out_row_stride));
}

}  // namespace

std::vector<GemmLibrary> load_gemm_peers(const std::string& folder, detail::InstructionSet set) {
  // Both read their variables as they load.
  setenv("OMP_NUM_THREADS", "1", 1);
  setenv("OPENBLAS_NUM_THREADS", "1", 1);
  const bool is_narrow = set == detail::InstructionSet::Avx2;
  if (is_narrow) setenv("ONEDNN_MAX_CPU_ISA", "AVX2", 1);
  // Left to itself, OpenBLAS 0.3.34 takes its AVX2 kernels on a Zen 5, which halves its speed.
  setenv("OPENBLAS_CORETYPE", is_narrow ? "Haswell" : "SkylakeX", 1);
  const OneDnn onednn(folder + "/libdnnl.so.3");
  const SharedObject openblas(folder + "/libopenblas.so.0");
  return {{"onednn_sgemm", onednn.description(), [=](const Gemm& p) { return onednn.sgemm(p); }},
          {"onednn_matmul", onednn.description(), [=](const Gemm& p) { return onednn.matmul(p); }},
          {"openblas", openblas.bind<const char*>("openblas_get_config")(),
           [=](const Gemm& p) { return cblas_sgemm(openblas, p); }}};
}

}  // namespace tutti::bench
