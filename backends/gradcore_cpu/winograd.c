// Products over 3×3 windows by minimal filtering (Winograd, 1980; Lavin and Gray, 2016). It follows tile.h.
//
// A patch is the 4×4 inputs that give 2×2 outputs. Sums and differences turn a patch, and a filter, into 16 terms.
// Each term is then one matrix product over the channels, so a patch takes 16 multiplications in place of 36.

enum {
    // Forwards: the patches and the input channels that are taken at once, whose terms stay in the L2 cache.
    PATCHES = 24,
    CHANNELS = 128,
    // For the filters' gradient: the patches that are taken at once, and the most channels of an item, on either side.
    RUN = 64,
    SIDE = 64,
    // Between one term and the next, so that they fall in different sets of the cache.
    GAP = 16,
};

// Filled in by winograd.py. The input has a border of one pixel round the output's `height` and `width`.
typedef struct {
    int64_t images, height, width, inputs, outputs, per_image, per_row, per_pixel;
    // The strides of the filters, or of the first three axes of the output's gradient.
    int64_t other[4];
    // The gradient is totalled in this many parts of the patches.
    int64_t parts;
} Plan;

static int64_t counting[CHANNELS], by_side[RUN], by_panel[CHANNELS];

__attribute__((constructor)) static void fill_offsets(void) {
    for (int n = 0; n < CHANNELS; n++) counting[n] = n, by_panel[n] = n * TILE_COLUMNS;
    for (int n = 0; n < RUN; n++) by_side[n] = n * SIDE;
}

INLINE int64_t pieces(int64_t count, int64_t size) { return (count + size - 1) / size; }

INLINE int64_t count_patches(const Plan *plan) {
    return plan->images * pieces(plan->height, 2) * pieces(plan->width, 2);
}

INLINE vector load(const real *from) { return *(const vector *)from; }

INLINE void store(real *to, vector value) { *(vector *)to = value; }

// At an odd edge, a patch has only one row or one column of outputs.
typedef struct {
    int64_t image, y, x;
    int is_tall, is_wide;
} Patch;

static void locate(const Plan *plan, Patch *patches, int64_t first, int count) {
    const int64_t across = pieces(plan->width, 2), down = pieces(plan->height, 2);
    int64_t image = first / across / down, y = first / across % down * 2, x = first % across * 2;
    for (int n = 0; n < count; n++) {
        patches[n] = (Patch){image, y, x, y + 1 < plan->height, x + 1 < plan->width};
        if ((x += 2) >= plan->width) x = 0, y += 2;
        if (y >= plan->height) y = 0, image++;
    }
}

// The four terms of one row, for `count` channels. Only missing outputs depend on a missing row or column of inputs,
// so the one before stands in. The last vector overlaps the one before it or, with few channels, unused room.
static void input_terms(const Plan *plan, const real *x, const Patch *patch, int row, int count, real *to,
                        int64_t per_term) {
    static const int firsts[] = {0, 1, 2, 1}, seconds[] = {2, 2, 1, 3};
    const int64_t step = plan->per_pixel, last = (2 + patch->is_wide) * step;
    x += patch->image * plan->per_image + patch->y * plan->per_row + patch->x * step;
    const real *a = x + firsts[row] * plan->per_row, *b = x + least(seconds[row], 2 + patch->is_tall) * plan->per_row;
    const real sign = row == 1 ? 1 : -1;
    for (int next = 0; next < count; next += LANES) {
        const int64_t c = least(next, count - LANES);
#define COLUMN(at) (load(a + c + at) + sign * load(b + c + at))
        const vector d0 = COLUMN(0), d1 = COLUMN(step), d2 = COLUMN(2 * step), d3 = COLUMN(last);
        store(to + c, d0 - d2), store(to + c + per_term, d1 + d2);
        store(to + c + 2 * per_term, d2 - d1), store(to + c + 3 * per_term, d1 - d3);
    }
}

// The filters' terms are (panels, 16, inputs + 1, TILE_COLUMNS). The spare row does what GAP does.
INLINE int64_t per_filter_term(const Plan *plan) { return (plan->inputs + 1) * TILE_COLUMNS; }

#define SPREAD(a, b, c) {a, (a + c + b) / 2, (a + c - b) / 2, c}

