// A warp, which runs one instruction at a time for all the lanes that have reached it. assembler.py writes the code.

#include <bit>
#include <cfenv>

#include "memory.h"

struct Warp;
struct Instruction;

// A set of lanes, to loop over.
struct Lanes {
    u32 bits;
    Lanes begin() const { return *this; }
    Lanes end() const { return {0}; }
    bool operator==(const Lanes &) const = default;
    void operator++() { bits &= bits - 1; }
    u32 operator*() const { return std::countr_zero(bits); }
};

using Handler = void (*)(Warp &, const Instruction &, Lanes);

enum Flag : s32 { NEGATED_GUARD = 1, FLUSH_DENORMALS = 2, SATURATE = 4 };
constexpr int ROUNDINGS[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};

struct Instruction {
    Handler run;
    s64 number;  // An address's offset, a branch's target, or the relations that a comparison accepts.
    s32 guard, flags, rounding;
    Space space;
    s32 count;
    s32 operands[15];  // A register, or the complement of a constant's index. Results come first.
};

using Register = u64[WARP];

struct Launch {
    const Instruction *code;
    Register *constants;
    u8 *parameters;
    const u8 *shared_is_declared;
    u64 registers, parameter_bytes, shared_bytes, local_bytes;
    u32 grid[3], block[3];
    s32 device;
};

enum Access { READ, WRITE, ATOMIC };

// Counts barriers over the whole process, so that no history of shared memory need ever be cleared.
inline u64 block_epoch;

struct Warp {
    const Launch *launch;
    Register *registers;
    u8 *locals;
    u32 first_thread;
    u64 epoch;
    // Lanes that have not returned; those at the block's barrier; those that wait for other lanes; and those running.
    u32 live, barred, waiting, active;
    // The next instruction of the active lanes, and of each of the others.
    s64 next, places[WARP];

    u64 *operator[](s32 operand) const { return operand < 0 ? launch->constants[~operand] : registers[operand]; }

    void park(Lanes lanes, s64 place) {
        for (u32 lane : lanes) places[lane] = place;
        active &= ~lanes.bits;
    }

    u32 among(u32 lanes, s64 place) const {
        u32 found = 0;
        for (u32 lane : Lanes{lanes}) found |= u32(places[lane] == place) << lane;
        return found;
    }

    // For an instruction that `members` run together: all of them, or none while some have yet to come.
    Lanes gather(Lanes arrived, u32 members) {
        if (arrived.bits & ~members) throw Fault{"a lane that is not in its own mask"};
        const u32 earlier = among(waiting, next - 1);
        if (members & live & ~arrived.bits & ~earlier) {
            waiting |= arrived.bits;
            park(arrived, next - 1);
            return {0};
        }
        waiting &= ~earlier;
        active |= earlier;
        return {arrived.bits | earlier};
    }

    [[gnu::always_inline]] u8 *locate(Space space, u64 address, u64 size, u32 lane, Access access) {
        if (space == GENERIC) {
            space = Space(address >> SPACE_SHIFT);
            address ^= u64(space) << SPACE_SHIFT;
        }
        if (address & (size - 1)) throw Fault{"a misaligned address"};
        if (space == GLOBAL && allocations.allow(address, size, launch->device)) return (u8 *)address;
        if (space == LOCAL && address < launch->local_bytes) return locals + lane * launch->local_bytes + address;
        if (space == PARAMETER && address < launch->parameter_bytes && access == READ)
            return launch->parameters + address;
        if (space != SHARED) throw Fault{"an access outside any live allocation of this device"};
        u8 *const place = shared.at(u32(address), size);
        if (access != ATOMIC)
            shared.note(u32(address), size, access == WRITE, {first_thread + lane, block_epoch, epoch});
        return place;
    }

    // Until no lane can go on. The lanes furthest behind go first, which brings the two sides of a branch together.
    void run() {
        while (const u32 ready = live & ~barred & ~waiting) {
            s64 others = INT64_MAX;
            next = INT64_MAX;
            for (u32 lane : Lanes{ready}) next = std::min(next, places[lane]);
            const u32 chosen = active = among(ready, next);
            for (u32 lane : Lanes{ready & ~active}) others = std::min(others, places[lane]);
            while (active == chosen && next < others) step(launch->code[next++]);
            park({active}, next);
        }
        if (waiting) throw Fault{"lanes that wait for others which never come"};
    }

    void step(const Instruction &instruction) {
        u32 lanes = active;
        if (instruction.guard) {
            const u64 *guard = (*this)[instruction.guard], negated = instruction.flags & NEGATED_GUARD;
            for (u32 lane = 0; lane < WARP; lane++) lanes &= ~(u32((guard[lane] & 1) == negated) << lane);
            if (!lanes) return;
        }
        if (instruction.rounding) std::fesetround(ROUNDINGS[instruction.rounding]);
        instruction.run(*this, instruction, {lanes});
        if (instruction.rounding) std::fesetround(FE_TONEAREST);
    }
};
