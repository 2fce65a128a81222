// What generated CPU kernels build on. The float32 functions are branch-free, so that loops vectorise.

#define INLINE static inline __attribute__((always_inline))
#define INFINITE __builtin_inff()
#define NOT_A_NUMBER __builtin_nanf("")

// Declared here because parsing <math.h> takes longer than compiling a small kernel.
#define DECLARE(name) double name(double); float name##f(float);
DECLARE(sqrt) DECLARE(sin) DECLARE(cos) DECLARE(tan) DECLARE(atan) DECLARE(floor) DECLARE(ceil) DECLARE(trunc)
DECLARE(rint) DECLARE(fabs) DECLARE(exp) DECLARE(expm1) DECLARE(log) DECLARE(log1p) DECLARE(tanh)
double pow(double, double), fmod(double, double);
float powf(float, float);

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define FMA __builtin_fmaf
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#endif

typedef union { float value; int bits; } FloatBits;
INLINE int bits_of(float x) { return (FloatBits){.value = x}.bits; }
INLINE float float_of(int bits) { return (FloatBits){.bits = bits}.value; }
INLINE float power_of_two(int n) { return float_of((n + 127) << 23); }

// ln 2 in two parts; the first has few enough digits that its multiples are exact.
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f

// Writes x as n ln 2 + r with |r| <= ln 2 / 2, and returns e^r - 1 from its Taylor series.
INLINE float reduce_exponent(float x, int *n) {
    const float rounder = 12582912.0f;  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const float shifted = FMA(x, 1.44269504f, rounder), whole = shifted - rounder;
    const float r = FMA(whole, -LN2_LOW, FMA(whole, -LN2_HIGH, x));
    *n = bits_of(shifted) - bits_of(rounder);
    float series = FMA(r, 1.0f / 5040, 1.0f / 720);
    series = FMA(r, FMA(r, FMA(r, FMA(r, series, 1.0f / 120), 1.0f / 24), 1.0f / 6), 0.5f);
    return FMA(r * r, series, r);
}

INLINE float exp_float32(float x) {
    int n;
    const float above = x < -104.0f ? -104.0f : x;
    const float fraction = 1.0f + reduce_exponent(above > 89.0f ? 89.0f : above, &n);
    // In two factors, because 2^n alone may be out of range when the result is not.
    return fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

INLINE float expm1_float32(float x) {
    int n;
    const float above = x < -20.0f ? -20.0f : x;
    const float fraction = reduce_exponent(above > 89.0f ? 89.0f : above, &n), half = power_of_two(n - 1);
    return 2.0f * FMA(half, fraction, half - 0.5f);
}

INLINE float tanh_float32(float x) {
    int n;
    const float size = fabsf(x);
    const float fraction = reduce_exponent(2.0f * (size > 10.0f ? 10.0f : size), &n), scale = power_of_two(n);
    const float grown = FMA(scale, fraction, scale - 1.0f);
    return __builtin_copysignf(grown / (grown + 2.0f), x);
}

INLINE float log_float32(float x) {
    // x = 2^n m with m between the roots of 1/2 and 2; then log m = 2 atanh((m - 1) / (m + 1)).
    const int tiny = x < 0x1p-126f, root_half = 0x3f3504f3;
    const int bits = bits_of(x * (tiny ? 0x1p24f : 1.0f)) - root_half;
    const float n = (float)(bits >> 23) - (tiny ? 24.0f : 0.0f), m = float_of((bits & 0x7fffff) + root_half);
    const float s = (m - 1.0f) / (m + 1.0f), z = s * s;
    const float series = z * FMA(z, FMA(z, FMA(z, 2.0f / 9, 2.0f / 7), 2.0f / 5), 2.0f / 3);
    const float finite = FMA(n, LN2_HIGH, FMA(n, LN2_LOW, FMA(s, series, s + s)));
    const float positive = x < INFINITE ? finite : x;
    const float other = x == 0.0f ? -INFINITE : NOT_A_NUMBER;
    return x > 0.0f ? positive : other;
}

INLINE float log1p_float32(float x) {
    // The second term puts back what rounding 1 + x lost.
    const float sum = 1.0f + x, lost = (x - (sum - 1.0f)) / sum;
    return log_float32(sum) + (lost == lost ? lost : 0.0f);
}