// The pointers are the filters, their terms and the plan. An item is an input channel.
int filter_terms(char *const *pointers, int64_t begin, int64_t end) {
    const Plan *plan = (const Plan *)pointers[2];
    const int64_t *strides = plan->other, per_term = per_filter_term(plan);
    for (int64_t k = 0; k < plan->outputs; k += TILE_COLUMNS)
        for (int64_t c = begin; c < end; c++) {
            const real *filters = (const real *)pointers[0] + c * strides[2];
            real taps[3][3][TILE_COLUMNS];
            for (int n = 0; n < TILE_COLUMNS; n++) {
                const real *filter = filters + least(k + n, plan->outputs - 1) * strides[3];
                UNROLLED for (int tap = 0; tap < 9; tap++)
                    taps[tap / 3][tap % 3][n] = filter[tap / 3 * strides[0] + tap % 3 * strides[1]];
            }
            real *to = (real *)pointers[1] + k / TILE_COLUMNS * 16 * per_term + c * TILE_COLUMNS;
            for (int n = 0; n < TILE_COLUMNS; n += LANES) {
#define DOWN(x) SPREAD(load(taps[0][x] + n), load(taps[1][x] + n), load(taps[2][x] + n))
                const vector columns[3][4] = {DOWN(0), DOWN(1), DOWN(2)};
                UNROLLED for (int i = 0; i < 4; i++) {
                    const vector terms[] = SPREAD(columns[0][i], columns[1][i], columns[2][i]);
                    UNROLLED for (int j = 0; j < 4; j++) store(to + (4 * i + j) * per_term + n, terms[j]);
                }
            }
        }
    return 0;
}

enum { PER_PRODUCT = PATCHES * TILE_COLUMNS + GAP };

// Stores or adds a patch's outputs in `count` channels, from the products of its terms.
static void put_outputs(const Plan *plan, real *to, const Patch *patch, const real *products, int count, int first) {
    const int64_t right = plan->outputs, below = plan->width * right;
    to += (patch->image * plan->height + patch->y) * below + patch->x * right;
    for (; count > 0; count -= LANES, to += LANES, products += LANES) {
        vector upper[4], lower[4];
        UNROLLED for (int j = 0; j < 4; j++) {
#define PRODUCT(i) load(products + (4 * i + j) * PER_PRODUCT)
            upper[j] = PRODUCT(0) + PRODUCT(1) + PRODUCT(2), lower[j] = PRODUCT(1) - PRODUCT(2) - PRODUCT(3);
        }
        const vector sums[] = {upper[0] + upper[1] + upper[2], upper[1] - upper[2] - upper[3],
                               lower[0] + lower[1] + lower[2], lower[1] - lower[2] - lower[3]};
        put(to, sums, count, first);
        if (patch->is_wide) put(to + right, sums + 1, count, first);
        if (patch->is_tall) put(to + below, sums + 2, count, first);
        if (patch->is_tall && patch->is_wide) put(to + below + right, sums + 3, count, first);
    }
}

// `height` rows of C = A B, or C += A B, for one panel of B.
static void multiply(const real *a, int64_t a_stride, const int64_t *along, const real *b, int64_t depth, real *c,
                     int64_t c_stride, int64_t height, int width, int first) {
    for (int i = 0, tall; i < height; i += tall) {
        const real *rows[TILE_ROWS];
        tall = tile_height(height - i);
        UNROLLED for (int n = 0; n < TILE_ROWS; n++) rows[n] = a + (i + least(n, tall - 1)) * a_stride;
        any_tile(rows, along, (Panel){b, by_panel}, depth, c + i * c_stride, c_stride, tall,
                 vectors_for(width) * LANES, first);
    }
}

// The pointers are the input, the filters' terms, the output and the plan. An item is TILE_ROWS patches.
int convolve(char *const *pointers, int64_t begin, int64_t end) {
    const Plan *plan = (const Plan *)pointers[3];
    _Alignas(64) real room[GAP + 16 * (PATCHES * CHANNELS + GAP)], products[16 * PER_PRODUCT];
    Patch patches[PATCHES];
    real *const terms = room + GAP;
    const int64_t stop = least(end * TILE_ROWS, count_patches(plan));
    const int64_t block = pieces(pieces(plan->inputs, pieces(plan->inputs, CHANNELS)), GAP) * GAP;
    const int64_t per_term = PATCHES * block + GAP;
    for (int64_t start = begin * TILE_ROWS; start < stop; start += PATCHES) {
        const int count = least(PATCHES, stop - start);
        locate(plan, patches, start, count);
        for (int64_t c = 0; c < plan->inputs; c += block) {
            const int depth = least(block, plan->inputs - c);
            for (int n = 0; n < count; n++)
                for (int row = 0; row < 4; row++)
                    input_terms(plan, (const real *)pointers[0] + c, &patches[n], row, depth,
                                terms + 4 * row * per_term + n * block, per_term);
            for (int64_t k = 0; k < plan->outputs; k += TILE_COLUMNS) {
                const int width = least(TILE_COLUMNS, plan->outputs - k);
                const real *filters = (const real *)pointers[1] + 16 * k * (plan->inputs + 1) + c * TILE_COLUMNS;
                for (int term = 0; term < 16; term++)
                    multiply(terms + term * per_term, block, counting, filters + term * per_filter_term(plan),
                             depth, products + term * PER_PRODUCT, TILE_COLUMNS, count, width, 1);
                for (int n = 0; n < count; n++)
                    put_outputs(plan, (real *)pointers[2] + k, &patches[n], products + n * TILE_COLUMNS, width, !c);
            }
        }
    }
    return 0;
}

enum { PER_TERM = RUN * SIDE + GAP };

