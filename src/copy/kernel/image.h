// Gives access to the compiled copy kernel, which is embedded in the plugin.
#pragma once

namespace ipcx::copy::kernel {

// Gives copy.cu as a fat binary, with machine code for every architecture of the toolkit, and PTX.
const void* image();

} // namespace ipcx::copy::kernel
