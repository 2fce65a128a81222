// Kernels that are not plain loops. Each macro is a whole function body; see compiler/program.py for the meanings.

// An item is a column, so that threads never write the same element and the order of additions is fixed.
#define SCATTER(type, combined, count, rows, width)                                   \
    const int64 *index = (const int64 *)p[0];                                         \
    const type *values = (const type *)p[1];                                          \
    type *result = (type *)p[2];                                                      \
    for (int64 row = 0; row < rows; row++)                                            \
        for (int64 j = begin; j < end; j++) result[row * width + j] = 0;              \
    for (int64 i = 0; i < count; i++) {                                               \
        const int64 row = index[i];                                                   \
        if (row < 0 || row >= rows) continue;                                         \
        _Pragma("omp simd") for (int64 j = begin; j < end; j++) {                     \
            const type old = result[row * width + j], value = values[i * width + j];  \
            result[row * width + j] = combined;                                       \
        }                                                                             \
    }

// An item is one line of the input.
#define SCAN(type, total_type, length, inner)                                         \
    for (int64 line = begin; line < end; line++) {                                    \
        const int64 first = line / inner * length * inner + line % inner;             \
        total_type total = 0;                                                         \
        for (int64 at = first; at < first + length * inner; at += inner)              \
            ((type *)p[1])[at] = total += ((const type *)p[0])[at];                   \
    }

// p[2] holds the bounds, and receives the value that lies outside them.
#define CHECK                                                                         \
    const int64 least = *(const int64 *)p[0], greatest = *(const int64 *)p[1];        \
    int64 *record = (int64 *)p[2];                                                    \
    record[2] = least < record[0] ? least : greatest;                                 \
    if (least < record[0] || greatest >= record[1]) return 1;
