// What generated CPU kernels build on. The functions are branch-free, so that loops vectorise.

#define INLINE static inline __attribute__((always_inline))
#define INFINITE __builtin_inff()
#define NOT_A_NUMBER __builtin_nanf("")

// Declared here because parsing <math.h> takes longer than compiling a small kernel.
#define DECLARE(name) double name(double); float name##f(float);
DECLARE(sqrt) DECLARE(sin) DECLARE(cos) DECLARE(tan) DECLARE(atan) DECLARE(floor) DECLARE(ceil) DECLARE(trunc)
DECLARE(rint) DECLARE(fabs) DECLARE(log) DECLARE(log1p)
double pow(double, double), fmod(double, double);
float powf(float, float);

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define FMA __builtin_fmaf
#define WIDE_FMA __builtin_fma
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#define WIDE_FMA FMA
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

// The same for float64, whose series needs more terms. Its logarithms are the library's.

#define log_float64 log
#define log1p_float64 log1p

typedef union { double value; long long bits; } DoubleBits;
INLINE double wide_power_of_two(long long n) { return (DoubleBits){.bits = (n + 1023) << 52}.value; }

INLINE double reduce_wide_exponent(double x, long long *n) {
    const double rounder = 0x1.8p52, shifted = WIDE_FMA(x, 1.4426950408889634, rounder), whole = shifted - rounder;
    const double r = WIDE_FMA(whole, -1.9082149292705877e-10, WIDE_FMA(whole, -0x1.62e42feep-1, x));
    *n = (DoubleBits){.value = shifted}.bits - (DoubleBits){.value = rounder}.bits;
    // Even and odd terms apart, so that two chains of products overlap.
    const double z = r * r;
    double even = WIDE_FMA(z, 1.0 / 479001600, 1.0 / 3628800), odd = WIDE_FMA(z, 1.0 / 6227020800, 1.0 / 39916800);
    even = WIDE_FMA(z, WIDE_FMA(z, WIDE_FMA(z, WIDE_FMA(z, even, 1.0 / 40320), 1.0 / 720), 1.0 / 24), 0.5);
    odd = WIDE_FMA(z, WIDE_FMA(z, WIDE_FMA(z, WIDE_FMA(z, odd, 1.0 / 362880), 1.0 / 5040), 1.0 / 120), 1.0 / 6);
    return WIDE_FMA(z, WIDE_FMA(r, odd, even), r);
}

INLINE double exp_float64(double x) {
    long long n;
    const double above = x < -746.0 ? -746.0 : x;
    const double fraction = 1.0 + reduce_wide_exponent(above > 710.0 ? 710.0 : above, &n);
    const long long half = (long long)((unsigned long long)(n + 2048) >> 1) - 1024;  // AVX2 has no signed shift.
    return fraction * wide_power_of_two(half) * wide_power_of_two(n - half);
}

INLINE double expm1_float64(double x) {
    long long n;
    const double above = x < -40.0 ? -40.0 : x;
    const double fraction = reduce_wide_exponent(above > 710.0 ? 710.0 : above, &n), half = wide_power_of_two(n - 1);
    return 2.0 * WIDE_FMA(half, fraction, half - 0.5);
}

INLINE double tanh_float64(double x) {
    const double size = fabs(x), grown = expm1_float64(2.0 * (size > 20.0 ? 20.0 : size));
    return __builtin_copysign(grown / (grown + 2.0), x);
}
