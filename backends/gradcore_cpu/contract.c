// C = A B for the element type `real`, where A and B are addressed through tables of offsets.
//
// The tables make one kernel serve any strides, transposes and sliding windows, so a convolution needs no im2col
// matrix. A block of B is packed to stay in the L2 cache; A is mostly read in place, a few rows at a time.

enum {
    BLOCK_DEPTH = 288,
    PACKED = (192 << 10) / sizeof(real),
    MOST_PANELS = 32,
    STRIP_ROWS = 48,  // Whole tiles, and whole cache lines.
    STRIP_GROUP = 6,  // The rows that lie together in a strip.
    // An operand is read where it lies if its depth spans few elements, or a fair number and it is seldom read.
    NEAR = (48 << 10) / sizeof(real),
    FAR = (256 << 10) / sizeof(real),
    SELDOM = 64,
};

__attribute__((noinline)) static int consecutive(const int64_t *offsets, int64_t count) {
    int64_t differs = 0;
    for (int64_t n = 0; n < count; n++) differs |= offsets[n] - offsets[0] - n;
    return !differs;
}

// A square of B whose columns lie along memory, as rows of a panel. Past `width`, the last column is repeated.
INLINE void transpose(real *to, int stride, const real *from, const int64_t *across, int width) {
    vector lines[LANES];
    UNROLLED for (int n = 0; n < LANES; n++) lines[n] = *(const vector *)(from + across[least(n, width - 1)]);
    turn(lines);
    UNROLLED for (int n = 0; n < LANES; n++) *(vector *)(to + n * stride) = lines[n];
}

static int64_t packed_down[MOST_VECTORS][BLOCK_DEPTH], strip_along[BLOCK_DEPTH];

__attribute__((constructor)) static void fill_packed_down(void) {
    for (int n = 0; n < MOST_VECTORS * BLOCK_DEPTH; n++)
        packed_down[n / BLOCK_DEPTH][n % BLOCK_DEPTH] = n % BLOCK_DEPTH * (n / BLOCK_DEPTH + 1) * LANES;
    for (int k = 0; k < BLOCK_DEPTH; k++) strip_along[k] = k * STRIP_GROUP;
}

static void pack(real *to, const real *b, const int64_t *down, const int64_t *across, int64_t depth, int width) {
    const int vectors = vectors_for(width), stride = vectors * LANES;
    if (depth >= LANES && consecutive(down, depth)) {
        for (int j = 0; j < width; j += LANES)
            for (int64_t next = 0; next < depth; next += LANES) {
                const int64_t k = least(next, depth - LANES);
                transpose(to + k * stride + j, stride, b + down[k], across + j, width - j);
            }
        return;
    }
    const int whole = consecutive(across, width) ? width / LANES : 0;
    for (int64_t k = 0; k < depth; k++, to += stride) {
        const real *row = b + down[k];
        UNROLLED for (int v = 0; v < MOST_VECTORS; v++)
            if (v < vectors) ((vector *)to)[v] = v < whole ? ((const vector *)(row + across[0]))[v] : (vector){0};
        for (int j = whole * LANES; j < width; j++) to[j] = row[across[j]];
    }
}

typedef struct {
    real rows[STRIP_GROUP];
} Group;

// Rows of a transposed A, as in a weight's gradient. In place, each step in depth would miss the cache.
static void copy_strip(real *to, const real *a, const int64_t *along, int64_t depth) {
    for (int64_t k = 0; k < depth; k++, to += STRIP_GROUP)
        UNROLLED for (int row = 0; row < STRIP_ROWS; row += STRIP_GROUP)
            *(Group *)(to + row * BLOCK_DEPTH) = *(const Group *)(a + along[k] + row);
}

INLINE int is_worth_copying(const int64_t *offsets, int64_t depth, int64_t readers) {
    return (uint64_t)(offsets[depth - 1] - offsets[0]) >= (readers > SELDOM ? NEAR : FAR);
}

static void add_transposed(real *c, int64_t c_stride, const real *tile, int height, int width, int first) {
    for (int i = 0; i < height; i++, c++, tile += TILE_COLUMNS)
        for (int j = 0; j < width; j++) c[j * c_stride] = first ? tile[j] : tile[j] + c[j * c_stride];
}

