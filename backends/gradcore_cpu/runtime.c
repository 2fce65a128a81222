// Runs a step's table of kernel calls, sharing the large ones among one pool of threads.

#include <stdatomic.h>
#include <stdint.h>

// A kernel does items [begin, end) and returns nonzero to stop the step. No result depends on how items are shared.
typedef int (*Kernel)(char *const *pointers, int64_t begin, int64_t end);

enum { MOST_THREADS = 64, MOST_POINTERS = 512, SPIN_NANOSECONDS = 1000000, WORKER_STACK = 4 << 20 };

// Denormal results are flushed to zero during a step: on some processors each costs a hundred cycles.
#if defined(__x86_64__)
static uint64_t get_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
static void relax(void) { __builtin_ia32_pause(); }
enum { STEP_MODE = 0x9f80 };
#elif defined(__aarch64__)
static uint64_t get_mode(void) { uint64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
static void set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void relax(void) { __asm__ volatile("yield"); }
enum { STEP_MODE = 1 << 24 };
#else
static uint64_t get_mode(void) { return 0; }
static void set_mode(uint64_t mode) {}
static void relax(void) {}
enum { STEP_MODE = 0 };
#endif

// All that the pool asks of the system: a clock, threads, and one lock to sleep under.
static void *work(void *part);
static void forget_workers(void);

#if defined(_WIN32)
// Declared here because the build has no headers of Windows'. A lock and a condition are each one null pointer at first.
int QueryPerformanceCounter(int64_t *), QueryPerformanceFrequency(int64_t *), SwitchToThread(void), CloseHandle(void *);
void AcquireSRWLockExclusive(void **), ReleaseSRWLockExclusive(void **), WakeAllConditionVariable(void **);
int SleepConditionVariableSRW(void **, void **, uint32_t milliseconds, uint32_t flags);
void *CreateThread(void *security, uint64_t stack, void *(*start)(void *), void *, uint32_t flags, uint32_t *id);

static void *sleep_lock, *wake;

static void lock(void) { AcquireSRWLockExclusive(&sleep_lock); }
static void unlock(void) { ReleaseSRWLockExclusive(&sleep_lock); }
static void sleep_unlocked(void) { SleepConditionVariableSRW(&wake, &sleep_lock, UINT32_MAX, 0); }
static void wake_all(void) { WakeAllConditionVariable(&wake); }
static void give_way(void) { SwitchToThread(); }

static int64_t nanoseconds(void) {
    int64_t ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return ticks / per_second * 1000000000 + ticks % per_second * 1000000000 / per_second;
}

static int start_worker(void *part) {
    enum { STACK_IS_ONLY_RESERVED = 0x10000 };
    void *thread = CreateThread(0, WORKER_STACK, work, part, STACK_IS_ONLY_RESERVED, 0);
    if (thread) CloseHandle(thread);
    return thread != 0;
}
#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&sleep_lock); }
static void unlock(void) { pthread_mutex_unlock(&sleep_lock); }
static void sleep_unlocked(void) { pthread_cond_wait(&wake, &sleep_lock); }
static void wake_all(void) { pthread_cond_broadcast(&wake); }
static void give_way(void) { sched_yield(); }

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int start_worker(void *part) {
    sigset_t all, before;  // Signals are for Python's own threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, WORKER_STACK);
    pthread_t thread;
    const int started = pthread_create(&thread, &attributes, work, part) == 0;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, 0);
    return started;
}

static void after_fork(void) {
    pthread_mutex_init(&sleep_lock, 0);
    pthread_cond_init(&wake, 0);
    forget_workers();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(0, 0, after_fork); }
#endif

// Part n of a job is meant for worker n, which keeps its data in one cache. The caller takes any part that is not
// claimed in time, so a sleeping or descheduled worker holds nobody up.
//
// A step "in flight" is walked by worker 1 while Python goes on. That leaves the pool one thread short, so the last
// part is offered in place 0, to any Python thread that has come to wait for the step.
enum { DONE, OFFERED, CLAIMED };

typedef struct {
    _Alignas(128) atomic_int status;
    Kernel kernel;
    char *const *pointers;
    int64_t begin, end;
} Part;

static Part parts[MOST_THREADS];
static int workers;
static atomic_int sleepers;
static atomic_flag pool_taken = ATOMIC_FLAG_INIT;
static _Alignas(128) atomic_int waiters;
static _Alignas(128) atomic_int rows_done = INT32_MAX;  // By the flight; or this many, once it is over.
static _Alignas(128) void *_Atomic unclaimed_flight;

static void try_flight(int is_worker);

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static void try_part(Part *part) {
    int offered = OFFERED;
    if (atomic_load(&part->status) == OFFERED && atomic_compare_exchange_strong(&part->status, &offered, CLAIMED)) {
        part->kernel(part->pointers, part->begin, part->end);
        atomic_store_explicit(&part->status, DONE, memory_order_release);
    }
}

static int has_work(Part *part) {
    return atomic_load(&part->status) == OFFERED || (part == &parts[1] && atomic_load(&unclaimed_flight));
}

