/* A library that fails as soon as node or a JVM loads it, or Python calls `start`. */
#include <stdlib.h>
#include "chain.h"

#ifdef FOR_NODE
void napi_fatal_error(const char *, size_t, const char *, size_t);
static inline void fail(void) { napi_fatal_error("here", -1, "failed", -1); }
#else
/* The call gives `sink` a frame, without which the JVM cannot find its caller. */
static inline void fail(void) { count += rand(); *nowhere = 1; }
#endif

int start(void) { return work(1) + 1; }
int JNI_OnLoad(void) { return work(1) + 2; }
void *napi_register_module_v1(void) { return work(1) ? (void *)&nowhere : NULL; }
