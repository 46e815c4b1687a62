// What a rank of an elastic job lets its launcher know.
#pragma once

#include <string>
#include <vector>

#include "backends/elastic/roster.h"
#include "core/base/internal.h"

namespace tutti::detail {

struct TUTTI_INTERNAL Standing {
  /// Names the file that a rank keeps this in. The launcher reads it when it likes.
  static constexpr const char* kVariable = "TUTTI_STANDING_FILE";

  /// The last generation in which it had a place, if any, with that generation's members.
  std::uint64_t job = 0;
  int generation = -1;
  MemberId id = 0;
  std::vector<MemberId> members = {};
  /// It has left or lost its place, so that its exit says nothing about the job.
  bool is_out = false;

  /// Does nothing without the variable.
  void write() const;
  /// A file that is empty or half written gives that of a rank that has not joined.
  static Standing read(int file);
};

}  // namespace tutti::detail
