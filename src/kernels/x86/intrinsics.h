/* The intrinsics that this file's flags allow. Most of <immintrin.h> is AVX-512, and reading that
 * is a quarter of the time that the AVX2 kernels take to compile. So those take its parts one by
 * one, which each insist on the guard of the whole. */
#ifndef MOE_KERNELS_X86_INTRINSICS_H
#define MOE_KERNELS_X86_INTRINSICS_H

#if defined(__AVX512F__) || defined(_IMMINTRIN_H_INCLUDED) || defined(__IMMINTRIN_H)
#include <immintrin.h>
#else
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): gcc's, and clang's */
#define _IMMINTRIN_H_INCLUDED
#define __IMMINTRIN_H
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#include <smmintrin.h>

#include <avxintrin.h>

#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#ifdef __AVXVNNI__
#include <avxvnniintrin.h>
#endif
#undef _IMMINTRIN_H_INCLUDED
#undef __IMMINTRIN_H
#endif

#endif