// For a small batch through a linear layer, whose few rows would not repay turning B. Vectors run along the depth.
static void by_dots(const Plan *plan, const real *a, const real *b, real *c, int64_t top, int64_t bottom, int64_t left,
                    int64_t right) {
    enum { ROWS = MOST_VECTORS, COLUMNS = 4 };
    const int64_t whole = plan->depth / LANES * LANES;
    for (int64_t j = left; j < right; j += COLUMNS)
        for (int64_t i = top; i < bottom; i += ROWS) {
            const real *x[ROWS], *y[COLUMNS];
            UNROLLED for (int m = 0; m < ROWS; m++) x[m] = a + plan->a_row[least(i + m, bottom - 1)];
            UNROLLED for (int n = 0; n < COLUMNS; n++) y[n] = b + plan->b_column[least(j + n, right - 1)];
            vector held[ROWS * COLUMNS] = {0}, sums[ROWS * COLUMNS];
            for (int64_t k = 0; k < whole; k += LANES)
                UNROLLED for (int n = 0; n < ROWS * COLUMNS; n++)
                    held[n] += *(const vector *)(x[n / COLUMNS] + k) * *(const vector *)(y[n % COLUMNS] + k);
            UNROLLED for (int n = 0; n < ROWS * COLUMNS; n++) sums[n] = held[n];
            UNROLLED for (int square = 0; square < ROWS * COLUMNS; square += LANES) {
                turn(sums + square);
                UNROLLED for (int n = 1; n < LANES; n++) sums[square] += sums[square + n];
            }
            for (int m = 0; m < least(ROWS, bottom - i); m++)
                for (int n = 0; n < least(COLUMNS, right - j); n++) {
                    const int at = m * COLUMNS + n;
                    real sum = sums[at - at % LANES][at % LANES];
                    for (int64_t k = whole; k < plan->depth; k++) sum += x[m][k] * y[n][k];
                    c[(i + m) * plan->columns + j + n] = sum;
                }
        }
}

