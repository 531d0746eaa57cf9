#pragma once

namespace ipcx::copy::kernel {

// copy.cu as a fat binary: machine code for every architecture of the toolkit, and PTX.
const void* image();

} // namespace ipcx::copy::kernel
