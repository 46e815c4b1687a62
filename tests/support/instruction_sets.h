#pragma once

#include <functional>
#include <string>

#include <gtest/gtest.h>

#include "core/base/cpu.h"

namespace tutti::test {

using tutti::detail::InstructionSet;

/// Runs `body` once on each instruction set that this processor has, the narrowest first.
inline void on_each_instruction_set(const std::function<void(InstructionSet)>& body) {
  const InstructionSet widest = tutti::detail::instruction_set();
  for (int number = 0; number <= static_cast<int>(widest); ++number) {
    SCOPED_TRACE("instruction set " + std::to_string(number));
    const auto set = static_cast<InstructionSet>(number);
    tutti::detail::limit_instruction_set(set);
    EXPECT_EQ(tutti::detail::instruction_set(), set);
    body(set);
  }
}

}  // namespace tutti::test