static void multiply(const Plan *plan, char *const *pointers, int64_t matrix, int64_t top, int64_t bottom, int64_t left,
                     int64_t right) {
    const real *const a = (const real *)pointers[plan->swapped] + plan->a_batch[matrix];
    const real *const b = (const real *)pointers[!plan->swapped] + plan->b_batch[matrix];
    real *const c = (real *)pointers[2] + matrix * plan->rows * plan->columns;
    if (plan->by_dots) {
        by_dots(plan, a, b, c, top, bottom, left, right);
        return;
    }
    _Alignas(64) real packed[PACKED + BLOCK_DEPTH * TILE_COLUMNS];
    _Alignas(64) real strip[BLOCK_DEPTH * STRIP_ROWS], turned[TILE_ROWS * TILE_COLUMNS];
    Panel panels[MOST_PANELS + 1];
    const int64_t passes = (plan->depth + BLOCK_DEPTH - 1) / BLOCK_DEPTH;
    const int64_t block_depth = ((plan->depth + passes - 1) / passes + 15) & ~15;
    const int64_t block_width = least(PACKED / block_depth / TILE_COLUMNS, MOST_PANELS) * TILE_COLUMNS;
    for (int64_t start = left, stop; start < right; start = stop) {
        // One last panel is not worth a pass over A of its own.
        stop = start + block_width + TILE_COLUMNS < right ? start + block_width : right;
        for (int64_t k = 0; k < plan->depth; k += block_depth) {
            const int64_t depth = least(block_depth, plan->depth - k), *down = plan->b_depth + k;
            const int64_t *const along = plan->a_depth + k;
            const int along_memory = consecutive(along, depth);
            const int compact = !is_worth_copying(down, depth, bottom - top);
            for (int64_t j = start, n = 0; j < stop; j += TILE_COLUMNS, n++) {
                const int width = least(TILE_COLUMNS, stop - j);
                const int vectors = vectors_for(width);
                if (plan->prepacked) {
                    panels[n] = (Panel){b + j * plan->depth + k * vectors * LANES, packed_down[vectors - 1]};
                } else if (compact && width % LANES == 0 && consecutive(plan->b_column + j, width)) {
                    panels[n] = (Panel){b + plan->b_column[j], down};
                } else {
                    panels[n] = (Panel){packed + (j - start) * depth, packed_down[vectors - 1]};
                    pack(packed + (j - start) * depth, b, down, plan->b_column + j, depth, width);
                }
            }
            const int far_apart = is_worth_copying(along, depth, stop - start);
            for (int64_t i = top, first_row = 0, end_row = 0, height; i < bottom; i += height) {
                height = tile_height(bottom - i);
                if (far_apart && i + height > end_row && plan->rows >= STRIP_ROWS) {
                    first_row = least(i, plan->rows - STRIP_ROWS);
                    if (consecutive(plan->a_row + first_row, STRIP_ROWS)) {
                        copy_strip(strip, a + plan->a_row[first_row], along, depth);
                        end_row = first_row + STRIP_ROWS;
                    }
                }
                const int in_strip = i + height <= end_row;
                const int64_t *const steps = in_strip ? strip_along : along;
                const real *rows[TILE_ROWS];
                UNROLLED for (int n = 0; n < TILE_ROWS; n++) {
                    const int64_t row = i + least(n, height - 1);
                    const unsigned at = row - first_row, within = at % STRIP_GROUP;
                    rows[n] = in_strip ? strip + (at - within) * BLOCK_DEPTH + within : a + plan->a_row[row];
                }
                // Rows this short end before the processor's own prefetcher has caught on.
                for (int64_t next = i + TILE_ROWS; along_memory && next < least(i + 2 * TILE_ROWS, bottom); next++)
                    for (int64_t n = 0; n < depth; n += 64 / sizeof(real))
                        __builtin_prefetch(a + plan->a_row[next] + along[0] + n);
                for (int64_t j = start, n = 0; j < stop; j += TILE_COLUMNS, n++) {
                    const int width = least(TILE_COLUMNS, stop - j);
                    real *to = plan->swapped ? turned : c + i * plan->columns + j;
                    const int64_t stride = plan->swapped ? TILE_COLUMNS : plan->columns, first = plan->swapped || !k;
                    any_tile(rows, steps, panels[n], depth, to, stride, height, width, first);
                    if (plan->swapped) add_transposed(c + j * plan->rows + i, plan->rows, turned, height, width, !k);
                }
            }
        }
    }
}

// Packs a single B for good, from the first pointer to the second. An item is a panel.
int pack_all(char *const *pointers, int64_t begin, int64_t end) {
    const Plan *plan = (const Plan *)pointers[2];
    for (int64_t j = begin * TILE_COLUMNS; j < end * TILE_COLUMNS; j += TILE_COLUMNS)
        pack((real *)pointers[1] + j * plan->depth, (const real *)pointers[0], plan->b_depth, plan->b_column + j,
             plan->depth, least(TILE_COLUMNS, plan->columns - j));
    return 0;
}

// Multiplies directly wherever a single matrix has NaN, which winograd.c also makes of an infinity. An item is a row.
int redo_nans(char *const *pointers, int64_t begin, int64_t end) {
    const Plan *plan = (const Plan *)pointers[3];
    real *const c = (real *)pointers[2];
    int has_nan = 0;
#pragma omp simd reduction(| : has_nan)
    for (int64_t n = begin * plan->columns; n < end * plan->columns; n++) has_nan |= c[n] != c[n];
    for (int64_t n = begin * plan->columns; has_nan && n < end * plan->columns; n++) {
        if (c[n] == c[n]) continue;
        const real *a = (const real *)pointers[0] + plan->a_row[n / plan->columns];
        const real *b = (const real *)pointers[1] + plan->b_column[n % plan->columns];
        c[n] = 0;
        for (int64_t k = 0; k < plan->depth && c[n] == c[n]; k++) c[n] += a[plan->a_depth[k]] * b[plan->b_depth[k]];
    }
    return 0;
}

const Traits traits = {TILE_ROWS, TILE_COLUMNS, .packs_a = 0};
