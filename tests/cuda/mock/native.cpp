// The mock's entry points for native.py: running a grid, keeping the allocations, and standing in for Cython functions.

#include <array>

#include "instructions.h"

// The registers that every kernel starts with, in the order of assembler.py's SPECIAL_REGISTERS.
enum Special { SINK, CARRY, LANE, THREAD, BLOCK = THREAD + 3, BLOCK_SIZE = BLOCK + 3, GRID_SIZE = BLOCK_SIZE + 3 };

static u64 volume(const u32 (&sizes)[3]) { return u64(sizes[0]) * sizes[1] * sizes[2]; }

static void set_position(Register *position, u32 lane, u64 flat, const u32 (&sizes)[3]) {
    for (int axis = 0; axis < 3; flat /= sizes[axis++]) position[axis][lane] = flat % sizes[axis];
}

static void set_up(Warp &warp) {
    const Launch &launch = *warp.launch;
    for (u32 lane = 0; lane < WARP; lane++) {
        warp.registers[LANE][lane] = lane;
        set_position(warp.registers + THREAD, lane, warp.first_thread + lane, launch.block);
        for (int axis = 0; axis < 3; axis++) {
            warp.registers[BLOCK_SIZE + axis][lane] = launch.block[axis];
            warp.registers[GRID_SIZE + axis][lane] = launch.grid[axis];
        }
    }
}

static void start(Warp &warp, u64 block) {
    const u64 threads = std::min<u64>(volume(warp.launch->block) - warp.first_thread, WARP);
    warp.live = (1ULL << threads) - 1;
    std::fill_n(warp.places, WARP, 0);
    set_position(warp.registers + BLOCK, 0, block, warp.launch->grid);
    for (int axis = BLOCK; axis < BLOCK + 3; axis++) std::fill_n(warp.registers[axis], WARP, warp.registers[axis][0]);
}

// Let all threads past the barrier that they wait at. False once they have all returned.
static bool release(std::vector<Warp> &warps) {
    s64 barrier = -1;
    for (Warp &warp : warps) {
        if (barrier < 0 && warp.barred) barrier = warp.places[*Lanes{warp.barred}];
        if (warp.among(warp.barred, barrier) != warp.barred) throw Fault{"threads that wait at different barriers"};
        warp.barred = 0;
    }
    block_epoch++;
    return barrier >= 0;
}

// Null, or what went wrong at the instruction `*where`. Blocks go from last to first, and every other one runs its
// warps backwards, so that a kernel which relies on their order gives wrong results.
extern "C" const char *run_grid(const Launch *launch, s64 *where) {
    static std::vector<u64> registers;
    std::vector<Warp> warps((volume(launch->block) + WARP - 1) / WARP);
    std::vector<u8> locals(warps.size() * WARP * launch->local_bytes, 0xFF);
    registers.resize(std::max(registers.size(), warps.size() * WARP * launch->registers));
    for (u32 n = 0; n < warps.size(); n++) {
        Register *const own = (Register *)registers.data() + n * launch->registers;
        warps[n] = {launch, own, locals.data() + n * WARP * launch->local_bytes, n * WARP};
        set_up(warps[n]);
    }
    Warp *warp = warps.data();
    try {
        for (u64 block = volume(launch->grid); block--;) {
            shared.start_block(launch->shared_is_declared, launch->shared_bytes);
            block_epoch++;
            for (Warp &each : warps) start(each, block);
            do {
                for (u32 n = 0; n < warps.size(); n++) (warp = &warps[block % 2 ? n : warps.size() - 1 - n])->run();
            } while (release(warps));
        }
    } catch (const Fault &fault) {
        std::fesetround(FE_TONEAREST);
        *where = warp->next - 1;
        return fault.what;
    }
    return nullptr;
}

extern "C" Handler find_handler(const char *name) {
    if (handlers.empty()) define_instructions();
    return handlers.count(name) ? handlers[name] : nullptr;
}

extern "C" void add_allocation(u64 start, u64 size, int device) { allocations.add(start, size, device); }
extern "C" void remove_allocations(u64 start, u64 size) { allocations.remove(start, size); }
extern "C" bool is_allocated(u64 start, u64 size, int device) { return allocations.allow(start, size, device); }

// A ctypes callback swallows its exception. These leave it set, as the Cython functions that they replace do.

extern "C" {
struct PyObject;
PyObject *PyObject_CallFunction(PyObject *, const char *, ...);
intptr_t PyLong_AsSsize_t(PyObject *);
void Py_IncRef(PyObject *), Py_DecRef(PyObject *);
int Py_IsInitialized();
extern PyObject _Py_NoneStruct;
}

static struct Replacement { PyObject *function; bool returns_object; intptr_t failure; } replacements[256];

static intptr_t call(const Replacement &replacement, std::array<intptr_t, 12> words) {
    if (!Py_IsInitialized()) {  // CuPy's destructors outlive the mock.
        Py_IncRef(&_Py_NoneStruct);
        return replacement.returns_object ? intptr_t(&_Py_NoneStruct) : 0;
    }
    PyObject *const result = PyObject_CallFunction(replacement.function, "n", words.data());
    if (!result) return replacement.failure;
    if (replacement.returns_object) return intptr_t(result);
    const intptr_t number = PyLong_AsSsize_t(result);
    Py_DecRef(result);
    return number;
}

// All parameters are integers or pointers, so one that takes a dozen words can stand for any of them.
template <size_t slot, typename... Words> static intptr_t trampoline(Words... words) {
    return call(replacements[slot], {words...});
}

template <size_t... slots> static void *trampoline_at(size_t slot, std::index_sequence<slots...>) {
    using W = intptr_t;
    return std::array{(void *)trampoline<slots, W, W, W, W, W, W, W, W, W, W, W, W>...}.at(slot);
}

// A C function that calls `function` with the address of its arguments, and returns `failure` if that raises.
extern "C" void *make_trampoline(PyObject *function, bool returns_object, intptr_t failure) {
    static size_t used;
    void *const made = trampoline_at(used, std::make_index_sequence<std::size(replacements)>{});
    Py_IncRef(function);
    replacements[used++] = {function, returns_object, failure};
    return made;
}
