// Enough of CUDA C for the host's C++ compiler to build generated kernels. grid.cpp runs them.

#include <math.h>

#define __global__
#define __device__ static
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // Blocks run one at a time.
#define __builtin_assume(condition)

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx;
void __syncthreads();
unsigned long long exchange_in_warp(unsigned long long bits, int distance);
}

static inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

template <typename T> static T __shfl_xor_sync(unsigned mask, T value, int distance) {
    static_assert(sizeof(T) >= 4, "CUDA shuffles nothing narrower than an int");
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = exchange_in_warp(bits, mask == 0xffffffff ? distance : -1);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// As the driver does, take each parameter from its address, with the size that the kernel declares.
template <typename... Parameters> static void unpack_and_call(void (*kernel)(Parameters...), void **addresses) {
    struct InOrder {
        InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
    };
    InOrder{kernel, *(Parameters *)*addresses++...};
}

#define ENTRY(kernel) extern "C" void enter_##kernel(void **addresses) { unpack_and_call(kernel, addresses); }
