#include "runtime/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include "runtime/libraries.h"
#include "runtime/real.h"

/* Linking to it would stop gpupeer from being imported where it is missing. */
#define DRIVER_LIBRARY "libcuda.so.1"

gp_driver_functions gp_driver;
atomic_bool gp_driver_is_ready;
static int start_error;
static void *loaded_driver;

static void load_driver(void)
{
    void *library = loaded_driver = dlopen(DRIVER_LIBRARY, RTLD_NOW);
#define X(symbol, parameters) &&gp_find_symbol(library, #symbol, &gp_driver.symbol)
    bool found = library GP_DRIVER_FUNCTIONS(X);
#undef X
    start_error = found ? gp_driver.cuInit(0) : GP_CUDA_INSUFFICIENT_DRIVER;
    gp_driver_is_ready = !start_error;
}

int gp_driver_load_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    return start_error;
}

void gp_driver_find(const char *symbol, void *function)
{
    gp_find_symbol(loaded_driver, symbol, function);
}

bool gp_driver_is_started(void)
{
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return false;
    int (*device_count)(int *);
    int count;
    bool started =
        gp_find_symbol(library, "cuDeviceGetCount", &device_count) && device_count(&count) == 0;
    dlclose(library);
    return started;
}
