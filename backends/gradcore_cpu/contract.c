// C = A B for the element type `real`, where A and B are addressed through tables of offsets.
//
// The tables make one kernel serve any strides, transposes and sliding windows, so a convolution needs no im2col
// matrix. A block of B is packed to stay in the L2 cache; A is read in place, a few rows at a time.

#include <stdint.h>

#if defined(VECTOR_BYTES)
#elif defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

// A tile fills the registers: 32 of them with AVX-512 and on Arm, else 16.
#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { MOST_VECTORS = 4 };
#else
enum { MOST_VECTORS = 2 };
#endif

enum {
    LANES = VECTOR_BYTES / sizeof(real),
    TILE_ROWS = 6,
    TILE_COLUMNS = LANES * MOST_VECTORS,
    BLOCK_DEPTH = 288,
    PACKED = (192 << 10) / sizeof(real),
};

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

#if defined(__clang__)
#pragma clang fp contract(fast)
#define UNROLLED _Pragma("unroll")
#else
#pragma GCC optimize("fp-contract=fast")
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define INLINE static inline __attribute__((always_inline))

// Filled in by contraction.py. Items are bands of `band` rows, or of columns, of each matrix in the batch.
typedef struct {
    int64_t rows, columns, depth, band, bands, by_columns;
    const int64_t *a_batch, *a_row, *a_depth, *b_batch, *b_depth, *b_column;
} Plan;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE int consecutive(const int64_t *offsets, int64_t count) {
    for (int64_t n = 1; n < count; n++)
        if (offsets[n] != offsets[0] + n) return 0;
    return 1;
}

typedef real quad __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real))));

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef __typeof__((quad){0} < (quad){0}) quad_order;
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_order){__VA_ARGS__})
#endif

INLINE void transpose_quads(real *to, int64_t to_stride, const real *from, const int64_t *offsets) {
    quad a = *(quad *)(from + offsets[0]), b = *(quad *)(from + offsets[1]);
    quad c = *(quad *)(from + offsets[2]), d = *(quad *)(from + offsets[3]);
    quad ab_low = SHUFFLE(a, b, 0, 4, 1, 5), ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
    quad cd_low = SHUFFLE(c, d, 0, 4, 1, 5), cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
    *(quad *)to = SHUFFLE(ab_low, cd_low, 0, 1, 4, 5);
    *(quad *)(to + to_stride) = SHUFFLE(ab_low, cd_low, 2, 3, 6, 7);
    *(quad *)(to + 2 * to_stride) = SHUFFLE(ab_high, cd_high, 0, 1, 4, 5);
    *(quad *)(to + 3 * to_stride) = SHUFFLE(ab_high, cd_high, 2, 3, 6, 7);
}

// One panel of B: `depth` rows of TILE_COLUMNS, with zeros after the first `width`.
static void pack(real *panel, const real *b, const int64_t *down, const int64_t *across, int64_t depth, int width) {
    if (width == TILE_COLUMNS && consecutive(across, width)) {
        for (int64_t k = 0; k < depth; k++)
            UNROLLED for (int v = 0; v < MOST_VECTORS; v++)
                ((vector *)panel)[k * MOST_VECTORS + v] = ((const vector *)(b + down[k] + across[0]))[v];
        return;
    }
    if (width < TILE_COLUMNS)
        for (int64_t n = 0; n < depth * MOST_VECTORS; n++) ((vector *)panel)[n] = (vector){0};
    int64_t quad_depth = consecutive(down, depth) ? depth & ~3 : 0;
    int quad_width = width & ~3;
    for (int j = 0; j < quad_width; j += 4) {
        const int64_t offsets[4] = {across[j], across[j + 1], across[j + 2], across[j + 3]};
        for (int64_t k = 0; k < quad_depth; k += 4)
            transpose_quads(panel + k * TILE_COLUMNS + j, TILE_COLUMNS, b + down[0] + k, offsets);
    }
    for (int64_t k = quad_width < width ? 0 : quad_depth; k < depth; k++)
        for (int j = k < quad_depth ? quad_width : 0; j < width; j++) panel[k * TILE_COLUMNS + j] = b[down[k] + across[j]];
}

