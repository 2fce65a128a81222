// What a DLL needs in place of MinGW's start-up code. zig.py puts it before every source for Windows.

// The linker lists the constructors from the second entry on.
extern void (*const __CTOR_LIST__[])(void);

int start_library(void *library, unsigned reason, void *reserved) {
    enum { PROCESS_ATTACH = 1 };
    if (reason == PROCESS_ATTACH)
        for (int n = 1; __CTOR_LIST__[n]; n++) __CTOR_LIST__[n]();
    return 1;
}

// A stack grows only by touching its pages in order. A function with a large frame first calls this, with its size.
#if defined(__x86_64__)
__asm__(".text; .globl ___chkstk_ms; ___chkstk_ms:\n"
        "    push %rax; push %rcx; lea 24(%rsp), %rcx\n"
        "1:  sub $4096, %rcx; test %rcx, (%rcx); sub $4096, %rax; jg 1b\n"
        "    pop %rcx; pop %rax; ret");
#elif defined(__aarch64__)
__asm__(".text\n .globl __chkstk\n __chkstk:\n"
        "    lsl x16, x15, 4\n mov x17, sp\n"
        "1:  sub x17, x17, 4096\n ldr xzr, [x17]\n subs x16, x16, 4096\n b.gt 1b\n"
        "    ret");
#endif

// The optimiser brings in calls to these, which Windows' own C library lacks. Unoptimised, they cannot call themselves.
double sin(double), cos(double), ldexp(double, int);
float sinf(float), cosf(float);
__attribute__((optnone)) void sincos(double x, double *s, double *c) { *s = sin(x), *c = cos(x); }
__attribute__((optnone)) void sincosf(float x, float *s, float *c) { *s = sinf(x), *c = cosf(x); }
__attribute__((optnone)) float ldexpf(float x, int n) { return (float)ldexp(x, n); }
