#ifndef TEST_FUZZ_RULES_H
#define TEST_FUZZ_RULES_H

#include <stddef.h>
#include <stdint.h>

/* Parses the bytes as rules, and aborts if the parser breaks a promise. The name is libFuzzer's. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
