// A backend from outside the library. It moves bytes over Unix sockets, so it serves one host;
// Tutti adds every collective, the agreement between ranks and the detection of lost ones.
#pragma once

#include <memory>

#include <tutti/backend.h>

std::unique_ptr<tutti::Backend> make_socket_backend(const tutti::BackendContext& context);
