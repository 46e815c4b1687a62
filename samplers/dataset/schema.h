// Holding a file to the way in which the training set was read.
#pragma once

#include <string>

#include <tutti/data.h>

#include "samplers/formats/table.h"

namespace tutti::detail {

/// Of a training set, as yet without statistics.
DataSchema schema_of(const Table& table, Notes& notes);
/// Refuses a caller's schema whose parts do not fit each other.
void check_schema(const DataSchema& schema);

/// Puts the columns in the schema's order, and refuses other features than the schema's.
void align(Table& table, const DataSchema& schema, const std::string& path);
/// Bytes are divided by 255 and other numbers are not, so the same image can be read in two ways.
void check_scale(const Matrix& features, const DataSchema& schema, const std::string& path,
                 Notes& notes);

}  // namespace tutti::detail
