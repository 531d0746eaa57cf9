#include "util/status.h"

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <new>

namespace ipcx {

Error::Error(Status status, const char* format, ...) : status_(status)
{
    va_list arguments;
    va_start(arguments, format);
    (void)std::vsnprintf(text_.data(), text_.size(), format, arguments);
    va_end(arguments);
}

Error current_error() noexcept
{
    try {
        throw;
    } catch (const Error& error) {
        return error;
    } catch (const std::bad_alloc&) {
        return {Status::no_memory, "out of host memory"};
    } catch (const std::exception& error) {
        return {Status::no_memory, "%s", error.what()};
    } catch (...) {
        return {Status::driver_error, "unknown exception"};
    }
}

Error system_error(Status status, const char* what)
{
    const int number = errno;
    const bool ran_out =
        number == EMFILE || number == ENFILE || number == ENOMEM || number == ENOBUFS;
    std::array<char, 128> buffer{};
    return {ran_out ? Status::no_memory : status, "%s: %s", what,
            strerror_r(number, buffer.data(), buffer.size())};
}

} // namespace ipcx
