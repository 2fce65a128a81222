// Types and scalar functions for generated kernels, valid as C and as CUDA C.

typedef unsigned char uint8;
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef unsigned int uint32;
typedef long long int64;
typedef float float32;
typedef double float64;

// Keeps a gather in bounds. A bad index is reported by its own check.
INLINE int64 clamp_index(int64 index, int64 rows) { return index < 0 ? 0 : index < rows ? index : rows - 1; }

// Division rounds down and remainders take the divisor's sign, as in Python. Integer division by zero gives zero.
INLINE int64 remainder_int(int64 a, int64 b) {
    if (b == 0 || b == -1) return 0;
    int64 r = a % b;
    return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

INLINE int64 floor_divide_int(int64 a, int64 b) {
    if (b == 0) return 0;
    if (b == -1) return (int64)(0ULL - (unsigned long long)a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE float64 remainder_float(float64 a, float64 b) {
    float64 r = fmod(a, b);
    return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

INLINE float64 floor_divide_float(float64 a, float64 b) {
    if (b == 0) return a / b;
    float64 r = fmod(a, b);
    return rint((a - r) / b) - (r != 0 && (r < 0) != (b < 0));
}

INLINE int64 pow_int(int64 base, int64 exponent) {
    unsigned long long result = 1, factor = (unsigned long long)base;
    for (; exponent > 0; exponent >>= 1, factor *= factor)
        if (exponent & 1) result *= factor;
    return (int64)result;
}
