#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <tutti/checkpoint.h>

namespace tutti::detail {

/// What has been added to a `Checkpoint`, on this rank. None of it is collective.
class Contents {
 public:
  using Entries = std::vector<CheckpointEntry>;
  struct Text {
    std::function<std::string()> get;
    std::function<void(const std::string&)> set;
    /// Optional.
    std::function<void(const std::string&)> check;
  };
  using Texts = std::map<std::string, Text>;

  void add(std::function<Entries()> source) { sources_.push_back(std::move(source)); }
  void add(const std::string& name, Text text);

  /// What the added objects hold now.
  Entries entries() const;
  const Texts& texts() const { return texts_; }
  /// The program's own texts win over keys of the same name.
  Metadata metadata_for(const Entries& entries) const;

 private:
  std::vector<std::function<Entries()>> sources_;
  Texts texts_;
};

std::vector<TensorInfo> infos_of(const Contents::Entries& entries);

}  // namespace tutti::detail
