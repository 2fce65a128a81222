// What contract.c and bfloat16.c share: the plan of a product, how threads divide it, and turning a square.

// Filled in by contraction.py. Items are bands of `band` rows, or of columns, of each matrix in the batch.
// A `swapped` plan describes the transposed product, whose rows are the result's columns. A `prepacked` one gets
// what `pack_all` made of B. One `by_dots` has both operands' depths along memory.
typedef struct {
    int64_t rows, columns, depth, band, bands, by_columns, swapped, prepacked, by_dots;
    const int64_t *a_batch, *a_row, *a_depth, *b_batch, *b_depth, *b_column;
} Plan;

// What contraction.py must know to make one.
typedef struct {
    int64_t tile_rows, tile_columns, packs_a;
} Traits;

static void multiply(const Plan *plan, char *const *pointers, int64_t matrix, int64_t top, int64_t bottom, int64_t left,
                     int64_t right);

int contract(char *const *pointers, int64_t begin, int64_t end) {
    const Plan *plan = (const Plan *)pointers[3];
    const int64_t extent = plan->by_columns ? plan->columns : plan->rows;
    for (int64_t matrix = begin / plan->bands; matrix * plan->bands < end; matrix++) {
        const int64_t first = matrix * plan->bands;
        const int64_t from = (begin > first ? begin - first : 0) * plan->band;
        const int64_t to = least((end - first) * plan->band, extent);
        if (plan->by_columns)
            multiply(plan, pointers, matrix, 0, plan->rows, from, to);
        else
            multiply(plan, pointers, matrix, from, to, 0, plan->columns);
    }
    return 0;
}

// ZIP interleaves two vectors from lane n on: a[n], b[n], a[n + 1], b[n + 1]...
#define PAIRS_1(n, lanes) n, n + lanes
#define PAIRS_2(n, lanes) PAIRS_1(n, lanes), PAIRS_1(n + 1, lanes)
#define PAIRS_4(n, lanes) PAIRS_2(n, lanes), PAIRS_2(n + 2, lanes)
#define PAIRS_8(n, lanes) PAIRS_4(n, lanes), PAIRS_4(n + 4, lanes)
#if LANES == 16
#define PAIRS PAIRS_8
#elif LANES == 8
#define PAIRS PAIRS_4
#elif LANES == 4
#define PAIRS PAIRS_2
#else
#define PAIRS PAIRS_1
#endif
#if defined(__clang__)
#define SHUFFLE(lane, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(lane, a, b, ...) __builtin_shuffle(a, b, (lane __attribute__((vector_size(VECTOR_BYTES)))){__VA_ARGS__})
#endif
typedef __typeof__(_Generic((real)0, float: (int32_t)0, double: (int64_t)0)) real_lane;
#define ZIP(a, b, n) SHUFFLE(real_lane, a, b, PAIRS(n, LANES))

// Transposes a square of LANES vectors.
INLINE void turn(vector *lines) {
    vector zipped[LANES];
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        UNROLLED for (int n = 0; n < LANES / 2; n++) {
            zipped[2 * n] = ZIP(lines[n], lines[n + LANES / 2], 0);
            zipped[2 * n + 1] = ZIP(lines[n], lines[n + LANES / 2], LANES / 2);
        }
        UNROLLED for (int n = 0; n < LANES; n++) lines[n] = zipped[n];
    }
}
