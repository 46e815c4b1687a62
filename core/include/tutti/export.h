/* The mark of what a shared build of Tutti exports. Programs have no use for it. */
#pragma once

#ifdef __cplusplus
#define TUTTI_API [[gnu::visibility("default")]]
#else
#define TUTTI_API __attribute__((visibility("default")))
#endif
