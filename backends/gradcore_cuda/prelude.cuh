// What generated CUDA kernels build on. It includes no header, so NVRTC needs no toolkit beside it.

#define INFINITE __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fffffff)
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define WARP 32

// The sticky flag. While `subject` is set, no kernel stores to a tensor that outlives the step.
struct Fault { int64 subject, value, low, high; };

// A launch does several independent jobs, each on its own stretch of blocks.
struct Job {
    int32 function;
    uint32 block;        // Counted from the job's first.
    const int64 *words;  // An address for each access, then any numbers.
    Fault *fault;
    int32 round;         // Of the repeat that it is in.
};

// The table holds each job's first block, then a record of `stride` words for each: its function, and its words.
INLINE Job find_job(const int64 *table, int32 jobs, int32 stride, Fault *fault, int32 round) {
    int32 low = 0;
    for (int32 high = jobs; high - low > 1;) {
        const int32 middle = (low + high) / 2;
        if (table[middle] <= blockIdx.x) low = middle;
        else high = middle;
    }
    const int64 *record = table + jobs + low * stride;
    return {int32(record[0]), uint32(blockIdx.x - table[low]), record + 1, fault, round};
}

// The compiler cannot tell where an address from the table points, and generic loads are slower.
template <typename T> INLINE T *global(int64 address) {
    T *const pointer = (T *)address;
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

template <typename T> INLINE T *fixed(const Job &job, int slot) { return global<T>(job.words[slot]); }

// Arguments and results move between calls, so their word points into the frame, which has the address for this call.
template <typename T> INLINE T *moving(const Job &job, int slot) { return global<T>(*fixed<const int64>(job, slot)); }

// A launch copies its parameters at once, so the host can run many steps ahead without a buffer for each.
struct Words { int64 at[FRAME_WORDS]; };
KERNEL fill_frame(int64 *frame, const Words words) { frame[threadIdx.x] = words.at[threadIdx.x]; }

// Neighbouring elements that move in one load or store.
template <typename T> struct alignas(sizeof(T) < 4 ? PACK * sizeof(T) : 16) Pack { T at[PACK]; };

__shared__ int64 scratch[THREADS];

// Combine the values of threads whose numbers differ only in the bits from `first` up to `last`, always in the same
// order. The lowest of them gets the total. Every thread of the block must come here.
template <int first, int last, typename T, typename Op> INLINE T combine(T value, Op op) {
#pragma unroll
    for (int distance = first; distance < last && distance < WARP; distance *= 2)
        value = op(value, T(__shfl_xor_sync(0xffffffff, +value, distance)));
    constexpr int step = first > WARP ? first : WARP;
    if constexpr (last > step) {
        T *const shared = (T *)scratch;
        shared[threadIdx.x] = value;
        __syncthreads();
        if (threadIdx.x % last < step)
            for (int other = step; other < last; other += step) value = op(value, shared[threadIdx.x + other]);
        __syncthreads();
    }
    return value;
}
