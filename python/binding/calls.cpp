// The calls that move data, and their `Work`.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "core/base/event_count.h"
#include "core/comm/group.h"
#include "python/binding/binding.h"

namespace tutti::python {
namespace {

using Counts = const std::vector<std::size_t>&;
using detail::EventCount;

nb::list to_bytes(const std::vector<std::string>& strings) {
  nb::list list;
  for (const std::string& text : strings) list.append(nb::bytes(text.data(), text.size()));
  return list;
}

/// An async call, with all that it reads and writes.
struct Flight {
  std::vector<Memory> memory;
  int sender = -1;
  std::vector<std::string> strings;
  std::atomic<bool> has_ended = false;
  /// Last, since it may wait for the call when it is destroyed.
  Work work;
};

/// Only one thread may use it at a time.
class FlightHandle {
 public:
  FlightHandle() = default;
  FlightHandle(FlightHandle&&) = default;
  FlightHandle& operator=(FlightHandle&&) = delete;
  /// Python drops a running call only as it exits, or in a forked child. Waiting could hang then.
  ~FlightHandle() {
    if (is_running_) static_cast<void>(flight_.release());  // NOLINT(bugprone-unused-return-value)
  }

  Flight* operator->() const { return flight_.get(); }

  void launch(Work work) {
    flight_->work = std::move(work);
    is_running_ = true;
  }

  /// With a limit of 0 it only polls.
  bool wait(std::optional<double> limit) {
    without_gil([&] {
      Work& work = flight_->work;
      is_running_ = false;  // Also if the call has failed.
      if (!limit) return work.wait();
      is_running_ = !(*limit > 0 ? work.wait_for(Seconds(*limit)) : work.test());
    });
    return !is_running_;
  }

  void ring_when_ended(std::shared_ptr<EventCount> bell) {
    flight_->work.on_done([flight = flight_.get(), bell = std::move(bell)](const Error*) {
      flight->has_ended = true;
      bell->notify();
    });
  }

 private:
  std::unique_ptr<Flight> flight_ = std::make_unique<Flight>();
  bool is_running_ = false;
};

/// Wakes the thread that runs callbacks. A call rings it, and may outlive it, without the GIL.
struct Bell {
  std::shared_ptr<EventCount> events = std::make_shared<EventCount>();
};

/// Binds a call as `name` and as `name_async`. Starting waits for nobody, so it keeps the GIL.
template <auto kRun, auto kStart, class... Args>
void bind_call(nb::class_<Communicator>& group, const std::string& name) {
  group.def(name.c_str(), [](const Communicator& ranks, Args... args, const CallOptions& options) {
    without_gil([&] { (ranks.*kRun)(args..., options); });
  });
  group.def((name + "_async").c_str(),
            [](const Communicator& ranks, Args... args, const CallOptions& options) {
              FlightHandle flight;
              [[maybe_unused]] const auto keep = [&]<class Arg>(const Arg& arg) {
                if constexpr (std::is_same_v<Arg, Memory>) flight->memory.push_back(arg);
              };
              (keep(args), ...);
              flight.launch((ranks.*kStart)(args..., options));
              return flight;
            });
}

void bind_calls_with_results(nb::class_<Communicator>& group) {
  group
      .def("receive_any",
           [](const Communicator& ranks, const Memory& data, const CallOptions& options) {
             int sender = 0;
             without_gil([&] { sender = ranks.receive_any(data, options); });
             return sender;
           })
      .def("receive_any_async",
           [](const Communicator& ranks, const Memory& data, const CallOptions& options) {
             FlightHandle flight;
             flight->memory.push_back(data);
             flight.launch(ranks.receive_any_async(data, flight->sender, options));
             return flight;
           })
      .def("all_gather_strings",
           [](const Communicator& ranks, const nb::bytes& text, const CallOptions& options) {
             const std::string mine(text.c_str(), text.size());
             std::vector<std::string> all;
             without_gil([&] { all = ranks.all_gather_strings(mine, options); });
             return to_bytes(all);
           })
      .def("all_gather_strings_async",
           [](const Communicator& ranks, const nb::bytes& text, const CallOptions& options) {
             FlightHandle flight;
             flight.launch(ranks.all_gather_strings_async({text.c_str(), text.size()},
                                                          flight->strings, options));
             return flight;
           });
}

}  // namespace

void bind_calls(nb::module_& module, nb::class_<Communicator>& group) {
  nb::enum_<Op> ops(module, "Op");
  for (int code = 0; code <= static_cast<int>(Op::Xor); ++code) {
    ops.value(to_string(Op(code)).c_str(), Op(code));
  }
  nb::class_<Bell>(module, "Bell")
      .def(nb::init<>())
      .def("ring", [](const Bell& bell) { bell.events->notify(); })
      .def("count", [](const Bell& bell) { return bell.events->count(); })
      .def("wait", [](const Bell& bell, std::uint64_t seen) {
        without_gil([&] { bell.events->wait(seen, std::chrono::hours(1)); });
      });
  nb::class_<FlightHandle>(module, "Flight")
      .def("wait", &FlightHandle::wait, nb::arg().none())
      .def("ring_when_ended",
           [](FlightHandle& flight, const Bell& bell) { flight.ring_when_ended(bell.events); })
      .def("is_running",
           [](const FlightHandle& flight) { return detail::Access::is_running(flight->work); })
      .def("has_ended", [](const FlightHandle& flight) { return flight->has_ended.load(); })
      .def("sender", [](const FlightHandle& flight) { return flight->sender; })
      .def("strings", [](const FlightHandle& flight) { return to_bytes(flight->strings); });

  using C = Communicator;
  using M = const Memory&;
  bind_call<&C::all_reduce, &C::all_reduce_async, M, Op>(group, "all_reduce");
  bind_call<&C::reduce, &C::reduce_async, M, int, Op>(group, "reduce");
  bind_call<&C::broadcast, &C::broadcast_async, M, int>(group, "broadcast");
  bind_call<&C::all_gather, &C::all_gather_async, M, M>(group, "all_gather");
  bind_call<&C::all_gather_uneven, &C::all_gather_uneven_async, M, M, Counts>(group,
                                                                              "all_gather_uneven");
  bind_call<&C::gather, &C::gather_async, M, M, int>(group, "gather");
  bind_call<&C::scatter, &C::scatter_async, M, M, int>(group, "scatter");
  bind_call<&C::reduce_scatter, &C::reduce_scatter_async, M, M, Op>(group, "reduce_scatter");
  bind_call<&C::all_to_all, &C::all_to_all_async, M, M>(group, "all_to_all");
  bind_call<&C::all_to_all_uneven, &C::all_to_all_uneven_async, M, Counts, M, Counts>(
      group, "all_to_all_uneven");
  bind_call<&C::barrier, &C::barrier_async>(group, "barrier");
  bind_call<&C::send, &C::send_async, M, int>(group, "send");
  bind_call<&C::receive, &C::receive_async, M, int>(group, "receive");
  bind_calls_with_results(group);
}

}  // namespace tutti::python
