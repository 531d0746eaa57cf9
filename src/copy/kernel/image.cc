#include "copy/kernel/image.h"

asm(".pushsection .rodata\n"
    ".balign 64\n"
    ".globl ipcx_kernel_image\n"
    ".hidden ipcx_kernel_image\n"
    "ipcx_kernel_image:\n"
    ".incbin \"" IPCX_KERNEL_FATBIN "\"\n"
    ".popsection\n");

extern "C" const char ipcx_kernel_image[];

namespace ipcx::copy::kernel {

const void* image()
{
    return ipcx_kernel_image;
}

} // namespace ipcx::copy::kernel
