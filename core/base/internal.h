#pragma once

#include <tutti/export.h>

/// Marks what one of Tutti's libraries or programs uses from another. It is declared in no
/// installed header and promised to nobody. Tests need no mark: see `tutti_link_internals`.
#define TUTTI_INTERNAL TUTTI_API
