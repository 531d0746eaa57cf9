#pragma once

#include <cuda.h>

#include <optional>
#include <string_view>

namespace simcuda {

// Null for a result that is not known here.
const char* result_name(CUresult result);
std::optional<CUresult> result_named(std::string_view name);

} // namespace simcuda