// A tile of C, held in registers for the whole depth.
INLINE void tile(const int vectors, const real *const *a, const int64_t *along, const real *panel, int64_t depth,
                 real *c, int64_t c_stride, int height, int width, int first) {
    vector sums[TILE_ROWS][MOST_VECTORS];
    UNROLLED for (int i = 0; i < TILE_ROWS; i++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (vector){0};
    for (int64_t k = 0; k < depth; k++) {
        const int64_t at = along[k];
        const vector *b = (const vector *)panel + k * MOST_VECTORS;
        UNROLLED for (int i = 0; i < TILE_ROWS; i++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] += a[i][at] * b[v];
    }
    if (width == vectors * LANES) {
        UNROLLED for (int i = 0; i < TILE_ROWS; i++)
            if (i < height) UNROLLED for (int v = 0; v < vectors; v++) {
                vector *to = (vector *)(c + i * c_stride) + v;
                *to = first ? sums[i][v] : sums[i][v] + *to;
            }
        return;
    }
    real edge[TILE_ROWS][TILE_COLUMNS];
    UNROLLED for (int i = 0; i < TILE_ROWS; i++)
        UNROLLED for (int v = 0; v < vectors; v++) ((vector *)edge[i])[v] = sums[i][v];
    for (int i = 0; i < height; i++)
        for (int j = 0; j < width; j++) c[i * c_stride + j] = first ? edge[i][j] : edge[i][j] + c[i * c_stride + j];
}

static void multiply(const Plan *plan, const real *a, const real *b, real *c, int64_t top, int64_t bottom,
                     int64_t left, int64_t right) {
    _Alignas(64) real packed[PACKED];
    const int64_t passes = (plan->depth + BLOCK_DEPTH - 1) / BLOCK_DEPTH;
    const int64_t block_depth = ((plan->depth + passes - 1) / passes + 3) & ~3;
    const int64_t block_width = PACKED / block_depth / TILE_COLUMNS * TILE_COLUMNS;
    for (int64_t start = left; start < right; start += block_width) {
        const int64_t stop = least(start + block_width, right);
        for (int64_t k = 0; k < plan->depth; k += block_depth) {
            const int64_t depth = least(block_depth, plan->depth - k);
            for (int64_t j = start; j < stop; j += TILE_COLUMNS)
                pack(packed + (j - start) * depth, b, plan->b_depth + k, plan->b_column + j, depth,
                     least(TILE_COLUMNS, stop - j));
            for (int64_t i = top; i < bottom; i += TILE_ROWS) {
                const int height = least(TILE_ROWS, bottom - i);
                const real *rows[TILE_ROWS];
                UNROLLED for (int n = 0; n < TILE_ROWS; n++) rows[n] = a + plan->a_row[i + least(n, height - 1)];
                for (int64_t j = start; j < stop; j += TILE_COLUMNS) {
                    const int width = least(TILE_COLUMNS, stop - j);
                    const real *panel = packed + (j - start) * depth;
                    real *to = c + i * plan->columns + j;
                    if (width > TILE_COLUMNS / 2)
                        tile(MOST_VECTORS, rows, plan->a_depth + k, panel, depth, to, plan->columns, height, width, !k);
                    else
                        tile(MOST_VECTORS / 2, rows, plan->a_depth + k, panel, depth, to, plan->columns, height, width, !k);
                }
            }
        }
    }
}

int contract(char *const *pointers, int64_t begin, int64_t end) {
    const Plan *plan = (const Plan *)pointers[3];
    const int64_t extent = plan->by_columns ? plan->columns : plan->rows;
    for (int64_t matrix = begin / plan->bands; matrix * plan->bands < end; matrix++) {
        const real *a = (const real *)pointers[0] + plan->a_batch[matrix];
        const real *b = (const real *)pointers[1] + plan->b_batch[matrix];
        real *c = (real *)pointers[2] + matrix * plan->rows * plan->columns;
        const int64_t first = matrix * plan->bands;
        const int64_t from = (begin > first ? begin - first : 0) * plan->band;
        const int64_t to = least((end - first) * plan->band, extent);
        if (plan->by_columns)
            multiply(plan, a, b, c, 0, plan->rows, from, to);
        else
            multiply(plan, a, b, c, from, to, 0, plan->columns);
    }
    return 0;
}

const int64_t tile_rows = TILE_ROWS, tile_columns = TILE_COLUMNS;
