/* Just enough of CUDA to run the loader on GPUs that this machine does not have. test_loader.py
 * sets and reads these variables. */
#include <cuda_runtime_api.h>

#include "runtime/loader.h"

int gpu_architecture, context_id, load_error, function_error;
int modules;
const char *last_image;

cudaError_t cudaGetDevice(int *device)
{
    *device = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    (void)device;
    bool is_major = attribute == cudaDevAttrComputeCapabilityMajor;
    *value = is_major ? gpu_architecture / 10 : gpu_architecture % 10;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory)
{
    (void)memory;
    context_id = 1;
    return cudaSuccess;
}

static int get_id(gp_context context, unsigned long long *id)
{
    (void)context;
    *id = (unsigned long long)context_id;
    return context_id ? cudaSuccess : cudaErrorDeviceUninitialized;
}

static int load_module(gp_module *module, const void *image)
{
    *module = NULL;
    last_image = image;
    modules += !load_error;
    return load_error;
}

static int unload_module(gp_module module)
{
    (void)module;
    modules--;
    return cudaSuccess;
}

static int get_function(gp_function *function, gp_module module, const char *name)
{
    (void)module;
    *function = (gp_function)name;
    return function_error;
}

gp_driver_functions gp_driver = {.cuCtxGetId = get_id,
                                 .cuModuleLoadData = load_module,
                                 .cuModuleUnload = unload_module,
                                 .cuModuleGetFunction = get_function};

atomic_bool gp_driver_is_ready;

int gp_driver_load_once(void)
{
    return cudaSuccess;
}
