// The PTX instructions that the kernels use, each named by its opcode and taking its operands in the
// order of the text. build.py turns asm statements into these calls.
#pragma once

namespace ptx {

void cvt_rn_f16_f32(unsigned short& half, float value);
void cvt_f32_f16(float& value, unsigned short half);
void rsqrt_approx_ftz_f32(float& root, float value);
void rsqrt_approx_ftz_f64(double& root, double value);

void ldmatrix_sync_aligned_x4_m8n8_shared_b16(unsigned& r0, unsigned& r1, unsigned& r2, unsigned& r3,
                                              unsigned address);

void mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(
    float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned b0,
    float c0, float c1, float c2, float c3);

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(
    float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3,
    unsigned b0, unsigned b1, float c0, float c1, float c2, float c3);

void cp_async_cg_shared_global(unsigned address, const void* from, int bytes);
void cp_async_commit_group();
void cp_async_wait_group(unsigned pending);
#endif

}  // namespace ptx
