// A driver that checks its arguments, and whose cuGetProcAddress hands out functions that it does not export.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int check(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) {
    if (errno != EDOM) abort();
    errno = ERANGE;
    return a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && f == 6 && g == 7 && h == 8 && i == 9 && j == 10 && k == 11 ? 77 : 1;
}

int cuLaunchKernel(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) {
    return check(a, b, c, d, e, f, g, h, i, j, k);
}

int cuGetProcAddress_v2(const char *name, void **place, int version, long flags, void *status) {
    *place = strcmp(name, "cuGetProcAddress") ? (void *)check : (void *)cuGetProcAddress_v2;
    return 0;
}