static void wait_for_work(Part *part) {
    int64_t since = nanoseconds();
    for (int spins = 1; !has_work(part); spins++) {
        relax();
        if (spins % 256) continue;
        give_way();
        if (nanoseconds() - since > SPIN_NANOSECONDS) {
            lock();
            atomic_fetch_add(&sleepers, 1);
            if (!has_work(part)) sleep_unlocked();
            atomic_fetch_sub(&sleepers, 1);
            unlock();
            since = nanoseconds();
        }
    }
}

static void *work(void *part) {
    set_mode(STEP_MODE);
    for (;;) {
        wait_for_work(part);
        try_part(part);
        if (part == &parts[1]) try_flight(1);
    }
    return 0;
}

// Threads do not survive fork: the child starts its own when it needs them.
static void forget_workers(void) {
    workers = 0;
    atomic_store(&sleepers, 0);
    atomic_store(&waiters, 0);
    atomic_flag_clear(&pool_taken);
    for (int n = 0; n < MOST_THREADS; n++) atomic_store(&parts[n].status, DONE);
}

// Cuts fall on multiples of 16 items where there are many, which keeps vectors whole and cache lines unshared.
static int64_t cut(int64_t items, int n, int count) {
    int64_t at = items * n / count;
    return n < count && items >= 256 * count ? at & ~(int64_t)15 : at;
}

static int has_workers(int count) {
    while (workers < count && start_worker(&parts[workers + 1])) workers++;
    return workers >= count;
}

static void offer(Part *part, Kernel kernel, char *const *pointers, int64_t begin, int64_t end) {
    part->kernel = kernel, part->pointers = pointers, part->begin = begin, part->end = end;
    atomic_store(&part->status, OFFERED);
}

static void wake_sleepers(void) {
    if (atomic_load(&sleepers)) {
        lock();
        wake_all();
        unlock();
    }
}

// `flight_threads` is 0 unless the step is in flight.
static Part *place(int n, int flight_threads) { return &parts[flight_threads ? (n + 1) % flight_threads : n]; }

// Takes the first half of a part that nobody has claimed, and offers the rest again.
static void try_half(Part *part) {
    int offered = OFFERED;
    if (!atomic_compare_exchange_strong(&part->status, &offered, CLAIMED)) return;
    const int64_t begin = part->begin, middle = begin + cut(part->end - begin, 1, 2);
    offer(part, part->kernel, part->pointers, middle, part->end);
    if (begin < middle) part->kernel(part->pointers, begin, middle);
}

static void share(Kernel kernel, char *const *pointers, int64_t items, int count, int flight_threads) {
    has_workers(flight_threads ? least(count, flight_threads - 1) : count - 1);
    for (int n = 1; n < count; n++)
        offer(place(n, flight_threads), kernel, pointers, cut(items, n, count), cut(items, n + 1, count));
    wake_sleepers();
    kernel(pointers, 0, cut(items, 1, count));
    if (count == flight_threads && !atomic_load(&waiters)) try_half(&parts[0]);  // Python may yet come for the rest.
    for (int n = 1; n < count; n++) try_part(place(n, flight_threads));
    for (int n = 1; n < count; n++) {
        atomic_int *const status = &place(n, flight_threads)->status;
        for (int spins = 1; atomic_load_explicit(status, memory_order_acquire) != DONE; spins++)
            spins % 1024 ? relax() : give_way();
    }
}

// Two cores may share a cache or sit on different dies, and a virtual machine's move between the two. So a short
// step now and then times itself both ways: on all its threads, and sparing, on a quarter of them.
enum { PERIOD = 512, TRIAL = 8, UNTIMED = 2, SHORT_NANOSECONDS = 2000000 };

typedef struct {
    int64_t calls, sparing, total[2], longest[2];
} Pace;

static int is_on_trial(const Pace *pace) { return pace->calls % PERIOD < 2 * TRIAL; }

static int is_sparing(const Pace *pace) { return pace->sparing ^ (pace->calls % PERIOD / TRIAL == 1); }

// A trial's first calls wake the workers and move the data, and its longest may have been interrupted.
static void count_call(Pace *pace, int64_t took) {
    const int way = is_sparing(pace);
    if (is_on_trial(pace) && pace->calls % TRIAL >= UNTIMED) {
        pace->total[way] += took;
        if (took > pace->longest[way]) pace->longest[way] = took;
    }
    const int64_t phase = ++pace->calls % PERIOD, full = pace->total[0] - pace->longest[0];
    if (phase == TRIAL && full > (TRIAL - UNTIMED - 1) * SHORT_NANOSECONDS) *pace = (Pace){pace->calls + TRIAL};
    if (phase == 2 * TRIAL) *pace = (Pace){pace->calls, pace->total[1] - pace->longest[1] < full};
}

// An offset from one of the step's bases. Inside a repeat, it moves with the round and with the part. All in bytes.
typedef struct {
    int64_t base, offset, per_round, per_part;
} Pointer;

