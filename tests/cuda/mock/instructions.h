// What each PTX instruction does, by its name without the modifiers that assembler.py turns into fields.
// Approximate instructions, such as ex2.approx, are as exact here as the host's library.

#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <utility>

#include "warp.h"

using std::string;
using u128 = unsigned __int128;

inline std::map<string, Handler> handlers;

template <typename T> constexpr bool is_float = std::is_floating_point_v<T>;
template <typename T> constexpr u32 BITS = 8 * sizeof(T);
template <typename T>
const string TYPE = (is_float<T> ? ".f" : std::is_signed_v<T> ? ".s" : ".u") + std::to_string(BITS<T>);
template <typename T> const string UNTYPED = ".b" + std::to_string(BITS<T>);

template <typename T> [[gnu::always_inline]] inline T from_bits(u64 bits, s32 flags) {
    if constexpr (std::is_same_v<T, f32>)
        return std::bit_cast<f32>(u32(flags & FLUSH_DENORMALS && !(bits & 0x7F800000) ? bits & 0x80000000 : bits));
    else if constexpr (is_float<T>) return std::bit_cast<f64>(bits);
    else if constexpr (std::is_same_v<T, bool>) return bits & 1;
    else return T(bits);
}

template <typename T> [[gnu::always_inline]] inline u64 to_bits(T value, s32 flags) {
    if constexpr (is_float<T>)
        if (flags & SATURATE) value = value > 1 ? 1 : value > 0 ? value : 0;
    if constexpr (std::is_same_v<T, f32>) return std::bit_cast<u32>(from_bits<f32>(std::bit_cast<u32>(value), flags));
    else if constexpr (is_float<T>) return std::bit_cast<u64>(value);
    else return u64(value);
}

template <typename F, typename R, typename... Sources, size_t... n>
Handler lanewise(R (F::*)(Sources...) const, std::index_sequence<n...>) {
    return [](Warp &warp, const Instruction &it, Lanes lanes) {
        if (it.count != 1 + sizeof...(n)) throw Fault{"a form of the instruction that the mock does not know"};
        u64 *const result = warp[it.operands[0]], *const sources[] = {warp[it.operands[1 + n]]...};
        const s32 flags = it.flags;
        for (u32 lane : lanes) result[lane] = to_bits<R>(F{}(from_bits<Sources>(sources[n][lane], flags)...), flags);
    };
}

template <typename F, typename R, typename... Sources> Handler lanewise(R (F::*formula)(Sources...) const) {
    return lanewise(formula, std::index_sequence_for<Sources...>{});
}

// An instruction that is a formula of its operands, which are read as the types of the formula's parameters.
template <typename F> void define(const string &name, F) { handlers[name] = lanewise(&F::operator()); }

#define HANDLER [](Warp &warp, const Instruction &it, Lanes lanes)
#define OPERAND(n) warp[it.operands[n]][lane]

// Conversions for a 16-bit float with these widths of exponent and fraction. They round to the nearest.
template <int exponent_bits, int fraction_bits> void define_half(const string &type) {
    static constexpr int bias = (1 << (exponent_bits - 1)) - 1, one = 1 << fraction_bits, infinite = (2 * bias + 1) * one;
    const auto narrow = [](auto a) -> u16 {
        if (a != a) return 0x7fff;
        const int power = std::max(a && std::isfinite(a) ? std::ilogb(a) : 1 - bias, 1 - bias);
        const f64 bits = std::nearbyint(std::ldexp(std::abs(f64(a)), fraction_bits - power)) + (power + bias - 1) * one;
        return u16(std::min<f64>(bits, infinite)) | std::signbit(a) << 15;
    };
    define("cvt" + type + ".f32", [](f32 a) -> u16 { return decltype(narrow){}(a); });
    define("cvt" + type + ".f64", [](f64 a) -> u16 { return decltype(narrow){}(a); });
    define("cvt.f32" + type, [](u16 a) -> f32 {
        const int size = a & 0x7fff, power = std::max(size / one, 1);
        const f32 finite = std::ldexp(f32(size - (power - 1) * one), power - bias - fraction_bits);
        return std::copysign(size < infinite ? finite : size == infinite ? INFINITY : NAN, a >> 15 ? -1.0f : 1.0f);
    });
}

