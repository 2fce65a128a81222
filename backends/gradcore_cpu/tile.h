// The register tile of a matrix product, for the element type `real`.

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

#define LANES (VECTOR_BYTES / REAL_BYTES)

enum { TILE_ROWS = 6, TILE_COLUMNS = LANES * MOST_VECTORS };

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

#if defined(__clang__)
#pragma clang fp contract(fast)
#define UNROLLED _Pragma("unroll")
#define FOURFOLD _Pragma("unroll 4")
#else
#pragma GCC optimize("fp-contract=fast")
#define UNROLLED _Pragma("GCC unroll 16")
#define FOURFOLD _Pragma("GCC unroll 4")
#endif
#define INLINE static inline __attribute__((always_inline))

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE int vectors_for(int width) { return (width + LANES - 1) / LANES; }

// Some columns of B. Row k is a few whole vectors at `start + down[k]`.
typedef struct {
    const real *start;
    const int64_t *down;
} Panel;

// <immintrin.h> takes longer to parse than all of this to compile. gcc and clang share these builtins.
#if REAL_BYTES == 4
#define MASKED(access) __builtin_ia32_##access##ps512_mask
#else
#define MASKED(access) __builtin_ia32_##access##pd512_mask
#endif

// Stores or adds up to `count` lanes.
INLINE void put(real *to, const vector *sum, int count, int first) {
    if (count >= LANES) {
        *(vector *)to = first ? *sum : *sum + *(vector *)to;
        return;
    }
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
    const unsigned mask = (1u << count) - 1;
    MASKED(storeu)(to, first ? *sum : *sum + MASKED(loadu)(to, (vector){0}, mask), mask);
#else
    UNROLLED for (int n = 0; n < LANES - 1; n++)
        if (n < count) to[n] = first ? (*sum)[n] : (*sum)[n] + to[n];
#endif
}

// Stores or adds a tile of C, which is held in registers for the whole depth.
INLINE void tile(const int rows, const int vectors, const real *const *a, const int64_t *along, Panel panel,
                 int64_t depth, real *c, int64_t c_stride, int first) {
    vector sums[TILE_ROWS][MOST_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (vector){0};
    FOURFOLD for (int64_t k = 0; k < depth; k++) {
        const int64_t at = along[k];
        const vector *b = (const vector *)(panel.start + panel.down[k]);
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] += a[i][at] * b[v];
    }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            vector *to = (vector *)(c + i * c_stride) + v;
            *to = first ? sums[i][v] : sums[i][v] + *to;
        }
}

// In a function of its own, each size of tile has the registers to itself.
#define TILE(name, rows, vectors)                                                                                     \
    __attribute__((noinline)) static void name(const real *const *a, const int64_t *along, Panel panel, int64_t depth, \
                                               real *c, int64_t c_stride, int first) {                                \
        tile(rows, least(vectors, MOST_VECTORS), a, along, panel, depth, c, c_stride, first);                         \
    }
TILE(whole_tile, TILE_ROWS, MOST_VECTORS)
TILE(four_rows, 4, MOST_VECTORS)
TILE(two_rows, 2, MOST_VECTORS)
TILE(one_vector, TILE_ROWS, 1)
TILE(two_vectors, TILE_ROWS, 2)
TILE(three_vectors, TILE_ROWS, 3)

static void edge_tile(const real *const *a, const int64_t *along, Panel panel, int64_t depth, real *c, int64_t c_stride,
                      int height, int width, int first) {
    const int vectors = vectors_for(width), rows = vectors < MOST_VECTORS ? TILE_ROWS : height + height % 2;
    __typeof__(&whole_tile) run = rows == 2 ? two_rows : rows == 4 ? four_rows : whole_tile;
    if (vectors < MOST_VECTORS) run = vectors == 1 ? one_vector : vectors == 2 ? two_vectors : three_vectors;
    if (height == rows && width == vectors * LANES) {
        run(a, along, panel, depth, c, c_stride, first);
        return;
    }
    vector sums[TILE_ROWS][MOST_VECTORS];
    run(a, along, panel, depth, (real *)sums, TILE_COLUMNS, 1);
    for (int i = 0; i < height; i++)
        for (int v = 0; v < vectors; v++) put(c + i * c_stride + v * LANES, sums[i] + v, width - v * LANES, first);
}

// The rows of the next tile. Two rows alone would wait on each other's sums, so the last eight are cut in halves.
INLINE int tile_height(int64_t rows_left) { return rows_left == 8 ? 4 : least(TILE_ROWS, rows_left); }

// `a` has TILE_ROWS rows, of which those past `height` are read and not used.
INLINE void any_tile(const real *const *a, const int64_t *along, Panel panel, int64_t depth, real *c, int64_t c_stride,
                     int height, int width, int first) {
    if (height == TILE_ROWS && width == TILE_COLUMNS)
        whole_tile(a, along, panel, depth, c, c_stride, first);
    else
        edge_tile(a, along, panel, depth, c, c_stride, height, width, first);
}