// A table is rows, one after another, and then a null kernel.
typedef struct {
    Kernel kernel;
    int64_t items, most_threads, count;
    Pointer pointers[];
} Row;

// executable.py writes what follows the pace at each call. The step's scalars follow the bases.
typedef struct {
    Pace pace;
    const Row *table;
    // Null, or where to put the nanoseconds that each of the table's rows takes.
    int64_t *times;
    int64_t threads, flying, arrays, data_field;
    // Null, the temporaries, then NumPy arrays: asking Python for their addresses would take longer than a kernel.
    char *bases[];
} Step;

// A kernel that could use this many threads lasts long enough for a waiter to arrive.
enum { LONG_KERNEL = 8 };

static int64_t threads_for(const Step *step, const Row *row) {
    const int short_handed = step->flying && row->most_threads < LONG_KERNEL && !atomic_load(&waiters);
    const int64_t useful = least(row->most_threads, row->items);
    return least(useful, step->threads - short_handed) >> (is_sparing(&step->pace) ? 2 : 0);
}

// Returns 0, or one more than the number of the row that stopped the walk.
static int walk(const Step *step, const Row *row, int64_t round, int64_t part, int64_t *times) {
    const int reports = row == step->table && step->flying;
    for (int number = 1; row->kernel; number++, row = (const Row *)(row->pointers + row->count)) {
        char *pointers[MOST_POINTERS];
        for (int n = 0; n < row->count; n++) {
            const Pointer p = row->pointers[n];
            pointers[n] = (char *)((intptr_t)step->bases[p.base] + p.offset + round * p.per_round + part * p.per_part);
        }
        const int64_t count = threads_for(step, row), started = times ? nanoseconds() : 0;
        if (count > 1)
            share(row->kernel, pointers, row->items, count, step->flying ? step->threads : 0);
        else if (row->kernel(pointers, 0, row->items))
            return number;
        if (times) *times++ = nanoseconds() - started;
        if (reports) atomic_store_explicit(&rows_done, number, memory_order_release);
    }
    return 0;
}

// A kernel whose pointers are the step, a table and a number of rounds. An item is a part of the batch. Where there
// are several, the table's rows ask for one thread each.
int repeat(char *const *pointers, int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; part++)
        for (int64_t round = 0; round < (intptr_t)pointers[2]; round++)
            walk((const Step *)pointers[0], (const Row *)pointers[1], round, part, 0);
    return 0;
}

// Finds the arrays' memory, and takes the pool if the step wants it and it is free.
static void prepare(Step *step) {
    for (int n = 2; n < 2 + step->arrays; n++) step->bases[n] = *(char **)(step->bases[n] + step->data_field);
    if (step->threads > 1 && atomic_flag_test_and_set(&pool_taken)) step->threads = 1;
}

static int perform(Step *step) {
    const uint64_t callers_mode = get_mode();
    set_mode(STEP_MODE);
    const int has_pool = step->threads > 1, timed = has_pool && is_on_trial(&step->pace);
    const int64_t started = timed ? nanoseconds() : 0;
    const int stopped_by = walk(step, step->table, 0, 0, step->times);
    if (has_pool) {
        count_call(&step->pace, timed ? nanoseconds() - started : 0);
        atomic_flag_clear(&pool_taken);
    }
    set_mode(callers_mode);
    return stopped_by;
}

int run_step(Step *step) {
    prepare(step);
    return perform(step);
}

static int flight_stopped_by;

// Walks the step that is waiting to fly, if there is one. A Python thread that does so leaves the pool complete.
static void try_flight(int is_worker) {
    Step *step = atomic_load(&unclaimed_flight) ? atomic_exchange(&unclaimed_flight, 0) : 0;
    if (!step) return;
    step->flying = is_worker;
    flight_stopped_by = perform(step);
    atomic_store_explicit(&rows_done, INT32_MAX, memory_order_release);
}

// The last flight must have landed.
void start_step(Step *step) {
    prepare(step);
    const int is_taken_up = step->threads > 1 && has_workers(1);
    atomic_store(&rows_done, 0);
    atomic_store(&unclaimed_flight, step);
    is_taken_up ? wake_sleepers() : try_flight(0);
}

// Helps the flight until it has done some rows. Returns what `walk` does, or 0 while it goes on.
int await_rows(int rows) {
    enum { PATIENCE_NANOSECONDS = 200000 };
    if (atomic_load(&rows_done) < rows) {
        const uint64_t callers_mode = get_mode();
        const int64_t since = nanoseconds();
        set_mode(STEP_MODE);
        atomic_fetch_add(&waiters, 1);
        for (int spins = 1; atomic_load(&rows_done) < rows; spins++) {
            try_part(&parts[0]);
            spins % 256 ? relax() : give_way();
            if (spins % 256 == 0 && nanoseconds() - since > PATIENCE_NANOSECONDS) try_flight(0);
        }
        atomic_fetch_sub(&waiters, 1);
        set_mode(callers_mode);
    }
    return atomic_load(&rows_done) == INT32_MAX ? flight_stopped_by : 0;
}
