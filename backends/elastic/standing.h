// What a rank of an elastic job and its launcher let each other know.
#pragma once

#include <string>
#include <vector>

#include "backends/elastic/roster.h"
#include "core/base/internal.h"

namespace tutti::detail {

/// What a launcher says of the ranks that a job lacks.
enum class Relief : char { Unknown, IsComing, NoneWillCome };

/// Each rank has a file, which begins with the launcher's `Relief` and goes on with this.
struct TUTTI_INTERNAL Standing {
  static constexpr const char* kVariable = "TUTTI_STANDING_FILE";
  /// Why it ends, where that is no fault of the program's.
  enum class Leaving : char { No, HasNoPlace, ByRequest, WithAllOthers };

  /// The last generation in which it had a place, if any, with that generation's members.
  std::uint64_t job = 0;
  int generation = -1;
  MemberId id = 0;
  std::vector<MemberId> members = {};
  Leaving leaving = Leaving::No;

  bool has_had_place() const { return generation >= 0; }

  // The rank's side. Without the variable there is no launcher to tell.
  void write() const;
  static Relief read_relief();

  // The launcher's side. A file that is empty or half written shows a rank that has not joined.
  static Standing read(int file);
  static void write_relief(int file, Relief relief);
};

}  // namespace tutti::detail
