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

// Half precision is held as its bits, and has no arithmetic. Narrowing rounds to the nearest, and ties to even.
typedef unsigned short float16;
typedef unsigned short bfloat16;

INLINE float32 from_bfloat16(uint32 half) { return float_of(half << 16); }

INLINE uint32 to_bfloat16(float32 x) {
    const uint32 bits = bits_of(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The exponents' biases differ by 112. A subnormal float16 counts in units of 2^-24, as the last digit of 0.5f does.
INLINE float32 from_float16(uint32 half) {
    const int32 size = half & 0x7fff, subnormal = bits_of(float_of(bits_of(0.5f) + size) - 0.5f);
    const int32 normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
    return float_of((size < 0x400 ? subnormal : normal) | (half & 0x8000) << 16);
}

INLINE uint32 to_float16(float32 x) {
    const int32 size = bits_of(x) & 0x7fffffff, subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
    const int32 normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const int32 finite = size < 113 << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return (x != x ? 0x7e00 : finite) | ((uint32)bits_of(x) >> 16 & 0x8000);
}
