// Jobs that are not plain loops. See compiler/program.py for their meanings.

INLINE int64 item_of(const Job &job) { return int64(job.block) * THREADS + threadIdx.x; }

// The first position from `low` to `high` whose key is at least `key`.
template <typename Keys> INLINE int64 search(Keys key_at, int64 low, int64 high, int64 key) {
    while (low < high) {
        const int64 middle = (low + high) >> 1;
        if (key_at(middle) < key) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Atomic additions land in any order, so a scatter sorts keys of `row * count + position` and totals each row's run.
// This pass merges sorted runs, `ways` at a time: a key's place is the number of keys below it in all of them.
template <int64 count, int64 rows, int64 run, int64 ways>
INLINE void merge_runs(const Job &job, const int64 *source, int64 *merged) {
    const int64 item = item_of(job);
    if (item >= count) return;
    const auto key_at = [=](int64 at) -> int64 {
        const int64 value = source[at];  // An index in the first pass. One that is out of range sorts last.
        return run > 1 ? value : (value < 0 || value >= rows ? rows : value) * count + at;
    };
    const int64 key = key_at(item), first = item / (run * ways) * (run * ways);
    int64 place = first;
#pragma unroll 8
    for (int64 way = 0; way < ways; way++) {
        const int64 start = first + way * run;
        place += search(key_at, start, start + run < count ? start + run : count, key) - start;
    }
    merged[place] = key;
}

template <int64 count, int64 rows, int64 width, typename T, typename Op>
INLINE void total_runs(const Job &job, const int64 *keys, const T *values, T *result, Op op) {
    const int64 item = item_of(job), base = item / width * count;
    if (item >= rows * width) return;
    const auto key_at = [=](int64 at) -> int64 { return keys[at]; };
    const int64 start = search(key_at, 0, count, base);
    const int64 stop = start < count && keys[start] < base + count ? search(key_at, start, count, base + count) : start;
    T total = 0;
#pragma unroll 16
    for (int64 at = start; at < stop; at++) total = op(total, values[(keys[at] - base) * width + item % width]);
    result[item] = total;
}

// A line belongs to a `team` of one thread or of a whole block, which cuts it into spans.
template <typename Total, int64 lines, int64 length, int64 inner, int team, typename T>
INLINE void running_sum(const Job &job, const T *input, T *result) {
    constexpr int64 span = (length + team - 1) / team;
    const int64 line = item_of(job) / team, start = threadIdx.x % team * span;
    const int64 first = line / inner * length * inner + line % inner, stop = start + span < length ? start + span : length;
    if (line >= lines) return;
    Total total = 0;
    if constexpr (team > 1) {
        Total *const spans = (Total *)scratch, own = 0;
        for (int64 at = start; at < stop; at++) own += input[first + at * inner];
        spans[threadIdx.x] = own;
        __syncthreads();
        for (uint32 earlier = 0; earlier < threadIdx.x; earlier++) total += spans[earlier];
    }
    for (int64 at = start; at < stop; at++) result[first + at * inner] = T(total += input[first + at * inner]);
}

// The job's numbers are the bounds, and what the index is called. The first fault stays.
INLINE void check_range(const Job &job, const int64 *least, const int64 *greatest) {
    const int64 low = job.words[2], high = job.words[3];
    if (threadIdx.x == 0 && !job.fault->subject && (*least < low || *greatest >= high))
        *job.fault = {job.words[4], *least < low ? *least : *greatest, low, high};
}
