/* A small simulated node, and short ways to run experiments on it. */
#ifndef GPUPEER_TEST_FIXTURES_H
#define GPUPEER_TEST_FIXTURES_H

#include "core/bench.h"
#include "harness.h"
#include "sim/sim.h"

#define MIB ((size_t)1 << 20)
#define DEVICES 4
#define AMPLE_TIME ((gp_limits){60e6, 120e6})
#define GPUS(...) (&(gp_devices){sizeof((int[]){__VA_ARGS__}) / sizeof(int), {__VA_ARGS__}})

/* Three samples of one copy of 1 MiB. */
extern const gp_sampling QUICK;

gp_sim_device sound_device(void);

/* Replaces any earlier node by DEVICES of these, and points gp_cuda at it. */
void start_node(gp_sim_device device);
double link_gbps(int source, int destination); /* each direction has its own */
gp_sim_fault fault_on(gp_sim_fault_kind kind, int source, int destination);

/* Starts a node behind a table whose calls a test can replace, and pass on to `simulator`. */
gp_runtime *start_watched_node(gp_sim_device device);
extern const gp_runtime *simulator;

gp_sim_counters counters(void);
bool nothing_is_live(void);
gp_context current_context(void);

gp_bench *open_bench(void);
void close_bench(gp_bench *bench); /* and checks that it left nothing behind */

/* By the source's copy engine, or the destination's if the source is the host. */
gp_transfer copy_of(int source, int destination);

/* These keep the outcome until the next call. */
extern gp_result last_result;
extern gp_error last_error;
gp_status run(gp_bench *bench, const gp_transfer *transfers, int count, gp_sampling sampling);
gp_status run_one(gp_bench *bench, gp_transfer transfer);

#endif