enum Relation { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

template <typename T> void define_for_any_number() {
    handlers["setp" + TYPE<T>] = HANDLER {
        if (it.count != 3) throw Fault{"a form of the instruction that the mock does not know"};
        u64 *const result = warp[it.operands[0]];
        const u64 *const left = warp[it.operands[1]], *const right = warp[it.operands[2]];
        for (u32 lane : lanes) {
            const T a = from_bits<T>(left[lane], it.flags), b = from_bits<T>(right[lane], it.flags);
            result[lane] = bool(it.number & (a < b ? LESS : a == b ? EQUAL : a > b ? GREATER : UNORDERED));
        }
    };
}

// The operands are the address, and then a register for each element of a vector.
template <typename T> void define_transfers(const string &type) {
    handlers["ld" + type] = HANDLER {
        const s32 count = it.count - 1;
        for (u32 lane : lanes) {
            const T *place = (T *)warp.locate(it.space, OPERAND(0) + it.number, count * sizeof(T), lane, READ);
            for (s32 n = 0; n < count; n++) OPERAND(1 + n) = u64(place[n]);
        }
    };
    handlers["st" + type] = HANDLER {
        const s32 count = it.count - 1;
        for (u32 lane : lanes) {
            T *place = (T *)warp.locate(it.space, OPERAND(0) + it.number, count * sizeof(T), lane, WRITE);
            for (s32 n = 0; n < count; n++) place[n] = T(OPERAND(1 + n));
        }
    };
}

// The operands are the address, the old value and the argument.
template <typename T, typename F> void define_atomic(const string &name, F) {
    handlers["atom." + name] = HANDLER {
        for (u32 lane : lanes) {
            T &place = *(T *)warp.locate(it.space, OPERAND(0) + it.number, sizeof(T), lane, ATOMIC);
            OPERAND(1) = to_bits(std::exchange(place, F{}(place, from_bits<T>(OPERAND(2), 0))), 0);
        }
    };
}

// Instructions that move bits and do not care what they mean.
template <typename T> void define_moves(const string &type) {
    define("mov" + type, [](T a) { return a; });
    define("selp" + type, [](T a, T b, bool first) { return first ? a : b; });
    define_transfers<T>(type);
}

template <typename From, typename... To> void define_conversions() {
    (define("cvt" + TYPE<To> + TYPE<From>, [](From a) -> To {
        if constexpr (is_float<From> && !is_float<To>) {
            using Limits = std::numeric_limits<To>;
            if (a != a) return sizeof(From) == 8 || sizeof(To) == 8 ? To(1ULL << (BITS<To> - 1)) : 0;
            a = std::rint(a);
            if (a <= From(Limits::min())) return Limits::min();
            if (a >= std::ldexp(1.0, Limits::digits)) return Limits::max();
        }
        return To(a);
    }), ...);
}

template <typename T> void define_bitwise() {
    const string type = UNTYPED<T>;
    define_moves<T>(type);
    handlers["setp" + type] = handlers["setp" + TYPE<T>];
    define("and" + type, [](T a, T b) -> T { return a & b; });
    define("or" + type, [](T a, T b) -> T { return a | b; });
    define("xor" + type, [](T a, T b) -> T { return a ^ b; });
    define("not" + type, [](T a) -> T { return ~a; });
    define("shl" + type, [](T a, u32 by) -> T { return by < BITS<T> ? u64(a) << by : 0; });
    handlers["shr" + type] = handlers["shr" + TYPE<T>];
    define("popc" + type, [](T a) -> u32 { return std::popcount(a); });
    define("clz" + type, [](T a) -> u32 { return std::countl_zero(a); });
    define("bfi" + type, [](T field, T base, u8 start, u8 length) -> T {
        const u128 mask = start < BITS<T> ? ((u128(1) << std::min<u32>(length, 64)) - 1) << start : 0;
        return mask ? (base & ~mask) | (u128(field) << start & mask) : base;
    });
    // `mov` with a vector on one side.
    handlers["pack" + type] = HANDLER {
        const u32 width = BITS<T> / (it.count - 1);
        for (u32 lane : lanes) {
            u64 whole = 0;
            for (s32 n = it.count - 1; n > 0; n--) whole = whole << width | (OPERAND(n) & ((1ULL << width) - 1));
            OPERAND(0) = whole;
        }
    };
    handlers["unpack" + type] = HANDLER {
        const s32 parts = it.count - 1;
        for (u32 lane : lanes)
            for (s32 n = 0; n < parts; n++) OPERAND(n) = OPERAND(parts) >> n * (BITS<T> / parts);
    };
}

// `Wide` holds any product of two.
template <typename T, typename Wide> void define_integer() {
    const string type = TYPE<T>;
    define_for_any_number<T>();
    define_moves<T>(type);
    define("add" + type, [](T a, T b) -> T { return a + b; });
    define("sub" + type, [](T a, T b) -> T { return a - b; });
    define("neg" + type, [](T a) -> T { return -a; });
    define("abs" + type, [](T a) -> T { return a < 0 ? -a : a; });
    define("min" + type, [](T a, T b) { return std::min(a, b); });
    define("max" + type, [](T a, T b) { return std::max(a, b); });
    define("mul.lo" + type, [](T a, T b) -> T { return a * b; });
    define("mul.hi" + type, [](T a, T b) -> T { return Wide(a) * b >> BITS<T>; });
    define("mad.lo" + type, [](T a, T b, T c) -> T { return a * b + c; });
    define("mad.hi" + type, [](T a, T b, T c) -> T { return (Wide(a) * b >> BITS<T>) + c; });
    if constexpr (sizeof(T) < 8) {
        define("mul.wide" + type, [](T a, T b) -> Wide { return Wide(a) * b; });
        define("mad.wide" + type, [](T a, T b, Wide c) -> Wide { return Wide(a) * b + c; });
    }
    // A GPU does not trap on these.
    define("div" + type, [](T a, T b) -> T { return b == 0 ? -1 : std::is_signed_v<T> && b == T(-1) ? -a : a / b; });
    define("rem" + type, [](T a, T b) -> T { return b == 0 ? -1 : std::is_signed_v<T> && b == T(-1) ? 0 : a % b; });
    define("shr" + type, [](T a, u32 by) -> T { return Wide(a) >> std::min(by, BITS<T>); });
    define("bfe" + type, [](T a, u8 start, u8 length) -> T {
        const u32 spare = BITS<T> - std::min<u32>(length, BITS<T>);
        return length ? T(T(Wide(a) >> std::min<u32>(start, BITS<T>)) << spare) >> spare : 0;
    });
    define_atomic<T>("add" + type, [](T a, T b) -> T { return a + b; });
    define_atomic<T>("min" + type, [](T a, T b) { return std::min(a, b); });
    define_atomic<T>("max" + type, [](T a, T b) { return std::max(a, b); });
}

// Arithmetic on long numbers. `number` says whether the carry, which is the last operand, goes in and comes out.
enum Carry { CARRY_IN = 1, CARRY_OUT = 2 };

template <typename T, typename F> void define_carrying(const string &name, F) {
    handlers["carry." + name + TYPE<T>] = handlers["carry." + name + TYPE<std::make_signed_t<T>>] = HANDLER {
        const s32 last = it.count - 1;
        for (u32 lane : lanes) {
            const u64 carry = it.number & CARRY_IN ? OPERAND(last) : 0;
            const u128 total = F{}(T(OPERAND(1)), T(OPERAND(2)), T(OPERAND(3)), carry);
            OPERAND(0) = T(total);
            if (it.number & CARRY_OUT) OPERAND(last) = u64(total >> BITS<T>) & 1;
        }
    };
}

template <typename T> void define_long_arithmetic() {
    define_carrying<T>("add", [](u128 a, T b, T, u64 carry) { return a + b + carry; });
    define_carrying<T>("sub", [](u128 a, T b, T, u64 borrow) { return a - b - borrow; });
    define_carrying<T>("mad.lo", [](u128 a, T b, u128 c, u64 carry) { return T(a * b) + c + carry; });
    define_carrying<T>("mad.hi", [](u128 a, T b, u128 c, u64 carry) { return (a * b >> BITS<T>) + c + carry; });
    handlers.erase("carry.mad.hi" + TYPE<std::make_signed_t<T>>);  // The only one to which the sign matters.
}

template <typename T> T least(T a, T b) { return a == b ? std::signbit(a) ? a : b : std::fmin(a, b); }

template <typename T, typename Bits> void define_float() {
    const string type = TYPE<T>;
    define_for_any_number<T>();
    define_moves<Bits>(type);
    define("add" + type, [](T a, T b) { return a + b; });
    define("sub" + type, [](T a, T b) { return a - b; });
    define("mul" + type, [](T a, T b) { return a * b; });
    define("div" + type, [](T a, T b) { return a / b; });
    define("fma" + type, [](T a, T b, T c) { return std::fma(a, b, c); });
    define("neg" + type, [](T a) { return -a; });
    define("abs" + type, [](T a) { return std::abs(a); });
    define("min" + type, [](T a, T b) { return least(a, b); });
    define("max" + type, [](T a, T b) { return -least(-a, -b); });
    define("min.NaN" + type, [](T a, T b) { return std::isunordered(a, b) ? a + b : least(a, b); });
    define("max.NaN" + type, [](T a, T b) { return std::isunordered(a, b) ? a + b : -least(-a, -b); });
    define("copysign" + type, [](T sign, T a) { return std::copysign(a, sign); });
    define("rcp" + type, [](T a) { return 1 / a; });
    define("sqrt" + type, [](T a) { return std::sqrt(a); });
    define("rsqrt" + type, [](T a) -> T { return 1 / std::sqrt(f64(a)); });
    define("ex2" + type, [](T a) { return std::exp2(a); });
    define("lg2" + type, [](T a) { return std::log2(a); });
    define("sin" + type, [](T a) { return std::sin(a); });
    define("cos" + type, [](T a) { return std::cos(a); });
    define("tanh" + type, [](T a) { return std::tanh(a); });
    define("rint" + type + type, [](T a) { return std::rint(a); });
    define("testp.finite" + type, [](T a) { return std::isfinite(a); });
    define("testp.infinite" + type, [](T a) { return std::isinf(a); });
    define("testp.number" + type, [](T a) { return a == a; });
    define("testp.notanumber" + type, [](T a) { return a != a; });
    define_atomic<T>("add" + type, [](T a, T b) { return a + b; });
}

// The sum of `c` and the products of a's `parts` parts with b's bytes from `first` on.
template <typename A, typename B, int parts, int first> void define_dot(const string &name) {
    const string types[] = {".u32", ".s32"};
    define(name + types[std::is_signed_v<A>] + types[std::is_signed_v<B>], [](u32 a, u32 b, u32 c) {
        for (int n = 0; n < parts; n++) c += A(a >> n * BITS<A>) * B(b >> 8 * (first + n));
        return c;
    });
}

template <typename B> void define_dots() {
    define_dot<u8, B, 4, 0>("dp4a"), define_dot<s8, B, 4, 0>("dp4a");
    define_dot<u16, B, 2, 0>("dp2a.lo"), define_dot<s16, B, 2, 0>("dp2a.lo");
    define_dot<u16, B, 2, 2>("dp2a.hi"), define_dot<s16, B, 2, 2>("dp2a.hi");
}

inline void define_oddments() {
    define("mov.pred", [](bool a) { return a; });
    define("not.pred", [](bool a) { return !a; });
    define("and.pred", [](bool a, bool b) { return a && b; });
    define("or.pred", [](bool a, bool b) { return a || b; });
    define("xor.pred", [](bool a, bool b) { return a != b; });
    define("shf.l.wrap.b32", [](u32 low, u32 high, u32 by) -> u32 { return (u64(high) << 32 | low) << by % 32 >> 32; });
    define("shf.r.wrap.b32", [](u32 low, u32 high, u32 by) -> u32 { return (u64(high) << 32 | low) >> by % 32; });
    define("shf.l.clamp.b32", [](u32 low, u32 high, u32 by) -> u32 {
        return (u64(high) << 32 | low) << std::min(by, 32u) >> 32;
    });
    define("shf.r.clamp.b32", [](u32 low, u32 high, u32 by) -> u32 {
        return (u64(high) << 32 | low) >> std::min(by, 32u);
    });
    define("prmt.b32", [](u32 low, u32 high, u32 choices) {
        u32 result = 0;
        for (int n = 0; n < 4; n++, choices >>= 4) {
            const s8 byte = (u64(high) << 32 | low) >> 8 * (choices & 7);
            result |= u32(u8(choices & 8 ? byte >> 7 : byte)) << 8 * n;
        }
        return result;
    });
    // To the nearest of 10 bits of mantissa, with ties away from zero.
    define_half<5, 10>(".f16"), define_half<8, 7>(".bf16");
    define("cvt.rna.tf32.f32", [](u32 a) -> u32 {
        return (a & 0x7F800000) == 0x7F800000 ? a : (a + 0x1000) & 0xFFFFE000;
    });
    define("isspacep", [](u64 address, u64 space) { return address >> SPACE_SHIFT == space; });
    define_dots<u8>(), define_dots<s8>();
    define_transfers<u8>(".b8"), define_transfers<u8>(".u8"), define_transfers<s8>(".s8");
}

// The operands are the result, whether its source was in range, the value, the lane, the range and the members.
template <typename F> void define_shuffle(const string &mode, F) {
    handlers["shfl.sync." + mode + ".b32"] = HANDLER {
        lanes = warp.gather(lanes, warp[it.operands[5]][*lanes]);
        Register sent;
        std::memset(sent, 0xFF, sizeof sent);
        for (u32 lane : lanes) sent[lane] = OPERAND(2);
        for (u32 lane : lanes) {
            const s32 segment = OPERAND(4) >> 8 & 31, bound = (lane & segment) | (OPERAND(4) & 31 & ~segment);
            const auto [source, in_range] = F{}(s32(lane), s32(OPERAND(3) & 31), segment, bound);
            OPERAND(0) = sent[in_range ? source : lane], OPERAND(1) = in_range;
        }
    };
}

// D = A B + C, of 16 x 8 and 8 x 8. Lane 4 g + t holds, in this order: of C and D, (g, 2 t), (g, 2 t + 1) and the same
// of row g + 8; of A, (g, t), (g + 8, t) and the same of column t + 4; of B, (t, g) and (t + 4, g).
inline void multiply_in_tf32(Warp &warp, const Instruction &it, Lanes lanes) {
    if (lanes.bits != ~0u) throw Fault{"a matrix instruction that part of its warp skips"};
    f32 a[16][8], b[8][8];
    for (u32 lane : lanes) {
        const u32 g = lane / 4, t = lane % 4;
        for (int n = 0; n < 4; n++) a[g + n % 2 * 8][t + n / 2 * 4] = from_bits<f32>(OPERAND(4 + n) & 0xFFFFE000, 0);
        for (int n = 0; n < 2; n++) b[t + n * 4][g] = from_bits<f32>(OPERAND(8 + n) & 0xFFFFE000, 0);
    }
    for (u32 lane : lanes) {
        f32 totals[4];
        for (int n = 0; n < 4; n++) {
            totals[n] = from_bits<f32>(OPERAND(10 + n), 0);
            for (int k = 0; k < 8; k++) totals[n] += a[lane / 4 + n / 2 * 8][k] * b[k][lane % 4 * 2 + n % 2];
        }
        for (int n = 0; n < 4; n++) OPERAND(n) = to_bits(totals[n], 0);
    }
}

inline void define_control() {
    handlers["bra"] = HANDLER {
        if (lanes.bits == warp.active) warp.next = it.number;
        else warp.park(lanes, it.number);
    };
    handlers["exit"] = HANDLER { warp.live &= ~lanes.bits, warp.active &= ~lanes.bits; };
    handlers["trap"] = HANDLER { throw Fault{"a trap or a failed assertion"}; };
    handlers["bar.sync"] = handlers["barrier.sync"] = HANDLER {
        if (it.count != 1) throw Fault{"a form of the instruction that the mock does not know"};
        warp.barred |= lanes.bits;
        warp.park(lanes, warp.next);
    };
    handlers["bar.warp.sync"] = HANDLER { warp.epoch += bool(warp.gather(lanes, warp[it.operands[0]][*lanes]).bits); };
    define_shuffle("up", [](s32 lane, s32 by, s32, s32 bound) { return std::pair(lane - by, lane - by >= bound); });
    define_shuffle("down", [](s32 lane, s32 by, s32, s32 bound) { return std::pair(lane + by, lane + by <= bound); });
    define_shuffle("bfly", [](s32 lane, s32 by, s32, s32 bound) { return std::pair(lane ^ by, (lane ^ by) <= bound); });
    define_shuffle("idx", [](s32 lane, s32 wanted, s32 segment, s32 bound) {
        const s32 source = (lane & segment) | (wanted & ~segment);
        return std::pair(source, source <= bound);
    });
    handlers["mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"] = multiply_in_tf32;
}

template <typename... Numbers> void define_all_conversions() { (define_conversions<Numbers, Numbers...>(), ...); }

inline void define_instructions() {
    define_integer<u16, u32>(), define_integer<u32, u64>(), define_integer<u64, u128>();
    define_integer<s16, s32>(), define_integer<s32, s64>(), define_integer<s64, __int128>();
    define_bitwise<u16>(), define_bitwise<u32>(), define_bitwise<u64>();
    define_long_arithmetic<u32>(), define_long_arithmetic<u64>();
    define_float<f32, u32>(), define_float<f64, u64>();
    define_all_conversions<u8, u16, u32, u64, s8, s16, s32, s64, f32, f64>();
    define_oddments();
    define_control();
}
