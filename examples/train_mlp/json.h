// The JSON that the program writes, each value on one line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

struct EpochRow {
  std::int64_t epoch;
  double loss;
  std::optional<double> test_accuracy;
  double samples_per_s;
  int world_size;
  std::string backend;
};

std::string to_json(const EpochRow& row);
std::string to_json(const std::vector<std::string>& texts);
std::string to_json(const std::vector<float>& numbers);
