/* A stand-in for libcuda.so.1 and, built with -DLIMITER, for the libvgpu.so that is linked to it.
 *
 * STAND_IN_CARDS  the UUIDs of the cards that it shows, with commas between them
 * STAND_IN_FREE   the MiB that are free on a card
 * STAND_IN_FAULT  FUNCTION=CODE, FUNCTION=hang or FUNCTION=crash
 * STAND_IN_BLIND  if set, the limiter is loaded and does nothing
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB (1UL << 20)
extern size_t stand_in_limit;

#ifdef LIMITER
__attribute__((constructor)) static void limit(void) {
    const char *given = getenv("CUDA_DEVICE_MEMORY_LIMIT_0");
    if (given && !getenv("STAND_IN_BLIND")) stand_in_limit = atol(given) * MIB;
}
#else
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, NO_CONTEXT = 201 };
enum { UUID_TEXT = 41, FIRST_HANDLE = 7 };

/* These are wider than an int, so that a call with the wrong types fails. */
static void *const CONTEXT = (void *)0x7f0012345678;
static const unsigned long long ADDRESS = 0x7e0000000000;

size_t stand_in_limit;
static size_t used;
static int started;
static void *current;

static int fault(const char *function) {
    const char *given = getenv("STAND_IN_FAULT");
    size_t length = strlen(function);
    if (!given || strncmp(given, function, length) || given[length] != '=') return 0;
    given += length + 1;
    while (!strcmp(given, "hang")) pause();
    if (!strcmp(given, "crash")) _exit(139);
    return atoi(given);
}

#define ENTER(ready, otherwise) \
    int code = fault(__func__); \
    if (code) return code;      \
    if (!(ready)) return otherwise

static int cards(void) { return (strlen(getenv("STAND_IN_CARDS")) + 1) / UUID_TEXT; }
static size_t room(void) { return atol(getenv("STAND_IN_FREE")) * MIB; }

int cuInit(unsigned flags) {
    ENTER(cards(), NO_DEVICE);
    started = 1;
    return flags ? INVALID_VALUE : 0;
}

int cuDeviceGetCount(int *count) {
    ENTER(started, NOT_INITIALIZED);
    *count = cards();
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    ENTER(ordinal < cards(), INVALID_VALUE);
    *device = FIRST_HANDLE + ordinal;
    return 0;
}

int cuDeviceGetUuid(unsigned char *uuid, int device) {
    ENTER(device >= FIRST_HANDLE, INVALID_VALUE);
    const char *text = getenv("STAND_IN_CARDS") + (device - FIRST_HANDLE) * UUID_TEXT + 3;
    for (int at = 0; at < 16; at++, text += 2) {
        if (*text == '-') text++;
        sscanf(text, "%2hhx", uuid + at);
    }
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    ENTER(device == FIRST_HANDLE, INVALID_VALUE);
    used += 600 * MIB;
    *context = CONTEXT;
    return used > room() ? OUT_OF_MEMORY : 0;
}

int cuCtxSetCurrent(void *context) {
    ENTER(context == CONTEXT, NO_CONTEXT);
    current = context;
    return 0;
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    ENTER(current, NO_CONTEXT);
    *total = stand_in_limit ? stand_in_limit : 16384 * MIB;
    *free = *total - used;
    return 0;
}

int cuMemAlloc_v2(unsigned long long *address, size_t size) {
    ENTER(current, NO_CONTEXT);
    if (used + size > room() || (stand_in_limit && used + size > stand_in_limit))
        return OUT_OF_MEMORY;
    used += size;
    *address = ADDRESS;
    return 0;
}

int cuMemsetD8_v2(unsigned long long address, unsigned char value, size_t size) {
    ENTER(address == ADDRESS && size <= used, INVALID_VALUE);
    return 0;
}

int cuCtxSynchronize(void) {
    ENTER(current, NO_CONTEXT);
    return 0;
}
#endif
