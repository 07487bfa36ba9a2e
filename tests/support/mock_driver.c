// Stands for libcuda and NVML on a machine with two unlike cards. NVML lists the small one first,
// by its slot, and CUDA the large one, which is faster. With MOCK_INTEGRATED set, they use the
// host's memory, and the driver sees next to none of it free.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kSuccess, kFailure, kIntegratedAttribute = 18 };

static const struct Card {
  const char* name;
  uint64_t gibibytes;
  unsigned char uuid_byte;
  const char* uuid;
} kSlots[] = {{"Small", 4, 0xa1, "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1"},
              {"Large", 24, 0x0b, "GPU-0b0b0b0b-0b0b-0b0b-0b0b-0b0b0b0b0b0b"}};

int cuInit(unsigned flags) { return flags == 0 ? kSuccess : kFailure; }

int cuDeviceGet(int* slot, int index) {
  *slot = 1 - index;
  return index < 2 ? kSuccess : kFailure;
}

int cuDeviceGetName(char* name, int size, int slot) {
  snprintf(name, size, "%s", kSlots[slot].name);
  return kSuccess;
}

int cuDeviceGetAttribute(int* value, int attribute, int slot) {
  *value = getenv("MOCK_INTEGRATED") != NULL;
  return attribute == kIntegratedAttribute && slot < 2 ? kSuccess : kFailure;
}

int cuDeviceGetUuid_v2(char* uuid, int slot) {
  memset(uuid, kSlots[slot].uuid_byte, 16);
  return kSuccess;
}

int nvmlInit_v2(void) { return kSuccess; }

int nvmlDeviceGetHandleByIndex_v2(unsigned slot, const struct Card** card) {
  *card = &kSlots[slot % 2];
  return slot < 2 ? kSuccess : kFailure;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, const struct Card** card) {
  *card = &kSlots[strcmp(uuid, kSlots[1].uuid) == 0];
  return strcmp(uuid, (*card)->uuid) == 0 ? kSuccess : kFailure;
}

int nvmlDeviceGetName(const struct Card* card, char* name, unsigned size) {
  snprintf(name, size, "%s", card->name);
  return kSuccess;
}

int nvmlDeviceGetMemoryInfo(const struct Card* card, uint64_t total_free_used[3]) {
  total_free_used[0] = card->gibibytes << 30;
  total_free_used[1] = getenv("MOCK_INTEGRATED") != NULL ? 1 << 20 : total_free_used[0];
  total_free_used[2] = total_free_used[0] - total_free_used[1];
  return kSuccess;
}
