// The checkpoints that are kept beside the latest. For "run.safetensors" they are
// "run-best.safetensors" and "run-step100.safetensors".
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

std::string best_path(const std::string& checkpoint);

/// Gives the file `checkpoint` a second name with `step` in it. Of such files up to that step, it
/// removes all but the last `count`.
void keep_last(const std::string& checkpoint, std::int64_t step, std::size_t count);
