#include <memory>
#include <numeric>
#include <utility>

#include "core/c_api/boundary.h"

using namespace tutti;
using namespace tutti::detail::c_api;

struct tutti_work {
  Work work;
};

namespace {

/// The arguments that all collectives have, in C++'s terms.
class Call {
 public:
  Call(tutti_communicator* group, tutti_dtype dtype, const tutti_call_options& options,
       CallSite site)
      : group_(required(group, "group").group),
        dtype_(to_dtype(dtype)),
        device_(to_device(group_, options.on_gpu)),
        options_(to_call_options(options, site)),
        work_(options.work) {}

  template <class Void>
  BasicView<Void> view(Void* data, std::size_t count) const {
    return {data, count, dtype_, device_};
  }
  std::size_t all_blocks(std::size_t block) const { return checked_product(block, group_.size()); }
  std::size_t blocks_on(int root, std::size_t block) const {
    return group_.rank() == root ? all_blocks(block) : 0;
  }
  Communicator::Counts counts(const std::size_t* list) const {
    return {&required(list, "counts"), static_cast<std::size_t>(group_.size())};
  }
  int rank() const { return group_.rank(); }

  template <class Blocking, class Async, class... Arguments>
  void run(Blocking blocking, Async async, const Arguments&... arguments) const {
    if (work_ == nullptr) return (group_.*blocking)(arguments..., options_);
    *work_ = new tutti_work{(group_.*async)(arguments..., options_)};
  }

  /// Its two forms give the sender in different ways, so `run` does not fit.
  void receive_any(View data, int& sender) const {
    if (work_ == nullptr) {
      sender = group_.receive_any(data, options_);
    } else {
      *work_ = new tutti_work{group_.receive_any_async(data, sender, options_)};
    }
  }

 private:
  const Communicator& group_;
  DType dtype_;
  Device device_;
  CallOptions options_;
  tutti_work** work_;
};

template <class Body>
tutti_status with_call(tutti_communicator* group, tutti_dtype dtype,
                       const tutti_call_options* options, const Body& body) {
  return guarded_at_site([&](CallSite site) {
    const tutti_call_options given = read_options(options);
    if (given.work != nullptr) *given.work = nullptr;
    body(Call(group, dtype, given, site));
  });
}

std::size_t total(Communicator::Counts counts) {
  return std::accumulate(counts.begin(), counts.end(), std::size_t{0});
}

}  // namespace

tutti_status tutti_all_reduce(tutti_communicator* group, void* data, size_t count,
                              tutti_dtype dtype, tutti_op op, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.run(&Communicator::all_reduce, &Communicator::all_reduce_async, call.view(data, count),
             to_op(op));
  });
}

tutti_status tutti_reduce(tutti_communicator* group, void* data, size_t count, tutti_dtype dtype,
                          int root, tutti_op op, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.run(&Communicator::reduce, &Communicator::reduce_async, call.view(data, count), root,
             to_op(op));
  });
}

tutti_status tutti_broadcast(tutti_communicator* group, void* data, size_t count, tutti_dtype dtype,
                             int root, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.run(&Communicator::broadcast, &Communicator::broadcast_async, call.view(data, count),
             root);
  });
}

tutti_status tutti_all_gather(tutti_communicator* group, const void* input, void* output,
                              size_t block, tutti_dtype dtype, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.run(&Communicator::all_gather, &Communicator::all_gather_async, call.view(input, block),
             call.view(output, call.all_blocks(block)));
  });
}

tutti_status tutti_all_gather_uneven(tutti_communicator* group, const void* input, void* output,
                                     const size_t* counts, tutti_dtype dtype,
                                     const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    const auto list = call.counts(counts);
    call.run(&Communicator::all_gather_uneven, &Communicator::all_gather_uneven_async,
             call.view(input, list[call.rank()]), call.view(output, total(list)), list);
  });
}

tutti_status tutti_gather(tutti_communicator* group, const void* input, void* output, size_t block,
                          tutti_dtype dtype, int root, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.run(&Communicator::gather, &Communicator::gather_async, call.view(input, block),
             call.view(output, call.blocks_on(root, block)), root);
  });
}

tutti_status tutti_scatter(tutti_communicator* group, const void* input, void* output, size_t block,
                           tutti_dtype dtype, int root, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.run(&Communicator::scatter, &Communicator::scatter_async,
             call.view(input, call.blocks_on(root, block)), call.view(output, block), root);
  });
}

tutti_status tutti_reduce_scatter(tutti_communicator* group, const void* input, void* output,
                                  size_t block, tutti_dtype dtype, tutti_op op,
                                  const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.run(&Communicator::reduce_scatter, &Communicator::reduce_scatter_async,
             call.view(input, call.all_blocks(block)), call.view(output, block), to_op(op));
  });
}

tutti_status tutti_all_to_all(tutti_communicator* group, const void* input, void* output,
                              size_t block, tutti_dtype dtype, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    const std::size_t count = call.all_blocks(block);
    call.run(&Communicator::all_to_all, &Communicator::all_to_all_async, call.view(input, count),
             call.view(output, count));
  });
}

tutti_status tutti_all_to_all_uneven(tutti_communicator* group, const void* input,
                                     const size_t* input_counts, void* output,
                                     const size_t* output_counts, tutti_dtype dtype,
                                     const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    const auto sent = call.counts(input_counts);
    const auto received = call.counts(output_counts);
    call.run(&Communicator::all_to_all_uneven, &Communicator::all_to_all_uneven_async,
             call.view(input, total(sent)), sent, call.view(output, total(received)), received);
  });
}

tutti_status tutti_barrier(tutti_communicator* group, const tutti_call_options* options) {
  return with_call(group, TUTTI_UINT8, options, [&](const Call& call) {
    call.run(&Communicator::barrier, &Communicator::barrier_async);
  });
}

tutti_status tutti_send(tutti_communicator* group, const void* data, size_t count,
                        tutti_dtype dtype, int to, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.run(&Communicator::send, &Communicator::send_async, call.view(data, count), to);
  });
}

tutti_status tutti_receive(tutti_communicator* group, void* data, size_t count, tutti_dtype dtype,
                           int from, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.run(&Communicator::receive, &Communicator::receive_async, call.view(data, count), from);
  });
}

tutti_status tutti_receive_any(tutti_communicator* group, void* data, size_t count,
                               tutti_dtype dtype, int* sender, const tutti_call_options* options) {
  return with_call(group, dtype, options, [&](const Call& call) {
    call.receive_any(call.view(data, count), required(sender, "sender"));
  });
}

tutti_status tutti_work_test(tutti_work* work, int* done) {
  return guarded([&] { required(done, "done") = required(work, "work").work.test() ? 1 : 0; });
}

tutti_status tutti_work_wait_for(tutti_work* work, double seconds, int* done) {
  return guarded([&] {
    required(done, "done") = 0;
    *done = required(work, "work").work.wait_for(Seconds(seconds)) ? 1 : 0;
  });
}

tutti_status tutti_work_on_done(tutti_work* work,
                                void (*callback)(void* context, tutti_status status,
                                                 const char* error),
                                void* context) {
  return guarded([&] {
    required(callback, "callback");
    required(work, "work").work.on_done([callback, context](const Error* failure) {
      if (failure == nullptr) return callback(context, TUTTI_OK, nullptr);
      callback(context, status_of(*failure), failure->what());
    });
  });
}

tutti_status tutti_work_wait(tutti_work* work) {
  const std::unique_ptr<tutti_work> owner(work);
  return guarded([&] { required(work, "work").work.wait(); });
}
