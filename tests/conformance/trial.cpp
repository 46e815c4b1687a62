#include "tests/conformance/trial.h"

#include <algorithm>

#include <gtest/gtest.h>

#include "core/base/environment.h"
#include "core/comm/traits.h"
#include "core/device/device.h"

namespace tutti::test {
namespace {

using enum CollectiveKind;

constexpr std::byte kGuard{0xA5};
constexpr std::size_t kMargin = 64;

std::size_t capacity_for(const Case& call, int size) {
  return 2 * call.count * size * size_of(call.dtype);
}

void expect_same(const Bytes& actual, const Bytes& expected, const char* what) {
  if (actual == expected) return;
  const auto difference =
      std::mismatch(actual.begin(), actual.end(), expected.begin(), expected.end());
  ADD_FAILURE() << "the " << what << " is wrong from byte " << difference.first - actual.begin()
                << " of " << actual.size();
}

}  // namespace

Device device_under_test(const Communicator& group) {
  if (detail::env_text("TUTTI_TEST_DEVICE") != "cuda") return Device::cpu();
  EXPECT_FALSE(group.device().is_cpu()) << "this rank has no GPU";
  return group.device();
}

/// Ranks use different offsets, none of them aligned to a cache line.
Arena::Arena(const Communicator& group, std::size_t capacity, Memory memory)
    : offset_(8 + 16 * (group.rank() % 3)) {
  const Device device = device_under_test(group);
  const std::size_t bytes = capacity + 2 * kMargin;
  if (memory != Memory::Ordinary) allocated_ = group.allocate<std::byte>(bytes, device);
  if (memory == Memory::Allocated ||
      (memory == Memory::AllocatedOnEvenRanks && group.rank() % 2 == 0)) {
    whole_ = allocated_;
  } else {
    ordinary_ = detail::allocate(device, bytes);
    whole_ = {ordinary_.get(), bytes, DType::UInt8, device};
  }
}

View Arena::fill(ConstView content) {
  used_ = content.size_bytes();
  Bytes image(offset_ + used_ + kMargin, kGuard);
  std::copy_n(static_cast<const std::byte*>(content.data()), used_, image.begin() + offset_);
  detail::copy(image, whole_.slice(0, image.size()));
  return {whole_.slice(offset_, used_).data(), content.count(), content.dtype(), whole_.device()};
}

Bytes Arena::read() const {
  Bytes image(offset_ + used_ + kMargin);
  detail::copy(whole_.slice(0, image.size()), image);
  const auto content = image.begin() + offset_;
  EXPECT_EQ(
      std::count(image.begin(), content, kGuard) + std::count(content + used_, image.end(), kGuard),
      offset_ + kMargin)
      << "bytes outside the buffer have changed";
  return {content, content + used_};
}

Trial::Trial(const Communicator& group, const Case& call)
    : call_(call),
      rank_(group.rank()),
      input_(group, capacity_for(call, group.size()), call.memory),
      output_(group, capacity_for(call, group.size()), call.memory) {
  const Model model(call, group.size(),
                    detail::traits_of(group, device_under_test(group)).sums_in_tree_order);
  expected_input_ = model.input(rank_);
  expected_output_ = model.output(rank_);
  const std::size_t element = size_of(call.dtype);
  const Bytes blank(expected_output_.size(), std::byte{0x5A});
  View input = input_.fill(expected_input_, call.dtype);
  View output = output_.fill(blank, call.dtype);

  std::size_t own_block = 0;
  for (int from = 0; from < rank_; ++from) own_block += block_count(call, from, rank_);
  const bool gathers = call.kind == AllGather || call.kind == AllGatherUneven ||
                       (call.kind == Gather && rank_ == call.root);
  const bool scatters = call.kind == ReduceScatter || (call.kind == Scatter && rank_ == call.root);
  if (call.kind == AllReduce || call.kind == Reduce || call.kind == Broadcast) {
    output = output_.fill(expected_input_, call.dtype);
  } else if (call.in_place && gathers) {
    detail::copy(input, output.slice(own_block, input.count()));
    input = output.slice(own_block, input.count());
  } else if (call.in_place && scatters) {
    output = input.slice(own_block, output.count());
    std::copy(expected_output_.begin(), expected_output_.end(),
              expected_input_.begin() + own_block * element);
    expected_output_ = blank;
  }
  make_call(group, input, output);
}

void Trial::make_call(const Communicator& group, View input, View output) {
  std::vector<std::size_t> sent;
  std::vector<std::size_t> received;
  for (int peer = 0; peer < group.size(); ++peer) {
    sent.push_back(block_count(call_, rank_, peer));
    received.push_back(block_count(call_, peer, rank_));
  }
  const auto either = [&](auto blocking, auto async, auto&&... arguments) {
    if (call_.is_async) {
      work_ = (group.*async)(arguments..., CallOptions{});
    } else {
      (group.*blocking)(arguments..., CallOptions{});
    }
  };
  using C = Communicator;
  switch (call_.kind) {
    case AllReduce:
      return either(&C::all_reduce, &C::all_reduce_async, output, call_.op);
    case Reduce:
      return either(&C::reduce, &C::reduce_async, output, call_.root, call_.op);
    case Broadcast:
      return either(&C::broadcast, &C::broadcast_async, output, call_.root);
    case AllGather:
      return either(&C::all_gather, &C::all_gather_async, input, output);
    case AllGatherUneven:
      return either(&C::all_gather_uneven, &C::all_gather_uneven_async, input, output, received);
    case Gather:
      return either(&C::gather, &C::gather_async, input, output, call_.root);
    case Scatter:
      return either(&C::scatter, &C::scatter_async, input, output, call_.root);
    case ReduceScatter:
      return either(&C::reduce_scatter, &C::reduce_scatter_async, input, output, call_.op);
    case AllToAll:
      return either(&C::all_to_all, &C::all_to_all_async, input, output);
    case AllToAllUneven:
      return either(&C::all_to_all_uneven, &C::all_to_all_uneven_async, input, sent, output,
                    received);
    case Barrier:
      return either(&C::barrier, &C::barrier_async);
  }
}

void Trial::check() {
  SCOPED_TRACE("rank " + std::to_string(rank_) + ", " + describe(call_));
  work_.wait();
  expect_same(output_.read(), expected_output_, "output");
  expect_same(input_.read(), expected_input_, "input");
}

}  // namespace tutti::test
