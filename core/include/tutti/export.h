#pragma once

/* Marks what a shared build of Tutti exports. */
#ifdef __cplusplus
#define TUTTI_API [[gnu::visibility("default")]]
#else
#define TUTTI_API __attribute__((visibility("default")))
#endif
