// Macros for Clang's thread-safety annotations, which declare the lock that a member or a function
// needs. buildlib/lint has clang-tidy check them. With other compilers the macros expand to
// nothing.
#pragma once

#ifdef __clang__
#define IPCX_THREAD_SAFETY(attribute) __attribute__((attribute))
#else
#define IPCX_THREAD_SAFETY(attribute)
#endif

#define IPCX_CAPABILITY IPCX_THREAD_SAFETY(capability("mutex"))
#define IPCX_SCOPED_CAPABILITY IPCX_THREAD_SAFETY(scoped_lockable)
#define IPCX_GUARDED_BY(mutex) IPCX_THREAD_SAFETY(guarded_by(mutex))
#define IPCX_REQUIRES(...) IPCX_THREAD_SAFETY(requires_capability(__VA_ARGS__))
#define IPCX_EXCLUDES(mutex) IPCX_THREAD_SAFETY(locks_excluded(mutex))
#define IPCX_ACQUIRE(...) IPCX_THREAD_SAFETY(acquire_capability(__VA_ARGS__))
#define IPCX_TRY_ACQUIRE() IPCX_THREAD_SAFETY(try_acquire_capability(true))
#define IPCX_RELEASE(...) IPCX_THREAD_SAFETY(release_capability(__VA_ARGS__))
#define IPCX_NO_THREAD_SAFETY_ANALYSIS IPCX_THREAD_SAFETY(no_thread_safety_analysis)
