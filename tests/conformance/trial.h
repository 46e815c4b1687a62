#pragma once

#include <memory>
#include <vector>

#include <tutti/comm.h>

#include "tests/conformance/model.h"

namespace tutti::test {

/// The CPU, or with TUTTI_TEST_DEVICE=cuda this rank's GPU.
Device device_under_test(const Communicator& group);

/// Memory on the device under test, with guard bytes on both sides.
class Arena {
 public:
  /// Collective unless `memory` is ordinary. `capacity` must then be equal on all ranks.
  Arena(const Communicator& group, std::size_t capacity, Memory memory = Memory::Ordinary);

  View fill(ConstView content);
  View fill(const Bytes& content, DType dtype) {
    return fill({content.data(), content.size() / size_of(dtype), dtype});
  }
  /// What `fill` returned, as it is now. Fails the test if anything around it has changed.
  Bytes read() const;

 private:
  Buffer<std::byte> allocated_;
  std::shared_ptr<void> ordinary_;
  View whole_;
  std::size_t offset_;
  std::size_t used_ = 0;
};

/// Makes a call, and later compares its result with the model's.
class Trial {
 public:
  Trial(const Communicator& group, const Case& call);
  void check();

 private:
  void make_call(const Communicator& group, View input, View output);

  Case call_;
  int rank_;
  Bytes expected_input_;
  Bytes expected_output_;
  Arena input_;
  Arena output_;
  Work work_;
};

}  // namespace tutti::test
