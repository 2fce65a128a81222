// C = A B for operands in bfloat16, summed in float32 by the processor's own instructions: AMX, or else AVX-512 BF16.
//
// Both take neighbours in depth as a pair, in one 32-bit lane. The operands are packed in squares of 32 lines, which
// are rows of A or columns of B, by 32 in depth. Half a square of A is a vector for each of 16 rows, and half a square
// of B is a vector for each of 16 pairs. What lies beyond an operand's edge is zero.

enum { SIDE = 32, BLOCK_DEPTH = 512, BLOCK_SQUARES = BLOCK_DEPTH / SIDE, PACKED_SQUARES = 192 };

typedef int16_t half;
typedef half halves __attribute__((vector_size(64)));
typedef int32_t pairs __attribute__((vector_size(64)));
typedef halves Square[SIDE];

// A bit for each of `count` offsets that does not follow the one before, and a last bit at `count`.
INLINE uint64_t starts_of_runs(const int64_t *offsets, int count) {
    int64_t differs = 0;
    if (count == SIDE) {
#pragma omp simd reduction(| : differs)
        for (int64_t n = 0; n < SIDE; n++) differs |= offsets[n] - offsets[0] - n;
    }
    uint64_t starts = 1 | (uint64_t)1 << count;
    for (int n = 1; (differs || count < SIDE) && n < count; n++)
        starts |= (uint64_t)(offsets[n] != offsets[n - 1] + 1) << n;
    return starts;
}

// Lane j of vector i is x[outer[i] + inner[j]]. Each run of lanes that lies along memory is one load.
INLINE void load_square(Square to, const half *x, const int64_t *outer, int vectors, const int64_t *inner, int lanes) {
    for (uint64_t starts = starts_of_runs(inner, lanes), later; (later = starts & (starts - 1)); starts = later) {
        const int lane = __builtin_ctzll(starts);
        const uint32_t mask = (later & -later) - (starts & -starts);
        const half *const run = x + inner[lane] - lane;
        FOURFOLD for (int i = 0; i < vectors; i++)
            to[i] = __builtin_ia32_loaddquhi512_mask((const void *)(run + outer[i]), lane ? to[i] : (halves){0}, mask);
    }
    for (int i = vectors; i < SIDE; i++) to[i] = (halves){0};
}

// From a vector for each step in depth to the form of B.
INLINE void pair_up(Square to, const Square from) {
    UNROLLED for (int pair = 0; pair < LANES; pair++) {
        const halves even = from[2 * pair], odd = from[2 * pair + 1];
        to[pair] = SHUFFLE(half, even, odd, PAIRS_8(0, SIDE), PAIRS_8(8, SIDE));
        to[pair + LANES] = SHUFFLE(half, even, odd, PAIRS_8(16, SIDE), PAIRS_8(24, SIDE));
    }
}

// From the form of A to that of B, or back.
static void turn_square(Square to, const Square from) {
    for (int side = 0; side < SIDE; side += LANES) {
        vector lines[LANES];
        UNROLLED for (int n = 0; n < LANES; n++) lines[n] = (vector)from[side + n];
        turn(lines);
        UNROLLED for (int n = 0; n < LANES; n++) to[side + n] = (halves)lines[n];
    }
}

// The squares of the first 32 lines in order of depth, then those of the next 32, and so on.
static void pack(Square *to, int is_b, const half *x, const int64_t *across, int64_t lines, const int64_t *down,
                 int64_t depth) {
    const int64_t groups = (lines + SIDE - 1) / SIDE, squares = (depth + SIDE - 1) / SIDE;
    const int along_depth = __builtin_popcountll(starts_of_runs(down, least(depth, SIDE))) <=
                            __builtin_popcountll(starts_of_runs(across, least(lines, SIDE)));
    for (int outer = 0; outer < (along_depth ? groups : squares); outer++)
        for (int inner = 0; inner < (along_depth ? squares : groups); inner++) {
            const int64_t group = along_depth ? outer : inner, step = along_depth ? inner : outer;
            const int64_t line = group * SIDE, k = step * SIDE;
            const int width = least(SIDE, lines - line), deep = least(SIDE, depth - k);
            Square loaded, paired;
            halves *const square = to[group * squares + step];
            if (along_depth) {
                load_square(is_b ? loaded : square, x, across + line, width, down + k, deep);
                if (is_b) turn_square(square, loaded);
            } else {
                load_square(loaded, x, down + k, deep, across + line, width);
                pair_up(is_b ? square : paired, loaded);
                if (!is_b) turn_square(square, paired);
            }
        }
}

// Each kind of instruction gives `sum_squares`, which writes at least `height` rows of 32 sums, `stride` apart.
#if defined(__AMX_BF16__) || defined(__AMXBF16__)
#define AMX(instruction, ...) __asm__ volatile(instruction : : __VA_ARGS__ : "memory")
#define MOVE_TILE(instruction, address, stride) AMX(instruction, "r"(address), "r"((int64_t)(stride)))

