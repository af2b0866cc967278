/* The calls that go to the driver, as the runtime cannot save or restore a context without creating
 * one, nor load a kernel image before CUDA 12.8. Each must be in driver 525 (CUDA 12.0). Their
 * error codes are the runtime's. Any thread. */
#ifndef GPUPEER_DRIVER_H
#define GPUPEER_DRIVER_H

#include <stdatomic.h>

#include "runtime/runtime.h"

typedef struct CUmod_st *gp_module;
typedef struct CUfunc_st *gp_function;

/* clang-format off */
#define GP_DRIVER_FUNCTIONS(X) \
    X(cuInit, (unsigned flags)) \
    X(cuCtxGetCurrent, (gp_context *context)) \
    X(cuCtxSetCurrent, (gp_context context)) \
    X(cuCtxGetId, (gp_context context_or_null, unsigned long long *id)) \
    X(cuCtxCreate_v2, (gp_context *context, unsigned flags, int device)) \
    X(cuCtxDestroy_v2, (gp_context context)) \
    X(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *active)) \
    X(cuDevicePrimaryCtxRetain, (gp_context *context, int device)) \
    X(cuDevicePrimaryCtxRelease_v2, (int device)) \
    X(cuMemGetInfo_v2, (size_t *free_bytes, size_t *total_bytes)) \
    X(cuModuleLoadData, (gp_module *module, const void *image)) \
    X(cuModuleUnload, (gp_module module)) \
    X(cuModuleGetFunction, (gp_function *function, gp_module module, const char *name)) \
    X(cuLaunchKernel, \
      (gp_function function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, \
       unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes, \
       gp_stream stream, void **arguments, void **extra))
/* clang-format on */

typedef struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define X(symbol, parameters) int(*symbol) parameters;
    GP_DRIVER_FUNCTIONS(X)
#undef X
} gp_driver_functions;

/* Usable once gp_driver_start has returned 0. */
extern gp_driver_functions gp_driver;

/* For gp_driver_start alone, which is inline because every device switch passes through it. */
extern atomic_bool gp_driver_is_ready;
int gp_driver_load_once(void);

/* Loads and starts the driver the first time, and returns that outcome ever after. */
static inline int gp_driver_start(void)
{
    bool is_ready = atomic_load_explicit(&gp_driver_is_ready, memory_order_acquire);
    return is_ready ? 0 : gp_driver_load_once();
}

/* Once it has started: stores another of its functions in the pointer at `function`, or null. */
void gp_driver_find(const char *symbol, void *function);

#endif
