// Stands in front of glibc's header of this name in .cu files. From 2.41 on, glibc declares C23's
// sinpi, cospi and others as noexcept, and CUDA 12 declares them without, which does not compile.
// This hides glibc's. Like the original, it is read again for each header, so it has no guard.

#include_next <bits/libc-header-start.h>

#undef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 0
