// What core/device needs of a GPU: cuda/ provides it, or else without_cuda.cpp.
#pragma once

#include "core/device/device.h"

namespace tutti::detail::gpu {

std::shared_ptr<void> allocate(Device device, std::size_t bytes, StreamHandle stream);
std::shared_ptr<void> upload(ConstView data, Device device);
void copy(ConstView from, View to, StreamHandle stream);
void zero(View data, StreamHandle stream);
void synchronize(Device device, StreamHandle stream);

/// Equal for one card in all processes, however they number it.
std::string identity(Device device);
/// Equal also for the MIG slices of one card.
std::string bus_id(Device device);

}  // namespace tutti::detail::gpu
