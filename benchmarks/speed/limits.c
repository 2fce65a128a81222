// The two ceilings of one core: multiply-adds from registers, and a bare pass over the bytes that AdamW moves.

#if defined(__AVX512F__)
enum { BYTES = 64 };
#elif defined(__AVX__)
enum { BYTES = 32 };
#else
enum { BYTES = 16 };
#endif

typedef float vector __attribute__((vector_size(BYTES)));

// Returns the floating-point operations done.
double multiply_add(long rounds, float *sink) {
    vector sums[12], factor = (vector){0} + sink[0], term = (vector){0} + sink[1];
    for (int n = 0; n < 12; n++) sums[n] = term * (float)n;
    for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 12
        for (int n = 0; n < 12; n++) sums[n] = sums[n] * factor + term;
    }
    for (int n = 0; n < 12; n++) sink[2] += sums[n][0] + sums[n][BYTES / 4 - 1];
    return 2.0 * rounds * 12 * (BYTES / 4);
}

void stream(long count, float *restrict w, const float *restrict g, float *restrict m, float *restrict v) {
    for (long i = 0; i < count; i++) w[i] += g[i], m[i] += g[i], v[i] += g[i];
}
