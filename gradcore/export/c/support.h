#include <math.h>
#include <stdint.h>

typedef uint8_t uint8;
typedef int8_t int8;
typedef int16_t int16;
typedef int32_t int32;
typedef uint32_t uint32;
typedef int64_t int64;
typedef float float32;
typedef double float64;
typedef uint16_t float16;
typedef uint16_t bfloat16;

#define INLINE static inline
#define INFINITE INFINITY
#define NOT_A_NUMBER NAN

INLINE int32 bits_of(float32 x) {
    const union { float32 value; int32 bits; } both = {.value = x};
    return both.bits;
}

INLINE float32 float_of(int32 bits) {
    const union { float32 value; int32 bits; } both = {.bits = bits};
    return both.value;
}

// The spellings of a column's levels, in the order of their bytes.
typedef struct { const char *text; int32 code; } Spelling;

INLINE int is_blank(char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); }

INLINE int compare_text(const char *text, const char *end, const char *spelling, int in_lower_case) {
    for (;; text++, spelling++) {
        int letter = text < end ? (unsigned char)*text : 0;
        if (in_lower_case && letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
        if (letter != (unsigned char)*spelling || !letter) return letter - (unsigned char)*spelling;
    }
}

// The code of a text as it is written, or else in lower case, or else 0.
INLINE int32 find_level(const char *text, const Spelling *spellings, long count) {
    const char *end;
    if (!text) text = "";
    while (is_blank(*text)) text++;
    for (end = text; *end; end++) continue;
    while (end > text && is_blank(end[-1])) end--;
    for (int in_lower_case = 0; in_lower_case < 2; in_lower_case++) {
        for (long low = 0, high = count; low < high;) {
            const long middle = low + (high - low) / 2;
            const int order = compare_text(text, end, spellings[middle].text, in_lower_case);
            if (order == 0) return spellings[middle].code;
            if (order < 0) high = middle;
            else low = middle + 1;
        }
    }
    return 0;
}

INLINE void fill_moment(float64 *fields, float64 value) {
    for (int n = 0; n < 8; n++) fields[n] = value;
}

// Whether a text has the form of a layout, whose numbers go to `fields`. In a layout, 4 is a number of four digits,
// 2 one of one or two, f any fraction, and z a zone's sign or Z. The text may end at a |, and [ ] list the marks
// that may stand in a place.
INLINE int read_moment(const char *text, const char *layout, float64 *fields) {
    int count = 0;
    float64 sign = 1;
    fill_moment(fields, 0);
    while (is_blank(*text)) text++;
    for (;; layout++) {
        const char *rest = text;
        while (is_blank(*rest)) rest++;
        if (!*layout || (*layout == '|' && !*rest)) return !*rest;
        if (*layout == '4' || *layout == '2') {
            int digits = 0;
            for (; *text >= '0' && *text <= '9'; digits++) fields[count] = 10 * fields[count] + sign * (*text++ - '0');
            if (*layout == '4' ? digits != 4 : digits < 1 || digits > 2) return 0;
            count++;
        } else if (*layout == '[') {
            int found = 0;
            while (*++layout != ']') found |= *layout == *text;
            if (!found) return 0;
            text++;
        } else if (*layout == 'f' && *text == '.') {
            while (*++text >= '0' && *text <= '9') continue;
        } else if (*layout == 'z') {
            if (*text != 'Z' && *text != '+' && *text != '-') return 0;
            if (*text == 'Z') layout += sizeof "2[:]2" - 1;
            sign = *text++ == '-' ? -1 : 1;
        }
    }
}
