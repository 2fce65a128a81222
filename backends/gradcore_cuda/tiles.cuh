// A matrix product that reads its operands where they lie, through any strides. Over a convolution's windows, this is
// an implicit GEMM. A block computes one tile of the result, and each of its warps a square of WARP x WARP.

// The depth that a block holds in shared memory at a time.
constexpr int SLAB = 16;

// A slab of one operand, on its way from global memory through registers to shared memory. `side` of the operand's
// `extent` rows or columns belong to the block. A load takes `width` neighbours, along the depth or across it.
template <typename T, int side, int64 extent, int64 depth, bool along_depth, int width, typename Index> struct Slab {
    static constexpr int LOADS = side * SLAB / width, ROUNDS = (LOADS + THREADS - 1) / THREADS;
    static constexpr int LINE = (along_depth ? SLAB : side) / width;
    // With this padding, and depths in the order of `shelf`, the lanes of a warp mostly use different banks.
    using Shelves = T[SLAB][side + 8];
    struct alignas(width > 1 ? 16 : sizeof(T)) Load { T at[width]; } held[ROUNDS];

    static INLINE int shelf(int k) { return k % 4 * 4 + k / 4; }
    static INLINE bool takes_part(int round) { return LOADS % THREADS == 0 || round * THREADS + threadIdx.x < LOADS; }
    static INLINE int within() { return threadIdx.x % LINE * width; }
    static INLINE int between(int round) { return threadIdx.x / LINE + round * (THREADS / LINE); }
    static INLINE int depth_of(int round) { return along_depth ? within() : between(round); }
    static INLINE int place_of(int round) { return along_depth ? between(round) : within(); }

    template <typename Offset> INLINE void fetch(const T *operand, Offset offset, Index first, Index first_depth) {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const Index place = first + place_of(round), k = first_depth + depth_of(round);
            held[round] = {};
            if (takes_part(round) && place < extent && k < depth)
                held[round] = *(const Load *)(operand + offset(place, k));
        }
    }

    INLINE void stash(Shelves &shelves) const {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            if (!takes_part(round)) continue;
            if constexpr (along_depth) {
#pragma unroll
                for (int n = 0; n < width; n++)
                    shelves[shelf(depth_of(round) + n)][place_of(round)] = held[round].at[n];
            } else *(Load *)&shelves[shelf(depth_of(round))][place_of(round)] = held[round];
        }
    }
};

// Lane 4 g + t holds the totals of its warp's rows from 4 g, and columns from 8 t.
template <typename T> using Totals = T[4][8];

template <typename T, int a_line, int b_line>
INLINE void add_products(Totals<T> &totals, const T *a, const T *b, int g, int t) {
#pragma unroll 4
    for (int k = 0; k < SLAB; k++) {
        const Pack<T> left = *(const Pack<T> *)(a + k * a_line + 4 * g);
        const Pack<T> *const pair = (const Pack<T> *)(b + k * b_line + 8 * t), right[] = {pair[0], pair[1]};
#pragma unroll
        for (int n = 0; n < 32; n++)
            totals[n / 8][n % 8] = fma(left.at[n / 8], right[n % 8 / 4].at[n % 4], totals[n / 8][n % 8]);
    }
}

#if __CUDA_ARCH__ >= 800
INLINE Pack<uint32> in_tf32(const float32 *place) {
    const Pack<float32> values = *(const Pack<float32> *)place;
    Pack<uint32> rounded;
#pragma unroll
    for (int n = 0; n < 4; n++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded.at[n]) : "f"(values.at[n]));
    return rounded;
}

// The same on tensor cores, as 2 x 4 products of 16 x 8 x 8. In product (i, j), the instruction's row g + 8 h is our
// row 4 g + 2 i + h, and its column n is our column 4 n + j. So one vector load serves several products.
template <int a_line, int b_line>
INLINE void add_products_in_tf32(Totals<float32> &totals, const float32 *a, const float32 *b, int g, int t) {
#pragma unroll
    for (int k = t; k < SLAB + t; k += 8) {
        const Pack<uint32> left[] = {in_tf32(a + k * a_line + 4 * g), in_tf32(a + (k + 4) * a_line + 4 * g)};
        const Pack<uint32> right[] = {in_tf32(b + k * b_line + 4 * g), in_tf32(b + (k + 4) * b_line + 4 * g)};
#pragma unroll
        for (int n = 0; n < 8; n++) {
            const int row = n / 4 * 2, j = n % 4;
            asm volatile(
                "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                : "+f"(totals[row][j]), "+f"(totals[row][4 + j]), "+f"(totals[row + 1][j]), "+f"(totals[row + 1][4 + j])
                : "r"(left[0].at[row]), "r"(left[0].at[row + 1]), "r"(left[1].at[row]), "r"(left[1].at[row + 1]),
                  "r"(right[0].at[j]), "r"(right[1].at[j]));
        }
    }
}
#endif

// The block's tile starts at (`top`, `left`), and its share of the depth runs from `start` to `stop`.
// `c` is row-major, and takes `width` neighbours in a store.
// `a_offset(row, k)` and `b_offset(column, k)` find elements.
template <typename A, typename B, int64 rows, int64 columns, int width, typename T, typename Index,
          typename AOffset, typename BOffset>
INLINE void multiply_tile(const T *a, AOffset a_offset, const T *b, BOffset b_offset, T *c,
                          Index top, Index left, Index start, Index stop, bool tf32) {
    __shared__ alignas(16) typename A::Shelves a_shelves;
    __shared__ alignas(16) typename B::Shelves b_shelves;
    constexpr int a_line = sizeof a_shelves[0] / sizeof(T), b_line = sizeof b_shelves[0] / sizeof(T);
    constexpr int across = b_line / WARP;
    const int warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    const int down = warp / across * WARP, along = warp % across * WARP;
    Totals<T> totals = {};
    A a_slab;
    B b_slab;
    a_slab.fetch(a, a_offset, top, start), b_slab.fetch(b, b_offset, left, start);
#pragma unroll 1
    for (Index k = start; k < stop; k += SLAB) {
        __syncthreads();
        a_slab.stash(a_shelves), b_slab.stash(b_shelves);
        __syncthreads();
        // The next slab's loads are under way during the arithmetic.
        if (k + SLAB < stop) a_slab.fetch(a, a_offset, top, k + SLAB), b_slab.fetch(b, b_offset, left, k + SLAB);
        if (top + down >= rows || left + along >= columns) continue;
#if __CUDA_ARCH__ >= 800
        if constexpr (sizeof(T) == 4)
            if (tf32) {
                add_products_in_tf32<a_line, b_line>(totals, &a_shelves[0][down], &b_shelves[0][along], g, t);
                continue;
            }
#endif
        add_products<T, a_line, b_line>(totals, &a_shelves[0][down], &b_shelves[0][along], g, t);
    }
    struct alignas(width > 1 ? 16 : sizeof(T)) Store { T at[width]; };
#pragma unroll
    for (int n = 0; n < 32; n += width) {
        const Index row = top + down + 4 * g + n / 8, column = left + along + 8 * t + n % 8;
        Store values;
#pragma unroll
        for (int lane = 0; lane < width; lane++) values.at[lane] = totals[n / 8][n % 8 + lane];
        if (row < rows && column < columns) *(Store *)(c + row * Index(columns) + column) = values;
    }
}
