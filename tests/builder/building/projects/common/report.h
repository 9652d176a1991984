/* A text that names the instruction sets this file was compiled for. Tests read it from the
   binary, so they can check a tier that their CPU cannot run. */
#if defined __AVX512F__
#define LEVEL "avx512"
#elif defined __AVX2__
#define LEVEL "avx2"
#elif defined __SSE4_2__
#define LEVEL "sse4"
#else
#define LEVEL "baseline"
#endif
#ifdef __OPTIMIZE__
#define OPTIMISED "optimised"
#else
#define OPTIMISED "unoptimised"
#endif
#ifndef NOTE
#define NOTE ""
#endif
#define REPORT "compiled for " LEVEL " " OPTIMISED NOTE ";"
