// The memory that a kernel may touch. Every access is checked, and a bad one throws.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <map>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using f32 = float;
using f64 = double;

constexpr u32 WARP = 32;

struct Fault { const char *what; };

// A global address is the host's own. A generic address in any other space has that space in its top byte.
enum Space : s32 { GLOBAL, SHARED, LOCAL, PARAMETER, GENERIC };
constexpr int SPACE_SHIFT = 56;

// The device that owns pinned host memory and modules' constants, which all devices can reach.
constexpr int EVERY_DEVICE = -1;

class Allocations {
    struct Range { u64 start, end; int device; };
    std::map<u64, Range> by_end;
    Range latest{};

  public:
    void remove(u64 start, u64 size) {
        for (auto at = by_end.upper_bound(start); at != by_end.end() && at->second.start < start + size;)
            at = by_end.erase(at);
        latest = {};
    }

    void add(u64 start, u64 size, int device) {
        remove(start, size);
        by_end[start + size] = {start, start + size, device};
    }

    bool allow(u64 start, u64 size, int device) {
        if (start < latest.start || start >= latest.end) {
            const auto found = by_end.upper_bound(start);
            if (found == by_end.end() || start < found->second.start) return false;
            latest = found->second;
        }
        return size <= latest.end - start && (latest.device == device || latest.device == EVERY_DEVICE);
    }
};

inline Allocations allocations;

// Who touched a byte of shared memory, and how many barriers of its block and of its warp it had passed.
struct Visit {
    u32 thread;
    u64 block_epoch, warp_epoch;

    bool races_with(const Visit &later) const {
        const bool ordered_in_warp = thread / WARP == later.thread / WARP && warp_epoch != later.warp_epoch;
        return block_epoch == later.block_epoch && thread != later.thread && !ordered_in_warp;
    }
};

class SharedMemory {
    struct History { Visit write, first_read, last_read; };
    std::vector<u8> bytes;
    std::vector<History> histories;
    const u8 *declared = nullptr;

  public:
    // `is_declared` has a flag for each byte. Variables have gaps between them, so that an overrun shows.
    void start_block(const u8 *is_declared, u64 size) {
        declared = is_declared;
        bytes.assign(size, 0xFF);
        histories.resize(std::max(histories.size(), size));
    }

    u8 *at(u64 offset, u64 size) {
        if (offset + size > bytes.size() || !declared[offset] || !declared[offset + size - 1])
            throw Fault{"an access outside shared memory"};
        return &bytes[offset];
    }

    void note(u64 offset, u64 size, bool writes, const Visit &now) {
        for (u64 word = offset; word < offset + size; word += 4) {
            History &past = histories[word];
            const bool spoils_a_read = writes && (past.first_read.races_with(now) || past.last_read.races_with(now));
            if (spoils_a_read || past.write.races_with(now)) throw Fault{"a race in shared memory"};
            if (!writes && past.first_read.block_epoch != now.block_epoch) past.first_read = now;
            (writes ? past.write : past.last_read) = now;
        }
    }
};

inline SharedMemory shared;
