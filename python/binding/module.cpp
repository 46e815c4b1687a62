// The module, its errors, and the making and ending of groups.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/comm/group.h"
#include "python/binding/binding.h"

namespace tutti::python {
namespace {

void raise_in_python(const std::exception_ptr& failure, void* /*payload*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    // A call site's file may have been cut in the middle of a character.
    const std::string text = error.what();
    const nb::object message =
        nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
    const nb::module_ errors = nb::module_::import_("tutti._errors");
    const nb::object kind = errors.attr("ErrorKind")(static_cast<int>(error.kind()));
    PyErr_SetObject(errors.attr("Error").ptr(),
                    errors.attr("Error")(message, kind, error.ranks()).ptr());
  }
}

std::optional<Seconds> to_seconds(std::optional<double> seconds) {
  return seconds ? std::optional(Seconds(*seconds)) : std::nullopt;
}

/// It refers to `function`, and is used only while the job starts.
AllGather to_all_gather(nb::handle function) {
  return [function](const std::string& mine) {
    const nb::gil_scoped_acquire gil;
    std::vector<std::string> all;
    for (const nb::handle item : function(nb::bytes(mine.data(), mine.size()))) {
      const nb::bytes bytes(item);
      all.emplace_back(bytes.c_str(), bytes.size());
    }
    return all;
  };
}

void bind_init(nb::module_& module) {
  const auto seconds = [](std::optional<Seconds> InitOptions::* field) {
    return [field](InitOptions& options, double value) { options.*field = Seconds(value); };
  };
  const auto unreadable = [](const InitOptions&) { return nb::none(); };
  nb::class_<InitOptions>(module, "InitOptions")
      .def(nb::init<>())
      .def_rw("backend", &InitOptions::backend)
      .def_prop_rw("timeout", unreadable, seconds(&InitOptions::timeout))
      .def_prop_rw("heartbeat_timeout", unreadable, seconds(&InitOptions::heartbeat_timeout))
      .def_rw("reproducible", &InitOptions::reproducible)
      .def_rw("rank", &InitOptions::rank)
      .def_rw("size", &InitOptions::size)
      .def_rw("master_address", &InitOptions::master_address)
      .def_rw("master_port", &InitOptions::master_port)
      .def_rw("token", &InitOptions::token)
      .def_rw("network_interface", &InitOptions::network_interface)
      .def_rw("ports", &InitOptions::ports)
      .def_rw("encrypt", &InitOptions::encrypt)
      .def_rw("min_ranks", &InitOptions::min_ranks);
  module.def(
      "init",
      [](InitOptions options, nb::handle all_gather) {
        if (!all_gather.is_none()) options.all_gather = to_all_gather(all_gather);
        std::optional<Communicator> world;
        without_gil([&] { world = init(options); });
        return world;
      },
      nb::arg(), nb::arg().none());
}

nb::ndarray<nb::numpy, std::uint8_t> allocate(const Communicator& group, std::size_t bytes,
                                              const CallOptions& options) {
  using Bytes = Buffer<std::uint8_t>;
  auto buffer = std::make_unique<Bytes>();
  without_gil([&] { *buffer = group.allocate<std::uint8_t>(bytes, {}, options); });
  const nb::capsule owner(buffer.get(),
                          [](void* owned) noexcept { delete static_cast<Bytes*>(owned); });
  return {buffer.release()->data(), {bytes}, owner};
}

nb::class_<Communicator> bind_group(nb::module_& module) {
  nb::class_<CallOptions>(module, "CallOptions")
      .def(
          "__init__",
          [](CallOptions* options, const nb::bytes& file, int line, std::uint64_t tag,
             std::optional<double> timeout, bool select_by_tag, bool background) {
            // Errors may name a call long after its code has gone.
            static auto* const files = new std::set<std::string, std::less<>>;
            auto known = files->find(std::string_view(file.c_str()));
            if (known == files->end()) known = files->emplace(file.c_str()).first;
            new (options) CallOptions{.tag = tag,
                                      .timeout = to_seconds(timeout),
                                      .site = {known->c_str(), line},
                                      .select_by_tag = select_by_tag,
                                      .background = background};
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());

  return nb::class_<Communicator>(module, "Group")
      .def("rank", &Communicator::rank)
      .def("size", &Communicator::size)
      .def("local_rank", &Communicator::local_rank)
      .def("local_size", &Communicator::local_size)
      .def("backend", &Communicator::backend)
      .def("has_newcomers", &Communicator::has_newcomers)
      .def("allocate", allocate)
      .def("split",
           [](const Communicator& group, int color, int key, const CallOptions& options) {
             std::optional<Communicator> part;
             without_gil([&] { part = group.split(color, key, options); });
             return part;
           })
      .def("regroup",
           [](const Communicator& world, const CallOptions& options) {
             refuse_in_signal_handler("regroup");
             std::optional<Communicator> next;
             without_gil([&] { next = world.regroup(options); });
             return next;
           })
      .def("abort", [](const Communicator& group,
                       const std::string& reason) { without_gil([&] { group.abort(reason); }); })
      .def("cancel",
           [](const Communicator& group, const std::string& reason) {
             without_gil(
                 [&] { detail::Access::group(group)->cancel({ErrorKind::InvalidState, reason}); });
           })
      .def("close", [](const Communicator& group, const CallOptions& options) {
        refuse_in_signal_handler("close a communicator");
        without_gil([&] { group.close(options); });
      });
}

}  // namespace
}  // namespace tutti::python

NB_MODULE(_core, module) {
  using namespace tutti::python;
  nb::set_leak_warnings(false);  // Calls that still run at the exit keep their memory on purpose.
  nb::register_exception_translator(raise_in_python);
  module.attr("version") = TUTTI_VERSION;
  bind_memory(module);
  nb::class_<tutti::Communicator> group = bind_group(module);
  bind_calls(module, group);
  bind_init(module);
  bind_sampler(module);
}
