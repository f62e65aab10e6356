// A libnvidia-ml for cards with MIG, which keeps the rules and errors that nvml.h and NVIDIA's MIG
// guide give. Its state is the file LIBRARY.state, which mig_cards.py describes and also maps.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { OK, INVALID = 2, UNSUPPORTED, FORBIDDEN, NOT_FOUND = 6, TOO_SMALL, TIMEOUT = 10 };
enum { NEEDS_RESET = 16, IN_USE = 19, TAKEN = 23, PROFILES = 18, UNITS = 12, CARDS = 4 };
typedef unsigned u;
typedef struct { u id, slices, most, processors, memory, size, starts; char name[32]; } Profile;
typedef struct { u card, stands, id, profile, compute, processes, clings, serial; } Instance;
typedef struct {
    u memory, capable, mode, pending, resets, passed_through, clients, processes;
    Profile profiles[PROFILES];
    Instance at[UNITS];
} Card;
static struct { u count, forbidden, ids_by_order, serial, fill_error; Card cards[CARDS]; } *state;

// A compute instance, and its device, are the address of the field `compute`: 1 + its profile.
#define OF(handle) ((Instance *)((char *)(handle) - __builtin_offsetof(Instance, compute)))
#define EACH(card) for (Instance *it = (card)->at; it < (card)->at + UNITS; it++) if (it->stands)
#define PRIVILEGED if (state->forbidden) return FORBIDDEN
#define WITH_MIG(card) PRIVILEGED; if (!(card)->mode) return UNSUPPORTED
#define STANDING(it) PRIVILEGED; if (!(it)->stands) return INVALID

static int is_card(void *handle) { return ((char *)handle - (char *)state->cards) % sizeof(Card) == 0; }
static Card *card_of(Instance *it) { return state->cards + it->card; }
static Profile *profile_of(Instance *it) { return card_of(it)->profiles + it->profile; }
static u start_of(Instance *it) { return it - card_of(it)->at; }
static Profile *by_id(Card *card, u id) {
    for (Profile *each = card->profiles; each < card->profiles + PROFILES; each++)
        if (each->slices && each->id == id) return each;
    return 0;
}

int nvmlInitWithFlags(u flags) {
    Dl_info self;
    char path[4096];
    dladdr(nvmlInitWithFlags, &self);
    snprintf(path, sizeof path, "%s.state", self.dli_fname);
    if (!state) state = mmap(0, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    return OK;
}
int nvmlEventSetWait_v2(void *events, void *event, u milliseconds) { return TIMEOUT; }
int nvmlDeviceGetCount_v2(u *count) { return *count = state->count, OK; }
int nvmlDeviceGetHandleByIndex_v2(u index, Card **card) { return *card = state->cards + index, OK; }
int nvmlDeviceGetHandleByUUID(char *uuid, Card **card) {
    u index;
    if (sscanf(uuid, "GPU-%u", &index) != 1 || index >= state->count) return NOT_FOUND;
    return *card = state->cards + index, OK;
}
int nvmlDeviceGetUUID(void *device, char *out, u size) {
    if (is_card(device)) return sprintf(out, "GPU-%d", (int)((Card *)device - state->cards)), OK;
    return sprintf(out, "MIG-%u-%u", OF(device)->card, OF(device)->id), OK;  // So they come back.
}
int nvmlDeviceGetName(Card *card, char *out, u size) { return strcpy(out, "NVIDIA Unlisted"), OK; }
int nvmlDeviceGetMinorNumber(Card *card, u *minor) { return *minor = card - state->cards, OK; }
int nvmlDeviceGetMemoryInfo(Card *card, unsigned long long *out) {
    return out[0] = (unsigned long long)card->memory << 20, out[2] = 1 << 30, OK;
}
int nvmlDeviceGetUtilizationRates(Card *card, u *rates) { return card->mode ? UNSUPPORTED : OK; }
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, u *count, u *first) {
    u room = *count;
    *count = !!(is_card(device) ? ((Card *)device)->processes : OF(device)->processes);
    if (*count > room) return TOO_SMALL;
    if (*count) *first = 4242;
    return OK;
}

int nvmlDeviceGetMigMode(Card *card, u *mode, u *pending) {
    return *mode = card->mode, *pending = card->pending, card->capable ? OK : UNSUPPORTED;
}
int nvmlDeviceSetMigMode(Card *card, u mode, u *activation) {
    PRIVILEGED;
    if (!card->capable) return UNSUPPORTED;
    if (mode != card->mode) EACH(card) return IN_USE;
    card->pending = mode;
    if (mode == card->mode) *activation = OK;
    else if (card->processes || card->clients) *activation = IN_USE;
    else if (card->resets && card->passed_through) *activation = NEEDS_RESET;
    else card->mode = mode, *activation = OK;
    return OK;
}

