// Runs a kernel's threads as fibers. A warp goes as far as it may before another moves, every other block runs its
// warps backwards, and blocks go from last to first. So a missing barrier, or a job that relies on another in its
// launch, gives wrong results.

#include <ucontext.h>

enum Stop { FINISHED, AT_BARRIER, AT_SHUFFLE };
constexpr unsigned WARP = 32, MOST_THREADS = 256, STACK_BYTES = 256 << 10;

extern "C" {
struct Index { unsigned x; } threadIdx, blockIdx;
}

static void *scheduler[5], *fibers[MOST_THREADS][5];
static char stacks[MOST_THREADS][STACK_BYTES];
static Stop stop;
static bool misused;
static unsigned long long sent[WARP], received[WARP];
static void (*kernel)(void **), **parameters;

[[gnu::noinline]] static void jump(void **to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] static void switch_to(void **from, void **to) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void pause_at(Stop where) {
    stop = where;
    switch_to(fibers[threadIdx.x], scheduler);
}

static void thread_main() {
    for (;;) {
        pause_at(FINISHED);
        kernel(parameters);
    }
}

// swapcontext makes a system call at every switch, so contexts serve only to give each fiber its stack.
[[gnu::noinline]] static void start_fiber() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[threadIdx.x];
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, thread_main, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

extern "C" void __syncthreads() { pause_at(AT_BARRIER); }

extern "C" unsigned long long exchange_in_warp(unsigned long long bits, int distance) {
    misused |= distance < 0 || distance >= int(WARP);
    sent[threadIdx.x % WARP] = bits;
    pause_at(AT_SHUFFLE);
    return received[(threadIdx.x ^ distance) % WARP];
}

static Stop run_warp(unsigned first) {
    do {
        for (unsigned lane = 0; lane < WARP; lane++) {
            const Stop before = stop;
            threadIdx.x = first + lane;
            switch_to(scheduler, fibers[threadIdx.x]);
            misused |= lane && stop != before;
        }
        for (unsigned lane = 0; lane < WARP; lane++) received[lane] = sent[lane];
    } while (stop == AT_SHUFFLE && !misused);
    return stop;
}

// False if the threads of a warp or a block did not all come to the same shuffles and barriers.
extern "C" bool run_grid(void (*entry)(void **), void **addresses, unsigned blocks, unsigned threads) {
    if (misused || !kernel)
        for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) start_fiber();
    kernel = entry, parameters = addresses, misused = threads % WARP || threads > MOST_THREADS;
    for (blockIdx.x = blocks; !misused && blockIdx.x--;) do {
            const auto run = [=](unsigned at) { return run_warp(blockIdx.x % 2 ? threads - WARP - at : at); };
            const Stop common = run(0);
            for (unsigned at = WARP; at < threads && !misused; at += WARP) misused |= run(at) != common;
        } while (stop == AT_BARRIER && !misused);
    return !misused;
}
