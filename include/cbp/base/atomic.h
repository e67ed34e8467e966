/* Atomic counters and yielding.
 *
 * A program that starts workers on its own threads defines CBP_MULTITHREADED. Without it and
 * without OpenMP these are plain operations, so a microcontroller needs no atomics library. */
#ifndef CBP_BASE_ATOMIC_H
#define CBP_BASE_ATOMIC_H

#include "compiler.h"

#if defined(_OPENMP) && !defined(CBP_MULTITHREADED)
#define CBP_MULTITHREADED
#endif

/* cbp_compare_exchange stores `desired` if the counter holds `expected`, and returns whether it
 * did.
 */
#if !defined(CBP_MULTITHREADED)
CBP_INLINE long cbp_load_counter(long *counter) { return *counter; }
CBP_INLINE void cbp_add_counter(long *counter, long amount) { *counter += amount; }
CBP_INLINE int cbp_compare_exchange(long *counter, long expected, long desired)
{
    if (*counter != expected) return 0;
    *counter = desired;
    return 1;
}
#elif defined(_MSC_VER) && !defined(__clang__) /* clang-cl's intrin.h conflicts with cpuid.h */
#include <intrin.h>
CBP_INLINE long cbp_load_counter(long *counter) { return _InterlockedOr(counter, 0); }
CBP_INLINE void cbp_add_counter(long *counter, long amount)
{
    _InterlockedExchangeAdd(counter, amount);
}
CBP_INLINE int cbp_compare_exchange(long *counter, long expected, long desired)
{
    return _InterlockedCompareExchange(counter, desired, expected) == expected;
}
#else
CBP_INLINE long cbp_load_counter(long *counter)
{
    return __atomic_load_n(counter, __ATOMIC_ACQUIRE);
}
CBP_INLINE void cbp_add_counter(long *counter, long amount)
{
    __atomic_fetch_add(counter, amount, __ATOMIC_ACQ_REL);
}
CBP_INLINE int cbp_compare_exchange(long *counter, long expected, long desired)
{
    return __atomic_compare_exchange_n(counter, &expected, desired, 0, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
}
#endif

#if !defined(CBP_MULTITHREADED)
CBP_INLINE void cbp_yield_thread(void) {}
#elif defined(_WIN32)
#ifdef __cplusplus
extern "C"
#endif
    __declspec(dllimport) int __stdcall SwitchToThread(void);
CBP_INLINE void cbp_yield_thread(void) { SwitchToThread(); }
#else
#include <sched.h>
CBP_INLINE void cbp_yield_thread(void) { sched_yield(); }
#endif

#endif
