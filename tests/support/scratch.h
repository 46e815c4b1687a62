#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::test {

/// An empty folder that goes away with this object.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string path(const std::string& name = "") const { return folder_ + '/' + name; }
  /// Gives the file's path.
  std::string write(const std::string& name, std::string_view bytes) const;
  /// Sorted.
  std::vector<std::string> names() const;

 private:
  std::string folder_;
};

/// Throws if it cannot be read.
std::string read_file(const std::string& path);

}  // namespace tutti::test