typedef struct { u version, id, p2p, slices, most, processors, engines[5]; unsigned long long memory; char name[96]; } ProfileInfo;
int nvmlDeviceGetGpuInstanceProfileInfoV(Card *card, u number, ProfileInfo *out) {
    if (number >= PROFILES || (out->version & 0xffffff) != sizeof *out) return INVALID;
    Profile *it = card->profiles + number;
    if (!card->mode || !it->slices) return UNSUPPORTED;
    *out = (ProfileInfo){out->version, it->id, 0, it->slices, it->most, it->processors, {}, it->memory};
    return sprintf(out->name, "MIG %s", it->name), OK;
}
int nvmlDeviceGetGpuInstancePossiblePlacements_v2(Card *card, u id, u (*out)[2], u *count) {
    PRIVILEGED;
    Profile *profile = by_id(card, id);
    if (!profile) return INVALID;
    *count = 0;
    for (u start = 0; start < UNITS; start++)
        if (profile->starts >> start & 1) out[*count][0] = start, out[(*count)++][1] = profile->size;
    return OK;
}
int nvmlDeviceCreateGpuInstanceWithPlacement(Card *card, u id, u *place, Instance **out) {
    WITH_MIG(card);
    Profile *profile = by_id(card, id);
    u start = place[0], alike = 0, ids = 1;
    if (!profile || start >= UNITS || !(profile->starts >> start & 1) || place[1] != profile->size) return INVALID;
    EACH(card) {
        if (start_of(it) < start + profile->size && start < start_of(it) + profile_of(it)->size) return TAKEN;
        alike += profile_of(it) == profile, ids |= 1 << it->id;
    }
    if (alike >= profile->most) return TAKEN;
    u own = state->ids_by_order ? __builtin_ctz(~ids) : 1 + start;
    *out = card->at + start;
    **out = (Instance){card - state->cards, 1, own, profile - card->profiles, .serial = ++state->serial};
    return OK;
}
int nvmlDeviceGetGpuInstances(Card *card, u id, Instance **out, u *count) {
    WITH_MIG(card);
    if (!by_id(card, id)) return INVALID;
    *count = 0;
    EACH(card) if (profile_of(it)->id == id) out[(*count)++] = it;
    return OK;
}
int nvmlDeviceGetGpuInstanceById(Card *card, u id, Instance **out) {
    WITH_MIG(card);
    EACH(card) if (it->id == id) return *out = it, OK;
    return NOT_FOUND;
}
typedef struct { Card *card; u id, profile, start, size; } Info;
int nvmlGpuInstanceGetInfo(Instance *it, Info *out) {
    STANDING(it);
    return *out = (Info){card_of(it), it->id, profile_of(it)->id, start_of(it), profile_of(it)->size}, OK;
}
int nvmlGpuInstanceDestroy(Instance *it) {
    STANDING(it);
    if (it->compute) return IN_USE;
    if (it->clings) return it->clings--, IN_USE;  // As it does with no process running.
    return it->stands = 0, OK;
}

// 0 to 4 have 1, 2, 3, 4 and 7 slices. 7 is the one slice with all that double memory brings.
static u slices_of(Instance *it, u compute) {
    u slices = compute < 4 ? compute + 1 : compute == 4 ? 7 : compute == 7 && it->profile == 9;
    return slices <= profile_of(it)->slices ? slices : 0;
}
int nvmlGpuInstanceGetComputeInstanceProfileInfoV(Instance *it, u number, u engine, u *out) {
    STANDING(it);
    if (number > 7 || engine) return INVALID;
    u slices = slices_of(it, number), all = profile_of(it)->slices;
    u processors = it->profile == 9 && number != 7 ? card_of(it)->profiles[0].processors : profile_of(it)->processors;
    if (!slices) return UNSUPPORTED;
    return out[1] = number, out[2] = slices, out[3] = all / slices, out[4] = processors * slices / all, OK;
}
int nvmlGpuInstanceCreateComputeInstance(Instance *it, u id, u **out) {
    STANDING(it);
    if (state->fill_error) return state->fill_error;
    if (!slices_of(it, id)) return UNSUPPORTED;
    if (it->compute) return TAKEN;
    return it->compute = 1 + id, *out = &it->compute, OK;
}
int nvmlGpuInstanceGetComputeInstances(Instance *it, u id, u **out, u *count) {
    STANDING(it);
    if (!slices_of(it, id)) return UNSUPPORTED;
    return *count = it->compute == 1 + id, *out = &it->compute, OK;
}
typedef struct { Card *parent; Instance *instance; u id, profile, start, size; } ComputeInfo;
int nvmlComputeInstanceGetInfo_v2(u *compute, ComputeInfo *out) {
    if (!*compute) return INVALID;
    return *out = (ComputeInfo){card_of(OF(compute)), OF(compute), 0, *compute - 1}, OK;
}
int nvmlDeviceGetMaxMigDeviceCount(Card *card, u *count) { return *count = card->mode ? UNITS : 0, OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Card *card, u index, u **out) {
    if (index >= UNITS) return INVALID;
    Instance *it = card->at + UNITS - 1 - index;  // An index is neither a start nor an ID.
    return it->stands && it->compute ? (*out = &it->compute, OK) : NOT_FOUND;
}
int nvmlDeviceGetGpuInstanceId(void *device, u *id) { return is_card(device) ? UNSUPPORTED : (*id = OF(device)->id, OK); }
int nvmlComputeInstanceDestroy(u *compute) {
    STANDING(OF(compute));
    return OF(compute)->processes ? IN_USE : (*compute = 0, OK);
}
