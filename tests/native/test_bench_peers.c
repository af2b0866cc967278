/* A bench turns on only the peer access that it needs, and turns off only its own. */
#include "fixtures.h"

TEST(a_pair_found_on_stays_on_and_cannot_be_staged)
{
    start_node(sound_device());
    CHECK(gp_cuda->set_device(1) == GP_CUDA_SUCCESS && gp_cuda->enable_peer(0) == GP_CUDA_SUCCESS);
    gp_bench *bench = open_bench();
    gp_transfer transfer = copy_of(0, 1);
    CHECK(run_one(bench, transfer) == GP_OK && counters().peer_mappings == 2);
    CHECK(gp_cuda->take_last_error() == GP_CUDA_SUCCESS);
    transfer.staged = true;
    CHECK(run_one(bench, transfer) == GP_UNSUPPORTED);
    CHECK(gp_bench_close(bench, &(gp_error){0}) == GP_OK);
    CHECK(gp_cuda->disable_peer(0) == GP_CUDA_SUCCESS && nothing_is_live());
}

TEST(every_pair_is_measured_where_a_gpu_may_have_one_peer)
{
    gp_sim_device device = sound_device();
    device.max_peers = 1;
    start_node(device);
    gp_bench *bench = open_bench();
    for (int source = 0; source < DEVICES; source++)
        for (int destination = 0; destination < DEVICES; destination++)
            CHECK(run_one(bench, copy_of(source, destination)) == GP_OK);
    gp_transfer two_peers[] = {copy_of(0, 1), copy_of(0, 2)};
    CHECK(run(bench, two_peers, 2, QUICK) != GP_OK && last_error.code == GP_CUDA_TOO_MANY_PEERS);
    CHECK(run_one(bench, copy_of(0, 2)) == GP_OK);
    close_bench(bench);
}

TEST(a_pair_without_access_fails_direct_and_works_staged)
{
    gp_sim_device device = sound_device();
    device.can_access = 0;
    start_node(device);
    gp_bench *bench = open_bench();
    gp_transfer transfer = copy_of(0, 1);
    CHECK(run_one(bench, transfer) == GP_CUDA_ERROR && last_error.code == GP_CUDA_PEER_UNSUPPORTED);
    transfer.staged = true;
    CHECK(run_one(bench, transfer) == GP_OK);
    close_bench(bench);
}

TEST(a_bench_starts_no_gpu_that_it_was_not_asked_about)
{
    start_node(sound_device());
    close_bench(open_bench());
    CHECK(counters().contexts == 0);
    gp_bench *bench = open_bench();
    CHECK(run_one(bench, copy_of(GP_HOST, 2)) == GP_OK);
    close_bench(bench);
    CHECK(counters().contexts == 1 && current_context() == NULL);
}

static int refuse_to_say(int *mapped, const void *memory)
{
    (void)mapped, (void)memory;
    return GP_CUDA_INVALID_VALUE;
}

TEST(a_bench_alone_in_its_process_stages_without_asking_about_pointers)
{
    start_watched_node(sound_device())->is_mapped = refuse_to_say;
    gp_bench *bench;
    CHECK(gp_bench_open(&bench, true, &(gp_error){0}) == GP_OK);
    gp_transfer transfer = copy_of(0, 1);
    CHECK(run_one(bench, transfer) == GP_OK);
    transfer.staged = true;
    CHECK(run_one(bench, transfer) == GP_OK && counters().peer_mappings == 0);
    close_bench(bench);
}