INLINE void take_registers(void) {
    static const struct {
        uint8_t palette, unused[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {1, .bytes = {[0 ... 7] = 64}, .rows = {[0 ... 7] = LANES}};
    AMX("ldtilecfg %0", "m"(shapes));
}

INLINE void release_registers(void) { AMX("tilerelease", ); }

// Tiles 0 to 3 are the quarters of the sums, 4 and 5 the halves of a square of A, and 6 and 7 those of B.
INLINE void sum_squares(real *sums, int64_t stride, const Square *a, const Square *b, int64_t squares, int height) {
    AMX("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3", );
    for (int64_t n = 0; n < squares; n++) {
        MOVE_TILE("tileloadd (%0,%1), %%tmm4", a[n], 64);
        MOVE_TILE("tileloaddt1 (%0,%1), %%tmm6; tdpbf16ps %%tmm6, %%tmm4, %%tmm0", b[n], 64);
        MOVE_TILE("tileloaddt1 (%0,%1), %%tmm7; tdpbf16ps %%tmm7, %%tmm4, %%tmm1", b[n] + LANES, 64);
        MOVE_TILE("tileloadd (%0,%1), %%tmm5; tdpbf16ps %%tmm6, %%tmm5, %%tmm2", a[n] + LANES, 64);
        AMX("tdpbf16ps %%tmm7, %%tmm5, %%tmm3", );
    }
    MOVE_TILE("tilestored %%tmm0, (%0,%1)", sums, stride * sizeof(real));
    MOVE_TILE("tilestored %%tmm1, (%0,%1)", sums + LANES, stride * sizeof(real));
    MOVE_TILE("tilestored %%tmm2, (%0,%1)", sums + LANES * stride, stride * sizeof(real));
    MOVE_TILE("tilestored %%tmm3, (%0,%1)", sums + LANES * stride + LANES, stride * sizeof(real));
}
#else
INLINE void take_registers(void) {}
INLINE void release_registers(void) {}

static void sum_squares(real *sums, int64_t stride, const Square *a, const Square *b, int64_t squares, int height) {
    enum { ROWS = 8 };
    for (int top = 0; top < height; top += ROWS) {
        vector held[ROWS][2] = {0};
        for (int64_t n = 0; n < squares; n++)
            FOURFOLD for (int pair = 0; pair < LANES; pair++)
                UNROLLED for (int i = 0; i < ROWS; i++) {
                    const pairs spread = ((const int32_t *)&a[n][top + i])[pair] + (pairs){0};
                    UNROLLED for (int v = 0; v < 2; v++)
                        __asm__("vdpbf16ps %2, %1, %0" : "+v"(held[i][v]) : "v"(spread), "v"(b[n][pair + v * LANES]));
                }
        UNROLLED for (int i = 0; i < ROWS; i++)
            UNROLLED for (int v = 0; v < 2; v++) ((vector *)(sums + (top + i) * stride))[v] = held[i][v];
    }
}
#endif

// The size of as few blocks as hold `count`, in whole squares.
INLINE int64_t even_share(int64_t count, int64_t most) {
    const int64_t blocks = (count + most - 1) / most;
    return ((count + blocks - 1) / blocks + SIDE - 1) / SIDE * SIDE;
}

static void multiply(const Plan *plan, char *const *pointers, int64_t matrix, int64_t top, int64_t bottom, int64_t left,
                     int64_t right) {
    const half *const a = (const half *)pointers[0] + plan->a_batch[matrix];
    const half *const b = (const half *)pointers[1] + plan->b_batch[matrix];
    real *const c = (real *)pointers[2] + matrix * plan->rows * plan->columns;
    Square strip[BLOCK_SQUARES], packed[PACKED_SQUARES];
    _Alignas(64) vector sums[SIDE][2];
    const int64_t block_depth = even_share(plan->depth, BLOCK_DEPTH);
    const int64_t block_width = even_share(right - left, PACKED_SQUARES * SIDE / block_depth * SIDE);
    take_registers();
    for (int64_t start = left; start < right; start += block_width)
        for (int64_t k = 0; k < plan->depth; k += block_depth) {
            const int64_t stop = least(start + block_width, right), depth = least(block_depth, plan->depth - k);
            const int64_t squares = (depth + SIDE - 1) / SIDE;
            pack(packed, 1, b, plan->b_column + start, stop - start, plan->b_depth + k, depth);
            for (int64_t i = top; i < bottom; i += SIDE) {
                const int height = least(SIDE, bottom - i);
                pack(strip, 0, a, plan->a_row + i, height, plan->a_depth + k, depth);
                const Square *panel = packed;
                for (int64_t j = start; j < stop; j += SIDE, panel += squares) {
                    const int width = least(SIDE, stop - j);
                    real *const to = c + i * plan->columns + j;
                    if (!k && height == SIDE && width == SIDE) {
                        sum_squares(to, plan->columns, strip, panel, squares, height);
                        continue;
                    }
                    sum_squares((real *)sums, SIDE, strip, panel, squares, height);
                    for (int row = 0; row < height; row++)
                        for (int v = 0; v * LANES < width; v++)
                            put(to + row * plan->columns + v * LANES, &sums[row][v], width - v * LANES, !k);
                }
            }
        }
    release_registers();
}

const Traits traits = {SIDE, SIDE, .packs_a = 1};