// The transpose of `put_outputs`, for one row of terms, each as (panels, RUN, TILE_COLUMNS). The last vector
// holds the last channels, even if the one before has some of them.
static void gradient_terms(const Plan *plan, const real *grad, const Patch *patch, int row, int count, real *to) {
    const int64_t *strides = plan->other;
    const real *upper = grad + patch->image * strides[0] + patch->y * strides[1] + patch->x * strides[2];
    const real *lower = upper + strides[1];
    const vector none = {0};
    for (int k = 0; k < count; k += LANES) {
        vector sides[2] = {none, none};
        UNROLLED for (int j = 0; j < 2; j++) {
            if (j > patch->is_wide) break;
            const int64_t at = j * strides[2] + least(k, count - LANES);
            const vector above = row < 3 ? load(upper + at) : none;
            const vector below = row && patch->is_tall ? load(lower + at) : none;
            sides[j] = row < 2 ? above + below : above - below;
        }
        real *terms = to + k / TILE_COLUMNS * RUN * TILE_COLUMNS + k % TILE_COLUMNS;
        store(terms, sides[0]), store(terms + PER_TERM, sides[0] + sides[1]);
        store(terms + 2 * PER_TERM, sides[0] - sides[1]), store(terms + 3 * PER_TERM, -sides[1]);
    }
}

// The pointers are the input, the output's gradient, the gradient of the filters' terms, and the plan. An item is a
// part of the patches and a block of channels, and fills (16, SIDE, SIDE) of that gradient.
int term_gradients(char *const *pointers, int64_t begin, int64_t end) {
    const Plan *plan = (const Plan *)pointers[3];
    _Alignas(64) real room[GAP + 4 * PER_TERM], grads[4 * PER_TERM];
    Patch patches[RUN];
    real *const terms = room + GAP;
    const int64_t across = pieces(plan->outputs, SIDE), down = pieces(plan->inputs, SIDE), all = count_patches(plan);
    for (int64_t item = begin; item < end; item++) {
        const int64_t k = item % across * SIDE, c = item / across % down * SIDE, part = item / across / down;
        const int height = least(SIDE, plan->inputs - c), width = least(SIDE, plan->outputs - k);
        const int64_t first = all * part / plan->parts, stop = all * (part + 1) / plan->parts;
        real *const sums = (real *)pointers[2] + item * 16 * SIDE * SIDE;
        for (int64_t start = first; start < stop; start += RUN) {
            const int count = least(RUN, stop - start);
            locate(plan, patches, start, count);
            for (int row = 0; row < 4; row++) {
                for (int n = 0; n < count; n++) {
                    input_terms(plan, (const real *)pointers[0] + c, &patches[n], row, height, terms + n * SIDE,
                                PER_TERM);
                    gradient_terms(plan, (const real *)pointers[1] + k, &patches[n], row, width,
                                   grads + n * TILE_COLUMNS);
                }
                for (int j = 0; j < 4; j++)
                    for (int n = 0; n < width; n += TILE_COLUMNS)
                        multiply(terms + j * PER_TERM, 1, by_side, grads + j * PER_TERM + n * RUN, count,
                                 sums + (4 * row + j) * SIDE * SIDE + n, SIDE, height, least(TILE_COLUMNS, width - n),
                                 start == first);
            }
        }
    }
    return 0;
}

// The transpose of `filter_terms`, from what `term_gradients` left to (3, 3, inputs, outputs). An item is an input.
int filter_gradients(char *const *pointers, int64_t begin, int64_t end) {
    const Plan *plan = (const Plan *)pointers[2];
    const int64_t across = pieces(plan->outputs, SIDE);
    const int64_t per_part = across * pieces(plan->inputs, SIDE) * 16 * SIDE * SIDE;
    for (int64_t c = begin; c < end; c++)
        for (int64_t k = 0; k < plan->outputs; k += LANES) {
            const real *sums = (const real *)pointers[0] + (c / SIDE * across + k / SIDE) * 16 * SIDE * SIDE;
            real *to = (real *)pointers[1] + c * plan->outputs + least(k, plan->outputs - LANES);
            vector terms[16] = {{0}};
            for (int64_t part = 0; part < plan->parts; part++)
                for (int n = 0; n < 16; n++)
                    terms[n] += load(sums + part * per_part + (n * SIDE + c % SIDE) * SIDE + k % SIDE);
#define GATHER(a, b, c, d) {a + (b + c) / 2, (b - c) / 2, (b + c) / 2 + d}
#define UP(j) GATHER(terms[j], terms[4 + j], terms[8 + j], terms[12 + j])
            const vector columns[4][3] = {UP(0), UP(1), UP(2), UP(3)};
            for (int y = 0; y < 3; y++) {
                const vector taps[] = GATHER(columns[0][y], columns[1][y], columns[2][y], columns[3][y]);
                for (int x = 0; x < 3; x++) store(to + (3 * y + x) * plan->inputs * plan->outputs, taps[x]);
            }
        }
    return 0;
}
