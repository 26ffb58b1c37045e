// Models of the instructions in ptx.h.
#include "ptx.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime.h"

using namespace emulator;

namespace {

constexpr int MATRIX_SITE = -1, PRODUCT_SITE = -2;

template <class To, class From>
To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

bool aligned(const void* place) { return reinterpret_cast<uintptr_t>(place) % 16 == 0; }

struct Fragments {
  unsigned a[4], b[2];
  float sums[4];
};

// The greatest power of two within a magnitude.
float binade(float value) { return bits_as<float>(bits_as<unsigned>(value) & 0x7f800000); }

// An operand, [feature][row], and the exponents by which its products are aligned.
template <int DEPTH, int ROWS>
struct Operand {
  float values[DEPTH][ROWS], binades[DEPTH][ROWS];

  // In an 8 x 8 matrix, lane 4r + w has the features 2w and 2w + 1 of row r.
  void take(unsigned word, int lane, int top, int first_feature) {
    for (int e = 0; e < 2; e++) {
      const float value = bits_as<_Float16>(uint16_t(word >> 16 * e));
      const int k = first_feature + lane % 4 * 2 + e, row = top + lane / 4;
      values[k][row] = value;
      binades[k][row] = value == 0 ? 0 : std::max(binade(value), 0x1p-14f);
    }
  }
};

// A tensor core takes GROUP exact products and the running sum, cuts each off BITS binary places
// below the largest exponent among them, adds them exactly, and rounds the total towards zero.
template <int DEPTH, int GROUP, int BITS>
void multiply(uint64_t* lanes) {
  Operand<DEPTH, 16> a;
  Operand<DEPTH, 8> b;
  float sums[8][16];
  const auto sum_of = [&](int lane, int k) -> float& { return sums[lane % 4 * 2 + k % 2][lane / 4 + k / 2 * 8]; };
  for (int lane = 0; lane < 32; lane++) {
    const Fragments& own = *reinterpret_cast<Fragments*>(lanes[lane]);
    for (int m = 0; m < DEPTH / 4; m++) a.take(own.a[m], lane, m % 2 * 8, m / 2 * 8);
    for (int m = 0; m < DEPTH / 8; m++) b.take(own.b[m], lane, 0, m * 8);
    for (int k = 0; k < 4; k++) sum_of(lane, k) = own.sums[k];
  }
  for (int first = 0; first < DEPTH; first += GROUP)
    for (int column = 0; column < 8; column++)
      for (int row = 0; row < 16; row++) {
        float& sum = sums[column][row];
        float largest = std::max(binade(sum), 0x1p-60f), rough = sum;
#pragma GCC unroll 16
        for (int k = first; k < first + GROUP; k++) {
          largest = std::max(largest, a.binades[k][row] * b.binades[k][column]);
          rough += a.values[k][row] * b.values[k][column];
        }
        const float units = (1 << BITS) / largest;
        int products = 0;  // each is under 4 << BITS
#pragma GCC unroll 16
        for (int k = first; k < first + GROUP; k++) products += int(a.values[k][row] * b.values[k][column] * units);
        const double exact = double(products) + int(sum * units);
        const float cut = bits_as<double>(bits_as<uint64_t>(exact) & ~0ULL << 29);
        sum = rough - rough == 0 ? cut / units : rough;  // infinities and NaN pass through
      }
  for (int lane = 0; lane < 32; lane++)
    for (int k = 0; k < 4; k++) reinterpret_cast<Fragments*>(lanes[lane])->sums[k] = sum_of(lane, k);
}

void multiply_add(Fragments own, Combine model, float& d0, float& d1, float& d2, float& d3) {
  exchange(reinterpret_cast<uint64_t>(&own), ~0u, PRODUCT_SITE, model);
  d0 = own.sums[0], d1 = own.sums[1], d2 = own.sums[2], d3 = own.sums[3];
}

}  // namespace

void ptx::cvt_rn_f16_f32(unsigned short& half, float value) { half = bits_as<uint16_t>(_Float16(value)); }
void ptx::cvt_f32_f16(float& value, unsigned short half) { value = bits_as<_Float16>(half); }

void ptx::rsqrt_approx_ftz_f32(float& root, float value) { root = 1 / std::sqrt(value); }

// It reads and writes only the upper 32 bits.
void ptx::rsqrt_approx_ftz_f64(double& root, double value) {
  const auto upper = [](double x) { return bits_as<double>(bits_as<uint64_t>(x) >> 32 << 32); };
  root = upper(1 / std::sqrt(upper(value)));
}

// Lane 8m + r gives the address of row r of matrix m. Lane 4r + w gets word w of row r of each.
void ptx::ldmatrix_sync_aligned_x4_m8n8_shared_b16(unsigned& r0, unsigned& r1, unsigned& r2,
                                                   unsigned& r3, unsigned address) {
  require(address % 16 == 0 && address + 16 <= dynamic_bytes, "ldmatrix is given a bad address");
  note_access(dynamic_memory + address, 16, false, __builtin_return_address(0));
  const uint64_t* rows = exchange(address, ~0u, MATRIX_SITE);
  const int lane = threadIdx.x % 32;
  unsigned* const out[] = {&r0, &r1, &r2, &r3};
  for (int m = 0; m < 4; m++) memcpy(out[m], dynamic_memory + rows[8 * m + lane / 4] + lane % 4 * 4, 4);
}

// Older cards keep fewer bits. One less than an H100 is assumed, and has not been checked.
void ptx::mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(
    float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned b0,
    float c0, float c1, float c2, float c3) {
  multiply_add({{a0, a1}, {b0}, {c0, c1, c2, c3}}, multiply<8, 8, 24>, d0, d1, d2, d3);
}

// With the arithmetic of an H100.
void ptx::mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(
    float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3,
    unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) {
  multiply_add({{a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3}}, multiply<16, 16, 25>, d0, d1, d2, d3);
}

// A copy may land at any time until it is waited for. So its target is spoilt at once and filled
// only then, and both count as writes.
void ptx::cp_async_cg_shared_global(unsigned address, const void* from, int bytes) {
  Copies& copies = own_copies();
  char* to = dynamic_memory + address;
  require(bytes == 16 && aligned(to) && aligned(from), "cp.async.cg takes 16 aligned bytes");
  require(address + 16 <= dynamic_bytes && is_allocated(from, 16), "cp.async leaves its arrays");
  require(copies.count < Copies::MOST, "too many copies are under way");
  note_access(from, 16, false, nullptr);
  note_access(to, 16, true, __builtin_return_address(0));
  memset(to, 0xff, 16);
  copies.pending[copies.count++] = {to, from, copies.open_group};
}

void ptx::cp_async_commit_group() { own_copies().open_group++; }

void ptx::cp_async_wait_group(unsigned pending) {
  Copies& copies = own_copies();
  Copy *next = copies.pending, *end = next + copies.count;
  for (; next < end && copies.open_group - next->group > pending; next++) {
    note_access(next->to, 16, true, nullptr);
    memcpy(next->to, next->from, 16);
  }
  copies.count = std::copy(next, end, copies.pending) - copies.pending;
}
